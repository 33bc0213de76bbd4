"""What a running session tells the router, in words that fit every harness."""

from dataclasses import dataclass, field
from typing import Any, Literal

from threadline.core.changes import FileChange
from threadline.core.models import Cost, Denial
from threadline.core.parts import Artifact

Outcome = Literal[
    "answered",
    "interrupted",  # At the keyboard, by a person or by us.
    "cut_short",  # With no keyboard: by us, or by a signal.
    "taken_over",
    "transient",  # An API error that passes, such as a rate limit.
    "login",  # One that only the owner can mend.
    "api_error",  # Any other.
    "agent_limit",  # One that the agent was started with.
    "blocked",  # By a hook of the user's.
    "agent_failed",  # It says so itself.
    "bad_output",
]


@dataclass(frozen=True)
class Opened:
    """The process now runs this session."""

    session_id: str
    transcript: str | None = None


@dataclass(frozen=True)
class Mode:
    """The screen's permission mode, by the harness's name for it."""

    mode: str | None
    sure: bool = True  # After a kill, the person may have changed it since.


@dataclass(frozen=True)
class Declined:
    """The session put the handoff to the person at its screen, who didn't let it in."""

    handoff: str


@dataclass(frozen=True)
class Confirmed:
    handoff: str


@dataclass(frozen=True)
class ToolUsed:
    tool: str
    detail: str  # The argument that says most about it, whole.
    writes: bool = True  # It may change files.
    edit: FileChange | None = None  # What it would change, as far as the call shows.
    private: bool = False  # In a person's own turn.


@dataclass(frozen=True)
class Told:
    """The notes with these keys went in with something that a person typed."""

    keys: list[str]


@dataclass(frozen=True)
class ToolDone:
    pass


@dataclass(frozen=True)
class Progress:
    """The agent's word to the sender of the running turn."""

    text: str


@dataclass(frozen=True)
class Produced:
    artifact: Artifact
    append: bool
    last: bool


@dataclass(frozen=True)
class Asked:
    """The agent waits for permission to use a tool."""

    request: str
    tool: str
    detail: str
    input: dict[str, Any]
    rules: list[str]


@dataclass(frozen=True)
class Unasked:
    request: str


@dataclass(frozen=True)
class Ended:
    """A run of the agent is over. `handoff` is None if no input of ours started it."""

    handoff: str | None
    outcome: Outcome
    text: str = ""
    cost: Cost | None = None
    denied: list[Denial] = field(default_factory=list)
    forgotten: bool = False  # The agent dropped the handoff from its conversation again.
    needs_input: bool = False
    direct: bool = False


Event = (
    Opened
    | Mode
    | Declined
    | Confirmed
    | ToolUsed
    | ToolDone
    | Told
    | Progress
    | Produced
    | Asked
    | Unasked
    | Ended
)
