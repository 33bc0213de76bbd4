"""Reads the system's table of processes, and evens out how psutil differs between platforms.

psutil's `create_time()` moves when the clock is set. Its `parent()` and `children()` compare those
times, and `process_iter()` caches them, so none of them is used here.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

LAUNCH_VARIABLE = "THREADLINE_LAUNCH"  # In the environment of the agent and of all that it starts.

# On macOS, psutil 7.2 can raise SystemError from `environ()`, `cmdline()` and `name()`.
UNREADABLE = (psutil.Error, OSError, SystemError)


BOOT_ID: str | None = None
if sys.platform == "linux":
    with suppress(OSError):
        BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
_FIRST_BOOT_TIME = psutil.boot_time()


def clock_change() -> float:
    """The seconds by which the clock has been set forward since this program started."""
    return psutil.boot_time() - _FIRST_BOOT_TIME


def start_time(process: psutil.Process) -> float:
    """The start time as the kernel recorded it, which never changes.

    Linux counts the seconds since boot. macOS keeps what the clock showed at the start.
    """
    # psutil tells reused pids apart by this value, but has no public way to ask for it.
    return float(process._proc.create_time(monotonic=True))  # type: ignore[attr-defined]


def running(pid: int) -> psutil.Process | None:
    """The live process, or None if it is certainly gone. Any other failure to look raises."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process
    return None


def all_processes() -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with suppress(*UNREADABLE):
            yield psutil.Process(pid)


def environment(process: psutil.Process) -> dict[str, str]:
    """The environment, or nothing if it is hidden, as it is for macOS's own programs like zsh."""
    with suppress(*UNREADABLE):
        return process.environ()
    return {}


def arguments(process: psutil.Process) -> list[str]:
    """The command line, or nothing if it can't be read."""
    with suppress(*UNREADABLE):
        return process.cmdline()
    return []


def open_paths(process: psutil.Process) -> list[str]:
    """The regular files that the process has open, as far as they can be read."""
    with suppress(*UNREADABLE, RuntimeError):  # psutil's error for a failure that set no errno.
        return [file.path for file in process.open_files()]
    return []


def ancestry(pid: int) -> Iterator[psutil.Process]:
    """The process and then its ancestors. Raises NoSuchProcess if one ends during the walk."""
    relative: psutil.Process | None = psutil.Process(pid)
    while relative:
        yield relative
        parent, relative = relative.ppid(), None
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # /proc can hide other users.
            relative = psutil.Process(parent) if parent > 1 else None


def descendants(pid: int) -> list[psutil.Process]:
    children = defaultdict(list)
    for process in all_processes():
        with suppress(*UNREADABLE):
            children[process.ppid()].append(process)
    found = children.pop(pid, [])
    for process in found:  # The list grows, one generation after another.
        found.extend(children.pop(process.pid, []))
    return found
