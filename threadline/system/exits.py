"""Notices when a process ends: through the kernel where possible, and otherwise by polling."""

import asyncio
import os
import select
import sys
from collections.abc import Callable
from contextlib import closing, suppress

import psutil

POLL_INTERVAL = 0.1
_SYS_PIDFD_OPEN = 434  # The number is the same on x86, Arm, POWER, RISC-V and s390.


class ExitWatch:
    """Calls back once when the process has ended, unless the watch is closed first."""

    def __init__(self, pid: int, is_alive: Callable[[], bool], callback: Callable[[], object]):
        self._loop = asyncio.get_running_loop()
        self._is_alive, self._callback = is_alive, callback
        self._timer: asyncio.Handle | None = None
        self._fd: int | None = None
        try:
            self._fd = _exit_descriptor(pid)
            self._loop.add_reader(self._fd, self._poll)
        except OSError:  # The process is gone, the kernel refuses, or no descriptor is left.
            self._timer = self._loop.call_soon(self._poll)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
        self._timer = self._fd = None

    def _poll(self) -> None:
        """Checks until the process is dead. On macOS the kernel's notice comes before that."""
        self.close()
        alive = True
        with suppress(psutil.Error, OSError):  # A failed check is no proof of an exit.
            alive = self._is_alive()
        if alive:
            self._timer = self._loop.call_later(POLL_INTERVAL, self._poll)
        else:
            self._callback()


def _exit_descriptor(pid: int) -> int:
    """Opens a descriptor that becomes readable when the process ends."""
    if sys.platform == "darwin":
        with closing(select.kqueue()) as queue:
            event = select.kevent(pid, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT)
            queue.control([event], 0)
            return os.dup(queue.fileno())
    elif hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    else:
        return _pidfd_by_syscall(pid)


def _pidfd_by_syscall(pid: int) -> int:
    """Stands in for `os.pidfd_open`, which conda-forge's and uv's builds of Python lack."""
    try:
        import ctypes
    except ImportError as error:  # A Python that was built without libffi.
        raise OSError(str(error)) from error
    arguments = map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))
    fd: int = ctypes.CDLL(None, use_errno=True).syscall(*arguments)
    if fd < 0:
        raise OSError(ctypes.get_errno(), "pidfd_open failed")
    return fd
