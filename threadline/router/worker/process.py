"""One thread's agent process: starting it, reading its output, and ending it."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from threadline.core.envelope import new_input_id
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import Reason, Thread, new_id
from threadline.core.states import Route
from threadline.core.text import one_line
from threadline.core.work import Launch, ResumeEntry
from threadline.harness.base import Files, Harness, Session, Start
from threadline.harness.registry import Harnesses
from threadline.router import launch_files
from threadline.router.attachments import Attachments
from threadline.router.controller import Consequence, ThreadController
from threadline.router.extensions import Extensions
from threadline.router.launcher import Launcher, LaunchOptions
from threadline.router.policy.approvals import Approvals
from threadline.router.pool import WorkerPool
from threadline.router.worker.events import EventHandler
from threadline.router.worker.prompt import PromptBuilder
from threadline.router.worker.steps import StepRecorder
from threadline.router.worker.tracker import ChangeTracker
from threadline.store.database import Clock
from threadline.system.watcher import Wake

log = logging.getLogger(__name__)

CLAIM_TIMEOUT = 10  # For a pane to take up a launch.


@dataclass
class AgentProcess:
    """Keeps a thread's launch in step with the real process, and holds the harness's `Session`."""

    _controller: ThreadController
    _variables: Callable[[Thread], dict[str, str]]
    _clock: Clock
    _harnesses: Harnesses
    _launcher: Launcher
    _tools_url: str
    _pool: WorkerPool
    _extensions: Extensions
    _approvals: Approvals
    _attachments: Attachments
    _events: EventHandler
    _steps: StepRecorder
    _prompts: PromptBuilder
    _tracker: ChangeTracker
    watching: bool = True  # False while some change in the process's files could go unreported.
    last_exit: Reason | None = None
    _session: Session | None = None
    _started: str | None = None  # The launch that this daemon started.

    @property
    def harness(self) -> Harness:
        return self._harnesses[self._controller.thread.profile.harness]

    @property
    def session(self) -> Session | None:
        """None after a rollback too, since the session has then read further than is stored."""
        launch = self._controller.work.launch
        return self._session if self._session and self._session.launch is launch else None

    @property
    def starts_on_screen(self) -> bool:
        # Headless, a harness would skip what the person has yet to answer: whether to trust.
        profile = self._controller.thread.profile
        return profile.interactive or (profile.personal and not self._controller.entry.trusted)

    def has_stale_tools(self, launch: Launch) -> bool:
        providers = self._extensions.serving(self._controller.thread)
        return (launch.url, launch.providers) != (self._tools_url, providers)

    async def start(
        self, route: Route | None, transcript: str | None, options: LaunchOptions | None = None
    ) -> list[str]:
        """With no route, starts a person's screen. Returns the command, or nothing on failure."""
        inputs = set[str]()
        if transcript:
            inputs = await asyncio.to_thread(self.harness.remembered, transcript)
            if self._controller.entry.unusable or not self._controller.entry.session_id:
                return []  # The thread has left that session meanwhile. The next step starts anew.
        profile = self._controller.refresh().profile
        if route and not self._controller.has_work():
            return []  # Its messages were cancelled while the transcript was being read.
        options = options or LaunchOptions(profile, self._harnesses.environment(profile))
        launch = await self._store_launch(route, transcript, inputs, options)
        controller, files = self._controller, self._launcher.files(launch.id)
        start = Start(
            options.profile,
            controller.entry.model_copy(deep=True),
            launch.model_copy(deep=True),
            files,
            options.env | self._variables(controller.thread),
            options.invocation,
            None if route else self._prompts.history(new_input_id()),
            {} if route else await self._prompts.notes(for_a_message=False),
            self._attachments.readable_folder(controller.thread),
            controller.thread.source,
        )
        how = route or "open"
        log.info("%s: %s %s as %s", controller.thread.id, how, start.entry.session_id, launch.id)
        try:
            argv = await asyncio.to_thread(self._prepare, start, options.umask)
            if launch.interactive:  # A slow start counts as stuck, so time it from here.
                with controller.commit():
                    controller.restart_launch_timer()
            if not options.own_pane:
                await self._launcher.start(files, controller.thread.label, argv)
            self._started = launch.id
            return argv
        except ThreadlineError as error:
            self._abandon(
                files, Reason.of(error), "fail" if isinstance(error, UsageError) else "wait"
            )
        except OSError as error:
            self._abandon(files, Reason(code="launch_failed", message=f"{error}."))
        return []

    async def observe(self) -> None:
        """Brings the thread's state up to date with the process."""
        if (launch := self._controller.work.launch) is None:
            return
        launcher, files = self._launcher, self._launcher.files(launch.id)
        self.watching = launcher.watch([files.spool], self._wake)
        if launch.process is None and not self._claim(launch, files):
            return
        assert launch.process
        # Before the read, so that nothing that a dead process wrote is missed.
        let_go = launch.in_place and launch.closing
        if alive := launcher.is_alive(launch.process) and not let_go:
            launcher.watch_exit(launch.process, self._wake)
        if not (files.spool.exists() and files.folder.exists()):  # The output can't be read.
            await self._terminate()
            return await self._exited(files)
        session = await self._read(files, alive=alive)
        while session.behind and not alive:
            await asyncio.sleep(0)
            session = await self._read(files, alive=False)
        if not alive:
            return await self._exited(files)
        if session.behind:
            self._wake()
        self.watching = launcher.watch(session.watched(), self._wake)
        if not session.started:
            await session.start()

    async def close(self) -> None:
        """Ends the process on purpose, and reads what it still writes."""
        with self._controller.commit():
            self._controller.close_process()
        await self._terminate()
        await self.observe()

    def detach(self) -> None:
        self._launcher.stop_watching(self._wake)

    @cached_property
    def _wake(self) -> Wake:
        return partial(self._pool.wake, self._controller.thread.id)

    async def _terminate(self) -> None:
        launch = self._controller.launch
        assert launch.process
        if not launch.in_place:
            await self._launcher.terminate(launch.process)

    async def _store_launch(
        self, route: Route | None, transcript: str | None, inputs: set[str], options: LaunchOptions
    ) -> Launch:
        """The session's id is stored before its process starts, so that no crash loses the id."""
        controller, harness, profile = self._controller, self.harness, options.profile
        access, config_dir = controller.thread.access, controller.entry.config_dir
        interactive, forks = route is None or self.starts_on_screen, controller.entry.fork_of
        if (
            transcript
            or interactive
            or not (forks and harness.transcript(ResumeEntry(**dict(forks))))
        ):
            forks = None
        if forks and forks.config_dir:
            config_dir = forks.config_dir
        elif transcript is None or config_dir is None:
            config_dir = await asyncio.to_thread(harness.config_dir, options.env, profile.folder)
        launch = Launch(
            id=new_id("l"),
            interactive=interactive,
            at=self._clock(),
            route=route,
            url=self._tools_url,
            providers=self._extensions.serving(controller.thread),
            resumes=transcript is not None,
            forks=forks,
            profile=profile if profile.personal and route is None else None,
            closing=controller.refresh().access != access or controller.deleted,
        )
        with controller.commit():
            controller.add_launch(launch, transcript, inputs, config_dir)
        return launch

    def _prepare(self, start: Start, umask: int | None) -> list[str]:
        launch_files.make_files(start.files)
        command, interactive = self.harness.prepare(start), start.launch.interactive
        folder = start.profile.folder
        return self._launcher.prepare(start.files, command, folder, umask, interactive=interactive)

    async def _read(self, files: Files, *, alive: bool) -> Session:
        controller, known = self._controller, self.session
        profile, entry, work = controller.thread.profile, controller.entry, controller.work
        session = known or self.harness.session(profile, entry, work, files)
        was_in_a_run = known and controller.in_a_run
        try:
            events = await session.poll(entry, work, alive=alive)
            changes = await self._tracker.measure(events, files, exited=not alive)
        except BaseException:
            self._session = None  # The session has read further than is stored.
            raise
        if known and session.only_drafted:  # A new daemon can read these lines again.
            self._steps.draft(controller, session.draft)
            return session
        with controller.commit():
            self._session, session.launch = session, controller.launch
            at_work = session.running or session.occupied
            cursor, steerable = session.cursor.model_dump(), session.max_joining > 0
            controller.note_output(cursor, busy=session.busy, at_work=at_work, steerable=steerable)
            self._tracker.apply(changes)
            for event in events:
                self._events.apply(controller, event)
            if was_in_a_run != controller.in_a_run:
                controller.touch()  # A typed turn may leave no other trace.
        self._steps.draft(controller, session.draft)
        self._tracker.start_baseline(files)
        return session

    def _claim(self, launch: Launch, files: Files) -> bool:
        if claimed := self._launcher.claimant(files):
            with self._controller.commit():
                self._controller.note_process(*claimed)
        elif (
            launch.id != self._started
        ):  # A daemon died while starting it. The agent isn't at fault.
            self._abandon(files, None)
        elif abs(self._clock() - launch.at) > CLAIM_TIMEOUT:
            self._abandon(files, Reason(code="launch_failed", message="The agent didn't start."))
        return claimed is not None

    def _abandon(self, files: Files, why: Reason | None, consequence: Consequence = "wait") -> None:
        if self._launcher.forfeit(files):
            self._end(files, why, consequence)

    async def _exited(self, files: Files) -> None:
        controller, launch = self._controller, self._controller.launch
        turn = controller.work.turn
        if launch.in_place:  # Its pane and its commands are the person's.
            why = "The process that you started no longer runs the session."
            return self._end(files, Reason(code="agent_exited", message=why), "retry")
        # The commands of a broken turn would otherwise run on beside its second try.
        since = None
        if turn and turn.active_id:
            calls = (call.at for call in controller.work.calls.values() if call.turn == turn.id)
            since = min([self._clock() - turn.elapsed, *calls])
        said = await self._launcher.clean_up(launch, since)
        starting = launch.route is not None or not (turn and turn.confirmed)
        if starting and self.harness.refused_to_resume(said):
            with controller.commit():
                controller.mark_unusable()
        # Once a screen is ready, it holds a conversation, which may be a person's.
        quotable = not (launch.interactive and launch.ready)
        detail = one_line(said, 300).rstrip(".") if quotable else ""
        why = f"The agent exited: {detail}." if detail else "The agent exited."
        if starting and quotable and self.harness.will_never_start(said):
            why += " Add the agent again with settings that it accepts, and start a new thread."
            self._end(files, Reason(code="agent_exited", message=why), "fail")
        elif starting and quotable and self.harness.may_start_later(said):
            self._end(files, Reason(code="launch_failed", message=why), "wait")
        else:
            self._end(files, Reason(code="agent_exited", message=why), "retry")

    def _end(self, files: Files, why: Reason | None, consequence: Consequence) -> None:
        thread = self._controller.thread.id
        with self._controller.commit():
            self._approvals.withdraw(thread)
            self._controller.end_launch(why, consequence)
        log.info("%s: %s ended", thread, files.launch)
        self.last_exit = why
        self.detach()
        self._pool.request_slot(thread, "none")  # For its next process, the thread joins the line.
        launch_files.remove_files(files)
