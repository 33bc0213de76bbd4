"""Starts a command in a pane so that no crash can start it twice, and clears up after it."""

import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from threadline.core.entry import Pane, Process
from threadline.harness.base import Command, Files
from threadline.system.process import MARK, ask_to_end, identify

NEVER = -1e9  # The start time of a process that was gone before we could look.

# Nothing of the tmux server's environment gets through, but for what describes the pane.
_CLEAN = 'exec /usr/bin/env -i TERM="$TERM" TMUX="$TMUX" TMUX_PANE="$TMUX_PANE" /bin/sh "$0"'


def is_variable(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def make_files(files: Files) -> None:
    files.folder.mkdir(parents=True)
    files.spool.parent.mkdir(exist_ok=True)
    files.spool.touch()


def write_script(
    files: Files, command: Command, folder: str, umask: int, *, interactive: bool
) -> list[str]:
    """Returns what the pane should run. The environment goes by file: arguments are public."""
    quote = shlex.quote
    spool = quote(str(files.spool))
    env = {**command.env, MARK: files.launch, "THREADLINE_HOME": str(files.home)}
    lines = [
        # The claim: if a daemon has given up on this launch, it got here first.
        f'/bin/ln -s "$$ $TMUX_PANE ${{TMUX%,*,*}}" {quote(str(_claim(files)))} || exit 0',
        f"echo >>{spool}",
        f"umask {umask:03o}",
        f"cd {quote(folder)} || exit",
        "unset OLDPWD" if interactive else "unset OLDPWD TMUX TMUX_PANE",
        *(f"export {name}={quote(value)}" for name, value in env.items() if is_variable(name)),
        f"exec {shlex.join(command.argv)}",
    ]
    if not interactive:
        os.mkfifo(files.input)
        # The FIFO is open for writing too, so that the agent sees no end of input when a daemon
        # goes. The terminal stays open as 9, or tmux would hang up.
        fifo, errors = quote(str(files.input)), quote(str(files.errors))
        lines.insert(0, f"exec 9<&0 <>{fifo} >>{spool} 2>{errors}")
    _script(files).write_bytes(os.fsencode("\n".join(lines) + "\n"))
    return ["/bin/sh", "-c", _CLEAN, str(_script(files))]


def claimant(files: Files) -> tuple[Process, Pane] | None:
    """The process that took up this launch, dead or alive."""
    try:
        pid, pane, socket = os.readlink(_claim(files)).split(" ", 2)
    except (FileNotFoundError, ValueError):
        return None
    _script(files).unlink(missing_ok=True)  # It holds secrets, and its shell has it open.
    process = identify(int(pid), _claim(files).lstat().st_mtime)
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
            ask_to_end(stray[0])
        remove_files(files)


def _script(files: Files) -> Path:
    return files.folder / "launch.sh"


def _claim(files: Files) -> Path:
    return files.folder / "process"
