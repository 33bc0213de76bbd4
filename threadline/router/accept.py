"""The one way in for a message: check it, then commit it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import (
    OWNER,
    Approval,
    CheckResult,
    Dependency,
    Kind,
    Message,
    Thread,
    new_id,
)
from threadline.core.parts import Part, stored_name
from threadline.core.text import one_line
from threadline.router import steering
from threadline.router.attachments import Attachments
from threadline.router.config_file import ConfigFile
from threadline.router.controllers import Controllers
from threadline.router.destinations import Destinations
from threadline.router.extensions import Extensions
from threadline.router.permissions import Caller
from threadline.router.policy.trust import Sharing
from threadline.router.schedule import Schedule
from threadline.router.send import Send
from threadline.router.targets import check_has_agent, find_thread
from threadline.router.threads import ThreadOpener
from threadline.store.database import Clock
from threadline.store.journal import OUTCOMES
from threadline.store.store import Store


@dataclass(frozen=True)
class Content:
    """What a message in parts has besides its text."""

    parts: list[Part]
    metadata: dict[str, Any] | None = None
    follows: str | None = None


@dataclass
class Intake:
    """Checks a sender's rights to a message's thread, and stores the message."""

    _store: Store
    _config: ConfigFile
    _clock: Clock
    _destinations: Destinations
    _controllers: Controllers
    _extensions: Extensions
    _opener: ThreadOpener
    _sharing: Sharing
    _attachments: Attachments
    _schedule: Schedule

    def accept(
        self,
        caller: Caller,
        send: Send,
        retry_of: str | None = None,
        *,
        handle: str | None = None,
        content: Content | None = None,
        hops: int | None = None,
        late: Approval | None = None,
    ) -> Message:
        """Once this returns, the message is on disk. If this raises, nothing is stored.

        `handle` is a peer's own id for the thread. `hops` is for a message that the sender's
        present turn didn't write. `late` is the approval for which the agent is to go on.
        """
        store = self._store
        send.validate_all()
        if send.attachments:
            content = Content([Part(text=send.text), *(one.as_part() for one in send.attachments)])
        files = [part for part in content.parts if part.raw is not None] if content else []
        store.check_once("config", self._config.reload)
        with store.transaction():
            if caller.thread:  # The session's access may have been lowered since the request began.
                caller = replace(caller, thread=find_thread(store, caller.id))
            if send.id and (first := store.messages.by_key(caller.id, send.id)):
                stored = [Path(part.path).name for part in first.parts or () if part.path]
                same = stored == list(map(stored_name, files)) and first.text == send.text
                if not (same and first.answer_schema == send.answer_schema):
                    why = f"That id was used for other text, in message {first.id}. Use a new id."
                    raise ThreadlineError("id_conflict", why)
                return first
            if not (thread := store.threads.by_handle(caller.id, handle) if handle else None):
                thread = self._destinations.thread_for(caller, send)
                if handle:
                    store.threads.change(thread.id, handle=handle)
            deferred = send.deferred
            self._admit(caller, thread, [part.raw or b"" for part in files], deferred)
            if send.check:
                _check_may_run(caller, thread)
            if thread.access == "edit" and not (thread.worktree or thread.remote):
                store.worktrees.distrust(thread.profile.folder)
            kind, turn = self._kind(caller, send, thread), None
            after = dict.fromkeys(caller.sent_message(store, word).id for word in send.after)
            if send.steer and not deferred:
                steering.check(store, caller.id, thread, turn := store.states.work(thread.id).turn)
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
                steer=send.steer,
                ahead=bool(turn and turn.begun),
                after=[Dependency(message=earlier) for earlier in after],
                due_at=send.at,
                deferred=deferred,
                approval=late.id if late else None,
                answer_schema=send.answer_schema,
                check_result=CheckResult(command=send.check) if send.check else None,
                text=send.text,
                created_at=(now := self._clock()),
                updated_at=now,
            )
            if content:
                message.parts = None if files else content.parts
                message.metadata, message.in_reply_to = content.metadata, content.follows
            self._continue_earlier_work(thread, message, late)
            store.messages.add(message)
            if thread.remote:
                whole = message.model_copy(update={"parts": content and content.parts})
                transport = self._extensions.transports[thread.remote.via]
                (transport.check if deferred else transport.post)(thread, whole)
            if content and files:  # Last, so that a refused message leaves no file behind.
                message.parts = self._attachments.keep(thread.id, content.parts)
                store.messages.change(message.id, parts=message.parts)
            if caller.peer and message.state == "held":
                self._sharing.hold(caller.peer, message)
            if not thread.title:
                title = one_line(send.text.strip().partition("\n")[0], self._config().titles.length)
                store.threads.change(thread.id, title=title)
        if deferred:
            with suppress(ThreadlineError):  # The message is stored, and is reviewed again later.
                self._schedule.review(message.id)
        else:
            self._controllers.message_added(thread.id)
        return message

    def _continue_earlier_work(
        self, thread: Thread, message: Message, late: Approval | None
    ) -> None:
        """Settles what the message retries or answers, and gives it that work's check."""
        store = self._store
        resumed = store.messages.get(late.message or "") if late else None
        store.touch(OUTCOMES)
        if message.retry_of:
            store.inbox.remove(message.retry_of)
        may_answer = message.is_response and message.sender in (OWNER, thread.parent)
        if may_answer and store.inbox.has_question(thread.id):
            store.inbox.settle(thread.id, ["question"])
            resumed = store.messages.last_question(thread.id)
        if resumed and resumed.check_result and not message.check_result:
            message.check_result = CheckResult(command=resumed.check_result.command, carried=True)

    def _kind(self, caller: Caller, send: Send, thread: Thread) -> Kind:
        if send.branch and caller.thread:
            return "task"
        if send.no_reply or (send.deferred and caller.id == thread.id):
            return "notice"
        if send.deferred:
            return "request"
        if caller.id == thread.parent and thread.delegated and thread.state == "active":
            # A child's question has settled its task. The parent's answer then gets the result.
            awaited = self._store.questions.asked_of(thread.id)
            if not any(one.kind == "task" for one in awaited):
                return "task"
        return "request"

    def _admit(self, caller: Caller, thread: Thread, files: list[bytes], deferred: bool) -> None:
        if not caller.may_write_to(self._store, thread):
            if not caller.access_to(self._store, thread.agent):
                raise self._destinations.not_shared(caller)
            check_has_agent(thread)
            why = "That thread has more access than its sender, so it can't be messaged."
            hint = " If it asked you something, your final answer goes back to it by itself."
            raise ThreadlineError("not_allowed", why if caller.peer else why + hint)
        if thread.remote and not deferred:  # Its transport has limits of its own.
            return
        if not thread.remote:
            profile, folder = thread.profile, thread.present_folder
            runnable = partial(self._opener.check_runnable, profile, folder)
            self._store.check_once((profile.model_dump_json(), folder), runnable)
            if files:
                self._attachments.check(thread, files)
        limit = self._config().threads.max_queued
        if caller.peer:
            self._sharing.admit(caller.peer)
            self._sharing.charge_for_files(caller.peer, files)
        elif self._store.messages.queued_count(thread.id) >= limit:
            why = f"The queue of thread {thread.label} is full ({limit} messages)."
            raise ThreadlineError("queue_full", f"{why} Wait for it, or raise threads.max_queued.")

    def _hops(self, caller: Caller) -> int:
        if caller.thread is None:
            return caller.hops
        work = self._store.states.work(caller.thread.id)
        attended = caller.user_started or (work.launch and work.launch.interactive)
        typed = attended and not work.running_turn
        return 1 if typed else work.hops + 1


def _check_may_run(caller: Caller, thread: Thread) -> None:
    """A check is a shell command, so only a sender who has a shell here may give one."""
    if caller.peer or caller.access != "full":
        raise ThreadlineError("not_allowed", "Only a sender with full access can give a check.")
    if thread.remote:
        raise UsageError("bad_usage", "--check goes with a thread on this machine. Leave it out.")
