"""Checks what Threadline depends on, as the process that runs this sees it."""

import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from threadline.changes.git import require_version as require_git
from threadline.core.errors import ThreadlineError
from threadline.features.memory import memoir
from threadline.harness.base import Check
from threadline.harness.builtin import HARNESSES
from threadline.home import Home
from threadline.router.config_file import load_config
from threadline.store.schema import inspect, migrations, require_sqlite
from threadline.tmux import server as tmux


def examine(home: Home) -> list[Check]:
    env = HARNESSES.environment()
    git, sqlite = _check("git", require_git), _check("sqlite", require_sqlite)
    if git.status == "failed":
        git.status = "warning"  # Messages flow without it.
    return [
        _check("tmux", _tmux),
        git,
        *(check for harness in HARNESSES.values() for check in harness.diagnose(env)),
        *_memoir(home),
        _check("config", lambda: _config(home)),
        sqlite,
        *([_check("database", lambda: _database(home))] if sqlite.status == "ok" else []),
    ]


def _check(name: str, look: Callable[[], str]) -> Check:
    try:
        return Check(name=name, status="ok", message=look())
    except ThreadlineError as error:
        return Check(name=name, status="failed", message=error.message)
    except (OSError, subprocess.SubprocessError) as error:
        return Check(name=name, status="failed", message=str(error))


def _output(*command: str) -> str:
    return subprocess.check_output(command, input="", text=True, timeout=30).strip()


def _tmux() -> str:
    program = tmux.find_tmux()
    if version := tmux.version(program):
        return version
    raise tmux.TmuxError(f"`{program} -V` gives no version", tmux.INSTALL)


def _memoir(home: Home) -> list[Check]:
    with suppress(ThreadlineError, OSError):  # The check of the config reports these.
        if load_config(home).memory.enabled:
            check = _check("memoir", lambda: _output(memoir.find(), "--version"))
            check.status = "ok" if check.status == "ok" else "warning"  # Messages flow without it.
            return [check]
    return []


def _config(home: Home) -> str:
    load_config(home)
    return home.config if Path(home.config).exists() else f"defaults; there is no {home.config}"


def _database(home: Home) -> str:
    path = Path(home.database)
    if not path.exists():
        return "none yet; the first message makes it"
    return f"{path}, schema {inspect(path, len(migrations()), thorough=True)}"
