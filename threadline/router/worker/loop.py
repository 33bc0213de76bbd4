"""A worker's step: catch up, gather the facts, ask `next_action`, and carry the action out."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from typing import assert_never

from threadline.core import actions as do
from threadline.core.errors import ThreadlineError
from threadline.core.models import Approval, Reason
from threadline.core.next_action import (
    POLL_INTERVAL,
    SHORTEST_WAIT,
    STARTING,
    SWEEP_INTERVAL,
    next_action,
)
from threadline.harness.base import Session
from threadline.home import Home
from threadline.router.adoption import Adoption
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.policy.approvals import Approvals, waiting_on
from threadline.router.policy.children import Children
from threadline.router.policy.running import RunningCap
from threadline.router.policy.waits import Waits
from threadline.router.screens import Screens
from threadline.router.worker.facts import FactFinder
from threadline.router.worker.folder import FolderActions
from threadline.router.worker.process import AgentProcess
from threadline.router.worker.prompt import PromptBuilder
from threadline.router.worker.tracker import ChangeTracker
from threadline.store.database import Clock
from threadline.system.fifo import StuckError

log = logging.getLogger(__name__)

AT_ONCE = 0.0
DRAFT_INTERVAL = 0.02  # The least time between two reads of text that is being written.


@dataclass
class Worker:
    """Moves one thread forward. `WorkerPool` calls `step` whenever something may have changed."""

    _controller: ThreadController
    _process: AgentProcess
    _finder: FactFinder
    _prompts: PromptBuilder
    _tracker: ChangeTracker
    _folder: FolderActions
    _home: Home
    _clock: Clock
    _controllers: Controllers
    _approvals: Approvals
    _children: Children
    _waits: Waits
    _screens: Screens
    _cap: RunningCap
    _adoption: Adoption
    _turn_and_wait: object = None  # As of the last step: what the threads in line depend on.
    _asking: Approval | None = None  # The oldest request that waits for the owner.
    _drafted_at: float = 0  # When the last step ended, if it read only deltas.
    _counted_at: float = field(default_factory=lambda: asyncio.get_running_loop().time())

    async def step(self) -> float | None:
        try:
            try:
                action, seconds = await self._act()
                # The agent gets a stored input before the daemon turns to other work.
                if isinstance(action, do.AddInput | do.AddJoiningInput):
                    _, seconds = await self._act()
            except StuckError:  # The agent has stopped reading its input.
                seconds = await self._carry_out(do.CloseProcess(), None)
        except Exception as error:  # A full disk, say. Nothing is lost by trying again.
            log.exception("%s: step failed", self._controller.thread.id)
            what = error.message if isinstance(error, ThreadlineError) else type(error).__name__
            why = f"Threadline can't go on and keeps trying: {what} (see {self._home.log})."
            with suppress(ThreadlineError):
                self._show(Reason(code="fault", message=why))
            await asyncio.sleep(POLL_INTERVAL)  # Even if the failed step has woken this worker.
            return SWEEP_INTERVAL
        await self._pace_deltas()
        return seconds and min([seconds, *self._next_checks()])

    def close(self) -> None:
        self._process.detach()
        self._folder.close()
        self._controllers.remove(self._controller.thread.id)

    async def _act(self) -> tuple[do.Action, float | None]:
        session, in_flight = await self._catch_up()
        asking = self._asking is not None
        facts = await self._finder.gather(session, asking=asking, in_flight=in_flight)
        seconds = await self._carry_out(action := next_action(facts), session)
        self._wake_threads_in_line()
        return action, seconds

    async def _catch_up(self) -> tuple[Session | None, bool]:
        """Stores what has happened. Returns the session, and whether an answer is in flight."""
        controller = self._controller
        await self._process.observe()
        session, self._asking = self._process.session, None
        if session:
            self._asking = await self._approvals.pass_on(controller, session)
            if session.launch.interactive and not (controller.work.turn or session.occupied):
                session.set_aside(await self._prompts.notes(for_a_message=False))
        seen = await self._waits.seen_answers(controller)
        with controller.commit():
            thread, running = controller.refresh(), bool(session and session.running)
            self._count_time()
            controller.settle()
            self._children.give_up_if_failed(thread)
            between_turns = not controller.work.running_turn
            in_flight = between_turns and self._waits.answer_in_flight(
                thread.id, seen, running=running
            )
            turn = controller.next_turn()
        if turn:
            await self._adoption.follow_settings(controller)
        return session, in_flight

    async def _carry_out(self, action: do.Action, session: Session | None) -> float | None:
        """Returns the seconds until the next step, or None if the worker may end."""
        controller, turn = self._controller, self._controller.work.turn
        if isinstance(action, do.FolderAction):
            return await self._work_on_folder(action)
        match action:
            case do.Wait():
                self._show(action.reason, repeat=action.repeat)
                return action.seconds
            case do.Retire():
                self._show(None)
                return None
            case do.StartProcess():
                self._show(STARTING)
                await self._process.start(action.route, action.transcript)
            case do.AdoptProcess():
                await self._adoption.adopt_process(controller)
            case do.CloseProcess():
                await self._process.close()
            case do.AddInput():
                assert session
                notes = await self._prompts.notes(for_a_message=True)
                with controller.commit():
                    controller.add_input(session.capacity, notes)
            case do.TakeSnapshot():
                await self._tracker.snapshot_before_input()
            case do.OfferInput():
                assert session and turn
                self._show(await session.offer(self._prompts.prompt(turn)))
                return action.seconds
            case do.AddJoiningInput():
                with controller.commit():
                    controller.add_joining_input(action.message)
            case do.OfferJoiningInputs():
                assert session and turn
                for prompt in self._prompts.joining(turn):
                    if not await session.join(prompt):
                        break
                return await self._carry_out(action.then, session)
            case do.StopTurn():
                with controller.commit():
                    controller.interrupt()
            case do.Interrupt():
                assert session
                self._show(action.wait.reason, repeat=action.wait.repeat)
                await session.interrupt()
                return action.wait.seconds
            case do.WithdrawInput():
                assert session
                if not await self._withdraw(session, action.inputs):
                    return await self._carry_out(action.otherwise, session)
            case do.SettleRefusal():
                with controller.commit():
                    controller.settle_refusal(may_move=action.may_move)
            case do.OpenScreen():
                await self._open_screen()
            case do.ShowScreen():
                if request := self._screens.next_request(controller.thread.id):
                    request.finish(action.error)
            case do.CompleteChild():
                await self._children.complete(controller, self._process.harness)
            case _:
                assert_never(action)
        return AT_ONCE

    async def _withdraw(self, session: Session, inputs: tuple[str, ...]) -> bool:
        """Returns whether any of the inputs could be taken back at once."""
        withdrawn = [input_id for input_id in inputs if await session.withdraw(input_id)]
        with self._controller.commit():
            for input_id in withdrawn:
                self._controller.withdraw_input(input_id)
        return bool(withdrawn)

    def _wake_threads_in_line(self) -> None:
        work = self._controller.work
        if (now := (work.turn and work.turn.id, work.waiting_on)) != self._turn_and_wait:
            self._cap.wake_next()
            self._turn_and_wait = now

    def _show(self, reason: Reason | None, *, repeat: bool = False) -> None:
        """Stores why the thread waits. A request for permission comes before any other reason."""
        if self._asking:
            reason = waiting_on(self._asking)
        elif reason is None and self._controller.work.running_turn:
            reason = self._waits.reason(self._controller.thread.id)
        self._controller.wait_for(reason, repeat=repeat)

    def _next_checks(self) -> list[float]:
        """The seconds until each thing that no event reports needs a look."""
        session = self._process.session
        checks = [session.recheck] if session and session.recheck else []
        if self._asking:
            checks.append(max(self._asking.expires_at - self._clock(), SHORTEST_WAIT))
        if self._controller.work.launch and not self._process.watching:
            checks.append(SHORTEST_WAIT)
        return checks

    def _is_drafting(self) -> bool:
        """Whether the latest output was only a piece of what the agent is writing."""
        session = self._process.session
        return bool(session and (session.only_drafted or session.streaming))

    async def _pace_deltas(self) -> None:
        """A model writes many deltas a second. Reading each alone would waste the daemon's time."""
        now, drafting = asyncio.get_running_loop().time, self._is_drafting()
        if drafting and now() - self._drafted_at < DRAFT_INTERVAL:
            await asyncio.sleep(DRAFT_INTERVAL)
        self._drafted_at = now() if drafting else 0

    def _count_time(self) -> None:
        """Counts a turn's working time in bounded steps, so that a laptop's sleep costs nothing."""
        now, work = asyncio.get_running_loop().time(), self._controller.work
        if work.running_turn and not work.waiting_on:
            # Each count costs a sync of the disk, which a delta mustn't.
            rarely = min(SWEEP_INTERVAL, self._controller.time_left(work.running_turn))
            if now - self._counted_at < (rarely if self._is_drafting() else SHORTEST_WAIT):
                return
            self._controller.spend(
                work.running_turn, min(now - self._counted_at, SWEEP_INTERVAL + 1)
            )
        self._counted_at = now

    async def _work_on_folder(self, action: do.FolderAction) -> float:
        if isinstance(action, do.MakeWorktree):
            self._show(STARTING)
        if reason := await self._folder.carry_out(action):
            self._show(reason)
        return SWEEP_INTERVAL if reason else AT_ONCE

    async def _open_screen(self) -> None:
        controller, process = self._controller, self._process
        request = self._screens.next_request(controller.thread.id)
        options = request and self._screens.launch_options(request, controller, process.last_exit)
        if request and options:
            entry = controller.entry
            transcript = None if entry.unusable else process.harness.transcript(entry)
            if (argv := await process.start(None, transcript, options)) and options.own_pane:
                request.finish(argv)
