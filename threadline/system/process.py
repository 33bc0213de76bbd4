"""Finds, follows and ends processes, which are identified by pid and start time, never by name.

A process's mark is the launch id in its environment. A process of doubtful origin is never killed.
"""

import asyncio
import math
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress

import psutil

from threadline.core.work import Process
from threadline.system import process_table as table
from threadline.system.descendants import tracker
from threadline.system.exits import ExitWatch
from threadline.system.process_table import LAUNCH_VARIABLE as LAUNCH_VARIABLE
from threadline.system.process_table import UNREADABLE

TERMINATE_TIMEOUT = 5.0  # Seconds between SIGTERM and SIGKILL.
_CLOCK_TOLERANCE = 2.0  # The system reports its boot time in whole seconds.
# Release 0.1.0 stored start times that a small change of the clock had shifted by up to 2 s.
_STORED_TOLERANCE = 2.5


def identify(
    pid: int, seen_at: float, *, launch: str | None = None, ticks: str | None = None
) -> Process | None:
    """The process that had this pid at that time, if it still runs.

    The clock may have been set since then, so give the evidence that doesn't depend on it: the id
    of the launch that the process runs, or its start time as Linux's /proc/PID/stat has it.
    """
    if (process := table.running(pid)) is None:
        return None
    try:
        started, earliest = table.start_time(process), _earliest_start(process)
    except psutil.NoSuchProcess:
        return None
    if sys.platform == "linux":
        # The start moves with the clock, but `seen_at` may be from before the clock was set.
        earliest -= max(table.clock_change(), 0)
    if sys.platform == "linux" and ticks and ticks.isdecimal():
        same = round(started * os.sysconf("SC_CLK_TCK")) == int(ticks)
    else:
        old_enough = earliest <= seen_at + _CLOCK_TOLERANCE
        same = old_enough or bool(launch and _runs_launch(process, launch))
    return Process(pid=pid, started=started, boot=table.BOOT_ID) if same else None


def started_since(process: psutil.Process, moment: float) -> bool:
    """Whether the process began at about that time or later, by the current clock."""
    return _earliest_start(process) > moment - _CLOCK_TOLERANCE


def _earliest_start(process: psutil.Process) -> float:
    """The start time by the current clock. If the clock was set, the earlier possible time."""
    if sys.platform == "darwin":
        return table.start_time(process) + min(table.clock_change(), 0)
    return table.start_time(process) + psutil.boot_time()


def _runs_launch(process: psutil.Process, launch: str) -> bool:
    """Whether the process runs the launch. Until the mark is set, its script's path shows that."""
    return _mark(process) == launch or any(launch in word for word in table.arguments(process))


def _mark(process: psutil.Process) -> str | None:
    return table.environment(process).get(LAUNCH_VARIABLE)


def _is_same(process: psutil.Process, known: Process) -> bool:
    rebooted = known.boot and table.BOOT_ID and known.boot != table.BOOT_ID
    if rebooted or process.pid != known.pid:
        return False
    return abs(table.start_time(process) - known.started) < _STORED_TOLERANCE


def _find(known: Process) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess):
        process = table.running(known.pid)
        return process if process and _is_same(process, known) else None
    return None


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
        return pid == ancestor or any(relative.pid == ancestor for relative in table.ancestry(pid))
    return False


def launch_of(pid: int, agents: Mapping[str, Process | None]) -> str | None:
    """Which of these launches the process belongs to, by its nearest ancestor of known origin.

    Raises NoSuchProcess if the process ends before that is known.
    """
    oldest = min((agent.started if agent else -math.inf for agent in agents.values()), default=0)
    for relative in table.ancestry(pid):
        # Linux's start times never go back, so an older process can't come from any of the agents.
        if sys.platform == "linux" and table.start_time(relative) < oldest - _STORED_TOLERANCE:
            break
        if (mark := _mark(relative)) in agents:
            return mark
        origin = tracker.agent_of(relative)
        for launch, agent in agents.items():
            if agent and (_is_same(relative, agent) or (origin and origin.pid == agent.pid)):
                return launch
    return None


def on_exit(pid: int, callback: Callable[[], object]) -> Callable[[], None]:
    """Follows an agent, and calls back once when it ends. Returns a function that stops following.

    The agent's descendants are recorded meanwhile for `reap`, so stop only after `reap` has run.
    """
    agent = identify(pid, math.inf)
    if agent is None:
        return asyncio.get_running_loop().call_soon(callback).cancel
    watch = ExitWatch(pid, lambda: is_alive(agent), callback)
    tracker.follow(agent)

    def stop() -> None:
        watch.close()
        tracker.forget(agent)

    return stop


def find_by_launch(mark: str) -> Process | None:
    """The process that was given this mark, as opposed to those that inherited it."""
    found = {process.pid: process for process in table.all_processes() if _mark(process) == mark}
    roots = []
    for process in found.values():
        with suppress(*UNREADABLE):
            if process.ppid() not in found:
                roots.append(identify(process.pid, math.inf))
    return min(filter(None, roots), key=lambda known: known.started, default=None)


async def wait_for_exit(known: Process, timeout: float) -> bool:
    """Waits up to `timeout` seconds for the process to end, and says whether it has."""
    if is_alive(known):
        exited = asyncio.Event()
        watch = ExitWatch(known.pid, lambda: is_alive(known), exited.set)
        with closing(watch), suppress(TimeoutError):
            await asyncio.wait_for(exited.wait(), timeout)
    return not is_alive(known)


def send_sigterm(known: Process) -> None:
    with suppress(psutil.NoSuchProcess):
        if process := _find(known):
            process.terminate()


def signal_group(leader: int, number: int = signal.SIGKILL) -> None:
    """Signals what is left of the process group of a child of ours."""
    with suppress(ProcessLookupError, PermissionError):  # macOS denies a group of zombies.
        os.killpg(leader, number)


async def terminate(known: Process, *, with_children: bool) -> None:
    """Sends SIGTERM, then SIGKILL if needed. Returns once the process is gone."""
    if (process := _find(known)) is None:
        return
    children = table.descendants(known.pid) if with_children else []
    with suppress(psutil.NoSuchProcess):
        process.terminate()
    while not await wait_for_exit(known, TERMINATE_TIMEOUT):
        _kill([process])
    _kill(children)


def reap(group: int, launch: str, started_after: float | None) -> None:
    """Kills what a dead agent left: its process group, and whatever it started after that time.

    Each process must be proven to belong to the launch, so that a reused pid harms no other.
    """
    if (leader := table.running(group)) and _mark(leader) == launch:
        return  # The agent was taken for dead by mistake.
    candidates, session = [], []
    for process in table.all_processes():
        with suppress(*UNREADABLE):
            if os.getsid(process.pid) == group:
                session.append(process)
            recent = started_after and started_since(process, started_after)
            if recent or os.getpgid(process.pid) == group:
                candidates.append(process)
    # All in one Unix session descend from its leader, so proof for one member holds for the rest.
    ours = leader is None and any(_belongs_to(process, launch) for process in session)
    proven = {process.pid for process in session} if ours else set()
    _kill([process for process in candidates if _was_left_by(process, group, launch, proven)])


def _belongs_to(process: psutil.Process, launch: str) -> bool:
    """Whether the process has the launch's mark, or has one of its files open."""
    return _mark(process) == launch or any(launch in path for path in table.open_paths(process))


def _was_left_by(process: psutil.Process, agent: int, launch: str, proven: set[int]) -> bool:
    """Decides by the nearest ancestor whose environment is readable or whose origin is known."""
    with suppress(*UNREADABLE):
        for relative in table.ancestry(process.pid):
            if variables := table.environment(relative):
                return variables.get(LAUNCH_VARIABLE) == launch
            if relative.pid in proven:
                return True
            if started_by := tracker.agent_of(relative):
                return started_by.pid == agent and not is_alive(started_by)
    return False


def reap_orphans(agent: int, launch: str, programs: set[str]) -> None:
    """Kills instances of `programs` that a live agent started but that have left its tree."""
    for process in table.all_processes():
        with suppress(*UNREADABLE):
            named = programs.intersection(map(os.path.basename, table.arguments(process)[:1]))
            if named and _mark(process) == launch and not descends_from(process.pid, agent):
                _kill([process, *table.descendants(process.pid)])


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        # A daemon that an agent's command has just started is for a moment its descendant.
        if process.pid != os.getpid():
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)  # psutil checks that the pid wasn't reused.
