"""Keeps what a reviewer has typed and not yet saved or sent, from any number of tabs."""

import hashlib
import re

from pydantic import BaseModel, Field

from threadline.features.review.findings import ID_PATTERN, Selection
from threadline.features.review.models import (
    MAX_NOTES,
    Category,
    Finding,
    Review,
    Severity,
    Words,
)
from threadline.features.review.store import ReviewStore


class Typed(BaseModel):
    text: str = Field(max_length=2 * MAX_NOTES)  # Two tabs' texts may have been joined.
    base: str = ""  # What the tab last knew to be stored.


class TypedFinding(Typed):
    id: str = Field(pattern=ID_PATTERN)
    category: Category
    severity: Severity
    at: Selection | None = None  # For a finding that isn't stored yet.


def merge(stored: str, typed: Typed) -> str:
    """The tab's text, unless another tab has written since. Then neither's words are lost."""
    if stored in (typed.base, typed.text):
        return typed.text
    # A request can be overtaken by a later one from the same tab.
    if typed.text == typed.base or (typed.text and stored.startswith(typed.text)):
        return stored
    if typed.base.endswith(stored):  # What the tab knew, or its start, has been sent or deleted.
        gone = typed.base.removesuffix(stored)
        rest = _without(typed.text, gone).split("\n\n")
        return "\n\n".join(one for one in rest if one not in gone.split("\n\n"))
    if stored == _without(typed.text, typed.base):  # The same, and the request is a repeat.
        return stored
    theirs = _without(stored, typed.base)
    has_theirs = re.search(rf"(?<!\w){re.escape(theirs)}(?!\w)", typed.text)
    if not theirs or has_theirs or typed.text.startswith(stored):
        return typed.text
    return f"{typed.text}\n\n{theirs}".strip()


def _without(text: str, part: str) -> str:
    """Takes the part out where it starts a paragraph. Elsewhere, it is part of other words."""
    pattern = rf"(?:\A\s*|(?<=\n\n)){re.escape(part.strip())}(?!\w)"
    return re.sub(pattern, "", text, count=1).strip()


def type_notes(store: ReviewStore, review: Review, typed: Typed) -> str:
    store.save_notes(review.thread, text := merge(store.notes(review.thread), typed))
    return text


def remove_sent_notes(store: ReviewStore, review: Review) -> None:
    store.save_notes(review.thread, _without(store.notes(review.thread), review.notes))


def type_finding(store: ReviewStore, review: Review, typed: TypedFinding) -> str:
    """Stores what a finding's form holds, and returns the text. No text closes the form."""
    if (finding := store.finding(typed.id)) is None:
        # Its lines went with the review, or another tab deleted it. The words join the notes.
        notes, words = store.notes(review.thread), merge("", typed)
        if typed.base.strip() and notes.endswith(typed.base.strip()):  # The typing goes on.
            notes, words = notes.removesuffix(typed.base.strip()).strip(), typed.text or typed.base
            store.save_notes(review.thread, f"{notes}\n\n{words}".strip())
        elif words not in notes:
            store.save_notes(review.thread, f"{notes}\n\n{words}".strip())
        return ""
    if finding.round is not None:  # Another tab has sent it.
        if typed.text.strip() in ("", finding.comment):
            return ""
        finding = store.finding(_copy_id(finding)) or _unsaved_copy(finding)
    if finding.typed:
        text = merge(finding.typed.comment, typed)
    elif finding.comment and typed.base and typed.text:  # Another tab may have saved it anew.
        text = merge(finding.comment, typed)
    else:
        text = typed.text
    words_now = Words(category=typed.category, severity=typed.severity, comment=text)
    finding.typed = words_now if text else None
    if finding.state == "unsaved" and not text:
        store.remove_finding(finding)
    else:
        store.save_finding(finding)
    return text


def set_aside(store: ReviewStore, finding: Finding) -> Finding:
    """Makes the unfinished edit of a draft that is being sent a finding of its own."""
    if finding.typed and finding.typed.comment.strip() != finding.comment:
        store.save_finding(_unsaved_copy(finding))
    return finding.model_copy(update={"typed": None})


def _copy_id(finding: Finding) -> str:
    return f"f-{hashlib.sha256(finding.id.encode()).hexdigest()[:16]}"


def _unsaved_copy(finding: Finding) -> Finding:
    fresh = {"id": _copy_id(finding), "state": "unsaved", "round": None, "comment": ""}
    return finding.model_copy(update=fresh)


def discard_all(store: ReviewStore, thread: str) -> None:
    for finding in store.findings_with_unsaved(thread):
        if finding.round is None:
            store.remove_finding(finding)
    store.save_notes(thread, "")
