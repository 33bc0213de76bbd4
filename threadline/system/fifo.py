"""Writes to a FIFO without blocking the event loop."""

import asyncio
import errno
import os
from pathlib import Path

from threadline.core.errors import ThreadlineError

WRITE_TIMEOUT = 60  # Seconds for the reader to make room.


class StuckError(ThreadlineError):
    """Nothing more can be written to this process, so it has to be replaced."""

    def __init__(self, why: str = "The agent stopped reading its input.") -> None:
        super().__init__("agent_stuck", why)


async def write_fifo(path: Path, data: bytes) -> None:
    """Writes all of `data`. A reader that has gone is no error: its exit is noticed elsewhere."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as fifo:
            rest = memoryview(data)
            while rest := rest[fifo.write(rest) or 0 :]:
                await _wait_writable(fifo.fileno())
    except TimeoutError:
        raise StuckError from None
    except FileNotFoundError:
        raise StuckError("The agent's input was deleted.") from None
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.EPIPE):
            raise


async def _wait_writable(fd: int) -> None:
    loop, writable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(fd, writable.set)
    try:
        await asyncio.wait_for(writable.wait(), WRITE_TIMEOUT)
    finally:
        loop.remove_writer(fd)
