"""Processes, known by pid and start time and never by name."""

import asyncio
import math
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress

import psutil

from threadline.core.entry import Process
from threadline.system.exits import ExitWatch

MARK = "THREADLINE_LAUNCH"  # In the environment of the agent and of all that it starts.
GRACE = 5.0  # Seconds between SIGTERM and SIGKILL.
_CLOCK_SLACK = 2.0  # The system reports its boot time in whole seconds.


def _started(process: psutil.Process) -> float:
    # On Linux, count from boot: the wall-clock form moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def _running(pid: int) -> psutil.Process | None:
    """Only proof of absence gives None. Any other failure raises: unknown isn't dead."""
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process
    except psutil.NoSuchProcess:
        return None


def identify(pid: int, seen_at: float) -> Process | None:
    """The process that had this pid at that time, if it still runs."""
    process = _running(pid)
    if process is None or process.create_time() > seen_at + _CLOCK_SLACK:
        return None
    return Process(pid=pid, started=_started(process))


def _find(known: Process) -> psutil.Process | None:
    process = _running(known.pid)
    return process if process and abs(_started(process) - known.started) < _CLOCK_SLACK else None


def is_alive(known: Process) -> bool:
    return _find(known) is not None


def is_suspended(known: Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(known.pid).status() == psutil.STATUS_STOPPED
    return False


def parent_of(known: Process) -> int | None:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(known.pid).ppid()
    return None


def descends_from(pid: int, ancestor: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return pid == ancestor or any(p.pid == ancestor for p in psutil.Process(pid).parents())
    return False


def lineage(pid: int, variable: str) -> Iterator[str]:
    """The values of a variable in that process and in its ancestors, nearest first."""
    relative: psutil.Process | None = psutil.Process(pid)
    while relative:  # Not by parents(), which lists every process at each step.
        with suppress(psutil.Error):  # Another user's, or gone.
            if value := relative.environ().get(variable):
                yield value
        parent, relative = relative.ppid(), None  # If it is gone, its ancestors are unknown.
        with suppress(psutil.NoSuchProcess):
            relative = psutil.Process(parent) if parent > 1 else None


def on_exit(pid: int, callback: Callable[[], object]) -> Callable[[], None]:
    """Calls back once when the process ends. Returns the way to stop."""
    known = identify(pid, math.inf)
    return ExitWatch(pid, lambda: known is not None and is_alive(known), callback).close


def marked(mark: str) -> Process | None:
    """The first process that has this mark."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == mark:
                found.append(Process(pid=process.pid, started=_started(process)))
    return min(found, key=lambda one: one.started, default=None)


async def ended(known: Process, patience: float) -> bool:
    """Waits up to that many seconds for the process to end, and says whether it has."""
    if is_alive(known):
        over = asyncio.Event()
        watch = ExitWatch(known.pid, lambda: is_alive(known), over.set)
        with closing(watch), suppress(TimeoutError):
            await asyncio.wait_for(over.wait(), patience)
    return not is_alive(known)


def ask_to_end(known: Process) -> None:
    with suppress(psutil.NoSuchProcess):
        if process := _find(known):
            process.terminate()


async def terminate(known: Process, *, with_children: bool) -> None:
    """Returns once the process is gone."""
    process = _find(known)
    if process is None:
        return
    children: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        children = process.children(recursive=True) if with_children else []
        process.terminate()
    while not await ended(known, GRACE):
        _kill([process])
    _kill(children)


def reap(group: int, launch: str, started_after: float | None) -> None:
    """Kills what a dead agent left: its process group, and whatever it started after that time.

    Each must carry the launch's mark in its environment, so a reused id harms no stranger.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            recent = started_after and process.create_time() > started_after - _CLOCK_SLACK
            suspect = recent or os.getpgid(process.pid) == group
            if suspect and process.environ().get(MARK) == launch:
                _kill([process])


def reap_orphans(agent: int, launch: str, programs: set[str]) -> None:
    """Kills the copies of those programs that a living agent has started and lost."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            named = programs.intersection(map(os.path.basename, process.cmdline()[:1]))
            ours = named and process.environ().get(MARK) == launch
            if ours and not descends_from(process.pid, agent):
                _kill([process, *process.children(recursive=True)])


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        # A daemon that an agent's command has just started is for a moment its descendant.
        if process.pid != os.getpid():
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
