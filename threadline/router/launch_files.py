"""The files by which a pane starts a launch at most once, whatever crashes."""

import os
import shutil
import sys
from contextlib import suppress
from importlib import resources
from pathlib import Path

from threadline.core.work import Pane, Process
from threadline.harness.base import Command, Files
from threadline.home import Home
from threadline.system import descriptors, scratch
from threadline.system.environment import with_direct_loopback
from threadline.system.process import LAUNCH_VARIABLE, identify, send_sigterm

NEVER = -1e9  # The start time of a process that was gone before we could look.

# Both are found once, because an upgrade replaces the package and its virtualenv under a daemon.
_SCRIPT = resources.files(__package__).joinpath("launch_script.py").read_text(encoding="utf-8")
_BASE_PYTHON = os.path.realpath(sys.executable)

# The state of the shell that exported them. It would change how our hooks' /bin/sh behaves.
_SHELL_STATE = {"SHELLOPTS", "BASHOPTS", "OPTIND"}


def bare_python() -> list[str]:
    """The command for an interpreter that loads no packages and ignores PYTHON variables."""
    return [sys.executable if os.path.exists(sys.executable) else _BASE_PYTHON, "-I", "-S"]


def make_files(files: Files) -> None:
    files.folder.mkdir(parents=True)
    files.spool.parent.mkdir(exist_ok=True)
    files.spool.touch()


def write_script(
    files: Files, command: Command, folder: str, umask: int, *, interactive: bool
) -> list[str]:
    """Returns what the pane should run. The environment goes by file: arguments are public."""
    env = with_direct_loopback(scratch.without_missing_tmpdir(command.env)) | {
        LAUNCH_VARIABLE: files.launch,
        "THREADLINE_HOME": str(files.home),
    }
    if not interactive:
        os.mkfifo(files.input)
    raw = os.fsencode  # As bytes, which mean the same in whatever locale the pane has.
    arguments = {
        "argv": [raw(word) for word in command.argv],
        "env": {raw(name): raw(value) for name, value in env.items() if _is_passed_on(name)},
        "folder": raw(folder),
        "umask": umask,
        "open_files": descriptors.users_limit(),
        "our_socket": raw(Home(files.home).tmux_socket),
        "claim": raw(_claim(files)),
        "spool": raw(files.spool),
        "fifo": None if interactive else raw(files.input),
        "errors": raw(files.errors),
    }
    script = f"{_SCRIPT}\nsys.excepthook = explain\nstart(**{arguments!r})\n"
    _script(files).write_text(script, encoding="utf-8")
    return [*bare_python(), str(_script(files))]


def _is_passed_on(name: str) -> bool:
    return bool(name) and "=" not in name and name not in _SHELL_STATE


def claimant(files: Files) -> tuple[Process, Pane] | None:
    """The process that took up this launch, dead or alive."""
    try:
        pid, pane, socket = os.readlink(_claim(files)).split(" ", 2)
    except (FileNotFoundError, ValueError):
        return None
    _script(files).unlink(missing_ok=True)  # The script has secrets, and has been read.
    process = identify(int(pid), _claim(files).lstat().st_mtime, launch=files.launch)
    return process or Process(pid=int(pid), started=NEVER), Pane(socket=socket, id=pane)


def forfeit(files: Files) -> bool:
    """True if the launch hasn't started, and now never will."""
    with suppress(FileExistsError, FileNotFoundError):
        _claim(files).symlink_to("forfeited")
    return claimant(files) is None


def remove_files(files: Files) -> None:
    shutil.rmtree(files.folder, ignore_errors=True)
    files.spool.unlink(missing_ok=True)


def remove_strays(home: Path, launches: set[str]) -> None:
    """What a daemon left when it died between ending a launch and clearing up."""
    ours = "l-" + "[0-9a-f]" * 16  # The home may be a folder that holds other things too.
    found = {path.name for kind in ("run", "spool") for path in home.glob(f"{kind}/{ours}")}
    for files in (Files(home, name) for name in found - launches):
        # After a database was lost, a headless agent would run on with nobody to hear it.
        if files.input.exists() and (stray := claimant(files)):
            send_sigterm(stray[0])
        remove_files(files)


def _script(files: Files) -> Path:
    return files.folder / "launch.py"


def _claim(files: Files) -> Path:
    return files.folder / "process"
