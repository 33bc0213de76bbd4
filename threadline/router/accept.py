"""The one way in for a message: check it, then commit it."""

import time

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.models import Agent, Message, Profile, Thread, new_id
from threadline.core.text import check_message, check_name, is_folder, one_line
from threadline.harness.registry import harness_named
from threadline.router.hub import Hub
from threadline.router.targets import find_folder, find_target
from threadline.store.store import Store
from threadline.tmux.panes import find_tmux

TITLE_LENGTH = 60


class Send(BaseModel):
    model_config = ConfigDict(extra="forbid")

    target: str = Field(max_length=4096)
    text: str
    thread: str | None = None
    id: str | None = Field(None, min_length=1, max_length=200)  # The sender's own, for repeats.
    latest: bool = False  # The target is a folder; continue its latest thread.


def accept(hub: Hub, sender: str, send: Send, retry_of: str | None = None) -> Message:
    """Once this returns, the message is on disk. If it raises, nothing is."""
    store = hub.store
    check_message(send.text)
    hub.reload_config()
    with store.transaction():
        if send.id and (first := store.message_by_key(sender, send.id)):
            if first.text != send.text:
                raise ThreadlineError(
                    "id_conflict",
                    f"That id was used for other text, in message {first.id}. Use a new id.",
                )
            return first
        thread = _thread_for(store, send)
        check_runnable(thread.profile)
        if store.queue_length(thread.id) >= (limit := hub.config.threads.max_queued):
            raise ThreadlineError(
                "queue_full",
                f"The queue of thread {thread.label} is full ({limit} messages). "
                "Wait for it, or raise threads.max_queued.",
            )
        now = time.time()
        message = Message(
            id=new_id("m"),
            thread=thread.id,
            sender=sender,
            key=send.id,
            retry_of=retry_of,
            text=send.text,
            created_at=now,
            updated_at=now,
        )
        store.add_message(message)
        if not thread.title:
            first_line = send.text.strip().partition("\n")[0]
            store.change_thread(thread.id, title=one_line(first_line, TITLE_LENGTH))
    return message


def check_runnable(profile: Profile) -> None:
    find_folder(profile.folder)
    find_tmux()
    harness_named(profile.harness).program(profile)


def check_name_is_free(store: Store, name: str) -> None:
    if owner := "an agent" if store.agent(name) else "a thread" if store.thread(name) else None:
        raise ThreadlineError("name_taken", f"{name} already names {owner}. Choose another name.")


def _thread_for(store: Store, send: Send) -> Thread:
    name = None if send.thread is None else check_name(send.thread)
    agent = None
    if send.latest:
        return _latest(store, find_folder(send.target))
    if is_folder(send.target):
        profile = Profile(folder=find_folder(send.target))
    elif isinstance(target := find_target(store, send.target), Agent):
        agent, profile = target.name, target.profile
    elif name in (None, target.name):
        return target
    else:
        why = f"{target.label} is a thread already. --thread goes with an agent or a folder."
        raise UsageError("bad_usage", why)
    if name and (thread := store.thread(name)):
        if (thread.agent, thread.profile.folder) != (agent, profile.folder):
            raise ThreadlineError(
                "name_taken",
                f"Thread {name} belongs to {thread.agent or thread.profile.folder}. "
                f"Choose another name, or continue it with: threadline send {name} TEXT",
            )
        return thread
    return open_thread(store, name, agent, profile)


def open_thread(store: Store, name: str | None, agent: str | None, profile: Profile) -> Thread:
    if name:
        check_name_is_free(store, name)
    now = time.time()
    thread = Thread(
        id=new_id("t", 6),
        name=name,
        agent=agent,
        profile=profile,
        title="",
        created_at=now,
        updated_at=now,
    )
    store.add_thread(thread)
    return thread


def _latest(store: Store, folder: str) -> Thread:
    for thread in store.threads(1, archived=True, folder=folder):
        return thread
    raise NotFoundError(
        "unknown_thread", f"{folder} has no thread yet. Start one with: threadline send . TEXT"
    )
