"""What all of the client's methods share."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from threadline.core.errors import NotFoundError, UsageError
from threadline.home import Home
from threadline.transport import Transport, Unreachable

Folder = str | os.PathLike[str]
Shape = TypeVar("Shape")


def random_id(size: int = 12) -> str:
    """A new id of `size` bytes, by which the daemon recognises a repeated request."""
    return os.urandom(size).hex()


def path_of(kind: str, name: str, action: str = "") -> str:
    if not name:
        noun = "item" if kind == "inbox" else kind.rpartition("/")[2].removesuffix("s")
        raise UsageError("bad_usage", f"Give the {noun}'s name or id. It can't be empty.")
    return f"/v1/{kind}/{quote(os.fsencode(name), safe='')}{action}"


def query_of(**values: object) -> str:
    given = {name: value for name, value in values.items() if value is not None}
    return "?" + urlencode(given, errors="replace")


def absolute(folder: Folder) -> str:
    try:
        return os.path.abspath(os.path.expanduser(folder))
    except FileNotFoundError:
        why = "This folder no longer exists. Change to another."
        raise NotFoundError("no_folder", why) from None


class Base:
    """Makes requests and follows streams, for each group of the client's methods."""

    def __init__(self, home: Folder | None = None) -> None:
        self._home = Home(home)
        self._transport = Transport(self._home)

    def _request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        slow: bool = False,
        shape: type[Shape] | None = None,
    ) -> Shape:
        """The daemon's JSON answer, typed as `shape`, or else as the type the caller expects."""
        answer: Shape = self._transport.call(method, path, body, slow=slow)
        return answer

    def _follow(self, path: Callable[[], str], deadline: float | None) -> Iterator[dict[str, Any]]:
        """Yields a stream's lines across daemon restarts. Raises TimeoutError at the deadline."""

        def time_left() -> float | None:
            if deadline is not None and deadline <= time.monotonic():
                raise TimeoutError
            return deadline and min(max(deadline - time.monotonic(), 0.001), 1e9)

        while True:
            stopped = False
            with suppress(Unreachable):
                for line in self._transport.lines("GET", path(), None, time_left):
                    stopped = "stopping" in line
                    yield line
            # Restart a daemon that crashed. After a deliberate stop, wait for someone else to.
            while stopped and not self._transport.listening():
                time.sleep(min(time_left() or 0.2, 0.2))
            self._transport.start()
