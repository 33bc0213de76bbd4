"""Counts work, for the tests that show a cost not to grow. None of them looks at a clock."""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from threadline.system import pacing


@dataclass
class Traffic:
    size: int = 0  # Of the texts and blobs.
    statements: int = 0


@contextmanager
def database_traffic(world):
    """What passes through the simulated daemon's own connection, in either direction."""
    db, traffic = world.app._db, Traffic()

    def counted(sql, *values, rows=db.rows):
        found = list(rows(sql, *values))
        cells = [*values, *(cell for row in found for cell in row)]
        traffic.size += sum(len(cell) for cell in cells if isinstance(cell, str | bytes))
        traffic.statements += 1
        return iter(found)

    with mock.patch.object(db, "rows", counted):
        yield traffic


def calls_of(owner, name):
    """A context that records the calls of a function, which works as before."""
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@contextmanager
def calls_on_the_loop(world, owner, *names):
    """Lists the calls of those methods that the simulated daemon doesn't give to a thread."""
    start, found, in_a_thread = world.loop.run_in_executor, [], []

    def as_a_thread(executor, function, *arguments):
        def run():
            in_a_thread.append(True)
            try:
                return function(*arguments)
            finally:
                in_a_thread.pop()

        return start(executor, run)

    def watched(name, method):
        def call(*arguments, **options):
            found.extend([] if in_a_thread else [name])
            return method(*arguments, **options)

        return call

    methods = {name: watched(name, getattr(owner, name)) for name in names}
    threads = mock.patch.object(world.loop, "run_in_executor", as_a_thread)
    with threads, mock.patch.multiple(owner, **methods):
        yield found


@contextmanager
def pauses():
    """Records each point at which a long computation would let other tasks run."""
    watched = mock.Mock(wraps=asyncio)
    with mock.patch.multiple(pacing, SLICE=0, ROUNDS=1, asyncio=watched):
        yield watched.sleep
