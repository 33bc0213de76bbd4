"""What the router needs for a thread whose agent is somewhere else."""

from typing import Protocol

from threadline.core.models import Message, Remote, Thread


class Courier(Protocol):
    def address(self, target: str) -> tuple[str, Remote] | None:
        """Its usual spelling and where it leads, or None if it isn't this courier's kind."""

    def post(self, thread: Thread, message: Message) -> None:
        """In the commit that accepts the message. If it raises, nothing is stored."""

    def cancel(self, thread: Thread, message: Message) -> None: ...

    def refresh(self) -> None:
        """The owner has changed what is shared."""
