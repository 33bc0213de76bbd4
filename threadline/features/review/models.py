"""Reviews and their findings as they are stored, and their journal events."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.changes import Diff
from threadline.core.journal import JournalEvent
from threadline.core.models import Reason
from threadline.features.review.anchors import Anchor

Side = Literal["old", "new"]
Category = Literal["bug", "style", "perf", "question"]
Severity = Literal["high", "medium", "low"]
ReviewState = Literal["waiting", "open", "submitted", "empty", "cancelled", "expired", "failed"]


class Scope(BaseModel):
    """Says which changes a review covers."""

    model_config = ConfigDict(extra="forbid")

    source: Literal["thread", "unstaged", "staged", "base"] = "thread"
    base: str | None = Field(None, max_length=1000)
    files: list[str] = Field([], max_length=1000)

    def covers(self, path: str) -> bool:
        return not self.files or any(
            one in (".", path) or path.startswith(f"{one}/") for one in self.files
        )

    @property
    def description(self) -> str:
        if self.source == "base":
            return f"changes since the merge base with {self.base}"
        return "this thread's changes" if self.source == "thread" else f"{self.source} changes"


class Review(BaseModel):
    """One look at a frozen diff. Submitting the review makes it a numbered round."""

    id: str
    thread: str
    key: str | None = None  # The caller's own id for the review, so that a repeat starts nothing.
    scope: Scope
    state: ReviewState = "waiting"
    error: Reason | None = None
    diff: Diff = Diff()  # A file comes once for each segment of work that changed it.
    round: int | None = None
    notes: str = ""
    message: str | None = None
    created_at: float
    ends_at: float

    @property
    def under_way(self) -> bool:
        return self.state in ("waiting", "open")


class Place(BaseModel):
    """Where a finding stands in the latest review's diff."""

    file: int
    start: int
    end: int


class Finding(BaseModel):
    """A comment on some lines, which lasts from review to review."""

    id: str
    thread: str
    review: str  # The review in which the finding was written.
    round: int | None = None
    state: Literal["draft", "open", "resolved", "closed"] = "draft"
    reason: Literal["file removed", "anchor missing"] | None = None
    path: str
    side: Side
    anchor: Anchor
    placed: Place | None
    category: Category
    severity: Severity
    comment: str

    @property
    def lines(self) -> str:
        start, end = self.anchor.line, self.anchor.end
        which = f"line {start}" if start == end else f"lines {start}-{end}"
        return f"old {which}" if self.side == "old" else which


class ReviewChanged(JournalEvent):
    kind: Literal["review"] = "review"
    id: str
    state: ReviewState
    round: int | None


class FindingChanged(JournalEvent):
    kind: Literal["finding"] = "finding"
    id: str
    state: str
    reason: str | None
    path: str
