"""One thread's stored state: its resume entry, and the receipts that follow from its turn."""

import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile

from threadline.core import envelope
from threadline.core.events import (
    Confirmed,
    Declined,
    Ended,
    Event,
    Located,
    Mode,
    NotesDelivered,
    Opened,
    PermissionRequested,
    PermissionWithdrawn,
    Produced,
    Progress,
    ToolUsed,
)
from threadline.core.models import Approval, Message, Reason, Thread, new_id
from threadline.core.route import Route
from threadline.core.text import one_line, well_formed
from threadline.core.turn import (
    Ending,
    Endings,
    SessionAddress,
    Turn,
    cancelled,
    failed,
    next_batch,
    refused,
)
from threadline.harness.base import Harness, Prompt, Session
from threadline.harness.registry import harness_named
from threadline.router import attachments, replies
from threadline.router.companions import EVERY_TURN, ContextRequest, Notes
from threadline.router.hub import Hub
from threadline.router.policy import accounts, approvals, limits, seen

_REMEDIES = {
    "login": "Log in again or add credit, then run: threadline continue {}",
    "usage_limit": "To try sooner, run: threadline continue {}",
    "settings_changed": "To restart it now, run: threadline stop {}",
    "background": "To end the wait, run: threadline finish {}",
    "dialog": "Answer it with: threadline attach {}",
    "trust": "Answer it with: threadline attach {}",
    "draft": "It goes in once that is sent or cleared. See: threadline attach {}",
    "hop_limit": "Let them go on with: threadline continue {}",
    "child_limit": "Or start it now with: threadline continue {}",
    "cost_limit": "Allow more with: threadline continue {} --budget USD",
    "copy_mode": "Leave it by pressing q, after: threadline attach {}",
}


class ThreadController:
    """Change `entry` only inside `commit`, and hold no part of it across an await."""

    def __init__(self, hub: Hub, thread: Thread) -> None:
        self.hub, self.store, self.thread = hub, hub.store, thread
        self.entry = self.store.entry(thread.id)
        self.session: Session | None = None
        self.asking: Approval | None = None  # The oldest request that waits for the owner.

    @cached_property
    def harness(self) -> Harness:
        """A remote thread has none."""
        return harness_named(self.thread.profile.harness)

    @property
    def in_a_run(self) -> bool:
        """Whoever started it. A process that hasn't been read yet may be."""
        session = self.session
        busy = session is None or session.running or session.occupied or self.entry.span
        return bool(self.entry.launch and busy)

    @contextmanager
    def commit(self) -> Iterator[None]:
        with self.store.transaction():
            self.store.on_rollback(self._reload)
            yield
            self.store.save_entry(self.thread.id, self.entry)

    def _reload(self) -> None:
        """After a rollback, so that memory doesn't run ahead of the disk."""
        self.session = None
        self.entry = self.store.entry(self.thread.id)
        self.thread = self.store.thread(self.thread.id) or self.thread

    def wait_for(self, reason: Reason | None, *, repeat: bool = False) -> None:
        """With `repeat`, the owner has been notified of this trouble already."""
        if self.asking:
            reason = approvals.waiting_on(self.asking)
        elif self.entry.turn and self.entry.turn.handoff and not reason:
            reason = self.hub.waits.reason(self.thread.id)
        elif reason and reason.code in _REMEDIES:
            remedy = _REMEDIES[reason.code].format(self.thread.label)
            reason = Reason(code=reason.code, message=f"{reason.message} {remedy}")
        if reason != self.entry.waiting_on:
            with self.commit():
                self.entry.waiting_on = reason
                self.store.touch(self.thread.id)
                if reason and reason.code != "starting":
                    self.store.record(self.thread.id, "waiting", waiting_on=reason, repeat=repeat)

    def next_turn(self) -> Turn | None:
        """The open turn, or a new one if anything is queued."""
        if not (self.entry.turn and self.entry.turn.begun):
            queued = self.store.queue_length(self.thread.id)
            self.entry.turn = (self.entry.turn or Turn(id=new_id("u"))) if queued else None
        return self.entry.turn

    def recall(self, transcript: str | None, config_dir: str) -> None:
        """Before a launch: settles which session it runs, and what that session is owed."""
        entry, thread = self.entry, self.thread.id
        entry.transcript = transcript
        remembered = self.harness.remembered(transcript) if transcript else set()
        if transcript is None:
            entry.session_id, entry.config_dir = str(uuid.uuid4()), config_dir
            entry.unusable = False
            entry.history_from = 0 if entry.used or (entry.turn and entry.turn.heard) else None
        else:
            # Any part of it may be missing: its end after a kill, its start after a deletion.
            for seq, carrier, with_history in self.store.carriers(thread, entry.session_id):
                if carrier not in remembered:
                    gap = 0 if with_history else seq
                    owed = entry.history_from
                    entry.history_from = gap if owed is None else min(gap, owed)
        if transcript is None or entry.history_from is not None:
            entry.told = []
        if (turn := entry.turn) and turn.carrier:
            turn.recall(turn.carrier in remembered)
            if turn.carrier:
                self._delivered(turn)
            elif not turn.begun:
                self._requeue(turn)

    async def notes(self, *, for_a_message: bool) -> Notes:
        """What the companions have to tell the session with its next input."""
        hub, entry, notes = self.hub, self.entry, Notes()
        for name in hub.serving(self.thread):
            due = next(self.store.queue(self.thread.id), None) if for_a_message else None
            lost = entry.history_from is not None
            request = ContextRequest(self.thread, entry.told, lost, due.text if due else "")
            notes |= await hub.companions[name].notes(request)
        return {key: text for key, text in notes.items() if key not in self.entry.told}

    def hand_over(self, route: Route, capacity: int, notes: Notes) -> None:
        entry, turn = self.entry, self.entry.turn
        assert turn
        if not turn.begun:
            batch = self._next_batch(capacity)
            turn.messages, entry.hops = [m.id for m in batch], max(m.hops for m in batch)
        turn.hand_over(envelope.new_handoff())
        if turn.handoff != turn.carrier:
            return
        turn.notes = notes
        for message in turn.messages:
            self.store.move(
                message,
                "delivered" if turn.heard else "sent",
                route=route,
                session_id=entry.session_id,
                turn=turn.id,
                history_rebuilt=entry.history_from is not None,
            )

    def handoff(self) -> Prompt:
        """The present one. Any daemon builds the same."""
        turn, thread, entry = self.entry.turn, self.thread, self.entry
        assert turn and turn.handoff
        messages, again = list(self._messages(turn)), turn.handoff != turn.carrier
        notes = [self.history(turn.handoff)]
        if thread.brief and not again and (not entry.used or entry.history_from == 0):
            notes.insert(0, envelope.note(turn.handoff, thread.brief))
        if turn.notes and not again:
            notes.append(envelope.note(turn.handoff, "\n".join(turn.notes.values())))
        if entry.dropped:
            notes.append(envelope.dropped(turn.handoff, entry.dropped))
        letters = [self.letter(turn.handoff, message) for message in messages]
        manner = {"keeps_text": bool(turn.answer.text), "repeated": turn.repeats_note}
        body = [envelope.go_on(turn.handoff, **manner)] if again else letters
        said, text = ("\n".join(filter(None, lines)) for lines in (notes, notes + body))
        sender = self.store.sender_words(messages[0].sender)
        return Prompt(turn.handoff, text, said, messages, thread.label, sender, again)

    def letter(self, handoff: str, message: Message) -> str:
        sender = self.store.sender_words(message.sender)
        return envelope.letter(handoff, sender, self.thread.label, message)

    def history(self, handoff: str) -> str | None:
        """What the session is owed of our log."""
        if self.entry.history_from is None:
            return None
        earlier = self.store.history(self.thread.id, self.entry.history_from)
        return envelope.history(handoff, earlier, self.hub.config.threads.history_limit)

    def withdraw(self) -> None:
        turn = self.entry.turn
        assert turn
        turn.withdraw()
        self.finish(turn.settle())
        if not turn.begun:
            self._requeue(turn)

    def apply(self, event: Event) -> None:
        entry, turn, thread = self.entry, self.entry.turn, self.thread.id
        match event:
            case Opened():
                self._opened(event)
            case Located():
                entry.config_dir, entry.transcript = event.config_dir, event.transcript
            case Mode():
                entry.mode, entry.mode_sure = event.mode or entry.mode, event.sure
            case PermissionRequested():
                approvals.ask(self.store, thread, turn, event, self.hub.config.approvals.timeout)
            case PermissionWithdrawn():
                approvals.withdraw(self.store, thread, event.request)
            case Declined() if turn and event.handoff == turn.handoff:
                turn.end(failed("declined", "The session held the message, and didn't let it in."))
            case Confirmed() if turn and event.handoff == turn.handoff:
                self._confirm(turn)
            case ToolUsed():
                self._note_tool(event)
                if turn and turn.handoff and not event.private:
                    turn.use_tool()
                    self._account_works(turn)
            case NotesDelivered():
                self._told(event.keys)
            case Progress() if turn and turn.handoff:
                self.store.record(thread, "progress", turn.messages[0], text=event.text)
            case Produced() if turn and turn.handoff:
                attachments.add_artifact(self.hub, turn.messages[0], event)
            case Ended():
                self._run_ended(event)

    def reset(self) -> None:
        """Moves the thread to a new session. A running turn is cancelled; a waiting turn moves."""
        turn = self.entry.turn
        if turn and turn.handoff and turn.confirmed:
            turn.end(cancelled("stopped", "The thread was reset."))
        elif turn:
            turn.not_before, turn.crashes, turn.refusal = 0, 0, None
        self._leave_session("The owner reset the thread.")

    def settle_refusal(self, *, may_move: bool) -> None:
        """Moves a turn that the API has refused to a new session, or else fails it."""
        if not ((turn := self.entry.turn) and (said := turn.refusal)):
            return
        turn.refusal = None
        if may_move:
            turn.refused_session = self._leave_session(f"The API refused the conversation: {said}")
        else:
            turn.end(refused(said))
            self.finish(turn.settle())

    def crashed(self, why: Reason) -> None:
        if turn := self._turn_with_messages():
            self.finish(turn.crashed(why, time.time()))

    def refuse(self, why: Reason) -> None:
        """The harness won't run this turn, and another try wouldn't change that."""
        if turn := self._turn_with_messages():
            turn.end(failed(why.code, why.message))
            self.finish(turn.settle())

    def finish(self, endings: Endings) -> None:
        turn = self.entry.turn
        assert turn
        self.entry.used |= turn.heard and bool(endings)
        last = not turn.messages  # Those that stay to the end share the cost.
        for index, (message, ending) in enumerate(endings.items()):
            cost = turn.cost.share(index, len(endings)) if turn.cost and last else None
            fields = {"cost": cost, "denied": turn.denied, "carrier": turn.carrier}
            self.store.update("messages", message, fields)
            if turn.carrier and ending.error and ending.error.code != "taken_over":
                self.entry.dropped.append(message)
        self.close(endings)
        if last and endings:
            self.entry.turn = None

    def close(self, endings: Endings) -> None:
        for message, ending in endings.items():
            reply = ending.model_dump(exclude={"state", "error"}, exclude_defaults=True)
            unread = ending.state != "cancelled"
            self.store.move(message, ending.state, error=ending.error, unread=unread, **reply)
        for approval in self.store.holds(self.thread.id) if endings else ():
            if approval.message in endings:
                self.store.save_approval(approval.model_copy(update={"state": "withdrawn"}))
        awaited = self.store.awaited_in(self.thread.id) if endings else []
        replies.send_back(self.hub, self.thread, [one for one in awaited if one.id in endings])

    def stop(self, ending: Ending, *, queue: bool) -> None:
        """Asks for the end of the turn and the process, and perhaps empties the queue."""
        if (turn := self.entry.turn) and turn.begun:
            turn.end(ending)
        found = self.store.open_messages(self.thread.id)
        waiting = [message for message in found if message.state in ("held", "queued")]
        if remote := self.thread.remote:
            for message in reversed(found if queue else [m for m in found if m not in waiting]):
                self.hub.transports[remote.via].cancel(self.thread, message)
        elif queue:
            self.close({message.id: ending for message in waiting})
        if self.entry.launch:
            self.entry.launch.closing = True

    def drop_taken(self) -> bool:
        """Unqueues the answers that the session has read by waiting. True if some are in doubt."""
        return seen.drop_seen(self.store, self.thread, self.entry)

    def _run_ended(self, event: Ended) -> None:
        entry, turn = self.entry, self.entry.turn
        limits.charge(self.hub, self.thread, event.cost)
        if event.limit:
            accounts.begin_pause(self.store, self.thread, entry.config_dir, event.limit, event.text)
        if turn and turn.handoff and event.handoff == turn.handoff:
            self._turn_run_ended(turn, event)
        elif event.outcome != "answered":
            self._follow_up_failed(event)
        elif event.text:
            entry.follow_up_error = None
            self.store.add_remark(self.thread.id, event.text, event.cost)
        entry.used, entry.active_at = True, time.time()

    def _turn_run_ended(self, turn: Turn, event: Ended) -> None:
        entry = self.entry
        self._confirm(turn)
        entry.follow_up_error = None
        if event.forgotten:
            entry.history_from = turn.history_from
        else:
            entry.dropped = []
            self._told(turn.notes)
        if event.outcome == "answered":
            self._account_works(turn)
        if entry.used and turn.blames_session(event):
            turn.close_run(event)
            turn.refusal = one_line(event.text, 300)
            return
        if event.outcome == "refused" and turn.refused_session and not turn.worked:
            entry.return_to(turn.refused_session)  # Its history wasn't the cause after all.
        self.finish(turn.ended(event, time.time(), self.hub.config.turns))

    def _follow_up_failed(self, event: Ended) -> None:
        """A child's result depends on such a run, so after a passing error it gets a turn."""
        thread, said = self.thread, one_line(event.text, 300) or event.outcome
        passing = event.outcome in ("transient", "login", "usage_limit")
        if passing and thread.delegated and thread.state == "active":
            text = f"Your last run was cut short ({said}). Go on, and give your full answer."
            replies.post(self.hub, thread, thread.id, "answer", text, [])
        else:
            self.entry.follow_up_error = said

    def _leave_session(self, why: str) -> SessionAddress:
        self.store.record(self.thread.id, "reset", reason=why)
        return self.entry.leave_session()

    def _account_works(self, turn: Turn) -> None:
        # Only a try that began after the limit was reached shows that the limit has been lifted.
        if turn.try_now and accounts.end_pause(self.store, self.thread, self.entry.config_dir):
            self.hub.pool.wake_all()

    def _turn_with_messages(self) -> Turn | None:
        """A turn that fails before it begins fails the messages that it was started for."""
        if (turn := self.entry.turn) and not turn.begun:
            turn.messages = [message.id for message in self._next_batch(256_000)]
        return turn

    def _next_batch(self, capacity: int) -> list[Message]:
        batch, limit = (
            next_batch(self.store.queue(self.thread.id), capacity),
            self.hub.config.limits.hops,
        )
        return [*batch[:1], *takewhile(lambda one: one.hops <= limit, batch[1:])]

    def _opened(self, event: Opened) -> None:
        entry, launch = self.entry, self.entry.launch
        assert launch
        other = self.store.thread_of_session(event.session_id)
        if other and other.id != self.thread.id:
            # A person has resumed it here. What they now say in it mustn't reach that thread.
            with self.hub.pool.changing(other.id) as controller:
                controller.entry.session_id = controller.entry.transcript = None
                if controller.entry.launch and not controller.entry.launch.interactive:
                    controller.entry.launch.closing = True
        if event.session_id != entry.session_id:
            entry.told = []
        entry.session_id, entry.transcript = event.session_id, event.transcript
        entry.trusted = launch.ready = True
        if launch.profile:  # Only now, so that a mistyped argument isn't kept.
            if launch.profile.args != self.thread.profile.args:
                entry.mode = None
            self.store.change_thread(self.thread.id, profile=launch.profile)
            self.thread.profile, launch.profile = launch.profile, None

    def _note_tool(self, used: ToolUsed) -> None:
        thread, told = self.thread.id, {"tool": used.tool, "detail": one_line(used.detail, 200)}
        if witnessed := self.hub.witnessed(thread):
            told["whole"] = well_formed(used.detail)
        if witnessed or not used.private:
            self.store.record(thread, "typed_tool" if used.private else "tool", None, **told)

    def _told(self, keys: Iterable[str]) -> None:
        self.entry.told += [key for key in keys if key not in (EVERY_TURN, *self.entry.told)]

    def _messages(self, turn: Turn) -> Iterator[Message]:
        return filter(None, map(self.store.message, turn.messages))

    def _confirm(self, turn: Turn) -> None:
        if not turn.confirmed:
            turn.confirm()
            turn.history_from, self.entry.history_from = self.entry.history_from, None
            if turn.history_from is not None and not turn.refused_session:
                self.store.recarry(self.thread.id, turn.history_from, turn.handoff)
            self._delivered(turn)

    def _delivered(self, turn: Turn) -> None:
        for message in turn.messages:
            self.store.move(message, "delivered", carrier=turn.carrier)

    def _requeue(self, turn: Turn) -> None:
        for message in turn.messages:
            self.store.move(message, "queued", route=None, session_id=None, turn=None)
        turn.messages = []
