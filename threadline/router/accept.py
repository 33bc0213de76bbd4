"""The one way in for a message: check it, then commit it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.models import OWNER, Agent, Kind, Message, Profile, Thread, new_id
from threadline.core.parts import Part
from threadline.core.text import check_message, check_name, is_folder, one_line
from threadline.harness.registry import Harnesses
from threadline.router.attachments import Attachments
from threadline.router.config_file import ConfigFile
from threadline.router.controllers import Controllers
from threadline.router.extensions import Extensions
from threadline.router.permissions import Caller
from threadline.router.policy.trust import Sharing
from threadline.router.targets import find_folder, find_target, find_thread
from threadline.router.threads import ThreadOpener
from threadline.store.database import Clock
from threadline.store.store import Store

NewThread = tuple[str | None, Profile]  # The agent's name, and its profile.


class Send(BaseModel):
    model_config = ConfigDict(extra="forbid")

    target: str = Field(max_length=4096)
    text: str
    thread: str | None = None
    id: str | None = Field(None, min_length=1, max_length=200)  # The sender's own, for repeats.
    latest: bool = False  # The target is a folder; continue its latest thread.
    branch: bool = False  # The target is a thread; start a child of it.
    worktree: bool = False
    no_reply: bool = False


@dataclass(frozen=True)
class Content:
    """What a message in parts has besides its text."""

    parts: list[Part]
    metadata: dict[str, Any] | None
    follows: str | None
    admit: Callable[[], None]  # The last check, before any file is written. It may raise.


@dataclass
class Intake:
    """Finds or opens a message's thread, checks the sender's rights, and stores the message."""

    _store: Store
    _config: ConfigFile
    _clock: Clock
    _harnesses: Harnesses
    _controllers: Controllers
    _extensions: Extensions
    _opener: ThreadOpener
    _sharing: Sharing
    _attachments: Attachments

    def accept(
        self,
        caller: Caller,
        send: Send,
        retry_of: str | None = None,
        *,
        handle: str | None = None,
        content: Content | None = None,
        hops: int | None = None,
    ) -> Message:
        """Once this returns, the message is on disk. If this raises, nothing is stored.

        `handle` is a peer's own id for the thread. `hops` is for a message that the sender's
        present turn didn't write.
        """
        store = self._store
        check_message(send.text)
        self._config.reload()
        with store.transaction():
            if caller.thread:  # The session's access may have been lowered since the request began.
                caller = replace(caller, thread=find_thread(store, caller.id))
            if send.id and (first := store.messages.by_key(caller.id, send.id)):
                if first.text != send.text:
                    why = f"That id was used for other text, in message {first.id}. Use a new id."
                    raise ThreadlineError("id_conflict", why)
                return first
            if not (thread := store.threads.by_handle(caller.id, handle) if handle else None):
                thread = self._thread_for(caller, send)
                if handle:
                    store.threads.change(thread.id, handle=handle)
            self._admit(caller, thread)
            kind: Kind = "notice" if send.no_reply else "request"
            kind = "task" if send.branch and caller.thread else kind
            message = Message(
                id=new_id("m"),
                thread=thread.id,
                sender=caller.id,
                state="held" if caller.peer and caller.peer.trust.hold else "queued",
                kind=kind,
                hops=self._hops(caller) if hops is None else hops,
                awaited=caller.thread is not None and kind != "notice",
                key=send.id,
                retry_of=retry_of,
                text=send.text,
                created_at=(now := self._clock()),
                updated_at=now,
            )
            if content:
                message.parts = self._attachments.receive(thread, content.parts, content.admit)
                message.metadata, message.in_reply_to = content.metadata, content.follows
            store.messages.add(message)
            if thread.remote:
                self._extensions.transports[thread.remote.via].post(thread, message)
            elif caller.peer and message.state == "held":
                self._sharing.hold(caller.peer, message)
            if not thread.title:
                title = one_line(send.text.strip().partition("\n")[0], self._config().titles.length)
                store.threads.change(thread.id, title=title)
        self._controllers.message_added(thread.id)
        return message

    def _admit(self, caller: Caller, thread: Thread) -> None:
        if not caller.access_to(self._store, thread.agent):
            raise self._not_shared(caller)
        if not caller.may_write_to(self._store, thread):
            why = "That thread has more access than its sender, so it can't be messaged."
            hint = " If it asked you something, your final answer goes back to it by itself."
            raise ThreadlineError("not_allowed", why if caller.peer else why + hint)
        if thread.remote:
            return
        self._opener.check_runnable(thread.profile, thread.present_folder)
        limit = self._config().threads.max_queued
        if caller.peer:
            self._sharing.admit(caller.peer)
        elif self._store.messages.queue_length(thread.id) >= limit:
            why = f"The queue of thread {thread.label} is full ({limit} messages)."
            raise ThreadlineError("queue_full", f"{why} Wait for it, or raise threads.max_queued.")

    def _hops(self, caller: Caller) -> int:
        if caller.thread is None:
            return caller.hops
        work = self._store.states.work(caller.thread.id)
        typed = work.launch and work.launch.interactive and not work.running_turn
        return 1 if typed else work.hops + 1

    def _thread_for(self, caller: Caller, send: Send) -> Thread:
        name = None if send.thread is None else check_name(send.thread)
        if send.branch:
            parent = caller.own_thread(self._store, send.target)
            thread = self._opener.open_child(caller, parent, name)
            return self._opener.plan_worktree(thread) if send.worktree else thread
        if caller.origin != OWNER:
            found = self._resolve_for_peer(caller, send)
        else:
            found = self._remote(caller, send, name) or self._resolve(caller, send, name)
        if isinstance(found, Thread):
            if send.worktree and not found.worktree:
                why = f"Thread {found.label} can't have a worktree. --worktree goes with a new"
                raise UsageError("bad_usage", f"{why} thread on this machine.")
            return found
        agent, profile = found
        access = caller.access_to(self._store, agent) or "read"
        profile = self._harnesses[profile.harness].limit(profile, access)
        thread = self._opener.open(name, agent, profile, caller)
        return self._opener.plan_worktree(thread) if send.worktree else thread

    def _not_shared(self, caller: Caller) -> ThreadlineError:
        names = (agent.name for agent in self._store.agents.all())
        shared = [name for name in names if caller.access_to(self._store, name)]
        others = f"You can reach: {', '.join(shared)}." if shared else "Nothing is."
        return ThreadlineError("not_shared", f"That isn't shared with you. {others}")

    def _resolve_for_peer(self, caller: Caller, send: Send) -> Thread | NewThread:
        """For a peer, or a session that works for one. The refusal doesn't show what exists."""
        store, word = self._store, send.target.lower()
        if (agent := store.agents.get(word)) and caller.access_to(store, word):
            return agent.name, agent.profile
        if caller.thread and (thread := store.threads.get(word)) and caller.sees(thread):
            return thread
        raise self._not_shared(caller)

    def _remote(self, caller: Caller, send: Send, name: str | None) -> Thread | None:
        addresses = (one.address(send.target) for one in self._extensions.transports.values())
        if send.latest or (found := next(filter(None, addresses), None)) is None:
            return None
        agent, remote = found
        thread = self._store.threads.get(name) if name else None
        if thread and thread.remote == remote.model_copy(update={"access": thread.access}):
            return thread
        remote.access = caller.access
        return self._opener.open(name, agent, remote, caller)

    def _resolve(self, caller: Caller, send: Send, name: str | None) -> Thread | NewThread:
        store, agent = self._store, None
        if send.latest or is_folder(send.target):
            caller.require_owner("send to a folder")
            profile = Profile(folder=find_folder(send.target))
            if send.latest:
                return self._latest(profile.folder)
        elif isinstance(target := find_target(store, send.target, self._extensions), Agent):
            agent, profile = target.name, target.profile
        elif name in (None, target.name):
            return target
        else:
            why = f"{target.label} is a thread already. --thread goes with an agent or a folder."
            raise UsageError("bad_usage", why)
        if not (name and (thread := store.threads.get(name))):
            return agent, profile
        if thread.remote or (thread.agent, thread.source) != (agent, profile.folder):
            raise ThreadlineError(
                "name_taken",
                f"Thread {name} belongs to {thread.agent or thread.source}. "
                f"Choose another name, or continue it with: threadline send {name} TEXT",
            )
        return thread

    def _latest(self, folder: str) -> Thread:
        for thread in self._store.threads.latest(1, archived=True, folder=folder, owners=True):
            return thread
        why = f"{folder} has no thread yet. Start one with: threadline send . TEXT"
        raise NotFoundError("unknown_thread", why)
