"""The journal's events. A feature adds a kind of its own by subclassing `JournalEvent`.

An event's fields are the `data` of the public event, so a released field keeps its name.
"""

from functools import cached_property
from typing import Any, ClassVar, Literal, get_args

from pydantic import BaseModel

from threadline.core.changes import Diff, FileChange, Totals
from threadline.core.models import Cost, Lifecycle, Reason, Verdict
from threadline.core.states import Route, State

MAX_STEP_TEXT = 20_000  # Characters of the agent's text, and of a tool's argument.


class JournalEvent(BaseModel):
    """Something that happened in a thread. Subclasses are registered by their `kind`."""

    kind: str
    classes: ClassVar[dict[str, type["JournalEvent"]]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.classes.update(dict.fromkeys(get_args(cls.model_fields["kind"].annotation), cls))


class JournalEntry(BaseModel):
    """An event with its place in the journal."""

    seq: int
    at: float
    thread: str
    message: str | None
    kind: str
    data: dict[str, Any]

    @cached_property
    def event(self) -> JournalEvent:
        return JournalEvent.classes.get(self.kind, JournalEvent)(kind=self.kind, **self.data)


class MessageMoved(JournalEvent):
    kind: State
    sender: str | None = None  # Only when the message is accepted.
    route: Route | None = None
    joined: bool = False
    error: Reason | None = None


class Waiting(JournalEvent):
    kind: Literal["waiting"] = "waiting"
    waiting_on: Reason
    repeat: bool = False  # The owner has been notified of this trouble already.


class Step(JournalEvent):
    """Something that the agent did. Its text has no secrets, and it expires after `steps.keep`."""

    turn: str | None = None  # None between turns, as when a background task has ended.
    parent: str | None = None  # For a subagent's step: the call that started the subagent.
    cut: bool = False  # The middle of a long text is left out.


class TextWritten(Step):
    kind: Literal["text"] = "text"
    text: str


class ToolCalled(Step):
    # A typed tool is in a person's own turn. It is recorded only for an audit.
    kind: Literal["tool", "typed_tool"]
    call: str | None = None
    tool: str
    detail: str
    whole: str | None = None  # Release 0.1.0 stored this only during an audit.


class ToolReturned(Step):
    kind: Literal["tool_result"] = "tool_result"
    call: str
    tool: str
    detail: str
    output: str
    ok: bool
    exit_code: int | None
    seconds: float


class FilesTouched(JournalEvent):
    """One run's own changes. Recorded only if a context provider wants details."""

    kind: Literal["touched"] = "touched"
    diff: Diff
    named: list[str]  # The paths in the run's tool calls.
    unseen: list[FileChange]  # Named files that no snapshot holds, as git ignores them.
    top: str
    since: float


class ChangesSaved(Totals, JournalEvent):
    kind: Literal["changes"] = "changes"


class Said(JournalEvent):
    """Text from the agent that is no answer: progress within a turn, or a remark outside one."""

    kind: Literal["progress", "remark"]
    text: str
    cost: Cost | None = None


class ArtifactAdded(JournalEvent):
    kind: Literal["artifact"] = "artifact"
    artifact: dict[str, Any]
    append: bool
    last: bool


class ApprovalChanged(JournalEvent):
    kind: Literal["approval"] = "approval"
    id: str
    state: Verdict
    tool: str
    detail: str
    note: str | None


class ThreadMoved(JournalEvent):
    kind: Literal["thread"] = "thread"
    state: Lifecycle


class MergeMoved(JournalEvent):
    kind: Literal["merge"] = "merge"
    id: str
    state: str
    branch: str | None
    commit: str | None
    error: Reason | None


class WorkLanded(JournalEvent):
    """A worktree's branch has been merged into `target`, which `folder`'s repository has."""

    kind: Literal["landed"] = "landed"
    branch: str
    target: str
    folder: str


class Discarded(JournalEvent):
    kind: Literal["discarded"] = "discarded"


class Undone(JournalEvent):
    kind: Literal["undo"] = "undo"
    id: str
    of: str


class Titled(JournalEvent):
    kind: Literal["title"] = "title"
    title: str


class SessionReset(JournalEvent):
    kind: Literal["reset"] = "reset"
    reason: str


class SessionClosed(JournalEvent):
    kind: Literal["closed"] = "closed"


class Archived(JournalEvent):
    kind: Literal["archived"] = "archived"
