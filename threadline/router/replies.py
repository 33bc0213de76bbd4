"""Returns what came of a message to the thread that sent it, as a message."""

import time
from itertools import groupby

from threadline.core.changes import describe
from threadline.core.models import Kind, Message, Thread, new_id
from threadline.core.parts import describe_artifacts
from threadline.core.text import MAX_MESSAGE_BYTES
from threadline.router.hub import Hub
from threadline.store.store import Store


def send_back(hub: Hub, thread: Thread, ended: list[Message]) -> None:
    """Those that shared a turn share one answer. A task's is its child's result instead."""
    asked = [message for message in ended if message.awaited and message.kind == "request"]
    for (sender, text), group in groupby(asked, lambda m: (m.sender, outcome(hub.store, m))):
        post(hub, thread, sender, "answer", text, list(group))


def post(hub: Hub, source: Thread, to: str, kind: Kind, text: str, asked: list[Message]) -> None:
    """Past every check: an answer may go to more access, and into a full queue."""
    store, now = hub.store, time.time()
    answer = Message(
        id=new_id("m"),
        thread=to,
        sender=source.id,
        kind=kind,
        in_reply_to=asked[-1].id if asked else None,
        hops=max((message.hops for message in asked), default=0) + (kind == "answer"),
        text=text,
        created_at=now,
        updated_at=now,
    )
    asker = store.thread(to)
    ended = asker and asker.archived and asker.state != "active"
    wanted = asker and (kind == "result" or not ended)
    if wanted:
        store.add_message(answer)
        hub.pool.wake(to)
    for message in asked:
        fields = {"awaited": False, "returned_as": answer.id if wanted else None, "unread": False}
        store.update("messages", message.id, fields)


def taken(hub: Hub, message: Message) -> None:
    """Its sender has had the outcome by waiting, which counts as if it had come as a message."""
    if (answer := hub.store.message(message.returned_as or "")) and answer.state == "queued":
        with hub.pool.changing(answer.thread) as controller:
            entry = controller.entry
            entry.hops = max(entry.hops, answer.hops if answer.kind == "answer" else 0)
            entry.took_in = entry.turn.id if entry.turn and entry.turn.handoff else entry.took_in


def release(hub: Hub, asked: list[Message]) -> None:
    """Nothing will come back for these."""
    for message in asked:
        hub.store.update("messages", message.id, {"awaited": False})
        hub.store.touch(message.thread)
        hub.pool.wake(message.sender)


def outcome(store: Store, message: Message) -> str:
    """Of a message that is final and no longer awaited, or about to be."""
    if message.kind == "task" and (child := store.thread(message.thread)):
        if child.state == "abandoned":
            return f"Child {child.label} was abandoned, and has no result."
        if child.result is not None:
            return child.result
    said = message.reply
    if said is None:
        said = f"No answer ({message.state}). {message.error.message if message.error else ''}"
    if len(said) > MAX_MESSAGE_BYTES and (thread := store.thread(message.thread)) and thread.remote:
        said = said[:MAX_MESSAGE_BYTES]
        said += f"\n\n(Cut here. All of it is in: threadline show {thread.label})"
    said += describe_artifacts(message.artifacts)
    said += "\n\nIt needs your input. Send that to its thread." * message.needs_input
    totals, files = store.changes(message.thread, message.turn or "")
    return f"{said}\n\n{describe(totals, files)}" if files or totals.estimated else said
