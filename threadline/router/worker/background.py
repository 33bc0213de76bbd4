"""A child's wait for the background work that will make its agent speak again."""

import asyncio
import os
from contextlib import suppress

from threadline.core.config import Turns
from threadline.core.models import Reason
from threadline.core.session_events import PendingWork
from threadline.core.text import quoted
from threadline.harness.base import Session
from threadline.router.controller import ThreadController
from threadline.system.activity import activity_below

SERVER_IDLE_TIMEOUT = 5.0  # A test run may listen on a port too, but isn't idle for so long.
BUSY_SHARE = 0.01  # Of one core.
CPU_RESOLUTION = 0.05


class BackgroundWait:
    """Times the wait from the end of a turn. Its clocks aren't stored, so a new daemon waits anew.

    An agent starts a test run and a server in the same way, so a command is judged by what it
    does: the wait ends once the command is idle.
    """

    def __init__(self) -> None:
        self._began = self._computed_at = self._printed_at = asyncio.get_running_loop().time()
        self._cpu_seconds, self._output_size = 0.0, 0

    async def reason(
        self, controller: ThreadController, session: Session, limits: Turns
    ) -> Reason | None:
        """What the child still waits for."""
        names = [quoted(work.description, 80) for work in session.pending]
        unfinished = ", ".join(names) or ("a run of its own" if session.running else None)
        with controller.commit():
            controller.note_unfinished(unfinished)
        if not unfinished or asyncio.get_running_loop().time() - self._began > limits.time_limit:
            return None
        if session.running:
            self._computed_at = asyncio.get_running_loop().time()
        elif all(work.is_command for work in session.pending):
            assert session.launch.process
            pid = session.launch.process.pid
            if await self._are_idle(pid, session.pending, limits.background_idle):
                return None
        return Reason(code="background", message=f"The child waits for its work: {unfinished}.")

    async def _are_idle(self, pid: int, commands: list[PendingWork], timeout: float) -> bool:
        oldest = min(command.started_at for command in commands)
        activity, now = (
            await asyncio.to_thread(activity_below, pid, oldest),
            asyncio.get_running_loop().time(),
        )
        spent = abs(activity.cpu_seconds - self._cpu_seconds)  # The total falls as processes end.
        if spent > max(CPU_RESOLUTION, BUSY_SHARE * (now - self._computed_at)):
            self._cpu_seconds, self._computed_at = activity.cpu_seconds, now
        if (size := sum(map(_output_size, commands))) != self._output_size:
            self._output_size, self._printed_at = size, now
        if activity.listening and len(commands) == 1:
            return now - self._computed_at > min(SERVER_IDLE_TIMEOUT, timeout)
        if any(command.time_limited for command in commands):
            return False
        return now - max(self._computed_at, self._printed_at) > timeout


def _output_size(command: PendingWork) -> int:
    with suppress(OSError):
        return os.path.getsize(command.output or "")
    return 0
