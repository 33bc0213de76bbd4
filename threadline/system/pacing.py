"""Shares the event loop between a long computation and everything else.

A thread alone is no help with work in Python: each SQL statement on the loop gives the
interpreter's lock up, and then waits to get it back from that thread.
"""

import asyncio
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Generic, Self, TypeVar

T = TypeVar("T")

SLICE = 0.003  # Seconds.
ROUNDS = 6  # Of the loop, between slices. A request needs several, and an idle one costs little.


class Paced(Generic[T]):
    """Iterates with `async for`, and lets other tasks run after each slice of time."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items, self._now = iter(items), asyncio.get_running_loop().time
        self._until = self._now() + SLICE

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if self._now() >= self._until:
            for _ in range(ROUNDS):
                await asyncio.sleep(0)
            self._until = self._now() + SLICE
        for item in self._items:
            return item
        raise StopAsyncIteration


def with_pauses(items: Iterable[T]) -> Iterator[T]:
    """In a thread, leaves the interpreter's lock to the event loop for half of the time."""
    if threading.current_thread() is threading.main_thread():
        yield from items
        return
    until = time.monotonic() + SLICE
    for item in items:
        yield item
        if time.monotonic() >= until:
            time.sleep(SLICE)
            until = time.monotonic() + SLICE
