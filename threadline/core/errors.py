"""Errors that a user can act on: a stable code, and one line that carries the remedy."""

from collections.abc import Iterable


class ThreadlineError(Exception):
    """The request failed. `code` is for programs and `message` is for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class UsageError(ThreadlineError):
    """The request itself is wrong, whatever state Threadline is in."""


class NotFoundError(ThreadlineError):
    """No such thread, agent, message or folder."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known word, with a leading space; or nothing."""
    import difflib  # Imported here, so that only a failure pays for the import.

    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
