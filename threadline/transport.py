"""Reaches the daemon, and starts it if necessary.

HTTP/1.0 is written by hand: importing http.client would take longer than a whole send.
"""

import errno
import fcntl
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.home import Home, build

DAEMON_TIMEOUT = 120  # Seconds for the daemon to answer, start or stop.
MAX_ATTEMPTS = 10

_ERRORS = {400: UsageError, 404: NotFoundError}


class Unreachable(Exception):
    """No daemon listens, or it died before it had answered."""


def value_of(status: list[bytes], line: bytes) -> Any:
    """Parses a line of a response, and raises if the line is an error."""
    value = json.loads(line)
    if isinstance(value, dict) and value.keys() == {"error"}:
        raise _ERRORS.get(int(status[0]), ThreadlineError)(**value["error"])
    return value


class Transport:
    """Sends requests to the daemon of one home, over its Unix socket."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._build_header = f"Threadline-Build: {json.dumps(build())}\r\n"

    def call(self, method: str, path: str, body: object = None, *, slow: bool = False) -> Any:
        """Makes a request, and repeats it under the same idempotency key if the daemon dies."""
        key = "" if method == "GET" else os.urandom(16).hex()
        for _ in range(MAX_ATTEMPTS):
            try:
                return self.call_once(method, path, body, slow=slow, key=key)
            except Unreachable:
                self.start()
        raise self.keeps_dying_error()

    def call_once(
        self, method: str, path: str, body: object = None, *, slow: bool = False, key: str = ""
    ) -> Any:
        """Makes a request without starting a daemon. A `slow` request has no time limit."""
        try:
            return next(self.lines(method, path, body, lambda: DAEMON_TIMEOUT, slow=slow, key=key))
        except TimeoutError:
            raise self.no_answer_error() from None

    def lines(
        self,
        method: str,
        path: str,
        body: object,
        line_timeout: Callable[[], float | None],
        *,
        slow: bool = False,
        key: str = "",
    ) -> Iterator[Any]:
        """Yields the response's JSON lines. Reading past the last raises Unreachable."""
        request = self.request(method, path, body, key)
        with self._connection() as connection, connection.makefile("rb") as response:
            connection.sendall(request)
            connection.settimeout(None if slow else DAEMON_TIMEOUT)
            status = response.readline().split()[1:2]
            while response.readline().strip():
                pass
            while (line := response.readline()).endswith(b"\n"):
                if status == [b"426"]:
                    self.upgrade_daemon()
                    break
                yield value_of(status, line)
                connection.settimeout(line_timeout())
        raise Unreachable

    def request(self, method: str, path: str, body: object, key: str) -> bytes:
        try:
            data = b"" if body is None else json.dumps(body, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            why = "A name, path, argument or variable isn't UTF-8 text. Rename or unset it."
            raise UsageError("not_text", why) from None
        headers = self._build_header + (f"Idempotency-Key: {key}\r\n" if key else "")
        head = f"{method} {path} HTTP/1.0\r\n{headers}Content-Length: {len(data)}\r\n\r\n"
        return head.encode() + data

    def listening(self) -> bool:
        try:
            with self._connection():
                return True
        except Unreachable:
            return False

    def start(self) -> None:
        """Returns once a daemon listens."""
        import subprocess

        with self._usable_home(), open(self.home.join("start.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Of concurrent commands, only one starts a daemon.
            if self.listening():
                return
            env = {**os.environ, "THREADLINE_HOME": self.home.path}
            env.pop("THREADLINE_LAUNCH", None)  # Or the daemon would end with a calling agent.
            # The daemon closes its output once it listens, or writes there why it can't.
            try:
                done = subprocess.run(
                    [sys.executable, "-P", "-m", "threadline.daemon"],
                    env=env,
                    cwd="/",
                    input=b"",
                    capture_output=True,
                    start_new_session=True,
                    timeout=DAEMON_TIMEOUT,
                )
            except subprocess.TimeoutExpired:
                why = f"The daemon hasn't finished starting after {DAEMON_TIMEOUT} s."
                raise ThreadlineError("no_daemon", f"{why} See {self.home.log}.") from None
        if done.stdout:
            raise ThreadlineError(**json.loads(done.stdout))
        if done.returncode > 0:  # If a signal killed the daemon, the caller tries again.
            why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ThreadlineError("no_daemon", f"The daemon can't start: {why}")

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + DAEMON_TIMEOUT
        while not condition():
            if time.monotonic() > deadline:
                raise self.no_answer_error()
            time.sleep(0.02)

    def holds_lock(self, pid: int) -> bool:
        """Whether that daemon still holds the home's lock. A pid can outlive its daemon."""
        with open(self.home.lock) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return lock.read().strip() == str(pid)
        return False

    def upgrade_daemon(self) -> None:
        """Restarts an older daemon as this installation, keeping its pid and environment."""
        self._build_header = ""
        try:
            pid = self.call_once("POST", "/v1/daemon/restart", {"python": sys.executable})["pid"]
        except ThreadlineError as error:
            if error.code == "owner_only":  # A session must keep using the older daemon.
                return
            raise
        self.wait_until(lambda: self.listening() or not self.holds_lock(pid))

    def no_answer_error(self) -> ThreadlineError:
        why = f"The daemon doesn't answer. Kill it: its pid is in {self.home.lock}."
        return ThreadlineError("no_daemon", why)

    def keeps_dying_error(self) -> ThreadlineError:
        return ThreadlineError("no_daemon", f"The daemon keeps dying. See {self.home.log}.")

    def connection_error(self, error: OSError) -> Exception:
        """Only `Unreachable` leads to a new daemon, which wouldn't help against a sandbox."""
        if error.errno != errno.EPERM:
            return Unreachable()
        why = f"A sandbox keeps this command from {self.home.socket}."
        remedy = "Run it outside the sandbox, or use Threadline's MCP tools."
        return ThreadlineError("no_daemon", f"{why} {remedy}")

    @contextmanager
    def _connection(self) -> Iterator[socket.socket]:
        with ExitStack() as opened:
            try:
                connection = opened.enter_context(socket.socket(socket.AF_UNIX))
                connection.connect(self.home.socket)
            except OSError as error:
                raise self.connection_error(error) from None
            connection.settimeout(DAEMON_TIMEOUT)
            try:
                yield connection
            except ConnectionError:
                raise Unreachable from None

    @contextmanager
    def _usable_home(self) -> Iterator[None]:
        try:
            self.home.create()
            yield
        except OSError as error:
            raise self.home.explain(error) from error
