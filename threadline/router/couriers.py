"""What the router needs for a thread whose agent is somewhere else."""

from typing import Protocol

from threadline.core.models import Message, Remote, Thread


class RemoteTransport(Protocol):
    def address(self, target: str) -> tuple[str, Remote] | None:
        """Its usual spelling and where it leads, or None if it isn't this transport's kind."""

    def post(self, thread: Thread, message: Message) -> None:
        """In the commit that accepts the message. If it raises, nothing is stored."""

    def cancel(self, thread: Thread, message: Message) -> None: ...

    def refresh(self) -> None:
        """The owner has changed what is shared."""

    def database_restored(self) -> None:
        """At start-up: the database is older than it was, so what it shows unsent may have gone."""

    def home_copied(self) -> None:
        """At start-up: the home's files are copies, which may be up to date or older."""
