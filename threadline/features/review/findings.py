"""Creates, edits, resolves and shows findings: a reviewer's comments on selected lines."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from threadline import shapes
from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.features.review import anchors, lines
from threadline.features.review.models import Category, Finding, Place, Review, Severity, Side
from threadline.features.review.store import ReviewStore
from threadline.router.targets import find_thread

MAX_LINES = 500


class FindingText(BaseModel):
    model_config = ConfigDict(extra="forbid")

    category: Category
    severity: Severity
    comment: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)
    ]


class Draft(FindingText):
    id: str = Field(pattern="^f-[0-9a-f]{16}$")  # The page picks it, so a repeat is harmless.
    file: int = Field(ge=0, lt=2**31)
    side: Side
    start: int
    end: int


def _find(store: ReviewStore, finding_id: str) -> Finding:
    if (found := store.finding(finding_id)) is None:
        why = "There is no such finding. It may have been deleted."
        raise NotFoundError("unknown_finding", why)
    return found


def draft(store: ReviewStore, review: Review, asked: Draft) -> Finding:
    if store.finding(asked.id):
        return reword(store, asked.id, asked)
    if asked.end - asked.start >= MAX_LINES:
        raise UsageError("bad_selection", f"A finding covers {MAX_LINES} lines at most.")
    shown = lines.in_patch(store.patch(review.id, asked.file), asked.side)
    selected = range(asked.start, asked.end + 1)
    if not (selected and all(number in shown for number in selected)):
        why = "Those lines aren't in the diff. Select lines of one hunk, on one side."
        raise UsageError("bad_selection", why)
    path, anchor = review.diff.files[asked.file].path, anchors.anchor(shown, asked.start, asked.end)
    if asked.side == "new":  # Only the file has the full context, and any copies of the text.
        folder = find_thread(store, review.thread).local_folder
        anchor = anchors.match(anchor, lines.in_file(folder, path) or {}) or anchor
    finding = Finding(
        **asked.model_dump(include={"id", "side", *FindingText.model_fields}),
        thread=review.thread,
        review=review.id,
        path=path,
        anchor=anchor,
        placed=Place(file=asked.file, start=asked.start, end=asked.end),
    )
    store.save_finding(finding)
    return finding


def reword(store: ReviewStore, finding_id: str, text: FindingText) -> Finding:
    fields = text.model_dump(include=set(FindingText.model_fields))
    store.save_finding(finding := _find_draft(store, finding_id).model_copy(update=fields))
    return finding


def discard(store: ReviewStore, finding_id: str) -> Finding:
    store.remove_finding(finding := _find_draft(store, finding_id))
    return finding


def _find_draft(store: ReviewStore, finding_id: str) -> Finding:
    if (finding := _find(store, finding_id)).state != "draft":
        why = f"That finding was sent in round {finding.round}. It can only be resolved."
        raise ThreadlineError("already_settled", why)
    return finding


def settle(store: ReviewStore, finding_id: str, *, resolved: bool) -> Finding:
    if (finding := _find(store, finding_id)).state not in ("open", "resolved"):
        why = f"That finding is {'a draft' if finding.state == 'draft' else 'closed'}."
        raise ThreadlineError("already_settled", why)
    finding.state = "resolved" if resolved else "open"
    store.save_finding(finding)
    return finding


def view(finding: Finding) -> shapes.Finding:
    anchor = finding.anchor
    return {
        "id": finding.id,
        "thread": finding.thread,
        "review": finding.review,
        "round": finding.round,
        "state": finding.state,
        "reason": finding.reason,
        "path": finding.path,
        "side": finding.side,
        "start": anchor.line,
        "end": anchor.end,
        "anchor": {"text": anchor.text, "before": anchor.before, "after": anchor.after},
        "category": finding.category,
        "severity": finding.severity,
        "comment": finding.comment,
    }
