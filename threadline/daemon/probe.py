"""Tests delivery for `doctor`: a real process takes an agent's path, and no model is called."""

import asyncio
import json
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from threadline.core.entry import Pane, Process
from threadline.core.errors import ThreadlineError
from threadline.core.models import new_id
from threadline.core.text import one_line
from threadline.harness.base import Check, Command, Cursor, Files
from threadline.harness.feed import Feed
from threadline.harness.registry import agent_environment
from threadline.router import launcher
from threadline.router.hub import Hub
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


async def run(hub: Hub, tokens: set[str]) -> list[Check]:
    """`tokens` are those that the tools' port accepts from a probe."""
    probe = _Probe(hub)
    tokens.add(probe.token)
    try:
        problem = await probe.deliver()
    except Exception as error:
        if isinstance(error, ThreadlineError):
            cause = error.message
        elif isinstance(error, OSError):
            cause = hub.home.explain(error).message
        else:
            log.exception("the probe failed")
            cause = f"Threadline failed with {type(error).__name__}. See {hub.home.log}."
        why = f"A test process failed at {probe.step}. {cause}"
        return [Check(name="delivery", status="failed", message=why)]
    finally:
        tokens.discard(probe.token)
        await probe.clean_up()
    delivered = Check(name="delivery", status="ok", message="a test process in tmux answered")
    if problem:
        why = f"A session can't reach its tools at {hub.url}: {one_line(problem, 200)}."
        return [delivered, Check(name="tools", status="failed", message=why)]
    return [delivered, Check(name="tools", status="ok", message=hub.url)]


class _Probe:
    """One test process, from its launch to its exit."""

    def __init__(self, hub: Hub) -> None:
        self.token, self.step = secrets.token_urlsafe(), "its launch"
        self._hub, self._files = hub, Files(Path(hub.home.path), new_id("l"))
        self._claim: tuple[Process, Pane] | None = None
        self._woken = asyncio.Event()
        self._stop_watching_exit: Callable[[], None] = lambda: None

    async def deliver(self) -> str:
        """Returns what kept the process from its tools, if anything."""
        files, feed, cursor = self._files, Feed(self._files), Cursor()
        launcher.make_files(files)
        command = Command(feed.wrap([*launcher.bare_python(), "-c", _PROGRAM]), agent_environment())
        argv = launcher.write_script(files, command, "/", self._hub.umask, interactive=False)
        self._hub.watcher.watch([files.spool], self._woken.set)
        await panes.open_pane(self._hub.home.tmux_socket, files.launch, "doctor", argv)
        await self._until(lambda: files.spool.stat().st_size)
        started, _ = self._claim = await self._until(lambda: launcher.claimant(files))

        self.step = "watching for its exit"
        self._stop_watching_exit = process.on_exit(started.pid, self._woken.set)

        self.step = "answering its input"
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }
        await feed.give("question", {"url": f"{self._hub.url}/mcp", "headers": headers})
        lines = await self._until(lambda: cursor.new_lines(files.spool), while_alive=started)

        self.step = "its exit"
        await feed.give("end", None)
        await self._until(lambda: not process.is_alive(started))
        return str(json.loads(lines[-1]))

    async def clean_up(self) -> None:
        self._stop_watching_exit()
        self._hub.watcher.forget(self._woken.set)
        try:
            with suppress(OSError, ThreadlineError):  # The check has reported the cause.
                if not launcher.forfeit(self._files):
                    self._claim = self._claim or launcher.claimant(self._files)
                if self._claim:
                    started, pane = self._claim
                    await asyncio.to_thread(process.reap, started.pid, self._files.launch, None)
                    await panes.remove_dead(pane, started.pid)
        finally:
            with suppress(OSError):
                launcher.remove_files(self._files)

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
