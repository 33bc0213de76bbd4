"""What the router needs of a part that follows threads from outside, and briefs their sessions."""

from dataclasses import dataclass
from typing import Protocol

from threadline.core.models import Thread

# By key. A session gets each key once, except EVERY_TURN.
Notes = dict[str, str]
EVERY_TURN = ""


@dataclass(frozen=True)
class ContextRequest:
    thread: Thread
    told: list[str]  # The keys that its session has had.
    lost: bool  # The session has lost some of its transcript.
    about: str  # The message that is due, if there is one.


class ContextProvider(Protocol):
    def serves(self, thread: Thread) -> bool:
        """Whether its session is to have this part's tools and notes."""

    def witnesses(self, thread: str) -> bool:
        """Whether it needs the journal to hold each file of each run, and typed turns' tools."""

    async def notes(self, request: ContextRequest) -> Notes:
        """A message waits for these, so they must come soon, and never raise."""
