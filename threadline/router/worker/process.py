"""One thread's process: starting it, following it, and seeing it out."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from threadline.core.entry import Launch
from threadline.core.envelope import new_handoff
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import Profile, Reason, new_id
from threadline.core.route import Route
from threadline.core.text import one_line
from threadline.harness.base import Files, Invocation, Session, Start
from threadline.harness.registry import environment_for
from threadline.router import attachments, launcher
from threadline.router.controller import ThreadController
from threadline.router.policy import approvals
from threadline.router.worker.tracker import Tracker
from threadline.system import process
from threadline.tmux import panes

log = logging.getLogger(__name__)

CLAIM_TIME = 10  # Seconds for a pane's shell to take up a launch.

# What an ended launch means for its turn: one of a few tries, a wait, or a failure.
Consequence = Literal["retry", "wait", "fail"]


@dataclass(frozen=True)
class Terms:
    """How one process is to be run."""

    profile: Profile
    env: dict[str, str]
    invocation: Invocation = field(default_factory=Invocation)
    umask: int | None = None
    own_pane: bool = False


class AgentProcess:
    def __init__(self, controller: ThreadController, wake: Callable[[], None]) -> None:
        self.controller, self.hub, self._wake = controller, controller.hub, wake
        self.tracker = Tracker(controller)
        self.watching = True  # False while some change in its files could go unreported.
        self.last_exit: Reason | None = None
        self._stop_watching_exit: Callable[[], None] | None = None
        self._opened: str | None = None  # The launch whose pane this daemon opened.

    @property
    def starts_on_screen(self) -> bool:
        # Headless, a harness would skip what the person has yet to answer: whether to trust.
        profile = self.controller.thread.profile
        return profile.interactive or (profile.personal and not self.controller.entry.trusted)

    async def start(self, route: Route, transcript: str | None) -> None:
        """For a message."""
        controller = self.controller
        controller.thread = controller.store.thread(controller.thread.id) or controller.thread
        profile, interactive = controller.thread.profile, self.starts_on_screen
        launch = Launch(
            id=new_id("l"), interactive=interactive, at=time.time(), route=route, url=self.hub.url
        )
        await self.launch(launch, transcript, Terms(profile, environment_for(profile)))

    async def launch(self, launch: Launch, transcript: str | None, terms: Terms) -> list[str]:
        """Returns the command, for a person who runs it in their own pane."""
        controller, files = self.controller, self._files(launch)
        before, config_dir = controller.thread.profile, controller.entry.config_dir
        if transcript is None or config_dir is None:
            where = terms.env, terms.profile.folder
            config_dir = await asyncio.to_thread(controller.harness.config_dir, *where)
        with controller.commit():  # Mint, store, then launch.
            controller.recall(transcript, config_dir)
            now = controller.store.thread(controller.thread.id)
            launch.closing = not now or now.profile.access != before.access  # Lowered meanwhile.
            launch.resumes = transcript is not None
            launch.companions = self.hub.serving(controller.thread)
            controller.entry.launch, controller.entry.active_at = launch, launch.at
        entry = controller.entry.model_copy(deep=True)
        history = None if launch.route else controller.history(new_handoff())
        attached = attachments.readable(self.hub, controller.thread)
        notes = {} if launch.route else await controller.notes(for_a_message=False)
        start = Start(
            terms.profile,
            entry,
            files,
            terms.env,
            terms.invocation,
            history,
            notes,
            attached,
            controller.thread.source,
        )

        def prepare() -> list[str]:
            launcher.make_files(files)
            command = controller.harness.prepare(start)
            umask = self.hub.umask if terms.umask is None else terms.umask
            return launcher.write_script(
                files, command, terms.profile.folder, umask, interactive=launch.interactive
            )

        how = launch.route or "open"
        log.info("%s: %s %s as %s", controller.thread.id, how, entry.session_id, launch.id)
        try:
            command = await asyncio.to_thread(prepare)
            if launch.interactive:  # A screen would take its first message without its tools.
                await self.hub.tools_ready.wait()
                with controller.commit():
                    launch.at = time.time()
            if not terms.own_pane:
                socket = self.hub.home.tmux_socket
                await panes.open_pane(socket, launch.id, controller.thread.label, command)
            self._opened = launch.id
            return command
        except ThreadlineError as error:
            why = Reason(code=error.code, message=error.message)
            self._abandon(files, why, "fail" if isinstance(error, UsageError) else "wait")
        except OSError as error:
            self._abandon(files, Reason(code="launch_failed", message=f"{error}."))
        return []

    async def observe(self) -> None:
        """Brings the controller up to date with the process."""
        controller = self.controller
        if (launch := controller.entry.launch) is None:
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
        if not (files.spool.exists() and files.folder.exists()):  # Someone removed our only view.
            await process.terminate(launch.process, with_children=True)
            await self._exited(files)
            return
        session = await self._read(files, alive=alive)
        if alive:
            self.watching = self.hub.watcher.watch(session.watched(), self._wake)
        else:
            await self._exited(files)

    async def close(self) -> None:
        """Ends the process on purpose. What it still writes is read."""
        with self.controller.commit():
            launch = self.controller.entry.launch
            assert launch and launch.process
            launch.closing = True
        await process.terminate(launch.process, with_children=True)
        await self.observe()

    def detach(self) -> None:
        self.hub.watcher.forget(self._wake)
        if self._stop_watching_exit:
            self._stop_watching_exit()
        self._stop_watching_exit = None

    async def _read(self, files: Files, *, alive: bool) -> Session:
        controller = self.controller
        session = controller.session or controller.harness.session(
            controller.thread.profile, controller.entry, files
        )
        was = controller.session and controller.in_a_run
        try:
            if alive:
                await session.poll(controller.entry)
            events = session.read(alive=alive)
            changes = await self.tracker.prepare(events, files, over=not alive)
        except BaseException:
            controller.session = None  # It has read further than the controller knows.
            raise
        with controller.commit():
            controller.session, launch = session, controller.entry.launch
            assert launch
            launch.cursor, launch.busy = session.cursor.model_dump(), session.busy
            self.tracker.apply(changes)
            for event in events:
                controller.apply(event)
            if was != controller.in_a_run:
                controller.store.touch(
                    controller.thread.id
                )  # A typed turn may leave no other trace.
        self.tracker.tend(files)
        return session

    def _files(self, launch: Launch) -> Files:
        return Files(Path(self.hub.home.path), launch.id)

    def _claim(self, launch: Launch, files: Files) -> bool:
        if claimed := launcher.claimant(files):
            with self.controller.commit():
                launch.process, launch.pane = claimed
        elif launch.id != self._opened:
            # A daemon died while starting it. That is no fault of the agent's.
            self._abandon(files, None)
        elif abs(time.time() - launch.at) > CLAIM_TIME:
            self._abandon(files, Reason(code="launch_failed", message="The agent didn't start."))
        return claimed is not None

    def _abandon(self, files: Files, why: Reason | None, consequence: Consequence = "wait") -> None:
        if launcher.forfeit(files):
            self._end(files, why, consequence)

    async def _exited(self, files: Files) -> None:
        controller, launch = self.controller, self.controller.entry.launch
        assert launch and launch.process and launch.pane
        said = ""
        if launch.pane.socket == self.hub.home.tmux_socket:  # A person's pane is theirs.
            with suppress(ThreadlineError):  # The pane, or the whole server, may be gone too.
                said = await panes.remove_dead(launch.pane, launch.process.pid)
        if files.errors.exists():
            said = files.errors.read_bytes()[-2000:].decode(errors="replace")
        turn = controller.entry.turn
        # Commands of a broken turn would otherwise run on beside its second try.
        broken_at = time.time() - turn.elapsed if turn and turn.handoff else None
        await asyncio.to_thread(process.reap, launch.process.pid, launch.id, broken_at)
        starting = launch.route is not None or not (turn and turn.confirmed)
        if starting and controller.harness.refused_to_resume(said):
            with controller.commit():
                controller.entry.unusable = True
        # Once it is ready, its screen holds a conversation, which may be a person's.
        quotable = not (launch.interactive and launch.ready)
        detail = one_line(said, 300).rstrip(".") if quotable else ""
        why = f"The agent exited: {detail}." if detail else "The agent exited."
        if starting and quotable and controller.harness.may_start_later(said):
            self._end(files, Reason(code="launch_failed", message=why), "wait")
        else:
            self._end(files, Reason(code="agent_exited", message=why), "retry")

    def _end(self, files: Files, why: Reason | None, consequence: Consequence) -> None:
        controller = self.controller
        with controller.commit():
            launch, turn = controller.entry.launch, controller.entry.turn
            assert launch
            controller.entry.launch = controller.entry.span = controller.session = (
                controller.asking
            ) = None
            approvals.withdraw(controller.store, controller.thread.id)
            if why and turn and (turn.handoff or (launch.route and not launch.closing)):
                match consequence:
                    case "retry":
                        controller.crashed(why)
                    case "wait":
                        turn.postpone(why, time.time())
                    case "fail":
                        controller.refuse(why)
            controller.store.record(controller.thread.id, "closed")
        log.info("%s: %s ended", controller.thread.id, launch.id)
        self.last_exit = why
        self.detach()
        self.hub.slots.release(controller.thread.id)
        launcher.remove_files(files)
