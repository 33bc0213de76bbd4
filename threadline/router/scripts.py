"""Runs setups, checks and a merge's git commands, so that each outlives the daemon and runs once.

A script has a folder, named by its id. The process holds that folder's lock while it runs, and
leaves its result there.
"""

import asyncio
import fcntl
import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from pydantic import BaseModel

from threadline.core.durations import format_duration
from threadline.core.errors import ThreadlineError
from threadline.core.models import CheckResult
from threadline.core.text import printable
from threadline.router.launch_files import bare_python
from threadline.system.scratch import without_missing_tmpdir

POLL_INTERVAL = 0.02
MAX_OUTPUT = 8000  # Characters.

_RUNNER = resources.files(__package__).joinpath("script_runner.py").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Script:
    argv: list[str]
    folder: str
    env: dict[str, str]
    time_limit: float


class ScriptResult(BaseModel):
    """How a script ended. The status is negative if a signal ended it."""

    status: int | None = None  # None if the script was lost, as in a reboot.
    timed_out: bool = False
    output: str = ""

    @property
    def passed(self) -> bool:
        return self.status == 0 and not self.timed_out

    @property
    def was_killed(self) -> bool:
        return self.status is None or self.status < 0

    def require(self, code: str, why: str) -> None:
        if not self.passed:
            raise ThreadlineError(code, f"{why}\n{self.output}")

    def as_run_of(self, check: CheckResult) -> CheckResult:
        runs = check.runs + 1
        return CheckResult(command=check.command, passed=self.passed, output=self.output, runs=runs)

    def ending(self, time_limit: float) -> str:
        """The end of the output, and a line on the cause if the output can't show it."""
        text = printable(self.output.replace("\r\n", "\n").replace("\r", "\n")).strip("\n")
        if self.timed_out:
            text += f"\nStopped after {format_duration(time_limit)} (checks.time_limit)."
        elif self.status and self.status < 0:
            text += f"\nEnded by signal {-self.status}."
        elif not (self.passed or text.strip()):
            text = f"It exited with status {self.status}, and printed nothing."
        return text.lstrip("\n")[-MAX_OUTPUT:]


class Scripts:
    """Starts, awaits and stops scripts by their ids. `umask` is the user's."""

    def __init__(self, home: Path, umask: int) -> None:
        self._folder, self.umask = home / "scripts", umask
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def was_started(self, name: str) -> bool:
        return (self._folder / name).exists()

    def start(self, name: str, script: Script) -> None:
        (folder := self._folder / name).mkdir(parents=True)
        env = without_missing_tmpdir(script.env) | {"PWD": script.folder}
        (folder / "spec").write_text(json.dumps({**vars(script), "env": env, "umask": self.umask}))
        with open(folder / "lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._children[name] = subprocess.Popen(
                [*bare_python(), "-c", _RUNNER, str(folder)],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def result(self, name: str) -> ScriptResult | None:
        """None while the script runs."""
        if self._is_running(name):
            return None
        with suppress(FileNotFoundError, ValueError):
            return ScriptResult.model_validate_json((self._folder / name / "result").read_bytes())
        return ScriptResult()

    async def wait(self, name: str) -> ScriptResult:
        while (result := self.result(name)) is None:
            await asyncio.sleep(POLL_INTERVAL)
        return result

    async def remove(self, name: str) -> None:
        """Stops the script if it still runs."""
        while self._is_running(name):
            with suppress(FileNotFoundError, ProcessLookupError):
                os.kill(int(os.readlink(self._folder / name / "pid")), signal.SIGTERM)
            await asyncio.sleep(POLL_INTERVAL)
        if child := self._children.pop(name, None):
            child.wait()
        shutil.rmtree(self._folder / name, ignore_errors=True)

    def remove_strays(self, wanted: set[str]) -> None:
        """What a daemon left when it died between reading a result and clearing up."""
        for folder in self._folder.glob("x-" + "[0-9a-f]" * 16):
            if folder.name not in wanted and not self._is_running(folder.name):
                shutil.rmtree(folder, ignore_errors=True)

    def _is_running(self, name: str) -> bool:
        try:
            with open(self._folder / name / "lock", "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False
