"""Tests delivery for `doctor`: a real process takes an agent's path, and no model is called."""

import asyncio
import json
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from threadline.core.errors import ThreadlineError
from threadline.core.models import new_id
from threadline.core.text import one_line
from threadline.core.work import Pane, Process
from threadline.harness.base import Check, Command
from threadline.harness.cursor import Cursor
from threadline.harness.feed import Feed
from threadline.home import Home
from threadline.router import launch_files
from threadline.router.launcher import Launcher
from threadline.system import process
from threadline.tmux import panes

log = logging.getLogger(__name__)

T = TypeVar("T")

STEP_TIMEOUT = 30
TOOLS_TIMEOUT = 20
POLL_INTERVAL = 0.1

# Like an agent, it reads a line, calls our tools under the environment's proxy settings, and
# prints a line. It ends when it is told to, or by its alarm if the daemon has died.
_PROGRAM = f"""
import json, signal, sys, urllib.request
signal.alarm({3 * STEP_TIMEOUT})
given = json.loads(sys.stdin.readline())
body = json.dumps(dict(jsonrpc="2.0", id=1, method="tools/list")).encode()
try:
    request = urllib.request.Request(given["url"], body, given["headers"])
    answer = json.load(urllib.request.urlopen(request, timeout={TOOLS_TIMEOUT}))
    problem = "" if "result" in answer else str(answer)
except Exception as error:
    problem = str(error) or type(error).__name__
print(json.dumps(problem), flush=True)
sys.stdin.readline()
"""


class Probe:
    """One test process, from its launch to its exit. The tools' port must accept its `token`."""

    def __init__(self, home: Home, launcher: Launcher, url: str, env: dict[str, str]) -> None:
        self.token, self._step = secrets.token_urlsafe(), "its launch"
        self._home, self._launcher, self._url, self._env = home, launcher, url, env
        self._files, self._woken = launcher.files(new_id("l")), asyncio.Event()
        self._claim: tuple[Process, Pane] | None = None

    async def run(self) -> list[Check]:
        try:
            problem = await self._deliver()
        except Exception as error:
            why = f"A test process failed at {self._step}. {self._explain(error)}"
            return [Check(name="delivery", status="failed", message=why)]
        finally:
            await self._clean_up()
        delivered = Check(name="delivery", status="ok", message="a test process in tmux answered")
        if problem:
            why = f"A session can't reach its tools at {self._url}: {one_line(problem, 200)}."
            return [delivered, Check(name="tools", status="failed", message=why)]
        return [delivered, Check(name="tools", status="ok", message=self._url)]

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ThreadlineError | OSError):
            return (self._home.explain(error) if isinstance(error, OSError) else error).message
        log.exception("the probe failed")
        return f"Threadline failed with {type(error).__name__}. See {self._home.log}."

    async def _deliver(self) -> str:
        """Returns what kept the process from its tools, if anything."""
        files, feed, cursor = self._files, Feed(self._files), Cursor()
        launch_files.make_files(files)
        command = Command(feed.wrap([*launch_files.bare_python(), "-c", _PROGRAM]), self._env)
        argv = self._launcher.prepare(files, command, "/", None, interactive=False)
        self._launcher.watch([files.spool], self._woken.set)
        await self._launcher.start(files, "doctor", argv)
        await self._until(lambda: files.spool.stat().st_size)
        started, _ = self._claim = await self._until(lambda: launch_files.claimant(files))

        self._step = "watching for its exit"
        self._launcher.watch_exit(started, self._woken.set)

        self._step = "answering its input"
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }
        await feed.give("question", {"url": f"{self._url}/mcp", "headers": headers})
        lines = await self._until(lambda: cursor.new_lines(files.spool), while_alive=started)

        self._step = "its exit"
        await feed.give("end", None)
        await self._until(lambda: not process.is_alive(started))
        return str(json.loads(lines[-1]))

    async def _clean_up(self) -> None:
        self._launcher.stop_watching(self._woken.set)
        try:
            with suppress(OSError, ThreadlineError):  # The check has reported the cause.
                if not launch_files.forfeit(self._files):
                    self._claim = self._claim or launch_files.claimant(self._files)
                if self._claim:
                    started, pane = self._claim
                    await asyncio.to_thread(process.reap, started.pid, self._files.launch, None)
                    await panes.remove_dead(pane, started.pid)
        finally:
            with suppress(OSError):
                launch_files.remove_files(self._files)

    async def _until(self, look: Callable[[], T | None], while_alive: Process | None = None) -> T:
        deadline = asyncio.get_running_loop().time() + STEP_TIMEOUT
        while True:
            self._woken.clear()
            exited = while_alive and not process.is_alive(while_alive)
            if found := look():
                return found
            if exited:
                said = one_line(self._files.errors.read_text(errors="replace")[-2000:], 300)
                raise ThreadlineError("agent_exited", f"It exited: {said or 'no reason given'}")
            if asyncio.get_running_loop().time() > deadline:
                why = f"Nothing happened in {STEP_TIMEOUT} seconds."
                raise ThreadlineError("launch_failed", why)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), POLL_INTERVAL)
