"""Sends a finished message again, as its own sender and with that sender's rights."""

from typing import Any

from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER, Dependency, Message, new_id
from threadline.core.states import FINAL
from threadline.router import attachments
from threadline.router.accept import Intake
from threadline.router.permissions import THE_OWNER, Caller
from threadline.router.send import Attachment, Send
from threadline.router.targets import find_thread
from threadline.store.store import Store


def retry(
    store: Store, intake: Intake, caller: Caller, message: Message, key: str | None, now: float
) -> Message:
    """Returns the new message. The caller is the owner, or the session that sent the original."""
    if key and (first := store.messages.by_key(message.sender, key)):
        if first.retry_of != message.id:
            why = f"That id was used for message {first.id}. Use a new id."
            raise ThreadlineError("id_conflict", why)
        return first
    if refused := refusal(store, message):
        raise refused
    if message.sender == OWNER:
        return intake.accept(THE_OWNER, _as_sent(store, message, key), message.id)
    sender = Caller(find_thread(store, message.sender))
    if caller.id == sender.id:
        return intake.accept(sender, _as_sent(store, message, key), message.id)
    if message.kind in ("answer", "result"):
        return _return_again(store, message, key, now)
    try:
        return intake.accept(sender, _as_sent(store, message, key), message.id, hops=message.hops)
    except ThreadlineError as error:
        why = f"Message {message.id} is from {store.sender_words(sender.id)}, which is refused now:"
        raise type(error)(error.code, f"{why} {error.message}") from None


def refusal(store: Store, message: Message) -> ThreadlineError | None:
    """Why the message can't be retried, whatever its sender's rights are."""
    if message.state not in FINAL:
        why = f"Message {message.id} is still {message.state}. Wait for it, or cancel it first."
        return ThreadlineError("not_final", why)
    if message.sender == OWNER:
        return None
    thread = find_thread(store, message.thread)
    instead = f"write your own: threadline send {thread.label} TEXT"
    if peer := store.peers.get(message.sender):
        why = f"Message {message.id} is from peer {peer.label}, who wouldn't get a new answer."
        return ThreadlineError("not_retryable", f"{why} Ask them to send it again, or {instead}")
    if store.threads.get(message.sender) is None:
        why = f"The sender of message {message.id} was deleted."
        return ThreadlineError("not_retryable", f"{why} To have it done, {instead}")
    if message.kind == "task" and message.awaited:
        why = f"Child {thread.label} is still working on that task. Wait for it, or abandon it."
        return ThreadlineError("not_final", why)
    return None


def _as_sent(store: Store, message: Message, key: str | None) -> Send:
    same: dict[str, Any] = {"text": message.text, "id": key, "answer_schema": message.answer_schema}
    same["check"] = message.check_result and message.check_result.command
    same["attachments"] = [
        Attachment(name=part.filename or "file", content=part.raw)
        for part in attachments.read(message) or ()
        if part.raw is not None
    ]
    same["after"] = [_latest_try(store, message, one) for one in message.after]
    if message.kind != "task":
        return Send(target=message.thread, no_reply=message.kind == "notice", **same)
    # A child gives one result, so a new child takes the task.
    child, parent = find_thread(store, message.thread), find_thread(store, message.sender)
    same |= {
        "agent": None if child.agent == parent.agent else child.agent,
        "access": child.access,
        "model": child.profile.model if child.origin == OWNER else None,
    }
    return Send(target=message.sender, branch=True, worktree=child.worktree is not None, **same)


def _latest_try(store: Store, follower: Message, dependency: Dependency) -> str:
    """What a follower's retry waits for: the same message or, if that was retried, its retry."""
    if (earlier := store.messages.get(dependency.message)) is None:
        why = f"Message {follower.id} follows {dependency.message}, which was deleted."
        raise ThreadlineError("not_retryable", f"{why} Send a new message.")
    earlier = store.messages.latest_try(earlier)
    if earlier.state in FINAL and (earlier.error or earlier.failed_check):
        why = f"Message {follower.id} follows {earlier.id}, which didn't succeed."
        raise ThreadlineError("not_retryable", f"{why} Retry that first, and then this.")
    return earlier.id


def _return_again(store: Store, message: Message, key: str | None, now: float) -> Message:
    """An answer or a result was asked for, so it needs no right to reach its thread."""
    kept = message.model_dump(include={"thread", "sender", "kind", "in_reply_to", "hops", "text"})
    again = Message(
        id=new_id("m"), key=key, retry_of=message.id, created_at=now, updated_at=now, **kept
    )
    with store.transaction():
        store.messages.add(again)
        store.inbox.remove(message.id)
    return again
