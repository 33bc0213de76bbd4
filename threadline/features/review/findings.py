"""Creates, edits, resolves and shows findings: a reviewer's comments on selected lines."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from threadline import shapes
from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.features.review.models import Finding, Location, Review, Side, Words
from threadline.features.review.relocation import Relocator, adopt
from threadline.features.review.rounds import Frozen
from threadline.features.review.store import ReviewStore
from threadline.features.review.versions import Version
from threadline.router.targets import find_thread

MAX_LINES = 500
ID_PATTERN = "^f-[0-9a-f]{16}$"  # The page picks a finding's id, so a repeat is harmless.


class FindingText(Words):
    model_config = ConfigDict(extra="forbid")

    comment: Annotated[str, StringConstraints(strip_whitespace=True, max_length=10_000)]


class Selection(BaseModel):
    file: int = Field(ge=0, lt=2**31)
    side: Side
    start: int
    end: int


class Draft(FindingText, Selection):
    id: str = Field(pattern=ID_PATTERN)


def _find(store: ReviewStore, finding_id: str) -> Finding:
    if (found := store.finding(finding_id)) is None:
        why = "There is no such finding. It may have been deleted."
        raise NotFoundError("unknown_finding", why)
    return found


async def begin(
    store: ReviewStore, review: Review, finding_id: str, at: Selection
) -> tuple[Finding, list[Version]]:
    """An unsaved finding on those lines, and the versions to store with it."""
    if at.end - at.start >= MAX_LINES:
        raise UsageError("bad_selection", f"A finding covers {MAX_LINES} lines at most.")
    why = "Those lines aren't in the review. Select lines of one file, on one side."
    if at.end < at.start or not (file := store.file(review.id, at.file)):
        raise UsageError("bad_selection", why)
    files = {
        one.file: Frozen(one, store.patch(review.id, one.file), store.new_side(review, one))
        for one in store.files_at(review.id, file.change.path)
    }
    relocator = Relocator(list(files.values()), find_thread(store, review.thread).local_folder)
    if not (location := await relocator.locate(files[at.file], at.side, at.start, at.end)):
        raise UsageError("bad_selection", why)
    finding = Finding(
        **dict(location),
        id=finding_id,
        thread=review.thread,
        review=review.id,
        state="unsaved",
        side=at.side,
        placed=await relocator.places(location, at.side),
        category="bug",
        severity="medium",
        comment="",
    )
    return finding, list(relocator.used.values())


def reword(store: ReviewStore, finding_id: str, text: FindingText) -> Finding:
    finding = _find_draft(store, finding_id)
    if not text.comment:
        raise UsageError("bad_request", "The comment is empty. Say what should change, and why.")
    words = text.model_dump(include=set(Words.model_fields))
    store.save_finding(
        finding := finding.model_copy(update=words | {"state": "draft", "typed": None})
    )
    return finding


def discard(store: ReviewStore, finding_id: str) -> Finding:
    store.remove_finding(finding := _find_draft(store, finding_id))
    return finding


def _find_draft(store: ReviewStore, finding_id: str) -> Finding:
    if (finding := _find(store, finding_id)).round is not None:
        why = f"That finding was sent in round {finding.round}. It can only be resolved."
        raise ThreadlineError("already_settled", why)
    return finding


def settle(store: ReviewStore, finding_id: str, *, resolved: bool) -> Finding:
    if (finding := _find(store, finding_id)).round is None:
        raise ThreadlineError("already_settled", "That finding is a draft. Edit it or delete it.")
    finding.state, finding.reason = "resolved" if resolved else "open", None
    store.save_finding(finding)
    return finding


def keep(store: ReviewStore, finding_id: str) -> Finding:
    """The finding still holds, for whatever stands in the place of its lines."""
    if (finding := _find(store, finding_id)).state in ("resolved", "closed"):
        why = f"That finding is {finding.state}. Reopen it first."
        raise ThreadlineError("already_settled", why)
    if finding.now:
        adopt(finding)
    finding.kept = finding.change is not None
    store.save_finding(finding)
    return finding


def _location(at: Location) -> shapes.Location:
    anchor = at.anchor
    return {
        "path": at.path,
        "start": anchor.line,
        "end": anchor.end,
        "anchor": {"text": anchor.text, "before": anchor.before, "after": anchor.after},
    }


def view(finding: Finding) -> shapes.Finding:
    reason = finding.reason
    if finding.state == "draft" and finding.change:
        reason = "file removed" if finding.change == "file removed" else "anchor missing"
    return {
        "id": finding.id,
        "thread": finding.thread,
        "review": finding.review,
        "round": finding.round,
        "state": finding.state,
        "reason": reason,
        **_location(finding),
        "side": finding.side,
        "change": finding.change,
        "now": _location(finding.now) if finding.now else None,
        "kept": finding.kept,
        "category": finding.category,
        "severity": finding.severity,
        "comment": finding.comment,
    }
