"""Moves one thread forward. Each step reads where things stand and does the one thing that is
due, so a new daemon carries on from any point with no recovery path of its own."""

import asyncio
import logging
import os
import time
from contextlib import suppress

from threadline.changes import worktrees
from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason, Thread
from threadline.core.route import decide
from threadline.core.turn import Turn, failed
from threadline.harness.base import Prompt, Session
from threadline.router.accept import check_runnable
from threadline.router.controller import ThreadController
from threadline.router.hub import Hub
from threadline.router.policy import accounts, approvals, children, limits
from threadline.router.screens import Opening
from threadline.router.worker.background import CHECK_INTERVAL, BackgroundWait
from threadline.router.worker.process import AgentProcess
from threadline.system.fifo import StuckError

log = logging.getLogger(__name__)

AGAIN = 0.0
SWEEP = 5.0  # Catches what no event reports.
REST = 60.0
BLIND = 0.1  # When files can't be watched.
OBEY = 10.0  # Seconds for a headless agent to heed an interrupt.

STARTING = Reason(code="starting", message="The session is starting.")


class Worker:
    def __init__(self, hub: Hub, thread: Thread) -> None:
        self.hub, self.id = hub, thread.id
        self.controller = ThreadController(hub, thread)
        self.runner = AgentProcess(self.controller, self.wake)
        self.leaving = False
        self.openings: list[Opening] = []
        self._woken = asyncio.Event()
        self._ticked = time.monotonic()
        self._handoff: Prompt | None = None
        self._interrupted: dict[str, float] = {}
        self._background: BackgroundWait | None = None

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Returns when the thread has no process and nothing to do, or the daemon is leaving."""
        try:
            while not self.leaving:
                self._woken.clear()
                delay = await self._guarded_step()
                self.hub.share_slots()
                if delay is None and not self._woken.is_set():
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(delay):
                        await self._woken.wait()
        finally:
            self.runner.detach()

    async def _guarded_step(self) -> float | None:
        try:
            await self.runner.observe()
            delay = await self._step()
        except StuckError:
            await self.runner.close()
            return AGAIN
        except Exception as error:  # A full disk, say. Nothing is lost by trying again.
            log.exception("%s: step failed", self.id)
            what = error.message if isinstance(error, ThreadlineError) else type(error).__name__
            why = f"Threadline can't go on and keeps trying: {what} (see {self.hub.home.log})."
            with suppress(ThreadlineError):
                self.controller.wait_for(Reason(code="fault", message=why))
            return SWEEP
        session = self.controller.session
        if delay and (asking := self.controller.asking):
            delay = max(min(delay, asking.expires_at - time.time()), BLIND)
        if delay and not self.runner.watching and self.controller.entry.launch:
            return min(delay, BLIND)
        return min(delay, session.recheck) if delay and session and session.recheck else delay

    async def _step(self) -> float | None:
        controller, session = self.controller, self.controller.session
        if controller.thread.remote:  # Its transport moves it.
            return None
        if session:
            await self._permit(session)
            await self._brief_the_screen(session)
        usage_limit = await accounts.find_pause(
            self.hub.store, controller.thread, controller.entry.config_dir
        )
        background = await self._background_work()
        controller.thread = self.hub.store.thread(self.id) or controller.thread
        with controller.commit():
            self._tick(turn := controller.entry.turn)
            if turn:
                controller.finish(turn.settle())
            children.give_up_if_failed(controller)
            in_doubt = not (turn and turn.handoff) and controller.drop_taken()
            turn = controller.next_turn()
        launch = controller.entry.launch
        if launch and session is None:
            controller.wait_for(STARTING)
            return 1.0
        if turn and controller.thread.awaits_worktree:
            return await self._make_worktree()
        done = (
            turn is None
            and not background
            and self._may_complete()
            and children.is_done(controller)
        )
        idle_turn = turn and not turn.handoff
        paused = limits.pause(self.hub, controller.thread, controller.entry) if idle_turn else None
        if paused or not (turn and idle_turn) or turn.try_now:
            usage_limit = None
        paused = usage_limit.reason if usage_limit else paused
        due = bool(turn and not paused and time.time() >= turn.not_before)
        if session and (self._share_slot(session, due, usage_limit) or done):
            await self.runner.close()
            return AGAIN
        if done:
            await children.complete(controller)
            return AGAIN
        self.openings = [opening for opening in self.openings if not opening.command.done()]
        if self.openings and not await self.openings[0].step(self.runner):
            return AGAIN
        if (turn := controller.entry.turn) and turn.handoff:
            assert session
            return await self._attend(turn, session)
        if self.openings:
            controller.wait_for(STARTING)
            return SWEEP
        # An answer that a wait is handing over mustn't go in as a message too.
        if self.hub.waits.about_to_end(self.id) or (in_doubt and session and session.running):
            return SWEEP
        if background and not turn:
            controller.wait_for(background)
            return CHECK_INTERVAL
        return await self._route() if turn and due else self._rest(turn, paused, usage_limit)

    async def _background_work(self) -> Reason | None:
        """What a child that has no turn still waits for, before it completes."""
        controller, session, thread = (
            self.controller,
            self.controller.session,
            self.controller.thread,
        )
        if controller.entry.turn or not (session and thread.delegated and thread.state == "active"):
            self._background = None
            return None
        if session.launch.closing:
            return None
        self._background = self._background or BackgroundWait()
        return await self._background.reason(controller, session)

    def _may_complete(self) -> bool:
        """A child that the owner finishes first ends its run. Any other child has had its wait."""
        session, thread = self.controller.session, self.controller.thread
        if thread.delegated and thread.state == "active" and session and not self._background:
            self.wake()  # Its turn has only just ended, so the next step looks for such work.
            return False
        return thread.delegated or not (session and session.running)

    async def _brief_the_screen(self, session: Session) -> None:
        if session.launch.interactive and not (self.controller.entry.turn or session.occupied):
            session.set_aside(await self.controller.notes(for_a_message=False))

    def _share_slot(self, session: Session, due: bool, usage_limit: accounts.Pause | None) -> bool:
        """Notes what the session needs of the cap. Returns whether to close it."""
        controller, launch, turn = (
            self.controller,
            self.controller.entry.launch,
            self.controller.entry.turn,
        )
        assert launch
        if launch.interactive:
            return launch.closing
        if controller.asking or self.hub.waits.reason(self.id):
            self.hub.slots.release(self.id)
            return launch.closing
        # A session that was started for a turn gets that turn before it must make room.
        idle = not (session.busy or (turn and turn.handoff) or (launch.route and due))
        self.hub.slots.hold(self.id, idle=idle)
        return launch.closing or (idle and (bool(usage_limit) or self._should_close(due)))

    async def _make_worktree(self) -> float:
        controller, worktree = self.controller, self.controller.thread.worktree
        assert worktree
        controller.wait_for(STARTING)
        try:
            worktree.base = await worktrees.create(worktree)
            os.makedirs(controller.thread.profile.folder, exist_ok=True)
        except ThreadlineError as error:
            with controller.commit():
                controller.stop(failed(error.code, error.message), queue=True)
        else:
            with controller.commit():
                controller.store.change_thread(self.id, worktree=worktree)
                controller.store.touch(self.id)
        return AGAIN

    async def _permit(self, session: Session) -> None:
        """Passes on what the owner has decided, and decides what they have left too long."""
        controller, store = self.controller, self.hub.store
        with controller.commit():
            waiting = store.open_approvals(self.id)
            for approval in waiting:
                if approval.state == "pending" and approval.expires_at <= time.time():
                    approvals.settle(store, controller.entry.turn, approval, "expired")
        controller.asking = next((one for one in waiting if one.state == "pending"), None)
        await session.allow(store.rules(self.id))
        for approval in waiting:
            if approval.state != "pending":
                await session.answer(approval, approvals.refusal(approval))
                approvals.withdraw(store, self.id, approval.request)

    def _tick(self, turn: Turn | None) -> None:
        # Counted in steps of bounded length, so that a laptop's sleep costs the turn nothing.
        now = time.monotonic()
        if turn and turn.handoff and not self.controller.entry.waiting_on:
            if now - self._ticked < BLIND:  # Each count costs a sync of the disk.
                return
            turn.spend(min(now - self._ticked, SWEEP + 1), self.hub.config.turns)
        self._ticked = now

    def _should_close(self, due: bool) -> bool:
        entry = self.controller.entry
        logged_out = entry.turn and entry.turn.paused and entry.turn.paused.code == "login"
        return (
            self.id in self.hub.slots.evicted()
            or bool(logged_out and not due)  # Only a new process is sure to see a new login.
            or (not due and self._idle_time_left() <= 0)
        )

    def _idle_time_left(self) -> float:
        return self.controller.entry.active_at + self.hub.config.sessions.idle_timeout - time.time()

    def _rest(
        self, turn: Turn | None, paused: Reason | None, usage_limit: accounts.Pause | None
    ) -> float | None:
        told = bool(usage_limit and usage_limit.thread != self.id)
        repeat = told or bool(turn and turn.setbacks > 1 and (usage_limit or not paused))
        self.controller.wait_for(paused or (turn.paused if turn else None), repeat=repeat)
        launch, session = self.controller.entry.launch, self.controller.session
        delays = [REST if paused else turn.not_before - time.time()] if turn else []
        delays += [usage_limit.until - time.time()] if usage_limit else []
        if launch is None:
            self.hub.slots.release(self.id)
        elif launch.interactive or (session and session.busy):
            delays.append(REST)
        else:
            delays.append(self._idle_time_left())
        return max(0, min(REST, *delays)) if delays else None

    async def _route(self) -> float:
        controller, session, entry = self.controller, self.controller.session, self.controller.entry
        if entry.turn and entry.turn.refusal:
            may_move = session is None or await self._may_close(session)
            with controller.commit():
                controller.settle_refusal(may_move=may_move)
            return AGAIN
        rival = None if entry.unusable else controller.harness.rival(entry)
        resumable = not (session or rival or entry.unusable)
        transcript = controller.harness.transcript(entry) if resumable else None
        route = decide(alive=bool(session), rival=bool(rival), transcript=bool(transcript))
        closable = session and not (session.launch.interactive or session.busy)
        tools = self.hub.url, self.hub.serving(controller.thread)
        moved = session and (session.launch.url, session.launch.companions) != tools
        if session and closable and (rival or moved or session.outdated(entry)):
            # What it knows is stale, or soon will be. A resume reads all of it again.
            await self.runner.close()
            return AGAIN
        if session and self._settings_changed(session):
            return await self._restart_with_new_settings(session)
        if route is None:
            if not session:
                self.hub.slots.release(self.id)
            why = f"Another process (pid {rival}) is running this session. Quit it to go on."
            controller.wait_for(Reason(code="session_in_use", message=why))
            return 1.0
        if session:
            return await self._hand_over(session)
        try:
            check_runnable(controller.thread.profile)
        except ThreadlineError as error:  # As during a reinstall, or while a disk is unmounted.
            self.hub.slots.release(self.id)
            controller.wait_for(Reason(code=error.code, message=error.message))
            return 1.0
        if not self.runner.starts_on_screen and not self.hub.slots.take(self.id):
            why = f"All {self.hub.slots.cap} session slots are in use (sessions.max_warm)."
            why += " It is in line for the next; a session with background tasks keeps its slot."
            controller.wait_for(Reason(code="capacity", message=why))
            return REST
        controller.wait_for(STARTING)
        await self.runner.start(route, transcript)
        return AGAIN

    def _settings_changed(self, session: Session) -> bool:
        thread, changed = (
            self.controller.thread,
            self.controller.harness.settings_changed(session.files),
        )
        needs_copies = thread.profile.access != "full" or thread.source != thread.profile.folder
        return needs_copies if changed is None else changed

    async def _restart_with_new_settings(self, session: Session) -> float:
        """The process has a copy of the old settings, which may allow more."""
        if await self._may_close(session):
            await self.runner.close()
            return AGAIN
        why = "The session's settings have changed, and only a new process gets them."
        self.controller.wait_for(Reason(code="settings_changed", message=why))
        return 1.0

    async def _may_close(self, session: Session) -> bool:
        """A session that a person has opened on screen is theirs to close."""
        theirs = session.launch.interactive and not self.controller.thread.profile.interactive
        return not theirs and await session.is_expendable()

    async def _hand_over(self, session: Session) -> float:
        controller = self.controller
        if obstacle := await session.obstacle():
            controller.wait_for(obstacle)
            return SWEEP
        notes = await controller.notes(for_a_message=True)
        with controller.commit():
            launch = controller.entry.launch
            assert launch
            # Its messages may have been cancelled during the look at the session.
            if (turn := controller.next_turn()) and not turn.ending and not launch.closing:
                controller.hand_over(launch.route or "inject", session.capacity, notes)
                controller.wait_for(None)
                launch.route = None
        return AGAIN

    async def _attend(self, turn: Turn, session: Session) -> float:
        controller, handoff = self.controller, turn.handoff
        assert handoff
        if turn.ending and not turn.confirmed and session.withdraw(handoff):
            with controller.commit():
                controller.withdraw()
            return AGAIN
        if turn.ending and not session.launch.interactive:
            self._interrupted = {handoff: self._interrupted.get(handoff, time.monotonic())}
            if time.monotonic() - self._interrupted[handoff] > OBEY:
                await self.runner.close()
                return AGAIN
        time_left = max(self.hub.config.turns.time_limit - turn.elapsed, BLIND)
        delay = 1.0 if turn.ending else min(SWEEP, time_left)
        if turn.confirmed or (turn.ending and session.cancels_unconfirmed):
            controller.wait_for(session.waiting_on, repeat=_is_login_again(turn, session))
            if turn.ending:
                await session.interrupt()
        elif not session.gated and await self.runner.tracker.get_ahead_of(handoff):
            return AGAIN
        else:
            if not (self._handoff and self._handoff.id == handoff):
                self._handoff = controller.handoff()
            controller.wait_for(await session.offer(self._handoff))
        return delay


def _is_login_again(turn: Turn, session: Session) -> bool:
    """The agent's own retries show a lapsed login anew at each of our tries."""
    return bool(turn.setbacks and session.waiting_on and session.waiting_on.code == "login")
