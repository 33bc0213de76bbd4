"""The one way in for a message: check it, then commit it."""

import time
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.models import OWNER, Agent, Kind, Message, Profile, Thread, new_id
from threadline.core.parts import Part
from threadline.core.text import check_message, check_name, is_folder, one_line
from threadline.harness.registry import harness_named
from threadline.router import attachments
from threadline.router.hub import Hub
from threadline.router.permissions import Caller
from threadline.router.policy import trust
from threadline.router.targets import find_folder, find_target, find_thread
from threadline.router.threads import open_child, open_thread, plan_worktree
from threadline.store.store import Store
from threadline.tmux.panes import find_tmux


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
    """What an A2A message has besides its text."""

    parts: list[Part]
    metadata: dict[str, Any] | None
    follows: str | None


def accept(
    hub: Hub,
    caller: Caller,
    send: Send,
    retry_of: str | None = None,
    *,
    handle: str | None = None,
    content: Content | None = None,
    hops: int | None = None,
) -> Message:
    """Once this returns, the message is on disk. If it raises, nothing is.

    A peer says by `handle` which of its own threads it means. `hops` is for a message that the
    sender's present turn didn't write.
    """
    store = hub.store
    check_message(send.text)
    hub.reload_config()
    with store.transaction():
        if caller.thread:  # Its access may have been lowered since its request began.
            caller = replace(caller, thread=find_thread(store, caller.id))
        if send.id and (first := store.message_by_key(caller.id, send.id)):
            if first.text != send.text:
                raise ThreadlineError(
                    "id_conflict",
                    f"That id was used for other text, in message {first.id}. Use a new id.",
                )
            return first
        thread = store.thread_by_handle(caller.id, handle) if handle else None
        if thread is None:
            thread = _thread_for(hub, caller, send)
            if handle:
                store.change_thread(thread.id, handle=handle)
        _check_room(hub, caller, thread)
        kind: Kind = "notice" if send.no_reply else "request"
        kind = "task" if send.branch and caller.thread else kind
        now = time.time()
        message = Message(
            id=new_id("m"),
            thread=thread.id,
            sender=caller.id,
            state="held" if caller.peer and caller.peer.trust.hold else "queued",
            kind=kind,
            hops=_hops(store, caller) if hops is None else hops,
            awaited=caller.thread is not None and kind != "notice",
            key=send.id,
            retry_of=retry_of,
            text=send.text,
            created_at=now,
            updated_at=now,
        )
        if content:
            message.parts = attachments.take_in(hub, thread, content.parts)
            message.metadata, message.in_reply_to = content.metadata, content.follows
        store.add_message(message)
        if thread.remote:
            hub.transports[thread.remote.via].post(thread, message)
        elif caller.peer and message.state == "held":
            trust.hold(hub, caller.peer, message)
        if not thread.title:
            first_line = send.text.strip().partition("\n")[0]
            store.change_thread(thread.id, title=one_line(first_line, hub.config.titles.length))
    return message


def check_runnable(profile: Profile, folder: str | None = None) -> None:
    find_folder(folder or profile.folder)
    find_tmux()
    harness_named(profile.harness).program(profile)


def _check_room(hub: Hub, caller: Caller, thread: Thread) -> None:
    if not caller.access_to(hub.store, thread.agent):
        raise _not_shared(hub.store, caller)
    if not caller.may_write_to(hub.store, thread):
        why = "That thread has more access than its sender, so it can't be messaged."
        hint = " If it asked you something, your final answer goes back to it by itself."
        raise ThreadlineError("not_allowed", why + hint * (caller.peer is None))
    if thread.remote:
        return
    check_runnable(thread.profile, thread.present_folder)
    if caller.peer:
        trust.admit(hub, caller.peer)
    elif hub.store.queue_length(thread.id) >= (limit := hub.config.threads.max_queued):
        raise ThreadlineError(
            "queue_full",
            f"The queue of thread {thread.label} is full ({limit} messages). "
            "Wait for it, or raise threads.max_queued.",
        )


def _hops(store: Store, caller: Caller) -> int:
    if caller.thread is None:
        return caller.hops
    entry = store.entry(caller.thread.id)
    typed = entry.launch and entry.launch.interactive and not (entry.turn and entry.turn.handoff)
    return 1 if typed else entry.hops + 1


def _thread_for(hub: Hub, caller: Caller, send: Send) -> Thread:
    store, name = hub.store, None if send.thread is None else check_name(send.thread)
    if send.branch:
        thread = open_child(hub, caller, caller.own_thread(store, send.target), name)
        return plan_worktree(hub, thread) if send.worktree else thread
    found: Thread | tuple[str | None, Profile]
    if caller.origin != OWNER:
        found = _resolve_for_peer(store, caller, send)
    else:
        found = _remote(hub, caller, send, name) or _resolve(store, caller, send, name)
    if isinstance(found, Thread):
        if send.worktree and not found.worktree:
            why = f"Thread {found.label} can't have one. --worktree goes with a new thread here."
            raise UsageError("bad_usage", why)
        return found
    agent, profile = found
    profile = harness_named(profile.harness).limit(
        profile, caller.access_to(store, agent) or "read"
    )
    thread = open_thread(store, name, agent, profile, caller)
    return plan_worktree(hub, thread) if send.worktree else thread


def _not_shared(store: Store, caller: Caller) -> ThreadlineError:
    shared = [one.name for one in store.agents() if caller.access_to(store, one.name)]
    reach = f"You can reach: {', '.join(shared)}." if shared else "Nothing is."
    return ThreadlineError("not_shared", f"That isn't shared with you. {reach}")


def _resolve_for_peer(store: Store, caller: Caller, send: Send) -> Thread | tuple[str, Profile]:
    """For a peer, or a session that works for one. All else gets one refusal, whatever exists."""
    word = send.target.lower()
    if (agent := store.agent(word)) and caller.access_to(store, word):
        return agent.name, agent.profile
    if caller.thread and (thread := store.thread(word)) and caller.sees(thread):
        return thread
    raise _not_shared(store, caller)


def _remote(hub: Hub, caller: Caller, send: Send, name: str | None) -> Thread | None:
    if send.latest:
        return None
    addresses = (transport.address(send.target) for transport in hub.transports.values())
    if (found := next(filter(None, addresses), None)) is None:
        return None
    address, remote = found
    if name and (thread := hub.store.thread(name)) and thread.remote == remote:
        return thread
    profile = Profile(folder="", harness=remote.via, access=caller.access)
    thread = open_thread(hub.store, name, address, profile, caller)
    thread.remote = remote
    hub.store.change_thread(thread.id, remote=remote)
    return thread


def _resolve(
    store: Store, caller: Caller, send: Send, name: str | None
) -> Thread | tuple[str | None, Profile]:
    """The thread to continue, or the agent and profile for a new one."""
    agent = None
    if send.latest or is_folder(send.target):
        caller.require_owner("send to a folder")
        profile = Profile(folder=find_folder(send.target))
        if send.latest:
            return _latest(store, profile.folder)
    elif isinstance(target := find_target(store, send.target), Agent):
        agent, profile = target.name, target.profile
    elif name in (None, target.name):
        return target
    else:
        why = f"{target.label} is a thread already. --thread goes with an agent or a folder."
        raise UsageError("bad_usage", why)
    if not (name and (thread := store.thread(name))):
        return agent, profile
    if (thread.agent, thread.source) != (agent, profile.folder):
        raise ThreadlineError(
            "name_taken",
            f"Thread {name} belongs to {thread.agent or thread.source}. "
            f"Choose another name, or continue it with: threadline send {name} TEXT",
        )
    return thread


def _latest(store: Store, folder: str) -> Thread:
    for thread in store.threads(1, archived=True, folder=folder, owners=True):
        return thread
    raise NotFoundError(
        "unknown_thread", f"{folder} has no thread yet. Start one with: threadline send . TEXT"
    )
