"""Runs agents' processes in tmux. A worker starts, watches and ends its process through this."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from threadline.core.errors import ThreadlineError
from threadline.core.models import Profile
from threadline.core.work import Launch, Process
from threadline.harness.base import Command, Files, Invocation
from threadline.home import Home
from threadline.router import launch_files
from threadline.router.scripts import Scripts
from threadline.system import process
from threadline.system.watcher import Wake, Watcher
from threadline.tmux import panes


@dataclass(frozen=True)
class LaunchOptions:
    """How one process is to be run."""

    profile: Profile
    env: dict[str, str]
    invocation: Invocation = field(default_factory=Invocation)
    umask: int | None = None
    own_pane: bool = False  # The caller runs the command, in a pane of their own.


class Launcher:
    """Starts, watches and ends processes. `umask` is the user's, for the agents."""

    claimant = staticmethod(launch_files.claimant)
    forfeit = staticmethod(launch_files.forfeit)
    is_alive = staticmethod(process.is_alive)

    def __init__(self, home: Home, umask: int) -> None:
        self._home, self._umask, self._watcher = home, umask, Watcher()
        self._exit_watches: dict[Wake, Callable[[], None]] = {}
        self.watch, self.scripts = self._watcher.watch, Scripts(Path(home.path), umask)

    def check(self) -> None:
        """Raises if no process could be started."""
        panes.find_tmux()

    def files(self, launch: str) -> Files:
        return Files(Path(self._home.path), launch)

    def prepare(
        self, files: Files, command: Command, folder: str, umask: int | None, *, interactive: bool
    ) -> list[str]:
        """Returns what a pane must run to become the command. May block."""
        umask = self._umask if umask is None else umask
        return launch_files.write_script(files, command, folder, umask, interactive=interactive)

    async def start(self, files: Files, label: str, argv: list[str]) -> None:
        await panes.open_pane(self._home.tmux_socket, files.launch, label, argv)

    def watch_exit(self, agent: Process, wake: Wake) -> None:
        if wake not in self._exit_watches:
            self._exit_watches[wake] = process.on_exit(agent.pid, wake)

    def stop_watching(self, wake: Wake) -> None:
        self._watcher.forget(wake)
        if stop := self._exit_watches.pop(wake, None):
            stop()

    async def terminate(self, agent: Process) -> None:
        await process.terminate(agent, with_children=True)

    async def clean_up(self, launch: Launch, commands_since: float | None) -> str:
        """Ends what an exited process has left running. Returns its last words."""
        assert launch.process and launch.pane
        said, errors = "", self.files(launch.id).errors
        if launch.pane.socket == self._home.tmux_socket:  # A person's pane is theirs.
            with suppress(ThreadlineError):  # The pane, or the whole server, may be gone too.
                said = await panes.remove_dead(launch.pane, launch.process.pid)
        if errors.exists():
            said = errors.read_bytes()[-2000:].decode(errors="replace")
        await asyncio.to_thread(process.reap, launch.process.pid, launch.id, commands_since)
        return said

    async def remove_dead_panes(self, keep: Callable[[str], bool]) -> None:
        with suppress(ThreadlineError):  # There may be no server.
            await panes.remove_dead_panes(self._home.tmux_socket, keep)

    async def close(self) -> None:
        with suppress(ThreadlineError):
            await panes.exit_when_empty(self._home.tmux_socket)
        self._watcher.close()
