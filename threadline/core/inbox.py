"""The items of the owner's inbox: what each says, and the command that settles it."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from threadline.core import attention
from threadline.core.folder_work import Merge
from threadline.core.models import OWNER, Approval, Message, Reason, Thread, new_id
from threadline.core.text import listed, one_line, quoted

ItemKind = Literal[
    "approval", "question", "failed", "denied", "check_failed", "limit", "stuck", "unmerged",
    "review",
]  # fmt: skip
WAITS: tuple[ItemKind, ...] = ("limit", "stuck")
FAILURES: tuple[ItemKind, ...] = ("failed", "check_failed")
UNFINISHED: tuple[ItemKind, ...] = ("question", *FAILURES)  # These hide unmerged work.
MAX_TEXT = 1000


class Item(BaseModel):
    id: str = Field(default_factory=lambda: new_id("i", 5))  # Or its message's, or request's.
    kind: ItemKind
    thread: str
    message: str | None = None
    text: str
    remedy: str
    at: float = 0
    event: int | None = None  # The `seq` of the journal entry that brought it, if any.
    parent: str | None = None  # The item isn't listed while this parent thread is at work.


def is_for_owner(message: Message, thread: Thread) -> bool:
    """Whether the message's outcome goes to the owner, since it goes back to nobody else."""
    return message.sender == OWNER or not (message.kind == "request" or thread.delegated)


def of_outcome(message: Message, thread: Thread) -> Item | None:
    """The item for a message that has just ended, if it needs one."""
    names = {"id": message.id, "thread": thread.id, "message": message.id}
    retry = f"threadline retry {message.id}"
    if message.sender == thread.origin != OWNER:  # A peer's message can't be retried.
        retry = f"threadline show {thread.label}"
    # In a local thread, only a message that the owner didn't let in is rejected or expires.
    refused = thread.remote and message.state in ("rejected", "expired")
    if (message.state == "failed" or refused) and message.error:
        text = _short(message.error.message)
        if message.error.code == "dependency_failed":
            text += " First retry the message that this one waited for."
        return Item(**names, kind="failed", text=text, remedy=retry)
    if message.state != "answered":
        return None
    if message.needs_input:
        return of_question(thread, message.reply or "").model_copy(update=names)
    if check := message.failed_check:
        text = f"The check {quoted(check.command, 200)} failed: {_end(check.output, 300)}"
        return Item(**names, kind="check_failed", text=text, remedy=retry)
    return None


def of_question(thread: Thread, question: str) -> Item:
    remedy = f"threadline send {thread.label} ANSWER"
    return Item(kind="question", thread=thread.id, text=_end(question, MAX_TEXT), remedy=remedy)


def of_approval(approval: Approval) -> Item | None:
    call = one_line(approval.call, 300)
    names = {"id": approval.id, "thread": approval.thread, "message": approval.message}
    remedy = f"threadline approve {approval.id}"
    if approval.state == "pending":
        text = f"Waits for your permission: {call}"
        return Item(**names, kind="approval", text=text, remedy=remedy)
    if approval.timed_out:
        text = f"Denied, because nobody answered in time: {call}"
        return Item(**names, kind="denied", text=text, remedy=remedy)
    return None


def of_wait(thread: Thread, reason: Reason | None) -> Item | None:
    if not (reason and reason.code in attention.NEEDS_OWNER | attention.MAY_NEED_OWNER):
        return None
    return Item(
        kind="limit" if reason.code in attention.LIMITS else "stuck",
        thread=thread.id,
        text=_short(reason.message),
        remedy=attention.command_for(reason.code, thread.label),
    )


def of_unmerged(
    thread: Thread, paths: Sequence[str | bytes] = (), failed: Merge | None = None
) -> Item:
    text = f"Its work isn't merged: {listed(paths, 5)}." if paths else "Its work isn't merged."
    if failed and failed.error:
        text = f"Its merge failed: {_short(failed.error.message)}"
    return Item(
        kind="unmerged",
        thread=thread.id,
        text=text,
        remedy=f"threadline merge {thread.label}",
        parent=thread.parent if thread.delegated else None,
    )


def of_review(thread: Thread, review: str) -> Item:
    text = "A review is open. Finish it on its page, which threadline ui leads to."
    remedy = f"threadline review {thread.label} --cancel"
    return Item(id=review, kind="review", thread=thread.id, text=text, remedy=remedy)


def _short(text: str) -> str:
    return one_line(text, MAX_TEXT)


def _end(text: str, length: int) -> str:
    """A question, like the cause of a failure, comes last."""
    return ("…" if text[length:] else "") + one_line(text[-length:], length)
