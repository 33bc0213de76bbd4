"""The daemon's background jobs. A job that fails is started again after a pause."""

import asyncio
import logging
import time
from dataclasses import dataclass

from threadline.api.feature import Job
from threadline.core.errors import ThreadlineError

log = logging.getLogger(__name__)

FIRST_PAUSE = 1.0
LONGEST_PAUSE = 60.0


@dataclass
class Failure:
    """The latest failure of a job."""

    cause: str
    count: int
    restarted: bool = False


class Jobs:
    """Runs named jobs until it is closed, and remembers their failures for `doctor`."""

    def __init__(self) -> None:
        self.failures: dict[str, Failure] = {}
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, name: str, job: Job) -> None:
        self._tasks.append(asyncio.create_task(self._supervise(name, job), name=name))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _supervise(self, name: str, job: Job) -> None:
        pause, count = FIRST_PAUSE, 0
        task = asyncio.current_task()
        assert task
        while True:
            started = time.monotonic()
            # In a task of its own, so that a cancellation inside the job isn't taken for ours.
            [error] = await asyncio.gather(job(), return_exceptions=True)
            if error is None or task.cancelling():
                return
            if time.monotonic() - started > LONGEST_PAUSE:
                pause = FIRST_PAUSE
            count += 1
            failure = self.failures[name] = Failure(_cause(error), count)
            log.error("the job %s failed, and restarts in %d s", name, pause, exc_info=error)
            await asyncio.sleep(pause)
            pause, failure.restarted = min(pause * 2, LONGEST_PAUSE), True


def _cause(error: BaseException) -> str:
    """Leaves out an unknown exception's text, which may quote a message."""
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    if isinstance(error, ThreadlineError):
        return error.message.rstrip(".")
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return type(error).__name__
