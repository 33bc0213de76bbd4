"""Shares the event loop between a long computation and everything else.

A thread is no help with work in Python: each SQL statement on the loop gives the interpreter's lock
up, and then waits milliseconds to get it back from that thread.
"""

import asyncio
from collections.abc import Iterable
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
