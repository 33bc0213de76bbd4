"""Gathers the facts for `next_action`, from the store, the process and the machine."""

import asyncio
from dataclasses import dataclass, replace

from threadline.core.actions import DeliveryFacts, Facts, Hold, SessionFacts
from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER, Message, Reason
from threadline.core.next_action import State, slot_need, state_of
from threadline.harness.base import Session
from threadline.router.adoption import Adoption
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.landing.merges import Merges
from threadline.router.policy.accounts import Accounts
from threadline.router.policy.limits import Limits
from threadline.router.policy.running import RunningCap
from threadline.router.policy.waits import Waits
from threadline.router.pool import WorkerPool
from threadline.router.screens import Screens
from threadline.router.threads import ThreadOpener
from threadline.router.worker.background import BackgroundWait
from threadline.router.worker.process import AgentProcess
from threadline.store.database import Clock
from threadline.store.store import Store


@dataclass
class FactFinder:
    """Looks at one thread, and decides nothing. Slow facts are gathered only when they count."""

    _controller: ThreadController
    _process: AgentProcess
    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _pool: WorkerPool
    _opener: ThreadOpener
    _limits: Limits
    _accounts: Accounts
    _waits: Waits
    _screens: Screens
    _merges: Merges
    _cap: RunningCap
    _adoption: Adoption
    _background: BackgroundWait | None = None
    _interrupted: tuple[str | None, float] = (None, 0)  # An input, and since when it is to end.

    async def gather(self, session: Session | None, *, asking: bool, in_flight: bool) -> Facts:
        controller, thread = self._controller, self._controller.thread
        turn_is_due = controller.work.turn and not controller.work.running_turn
        usage = (
            await self._accounts.hold(thread, controller.entry.config_dir) if turn_is_due else None
        )
        background = await self._background_work(session)
        thread, work = controller.thread, controller.work
        limit = None
        if turn_is_due:
            limit = self._limits.reached(thread, work) or self._cap.take_place(controller)
        facts = Facts(
            now=self._clock(),
            config=self._config(),
            thread=thread,
            work=work,
            session=_session_facts(session) if session else None,
            deleted=controller.deleted,
            limit=Hold(limit) if limit else None,
            usage_limit=usage,
            background=background,
            expects_answers=thread.delegated and self._expects_answers(),
            answer_in_flight=in_flight,
            blocked=asking or self._waits.reason(thread.id) is not None,
            screen_wanted=self._screens.next_request(thread.id) is not None,
            starts_on_screen=self._process.starts_on_screen,
            interrupted_for=self._interrupted_for(),
            steering=self._steering(),
            merge_ahead=self._merges.is_behind_another(controller),
        )
        if (state := state_of(facts)) is State.DUE:
            facts = replace(facts, delivery=await self._delivery(session))
        elif state is State.OPENING and session and session.launch.interactive:
            obstacle = None if session.launch.ready else await session.obstacle()
            facts = replace(facts, delivery=DeliveryFacts(obstacle=obstacle))
        return replace(facts, has_slot=self._pool.request_slot(thread.id, slot_need(facts)))

    async def _delivery(self, session: Session | None) -> DeliveryFacts:
        thread, entry, work = self._controller.thread, self._controller.entry, self._controller.work
        harness = self._process.harness
        if work.turn and work.turn.refusal:
            return DeliveryFacts(expendable=not session or await self._is_expendable(session))
        if entry.unusable or not entry.session_id:
            rival = None
        elif session:
            rival = harness.rival(entry, work.launch)
        else:  # With no process of ours, a harness may look through all of the machine's.
            rival = await asyncio.to_thread(harness.rival, entry, work.launch)
        if session is None and rival and self._adoption.adoptable_process(thread, entry):
            return DeliveryFacts(rival, adoptable=True)
        if session is None:
            try:
                self._opener.check_runnable(thread.profile)
            except ThreadlineError as error:  # As during a reinstall, or while a disk is unmounted.
                return DeliveryFacts(rival, obstacle=Reason.of(error))
            if rival or entry.unusable or not entry.session_id:
                return DeliveryFacts(rival)
            return DeliveryFacts(transcript=await asyncio.to_thread(harness.transcript, entry))
        closable = not (session.launch.interactive or session.busy)
        stale = closable and (
            self._process.has_stale_tools(session.launch) or session.outdated(entry)
        )
        changed = False if session.launch.in_place else harness.settings_changed(session.files)
        if changed is None:  # Release 0.1.0's launch.
            changed = thread.access != "full" or thread.source != thread.profile.folder
        return DeliveryFacts(
            rival,
            obstacle=None if rival or stale or changed else await session.obstacle(),
            outdated=stale,
            settings_changed=changed,
            expendable=changed and await self._is_expendable(session),
        )

    async def _is_expendable(self, session: Session) -> bool:
        """A session that a person has opened on screen is theirs to close."""
        theirs = session.launch.interactive and not self._controller.thread.profile.interactive
        return not theirs and await session.is_expendable()

    async def _background_work(self, session: Session | None) -> Reason | None:
        """What a child that has no turn still waits for, before it completes."""
        controller, thread = self._controller, self._controller.thread
        if controller.work.turn or not (session and thread.delegated):
            self._background = None
        elif thread.state in ("active", "completing") and not session.launch.closing:
            self._background = self._background or BackgroundWait()
            # A child that has failed doesn't wait, but its result names the work too.
            reason = await self._background.reason(controller, session, self._config().turns)
            return reason if thread.state == "active" else None
        return None

    def _expects_answers(self) -> bool:
        thread = self._controller.thread.id
        wakes_itself = any(one.is_own_work for one in self._store.messages.deferred(thread))
        asked = self._store.questions.asked_by(thread)
        return bool(wakes_itself or asked or self._merges.are_awaited_by(thread))

    def _steering(self) -> tuple[Message, ...]:
        """Only the owner may keep a turn going once a budget has run out."""
        found = self._controller.steering()
        spent = found and self._limits.over_budget(self._controller.thread)
        return tuple(message for message in found if message.sender == OWNER or not spent)

    def _interrupted_for(self) -> float:
        turn, now = self._controller.work.running_turn, asyncio.get_running_loop().time()
        if not (turn and turn.stopping):
            return 0
        if self._interrupted[0] != turn.active_id:
            self._interrupted = turn.active_id, now
        return now - self._interrupted[1]


def _session_facts(session: Session) -> SessionFacts:
    return SessionFacts(
        session.running,
        session.busy,
        session.cancels_unconfirmed,
        session.gated,
        session.waiting_on,
        session.max_joining,
    )
