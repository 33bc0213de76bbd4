"""Runs a Python module or script on Linux as if on macOS: `python macos.py [-m] NAME ...`.

psutil's real macOS layer runs over a stand-in for its C extension, and kqueue is built from epoll
and inotify. They copy the behaviour that was read in psutil's and the macOS kernel's source, so
this finds faults in our logic. It doesn't show that a Mac behaves so.

The JSON file that $SIMULATED_MACOS names is read at each call, and may hold:

    clock_step    seconds by which the clock has been set forward since the simulation began
    system_error  true if `environ()` and `cmdline()` raise SystemError
"""

import asyncio.trsock
import ctypes
import importlib
import json
import os
import runpy
import select
import socket
import struct
import sys
import time
import types
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from unittest import mock

LIBC = ctypes.CDLL(None, use_errno=True)
SYSTEM_PROGRAMS = {"sh", "dash", "bash", "sleep", "env", "cat"}  # Their environment is hidden.
SRUN, SSTOP, SZOMB = 2, 4, 5
FILTERS = {"FILTER_VNODE": -4, "FILTER_PROC": -5, "EV_ADD": 1, "EV_ENABLE": 4, "EV_CLEAR": 0x20}
FILE_NOTES = ("DELETE", "WRITE", "EXTEND", "ATTRIB", "LINK", "RENAME", "REVOKE")
NOTES = {f"NOTE_{name}": 1 << bit for bit, name in enumerate(FILE_NOTES)} | {"NOTE_EXIT": 1 << 31}
KQUEUE = FILTERS | NOTES
IN_MODIFY, IN_ATTRIB, IN_ENTRIES, IN_MOVE_SELF = 0x2, 0x4, 0x3C0, 0x800


def setting(name, default):
    path = os.environ.get("SIMULATED_MACOS")
    return json.loads(Path(path).read_text()).get(name, default) if path else default


def read_proc(pid, name):
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except FileNotFoundError:
        raise ProcessLookupError from None


def psutil_extension():
    """What `psutil._psutil_osx` answers, worked out from /proc."""
    booted = float(int(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)))

    def kinfo(pid):
        head, _, tail = read_proc(pid, "stat").rpartition(") ")
        fields = tail.split()
        started = booted + int(fields[19]) / os.sysconf("SC_CLK_TCK")
        status = {"Z": SZOMB, "T": SSTOP}.get(fields[0], SRUN)
        return int(fields[1]), *[0] * 7, started, status, head.partition("(")[2]

    def process_arguments(pid, name):
        if setting("system_error", False):
            raise SystemError("returned a result with an exception set")
        return read_proc(pid, name)

    def environ(pid):
        variables = process_arguments(pid, "environ")
        with suppress(FileNotFoundError):
            if Path(os.readlink(f"/proc/{pid}/exe")).name not in SYSTEM_PROGRAMS:
                return variables
        return ""

    def open_files(pid):
        found = []
        for link in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(FileNotFoundError):
                found.append((os.readlink(link), int(link.name)))
        return found

    return mock.MagicMock(
        version=int(metadata.version("psutil").replace(".", "")),
        SRUN=SRUN,
        SSTOP=SSTOP,
        SZOMB=SZOMB,
        ZombieProcessError=type("ZombieProcessError", (Exception,), {}),
        check_pid_range=lambda pid: None,
        boot_time=lambda: booted + setting("clock_step", 0),
        pids=lambda: [int(name) for name in os.listdir("/proc") if name.isdecimal()],
        proc_is_zombie=lambda pid: False,
        proc_kinfo_oneshot=kinfo,
        proc_cmdline=lambda pid: process_arguments(pid, "cmdline").split("\0")[:-1],
        proc_environ=environ,
        proc_open_files=open_files,
    )


@dataclass
class Kevent:
    ident: int
    filter: int = -1
    flags: int = KQUEUE["EV_ADD"]
    fflags: int = 0


class Kqueue:
    """Reports exits, and changes to open files. As in kqueue, a watch follows the inode."""

    def __init__(self):
        self._epoll, self._inotify, self._watches = select.epoll(), None, {}

    def fileno(self):
        return self._epoll.fileno()

    def close(self):
        self._epoll.close()
        if self._inotify is not None:
            os.close(self._inotify)

    def control(self, changes, max_events, timeout=None):
        for change in changes or []:
            if change.filter == KQUEUE["FILTER_PROC"]:
                self._add_process(change.ident)
            else:
                self._add_file(change)
        if not (max_events and self._epoll.poll(timeout)):
            return []
        return list(self._events(os.read(self._inotify, 65536)))

    def _add_process(self, pid):
        if (pidfd := LIBC.syscall(434, pid, 0)) < 0:
            raise OSError(ctypes.get_errno(), "no such process")
        self._epoll.register(pidfd, select.EPOLLIN)  # Left open, since the queue may be duplicated.

    def _add_file(self, change):
        if self._inotify is None:
            self._inotify = LIBC.inotify_init1(os.O_CLOEXEC)
            self._epoll.register(self._inotify, select.EPOLLIN)
        mask = IN_MODIFY | IN_ATTRIB | IN_ENTRIES | IN_MOVE_SELF
        watch = LIBC.inotify_add_watch(self._inotify, b"/proc/self/fd/%d" % change.ident, mask)
        self._watches[watch] = change, os.fstat(change.ident)

    def _events(self, data):
        while data:
            watch, mask, _, name_length = struct.unpack_from("iIII", data)
            data = data[16 + name_length :]
            change, status = self._watches[watch]
            with suppress(OSError):  # A descriptor that was closed reports nothing.
                if os.path.samestat(now := os.fstat(change.ident), status):
                    notes = _notes(mask, now, about_an_entry=name_length > 0) & change.fflags
                    if notes:
                        yield Kevent(change.ident, change.filter, 0, notes)


def _notes(mask, status, *, about_an_entry):
    if about_an_entry:  # A folder tells nothing of a write to a file in it.
        return KQUEUE["NOTE_WRITE"] if mask & IN_ENTRIES else 0
    if mask & IN_ATTRIB:
        return KQUEUE["NOTE_ATTRIB" if status.st_nlink else "NOTE_DELETE"]
    return {IN_MODIFY: KQUEUE["NOTE_WRITE"], IN_MOVE_SELF: KQUEUE["NOTE_RENAME"]}.get(mask, 0)


def local_peerpid(connection, *option):
    assert option == (0, 2)
    credentials = connection._sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return struct.unpack("3i", credentials)[0]


def crash(*_):
    """As macOS's SystemConfiguration framework can after a fork."""
    os._exit(139)


def simulate():
    # These choose their platform's code as they are imported, and must go on working on Linux.
    for name in ("aiohttp.web", "sysconfig", "uuid", "zoneinfo", "pydantic"):
        importlib.import_module(name)
    sys.modules["psutil._psutil_osx"] = psutil_extension()
    sys.platform = "darwin"
    importlib.import_module("psutil")
    vars(select).update({f"KQ_{name}": value for name, value in KQUEUE.items()})
    select.kqueue, select.kevent, os.O_EVTONLY = Kqueue, Kevent, os.O_RDONLY
    vars(os).pop("pidfd_open", None)
    asyncio.trsock.TransportSocket.getsockopt = local_peerpid
    sys.modules["_scproxy"] = types.SimpleNamespace(_get_proxy_settings=crash, _get_proxies=crash)
    importlib.reload(urllib.request)


if __name__ == "__main__":
    simulate()
    if sys.argv[1] == "-m":
        del sys.argv[:2]
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
