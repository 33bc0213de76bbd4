"""What a worker does to a thread's folder between turns: commits, scripts, merges and undos.

A merge goes through these stages. Each is stored, and is safe to take twice:

    waiting ──> combining ──> syncing ──> checking ──> committing ──> landing ──> tidying ──> merged
                 ^    ^          │                                       │
                 │    └──────────┼──────── the branch has moved ─────────┘
             resolving <─────────┘ a conflict, which the agent is sent

Only `landing` touches the user's checkout. While a merge is waiting or resolving, the thread takes
its turns, and other merges into the repository may go first.
"""

from typing import Literal, Self

from pydantic import BaseModel

from threadline.core.changes import FileVersions, Totals
from threadline.core.models import CheckResult, Reason, Thread, Worktree
from threadline.core.states import MERGE_ENDINGS

MergeStage = Literal[
    "waiting", "combining", "syncing", "resolving", "checking", "committing", "landing",
    "tidying", "merged", "failed", "cancelled",
]  # fmt: skip
ScriptPurpose = Literal["setup", "check", "merge"]


class Target(BaseModel):
    """The branch that a merge lands on, as it was last seen."""

    ref: str  # "HEAD" for a checkout that is on no branch.
    head: str | None  # None if the branch has no commit yet.
    checkout: str | None  # The root of the checkout that is on the branch, if any is.

    @property
    def branch(self) -> str:
        return self.ref.removeprefix("refs/heads/")


class Merge(BaseModel):
    """A request to land a thread's work, and how far it has come."""

    id: str
    requester: str  # The owner, or the thread's parent.
    repository: str
    message: str
    at: float = 0  # When it was asked for. The merges into a repository go in that order.
    keep: bool = False
    squash: bool = True
    given_check: str | None = None  # In place of the project's.
    check: CheckResult | None = None
    skipped_check: str | None = None  # A check that mustn't run by itself on this work.
    stage: MergeStage = "waiting"
    recommit: bool = True  # False after a check, whose own files mustn't become the thread's work.
    rounds: int = 0  # How often the work has been combined with the branch.
    target: Target | None = None
    combined: str | None = None  # A commit of the branch's files with the thread's work in them.
    conflicts: dict[str, bool] = {}  # As in `Worktree`.
    asked: str | None = None  # The message that tells the agent of them.
    resolved: list[str] = []
    commit: str | None = None  # What is to land, or has.
    landing_at: float = 0  # When git was last asked to move the branch.
    refusal: Reason | None = None  # Why git wouldn't.
    changes: Totals = Totals()
    kept: str | None = None  # Why the worktree stays.
    error: Reason | None = None

    @property
    def is_open(self) -> bool:
        return self.stage not in MERGE_ENDINGS

    @property
    def state(self) -> str:
        """The stage, as users see it."""
        return "merging" if self.is_active else self.stage

    @property
    def landed_commit(self) -> str | None:
        return self.commit if self.stage == "merged" else None

    @property
    def is_active(self) -> bool:
        """Whether the merge has the worktree and the repository to itself."""
        return self.is_open and self.stage not in ("waiting", "resolving")


class Undo(BaseModel):
    """The taking back of a turn's changes, or of an earlier undo's."""

    id: str  # Its changes are stored under this, as a turn's are under the turn's id.
    of: str  # The message, or the undo, as the owner knows it.
    turn: str
    ends: FileVersions | None  # What to write. None once that is over.
    error: Reason | None = None


class WorktreeRemoval(BaseModel):
    """Why a worktree is to go."""

    outcome: Literal["merged", "discarded"]
    discarded: str | None = None  # The record under which uncommittable files are set aside.


class RunningScript(BaseModel):
    id: str
    purpose: ScriptPurpose


class FolderWork(BaseModel):
    """The part of a thread's work that is on its folder, and not the agent's."""

    uncommitted: bool = False  # The worktree may have changed since its last commit.
    subject: str | None = None  # For that commit, unless the changes are a turn's.
    discarded_up_to: int = 0  # The `seq` of the last stored changes that a discard threw away.
    creating: bool = False  # The worktree is wanted now, and not only at the next message.
    creation_error: Reason | None = None
    script: RunningScript | None = None
    merge: Merge | None = None  # The latest.
    undo: Undo | None = None  # The latest.
    removal: WorktreeRemoval | None = None

    @property
    def open_merge(self) -> Merge | None:
        return self.merge if self.merge and self.merge.is_open else None

    @property
    def undoing(self) -> bool:
        return bool(self.undo and self.undo.ends is not None)

    @property
    def busy(self) -> bool:
        """Whether something that the owner or a parent asked for is under way."""
        return bool(self.open_merge or self.undoing or self.removal or self.creating)


class KeptWorktree(BaseModel):
    """Work that no thread has now: a deleted thread's worktree, or what a discard has saved."""

    id: str
    thread: str
    name: str | None
    worktree: Worktree
    saved: str | None = None  # The commit that holds the work, after a discard.
    at: float

    @classmethod
    def of(cls, thread: Thread) -> Self:
        assert thread.worktree
        names = {"id": thread.id, "thread": thread.id, "name": thread.name}
        return cls(**names, worktree=thread.worktree, at=thread.created_at)

    @property
    def ref(self) -> str:
        return f"refs/threadline/discarded/{self.id}"
