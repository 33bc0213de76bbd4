"""The one way in for a message: check it, then commit it."""

import time

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.models import Agent, Kind, Message, Profile, Thread, new_id
from threadline.core.text import check_message, check_name, is_folder, one_line
from threadline.harness.registry import harness_named
from threadline.router.hub import Hub
from threadline.router.reach import Caller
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


def accept(hub: Hub, caller: Caller, send: Send, retry_of: str | None = None) -> Message:
    """Once this returns, the message is on disk. If it raises, nothing is."""
    store = hub.store
    check_message(send.text)
    hub.reload_config()
    with store.transaction():
        if send.id and (first := store.message_by_key(caller.id, send.id)):
            if first.text != send.text:
                raise ThreadlineError(
                    "id_conflict",
                    f"That id was used for other text, in message {first.id}. Use a new id.",
                )
            return first
        thread = _thread_for(hub, caller, send)
        _check_room(hub, caller, thread)
        kind: Kind = "notice" if send.no_reply else "request"
        kind = "task" if send.branch and caller.thread else kind
        now = time.time()
        message = Message(
            id=new_id("m"),
            thread=thread.id,
            sender=caller.id,
            kind=kind,
            hops=_hops(store, caller),
            awaited=caller.thread is not None and kind != "notice",
            key=send.id,
            retry_of=retry_of,
            text=send.text,
            created_at=now,
            updated_at=now,
        )
        store.add_message(message)
        if not thread.title:
            first_line = send.text.strip().partition("\n")[0]
            store.change_thread(thread.id, title=one_line(first_line, hub.config.titles.length))
    return message


def check_runnable(profile: Profile, folder: str | None = None) -> None:
    find_folder(folder or profile.folder)
    find_tmux()
    harness_named(profile.harness).program(profile)


def _check_room(hub: Hub, caller: Caller, thread: Thread) -> None:
    if not caller.may_write_to(thread):
        why = f"Thread {thread.label} has more access than this session, so it can't be messaged."
        hint = "If it asked you something, your final answer goes back to it by itself."
        raise ThreadlineError("not_allowed", f"{why} {hint}")
    unmade = thread.worktree and not thread.worktree.base
    check_runnable(thread.profile, thread.source if unmade else None)
    if hub.store.queue_length(thread.id) >= (limit := hub.config.threads.max_queued):
        raise ThreadlineError(
            "queue_full",
            f"The queue of thread {thread.label} is full ({limit} messages). "
            "Wait for it, or raise threads.max_queued.",
        )


def _hops(store: Store, caller: Caller) -> int:
    if caller.thread is None:
        return 0
    entry = store.entry(caller.thread.id)
    typed = entry.launch and entry.launch.interactive and not (entry.turn and entry.turn.handoff)
    return 1 if typed else entry.hops + 1


def _thread_for(hub: Hub, caller: Caller, send: Send) -> Thread:
    store, name = hub.store, None if send.thread is None else check_name(send.thread)
    if send.branch:
        thread = open_child(hub, caller, find_thread(store, send.target), name)
    elif isinstance(found := _resolve(store, caller, send, name), Thread):
        if send.worktree and not found.worktree:
            why = f"Thread {found.label} exists already. --worktree goes with a new thread."
            raise UsageError("bad_usage", why)
        return found
    else:
        agent, profile = found
        profile = harness_named(profile.harness).limit(profile, caller.access)
        thread = open_thread(store, name, agent, profile, caller)
    return plan_worktree(hub, thread) if send.worktree else thread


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
