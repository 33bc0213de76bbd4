"""One thread's process: starting it, following it, and seeing it out."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from threadline.core.entry import Launch
from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason, new_id
from threadline.core.route import Route
from threadline.core.text import one_line
from threadline.harness.base import Files
from threadline.harness.registry import agent_environment
from threadline.router import launcher
from threadline.router.ledger import Ledger
from threadline.system import process
from threadline.tmux import panes

log = logging.getLogger(__name__)

CLAIM_TIME = 10  # Seconds for a pane's shell to take up a launch.


class Runner:
    def __init__(self, ledger: Ledger, wake: Callable[[], None]) -> None:
        self.ledger, self.hub, self._wake = ledger, ledger.hub, wake
        self.watching = True  # False while some change in its files could go unreported.
        self._stop_watching_exit: Callable[[], None] | None = None
        self._opened: str | None = None  # The launch whose pane this daemon opened.

    async def start(self, route: Route, transcript: str | None) -> None:
        ledger, profile = self.ledger, self.ledger.thread.profile
        env = agent_environment() | profile.env
        launch = Launch(
            id=new_id("l"), interactive=profile.interactive, at=time.time(), route=route
        )
        files = self._files(launch)
        with ledger.commit():  # Mint, store, then launch.
            ledger.recall(transcript, ledger.harness.config_dir(env))
            ledger.entry.launch, ledger.entry.active_at = launch, launch.at
        entry = ledger.entry.model_copy(deep=True)

        def prepare() -> list[str]:
            launcher.make_files(files)
            command = ledger.harness.prepare(profile, entry, files, env)
            return launcher.write_script(
                files, command, profile.folder, self.hub.umask, interactive=launch.interactive
            )

        log.info("%s: %s %s as %s", ledger.thread.id, route, entry.session_id, launch.id)
        try:
            command = await asyncio.to_thread(prepare)
            await panes.open_pane(self.hub.home.tmux_socket, launch.id, command)
            self._opened = launch.id
        except ThreadlineError as error:
            self._abandon(files, Reason(code=error.code, message=error.message))
        except OSError as error:
            self._abandon(files, Reason(code="launch_failed", message=f"{error}."))

    async def observe(self) -> None:
        """Brings the ledger up to date with the process."""
        ledger = self.ledger
        if (launch := ledger.entry.launch) is None:
            return
        files = self._files(launch)
        self.watching = self.hub.watcher.watch([files.spool], self._wake)
        if launch.process is None and not self._claim(launch, files):
            return
        assert launch.process
        # Before the read, so that nothing that a dead process wrote is missed.
        alive = process.is_alive(launch.process)
        if alive and self._stop_watching_exit is None:
            self._stop_watching_exit = process.on_exit(launch.process.pid, self._wake)
        if not files.spool.exists():  # Someone removed it, and with it our only view.
            await process.terminate(launch.process, with_children=True)
            await self._exited(files)
            return
        with ledger.commit():
            ledger.session = session = ledger.session or ledger.harness.session(ledger.entry, files)
            for event in session.read(alive=alive):
                ledger.apply(event)
        if alive:
            self.watching = self.hub.watcher.watch(session.watched(), self._wake)
        else:
            await self._exited(files)

    async def close(self) -> None:
        """Ends the process on purpose. What it still writes is read."""
        with self.ledger.commit():
            launch = self.ledger.entry.launch
            assert launch and launch.process
            launch.closing = True
        await process.terminate(launch.process, with_children=True)
        await self.observe()

    def detach(self) -> None:
        self.hub.watcher.forget(self._wake)
        if self._stop_watching_exit:
            self._stop_watching_exit()
        self._stop_watching_exit = None

    def _files(self, launch: Launch) -> Files:
        return Files(Path(self.hub.home.path), launch.id)

    def _claim(self, launch: Launch, files: Files) -> bool:
        if claimed := launcher.claimant(files):
            with self.ledger.commit():
                launch.process, launch.pane = claimed
        elif launch.id != self._opened:
            # A daemon died while starting it. That is no fault of the agent's.
            self._abandon(files, None)
        elif abs(time.time() - launch.at) > CLAIM_TIME:
            self._abandon(files, Reason(code="launch_failed", message="The agent didn't start."))
        return claimed is not None

    def _abandon(self, files: Files, why: Reason | None) -> None:
        if launcher.forfeit(files):
            self._end(files, why)

    async def _exited(self, files: Files) -> None:
        ledger, launch = self.ledger, self.ledger.entry.launch
        assert launch and launch.process and launch.pane
        said = ""
        with suppress(panes.TmuxError):  # The pane, or the whole server, may be gone too.
            said = await panes.remove_dead(launch.pane, launch.process.pid)
        if files.errors.exists():
            said = files.errors.read_bytes()[-2000:].decode(errors="replace")
        turn = ledger.entry.turn
        # Commands of a broken turn would otherwise run on beside its second try.
        broken_at = time.time() - turn.elapsed if turn and turn.handoff else None
        mark = (launcher.MARK, launch.id)
        await asyncio.to_thread(process.reap, launch.process.pid, mark, broken_at)
        starting = launch.route is not None or not (turn and turn.confirmed)
        if starting and ledger.harness.refused_to_resume(said):
            with ledger.commit():
                ledger.entry.unusable = True
        # Once it has run a turn, its screen holds a conversation, which may be a person's.
        quotable = launch.route is not None or not launch.interactive
        detail = one_line(said, 300).rstrip(".") if quotable else ""
        why = f"The agent exited: {detail}." if detail else "The agent exited."
        self._end(files, Reason(code="agent_exited", message=why))

    def _end(self, files: Files, why: Reason | None) -> None:
        ledger = self.ledger
        with ledger.commit():
            launch, turn = ledger.entry.launch, ledger.entry.turn
            assert launch
            ledger.entry.launch = ledger.session = None
            if why and turn and (turn.handoff or (launch.route and not launch.closing)):
                ledger.crashed(why)
            ledger.store.record(ledger.thread.id, "closed")
        log.info("%s: %s ended", ledger.thread.id, launch.id)
        self.detach()
        self.hub.slots.release(ledger.thread.id)
        launcher.remove_files(files)
