"""Runs commands on a tmux server, each within a time limit."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

import psutil

from threadline.core.errors import ThreadlineError
from threadline.system.environment import find_program
from threadline.system.process_table import UNREADABLE, running

OLDEST = (3, 2)  # For `remain-on-exit failed`.
INSTALL = "Install it with: " + (
    "brew install tmux." if sys.platform == "darwin" else "sudo apt-get install tmux."
)
COMMAND_TIMEOUT = 8
STOPPED_CHECK_INTERVAL = 0.5
POLL_INTERVAL = 0.02

# A stopped server, once continued, runs the commands of clients that gave up, and a key must not be
# pressed that late. The client reads this file for the server, so nothing runs if the client left.
_REQUIRE_LIVE_CLIENT = ("source-file", os.devnull)

# Separate from asyncio's few threads, which calls to a server that hangs would use up.
_threads = ThreadPoolExecutor(32, "tmux")
_slow_servers: dict[str, psutil.Process] = {}  # By socket.
_running_clients: list[str] = []  # Each client's socket.
_restoring = threading.Lock()  # So that a server gets one signal, however many calls wait.


class TmuxError(ThreadlineError):
    """tmux refused a command, or didn't answer."""

    def __init__(self, why: str, remedy: str = "") -> None:
        super().__init__("tmux_failed", f"tmux failed: {why}. {remedy}".rstrip())


def find_tmux() -> str:
    """The program's path. Raises if tmux is missing or too old."""
    program = find_program("tmux", INSTALL)
    found = re.search(r"(\d+)\.(\d+)", version(program))
    if found and (int(found[1]), int(found[2])) < OLDEST:
        needed = ".".join(map(str, OLDEST))
        why = f"{version(program)} at {program} is too old. Install tmux {needed} or later."
        raise ThreadlineError("tmux_too_old", why)
    return program


def version(program: str) -> str:
    """What `tmux -V` prints, or nothing if that fails."""
    with suppress(OSError, subprocess.SubprocessError):
        return _version(program, os.stat(program).st_ctime)
    return ""


@lru_cache(maxsize=4)
def _version(program: str, changed_at: float) -> str:
    with suppress(subprocess.TimeoutExpired):  # Cached too, so that `accept` waits only once.
        argv = [program, "-V"]
        done = subprocess.run(argv, input=b"", capture_output=True, timeout=COMMAND_TIMEOUT)
        return done.stdout.decode(errors="replace").strip()
    return ""


async def run(socket: str, *commands: tuple[str, ...]) -> list[str]:
    """Runs the commands in one call, so that tmux handles nothing else in between."""
    words = [word for command in commands for word in (";", *command)]
    # -u: without a UTF-8 locale, tmux would print other characters as underscores.
    argv = [find_tmux(), f"-S{socket}", "-f", os.devnull, "-u", *_REQUIRE_LIVE_CLIENT, *words]
    try:
        output = await asyncio.get_running_loop().run_in_executor(_threads, _call, socket, argv)
    except OSError as error:
        raise TmuxError(f"it can't be run ({error.strerror})") from error
    return output.rstrip("\n").split("\n")


async def restore_socket(socket: str) -> None:
    """If the socket was deleted under a running server, has the server make it again."""
    await asyncio.get_running_loop().run_in_executor(_threads, _restore_socket, socket)


def _call(socket: str, argv: list[str]) -> str:
    _restore_socket(socket)  # Or tmux would start a second server.
    _require_not_stopped(socket)
    _running_clients.append(socket)
    try:
        return _run_client(socket, argv)
    finally:
        _running_clients.remove(socket)


def _run_client(socket: str, argv: list[str]) -> str:
    deadline, pipe = time.monotonic() + COMMAND_TIMEOUT, subprocess.PIPE
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as client:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, errors = client.communicate(timeout=STOPPED_CHECK_INTERVAL)
                    break
                _check_slow_server(socket, deadline)
        finally:
            client.kill()
    if client.returncode:
        message = " ".join(errors.decode(errors="replace").split())
        raise TmuxError(message or f"status {client.returncode}")
    return output.decode(errors="backslashreplace")


def _check_slow_server(socket: str, deadline: float) -> None:
    """Raises if the server is stopped by a signal, or if the deadline has passed."""
    if server := _find_server(socket):
        _slow_servers[socket] = server
    _require_not_stopped(socket)
    if time.monotonic() > deadline:
        remedy = f"To end the server and its agents: kill -KILL {server.pid}" if server else ""
        why = f"its server at {socket} didn't answer in {COMMAND_TIMEOUT} seconds"
        raise TmuxError(why, remedy)


def _require_not_stopped(socket: str) -> None:
    server = _slow_servers.get(socket)
    with suppress(psutil.Error):
        if server and server.is_running() and server.status() == psutil.STATUS_STOPPED:
            remedy = f"Continue it with: kill -CONT {server.pid}"
            raise TmuxError("its server is stopped by a signal", remedy)


def _restore_socket(socket: str) -> None:
    if os.path.exists(socket) or (server := _find_server(socket)) is None:
        return
    deadline = time.monotonic() + COMMAND_TIMEOUT
    with _restoring:
        # A server that a client is starting has no socket yet either. A needless signal replaces
        # the socket, so that other clients lose their connection or start a second server.
        while socket in _running_clients and not os.path.exists(socket):
            _check_slow_server(socket, deadline)
            time.sleep(POLL_INTERVAL)
        if os.path.exists(socket):
            return
        with suppress(psutil.NoSuchProcess):
            server.send_signal(signal.SIGUSR1)  # tmux's documented way.
        while not os.path.exists(socket) and server.is_running() and running(server.pid):
            _check_slow_server(socket, deadline)
            time.sleep(POLL_INTERVAL)


def _find_server(socket: str) -> psutil.Process | None:
    """Finds our server by its arguments. Unlike a client, a server leads a Unix session."""
    for pid in sorted(psutil.pids(), reverse=True):
        with suppress(*UNREADABLE):
            if os.getsid(pid) != pid:  # Checked first, since it reads no file.
                continue
            found = psutil.Process(pid)
            ours = found.uids().real == os.getuid()
            if ours and "tmux" in found.name() and f"-S{socket}" in found.cmdline():
                return found
    return None
