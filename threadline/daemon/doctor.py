"""Checks what Threadline depends on, as the process that runs this sees it."""

import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from threadline.core.errors import ThreadlineError
from threadline.harness.base import Check
from threadline.harness.registry import HARNESSES, agent_environment
from threadline.home import Home
from threadline.memory import memoir
from threadline.router.hub import load_config
from threadline.store.database import inspect, migrations
from threadline.system.environment import find_program
from threadline.tmux import panes


def examine(home: Home) -> list[Check]:
    env = agent_environment()
    git = _check("git", _git)
    if git.status == "failed":
        git.status = "warning"  # Messages flow without it.
    return [
        _check("tmux", _tmux),
        git,
        *(check for harness in HARNESSES.values() for check in harness.diagnose(env)),
        *_memoir(home),
        _check("config", lambda: _config(home)),
        _check("database", lambda: _database(Path(home.database))),
    ]


def _check(name: str, look: Callable[[], str]) -> Check:
    try:
        return Check(name=name, status="ok", message=look())
    except ThreadlineError as error:
        return Check(name=name, status="failed", message=error.message)
    except (OSError, subprocess.SubprocessError) as error:
        return Check(name=name, status="failed", message=str(error))


def _output(*command: str) -> str:
    return subprocess.check_output(command, text=True, timeout=30).strip()


def _tmux() -> str:
    version = _output(panes.find_tmux(), "-V")
    found = re.search(r"(\d+)\.(\d+)", version)
    if found and (int(found[1]), int(found[2])) < panes.OLDEST:
        needed = ".".join(map(str, panes.OLDEST))
        raise ThreadlineError("tmux_too_old", f"{version} is too old. Install {needed} or later.")
    return version


def _git() -> str:
    return _output(find_program("git", "Install it from your package manager."), "--version")


def _memoir(home: Home) -> list[Check]:
    with suppress(ThreadlineError, OSError):  # The check of the settings tells of that.
        if load_config(home).memory.enabled:
            check = _check("memoir", lambda: _output(memoir.find(), "--version"))
            check.status = "ok" if check.status == "ok" else "warning"  # Messages flow without it.
            return [check]
    return []


def _config(home: Home) -> str:
    load_config(home)
    return home.config if Path(home.config).exists() else f"defaults; there is no {home.config}"


def _database(path: Path) -> str:
    if not path.exists():
        return "none yet; the first message makes it"
    return f"{path}, schema {inspect(path, len(migrations()), thorough=True)}"
