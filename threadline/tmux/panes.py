"""Opens, reads and removes panes, and types in them."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

from threadline.core.models import Reason
from threadline.core.work import Pane, Process
from threadline.system.process import descends_from, is_alive
from threadline.tmux.server import TmuxError, run
from threadline.tmux.server import find_tmux as find_tmux

_FOOTER = " Thread #{window_name}. Leave it running with Ctrl-b d; inside tmux, Ctrl-b Ctrl-b d."
_SIZE = ("-x", "120", "-y", "40")
_INPUT_BLOCKERS = {
    "pane_in_mode": Reason(code="copy_mode", message="The session's pane is in copy mode."),
    "pane_synchronized": Reason(
        code="pane_setting", message="With synchronize-panes on, a key would reach other panes."
    ),
    "pane_input_off": Reason(code="pane_setting", message="The pane's input is switched off."),
}
# When a person last pressed a key, if this is the pane that their keys go to.
_LAST_KEY_TIME = (
    "#{?#{&&:#{session_attached},#{&&:#{window_active},#{pane_active}}},#{session_activity},0}"
)


async def open_pane(socket: str, name: str, label: str, command: list[str]) -> None:
    """Runs the command in a session of its own, with no shell behind it."""
    await run(
        socket,
        # A server that exits with its last pane could race with the next launch.
        ("set-option", "-s", "exit-empty", "off"),
        ("set-option", "-s", "escape-time", "10"),
        ("set-option", "-s", "focus-events", "on"),
        ("set-option", "-g", "remain-on-exit", "failed"),  # Keeps a failure's output readable.
        ("set-option", "-g", "status-format[0]", _FOOTER),
        ("new-session", "-d", "-s", name, "-n", label, *_SIZE, "-c", "/", *command),
    )


async def remove_dead_panes(socket: str, keep: Callable[[str], bool]) -> None:
    """Removes dead panes, except in the sessions whose names `keep` accepts."""
    fields = "#{pane_dead} #{pane_id} #{session_name}"
    for line in await run(socket, ("list-panes", "-a", "-F", fields)):
        if (dead := re.fullmatch(r"1 (%\d+) (.*)", line)) and not keep(dead[2]):
            await run(socket, ("kill-pane", "-t", dead[1]))


async def exit_when_empty(socket: str) -> None:
    """Lets the server end with its last pane."""
    await run(socket, ("set-option", "-s", "exit-empty", "on"))


async def remove_dead(pane: Pane, pid: int) -> str:
    """Removes the pane in which that process ended, and returns what was on its screen."""
    for _ in range(200):  # tmux marks the pane dead once it has read the last output.
        header, *screen = await run(
            pane.socket,
            ("display-message", "-p", "-t", pane.id, "#{pane_pid},#{pane_dead}"),
            ("capture-pane", "-p", "-J", "-S", "-20", "-t", pane.id),
        )
        owner, _, dead = header.partition(",")
        if owner != str(pid):
            return ""
        if dead == "1":
            break
    await run(pane.socket, ("kill-pane", "-t", pane.id))
    return "\n".join(line for line in screen if not line.startswith("Pane is dead"))


@dataclass(frozen=True)
class PaneState:
    """What a pane shows, and whether it is safe to type there."""

    lines: list[str]  # With their colour codes.
    obstacle: Reason | None  # Why a key wouldn't reach this pane, or not only this one.
    key_at: float  # When a person last pressed a key there, or 0 if nobody is attached.


class Keyboard:
    """Reads and types in one process's pane, and never in whatever has taken its place."""

    def __init__(self, pane: Pane, process: Process) -> None:
        self._pane, self._process = pane, process

    async def look(self) -> PaneState:
        fields = ["#{pane_pid}", _LAST_KEY_TIME, *(f"#{{{name}}}" for name in _INPUT_BLOCKERS)]
        header, *lines = await self._run(
            ("display-message", "-p", "-t", self._pane.id, ",".join(fields)),
            ("capture-pane", "-p", "-e", "-t", self._pane.id),
        )
        if not re.fullmatch(r"\d+,\d+(,[01]){3}", header):
            raise TmuxError("its description of the session's pane can't be read")
        owner, key_at, *flags = header.split(",")
        if not descends_from(self._process.pid, int(owner)):
            raise TmuxError("the session's pane now holds another program")
        blockers = compress(_INPUT_BLOCKERS.values(), map(int, flags))
        return PaneState(lines, next(blockers, None), float(key_at))

    async def paste(self, line: str) -> None:
        buffer = f"threadline-{secrets.token_hex(4)}"  # Unique, since pastes run concurrently.
        await self._run(
            ("set-buffer", "-b", buffer, "--", line),
            ("paste-buffer", "-p", "-d", "-b", buffer, "-t", self._pane.id),
        )

    async def press(self, *keys: str) -> None:
        await self._run(("send-keys", "-t", self._pane.id, *keys))

    async def _run(self, *commands: tuple[str, ...]) -> list[str]:
        if not is_alive(self._process):
            raise TmuxError("the session's process has ended")
        return await run(self._pane.socket, *commands)
