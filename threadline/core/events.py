"""What a running session tells the router, in words that fit every harness."""

from dataclasses import dataclass, field
from typing import Literal

from threadline.core.models import Cost, Denial

Outcome = Literal[
    "answered",
    "interrupted",  # At the keyboard, by a person or by us.
    "cut_short",  # With no keyboard: by us, or by a signal.
    "taken_over",
    "transient",  # An API error that passes, such as a rate limit.
    "login",  # One that only the owner can mend.
    "failed",
]


@dataclass(frozen=True)
class Opened:
    """The process now runs this session."""

    session_id: str
    transcript: str | None = None


@dataclass(frozen=True)
class Confirmed:
    handoff: str


@dataclass(frozen=True)
class ToolUsed:
    tool: str
    detail: str


@dataclass(frozen=True)
class Ended:
    """A run of the agent is over. `handoff` is None if no input of ours started it."""

    handoff: str | None
    outcome: Outcome
    text: str = ""
    cost: Cost | None = None
    denied: list[Denial] = field(default_factory=list)
    forgotten: bool = False  # The agent dropped the handoff from its conversation again.


Event = Opened | Confirmed | ToolUsed | Ended
