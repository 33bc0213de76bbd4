"""Reviews and their findings as they are stored, and their journal events."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.changes import Diff, FileChange
from threadline.core.journal import JournalEvent
from threadline.core.models import Reason
from threadline.features.review.anchors import Anchor, quote

MAX_NOTES = 50_000

Side = Literal["old", "new"]
Category = Literal["bug", "style", "perf", "question"]
Severity = Literal["high", "medium", "low"]
ReviewState = Literal["waiting", "open", "submitted", "empty", "cancelled", "expired", "failed"]
Change = Literal["edited", "removed", "file removed", "restored", "unknown"]

_CHANGES: dict[Change, str] = {
    "edited": "These lines have changed.",
    "removed": "These lines are no longer in the file.",
    "file removed": "The file is gone.",
    "restored": "These removed lines are back in the file.",
    "unknown": "These lines couldn't be found again.",
}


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
    since: int | None = None  # The round with which the files were compared, if any was.
    last_change: int | None = None  # The `seq` of the thread's latest changes when it opened.
    round: int | None = None
    notes: str = ""
    message: str | None = None
    created_at: float
    ends_at: float

    @property
    def under_way(self) -> bool:
        return self.state in ("waiting", "open")


class ReviewFile(BaseModel):
    """A file of an open review's diff, or what changed in a file since the last round."""

    file: int  # Its place. Those of the diff come first.
    change: FileChange
    version: str | None  # The id of its new side. None if it has no patch.
    stamp: str  # Its mode or, if it has no patch, what stands for its content.
    base: str = ""  # The start of git's id for the file before all of its parts.
    digest: str  # Of its whole change. The file stays viewed while this stays the same.
    final: bool = False  # It is the last part of a file of the diff.
    recent: bool = False  # It is among the changes since the last round.


class Baseline(BaseModel):
    """A file as the latest round that covered it showed it."""

    path: str
    version: str | None
    stamp: str
    base: str


class Place(BaseModel):
    """Where a finding stands in one file of the latest review."""

    file: int
    start: int
    end: int


class Origin(BaseModel):
    """The stored version that has a finding's lines, from which they are followed."""

    version: str
    line: int
    removed: bool = False  # The diff removed some of the lines.


class Location(BaseModel):
    """Some lines of a file. The anchor is numbered as the file on disk is, if that has them."""

    path: str
    anchor: Anchor
    origin: Origin | None = None

    @property
    def lines(self) -> str:
        size = len(self.anchor.text)

        def span(start: int) -> str:
            return f"line {start}" if size == 1 else f"lines {start}-{start + size - 1}"

        if self.origin and self.origin.line != self.anchor.line:
            return f"{span(self.origin.line)} in the diff, {span(self.anchor.line)} in the file"
        return span(self.anchor.line)


class Words(BaseModel):
    """What a reviewer writes in a finding's form."""

    category: Category
    severity: Severity
    comment: str


class Finding(Location):
    """A comment on some lines, which lasts from review to review until a person resolves it."""

    id: str
    thread: str
    review: str  # The review in which the finding was written.
    round: int | None = None
    # An unsaved finding has only what was typed. Only earlier versions closed findings.
    state: Literal["unsaved", "draft", "open", "resolved", "closed"] = "draft"
    reason: Literal["file removed", "anchor missing"] | None = None  # Why it was closed.
    side: Side
    placed: list[Place] = []
    change: Change | None = None  # What has become of the lines.
    now: Location | None = None  # What stands in their place.
    kept: bool = False  # The reviewer has seen that the lines are gone, and keeps the finding.
    category: Category
    severity: Severity
    comment: str
    typed: Words | None = None  # What its form holds, until that is saved.

    @property
    def lines(self) -> str:
        return f"old {super().lines}" if self.side == "old" else super().lines

    @property
    def what_changed(self) -> str:
        return _CHANGES[self.change] if self.change else ""

    @property
    def undecided(self) -> bool:
        """Whether its lines have changed, and the reviewer has yet to resolve it or keep it."""
        return self.state in ("draft", "open") and self.change is not None and not self.kept

    @property
    def quotes(self) -> tuple[list[str], list[str]]:
        """The lines as they were, and what stands in their place."""
        was, now = self.anchor.text, self.now.anchor.text if self.now else []
        return quote(was, now), quote(now, was)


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
