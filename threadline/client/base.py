"""What all of the client's methods share."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from threadline.core.errors import NotFoundError, UsageError
from threadline.home import Home
from threadline.transport import Transport, Unreachable


def path_of(kind: str, name: str, action: str = "") -> str:
    if not name:
        raise UsageError("bad_usage", f"An empty word names no {kind[:-1]}. Give its id.")
    return f"/v1/{kind}/{quote(os.fsencode(name), safe='')}{action}"


def query_of(**values: object) -> str:
    given = {name: value for name, value in values.items() if value is not None}
    return "?" + urlencode(given, errors="replace")


def absolute(folder: str | os.PathLike[str]) -> str:
    try:
        return os.path.abspath(os.path.expanduser(folder))
    except FileNotFoundError:
        raise NotFoundError(
            "no_folder", "This folder no longer exists. Change to another."
        ) from None


class Base:
    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._transport = Transport(Home(home))

    def _follow(self, path: Callable[[], str], deadline: float | None) -> Iterator[dict[str, Any]]:
        """A stream's lines, across daemons. Raises TimeoutError at the deadline."""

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
            # A daemon that crashed is started again. One that was told to stop is left stopped.
            while stopped and not self._transport.listening():
                time.sleep(min(time_left() or 0.2, 0.2))
            self._transport.start()
