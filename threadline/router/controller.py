"""The only writer of a thread's state: its resume entry, its work, and its turn's receipts."""

import uuid
from itertools import takewhile
from typing import Any, Literal

from threadline.core import envelope
from threadline.core.journal import SessionClosed, SessionReset
from threadline.core.models import (
    OWNER,
    CheckResult,
    Denial,
    Message,
    Reason,
    Thread,
    new_id,
)
from threadline.core.session_events import Ended
from threadline.core.text import one_line
from threadline.core.turn import (
    BATCH_CAPACITY,
    Ending,
    Endings,
    Input,
    SessionAddress,
    Turn,
    cancelled,
    next_batch,
    refused,
)
from threadline.core.work import Launch, Pane, Process
from threadline.router import steering
from threadline.router.config_file import CurrentConfig
from threadline.router.extensions import Notes
from threadline.router.receipts import TurnReceipts
from threadline.router.replies import Replies
from threadline.router.thread_state import ThreadState
from threadline.store.database import Clock
from threadline.store.store import Store

# What an ended launch means for its turn: one of a few tries, a wait, or a failure.
Consequence = Literal["retry", "wait", "fail"]


class ThreadController(ThreadState):
    """Moves one local thread's turn and its process, and the receipts that follow from them."""

    def __init__(
        self, thread: Thread, store: Store, replies: Replies, config: CurrentConfig, clock: Clock
    ) -> None:
        super().__init__(thread, store)
        self._replies, self._config, self._clock = replies, config, clock
        self._receipts = TurnReceipts(thread.id, store, replies)

    # The turn

    def next_turn(self) -> Turn | None:
        """The open turn, or a new one if anything is queued."""
        if not (self.work.turn and self.work.turn.begun):
            queued = self._store.messages.has_queue(self.thread.id)
            self.work.turn = (self.work.turn or Turn(id=new_id("u"))) if queued else None
        return self.work.turn

    def has_work(self) -> bool:
        """Whether the thread still has a begun turn or a queued message."""
        begun = self.work.turn and self.work.turn.begun
        return not self.deleted and bool(begun or self._store.messages.has_queue(self.thread.id))

    def take_place(self) -> None:
        if self.work.turn:
            self.work.turn.has_place = True

    def add_input(self, capacity: int, notes: Notes) -> None:
        """Stores the turn's next input as sent, unless the turn has been cancelled meanwhile."""
        launch, entry = self.launch, self.entry
        if (turn := self.next_turn()) is None or turn.ending or launch.closing:
            return
        batch = self._added_to(turn, capacity) if turn.begun else self._next_batch(capacity)
        hops = [message.hops for message in batch] + ([self.work.hops] if turn.begun else [])
        turn.messages = [*(turn.messages if turn.begun else []), *(one.id for one in batch)]
        self.work.hops, added = max(hops), turn.add_input(envelope.new_input_id())
        turn.commits = self.thread.worktree is not None
        turn.check = next(
            (one.check_result for one in batch if one.check_result),
            turn.check if turn.delivered else None,
        )
        turn.notes = notes if added.kind == "messages" else turn.notes
        for message in added.messages:
            self._store.messages.move(
                message,
                "sent" if any(message == one.id for one in batch) else "delivered",
                route=launch.route or "inject",
                session_id=entry.session_id,
                turn=turn.id,
                history_rebuilt=entry.history_from is not None,
            )
        self._store.messages.put_steering_ahead(self.thread.id)
        launch.route = None
        if not (self.work.waiting_on and self.work.waiting_on.code == "approval"):
            self.wait_for(None)

    def confirm_input(self, input_id: str) -> None:
        if (turn := self.work.running_turn) is None:
            return
        if joined := turn.find_joining(input_id):
            joined.state = "ended"  # It needs no run of its own.
            turn.admit(joined)
            self._receipts.mark_delivered(turn, joined)
        elif input_id == turn.active_id and not turn.confirmed:
            turn.confirm()
            self.entry.fork_of = None
            self.note_step(self._clock())
            if turn.inputs[-1].kind != "joined":  # Such an input has no notes and no history.
                turn.history_from, self.entry.history_from = self.entry.history_from, None
                if turn.history_from is not None and not turn.refused_session:
                    self._store.messages.given_again(self.thread.id, turn.history_from, input_id)
            self._receipts.mark_delivered(turn, turn.inputs[-1])

    def withdraw_input(self, input_id: str, ending: Ending | None = None) -> None:
        """Notes that the agent will never take the input. With no ending, its messages go back."""
        if (turn := self.work.running_turn) is None:
            return
        if joined := turn.find_joining(input_id):
            turn.joining.remove(joined)
            if ending := joined.ending or ending:
                self._replies.end_messages(self.thread.id, dict.fromkeys(joined.messages, ending))
            else:
                self._receipts.requeue(joined.messages)
        elif input_id == turn.active_id and not turn.confirmed:
            if ending:
                turn.ending = dict.fromkeys(turn.inputs[-1].messages, ending) | turn.ending
            turn.withdraw()
            endings = turn.settle()
            self._receipts.requeue_missing(turn)
            self._finish(turn, endings)

    def steering(self) -> list[Message]:
        """The queued messages that may join or interrupt the turn."""
        turn, hops = self.work.turn, self._config().limits.hops
        return steering.waiting(self._store, self.thread, turn, hops) if turn else []

    def add_joining_input(self, message_id: str) -> None:
        """Stores a steering message as sent, unless things have changed meanwhile."""
        turn, messages = self.work.running_turn, self._store.messages
        message = messages.get(message_id)
        if turn and message and message.state == "queued" and not self.launch.closing:
            added = Input(id=envelope.new_input_id(), kind="joined", messages=[message.id])
            turn.joining.append(added)
            self.work.hops = max(self.work.hops, message.hops)
            messages.move(message.id, "sent", route="inject", session_id=self.entry.session_id)

    def interrupt(self) -> None:
        """Stops the turn for an interrupting message. A child keeps its task."""
        if turn := self.work.turn:
            messages = self._store.messages.get_all(turn.messages) if self.thread.delegated else []
            turn.interrupt(kept=[one.id for one in messages if one.is_own_work])
            self.touch()
            self.settle()

    def note_tool(self, turn: Turn) -> None:
        turn.use_tool()

    def note_denial(self, denial: Denial) -> None:
        if self.work.turn:
            self.work.turn.denied.append(denial)

    def spend(self, turn: Turn, seconds: float) -> None:
        turn.spend(seconds, self._config().turns)

    def time_left(self, turn: Turn) -> float:
        return turn.time_left(self._config().turns)

    def end_run(self, turn: Turn, event: Ended) -> None:
        """Takes the end of the run that the turn's active input started."""
        entry = self.entry
        self.confirm_input(turn.inputs[-1].id)
        if event.forgotten:
            entry.history_from = turn.history_from
        elif turn.inputs[-1].kind != "joined":
            entry.dropped, entry.reminder = [], None
            self.notes_delivered(turn.notes)
        if event.outcome == "answered" and self._answers_question(turn):
            self.work.asked_after = None
        if entry.used and turn.blames_session(event):
            turn.close_run(event)
            turn.refusal = None if turn.joining else one_line(event.text, 300)
            return self._finish(turn, {})
        if event.outcome == "refused" and (old := turn.refused_session) and not turn.worked:
            # The old session's history wasn't the cause after all, so the thread goes back to it.
            entry.session_id, entry.transcript = old.session_id, old.transcript
            entry.config_dir, entry.history_from, entry.delivered_notes = old.config_dir, None, []
            self.close_process()
        self._finish(turn, turn.ended(event, self._clock(), self._config().turns))

    def note_run(self, event: Ended, follow_up_error: str | None) -> None:
        """Notes that a run has ended, whoever started it."""
        self.entry.reminder = event.reminder or self.entry.reminder
        self.entry.used, self.work.active_at = True, self._clock()
        self.work.follow_up_error, self.work.progress = follow_up_error, None
        self.entry.fork_of, worktree = None, self.thread.worktree
        self.work.folder.uncommitted = worktree is not None
        if worktree and worktree.base and worktree.outcome:  # It was kept, and has new work.
            self.change_worktree(outcome=None)

    def end_check(self, result: CheckResult | None) -> None:
        """Gives the held answer, unless the check has failed and the agent may try again."""
        if (turn := self.work.turn) and turn.held:
            for message in self._store.messages.get_all(turn.messages):
                if result and message.check_result:
                    self._store.messages.change(message.id, check_result=result)
            self.touch()
            self.wait_for(None)
            self._finish(turn, turn.checked(result, self._config().checks.retries))

    def request_end(self, ending: Ending, only: str | None = None) -> None:
        """Asks for an early end of the turn, or of one of its messages."""
        if (turn := self.work.turn) and turn.begun:
            turn.end(ending, only)

    def settle(self) -> None:
        """Applies the requested endings, unless the agent is still working on the turn."""
        if turn := self.work.turn:
            self._finish(turn, turn.settle())

    def settle_refusal(self, *, may_move: bool) -> None:
        if (turn := self.work.turn) and (said := turn.refusal):
            turn.refusal = None
            if may_move:
                why = f"The API refused the conversation: {said}"
                turn.refused_session = self._leave_session(why)
            else:
                turn.end(refused(said))
                self.settle()

    def stop(self, ending: Ending, *, queue: bool) -> None:
        """Asks for the end of the turn and the process. With `queue`, ends the queue too."""
        self.request_end(ending)
        found = self._store.messages.open(self.thread.id) if queue else []
        waiting = {message.id: ending for message in found if message.state in ("held", "queued")}
        self._replies.end_messages(self.thread.id, waiting)
        for joined in self.work.turn.joining if queue and self.work.turn else ():
            joined.ending = joined.ending or ending
        self.close_process()

    def lift_limits(self) -> None:
        """Has the turn tried now, with its chain of messages counted afresh."""
        self.work.admitted, self.work.hops = True, 0
        if turn := self.work.turn:
            turn.try_now, turn.not_before = True, 0
            reason = self.work.waiting_on
            if not (reason and reason.code in ("approval", "child", "answer")):
                self.wait_for(None)

    def note_waited_for(self, answer: Message) -> None:
        """An answer that a wait has returned counts as if it had come as a message."""
        work = self.work
        work.hops = max(work.hops, answer.hops if answer.kind == "answer" else 0)
        work.waited_in = work.running_turn.id if work.running_turn else work.waited_in

    def note_question(self) -> None:
        self.work.asked_after = self._store.messages.newest(self.thread.id, 1)[0].seq

    def _answers_question(self, turn: Turn) -> bool:
        """A message that was sent before the question can't be its answer."""
        if (asked_after := self.work.asked_after) is None:
            return False
        messages = self._store.messages.get_all(turn.messages)
        answerers = OWNER, self.thread.parent
        answers = (one for one in messages if one.is_response or one.retry_of)
        return any(one.sender in answerers and one.seq > asked_after for one in answers)

    def note_unfinished(self, description: str | None) -> None:
        self.work.unfinished = description

    # The process

    def add_launch(
        self, launch: Launch, transcript: str | None, inputs: set[str], config_dir: str
    ) -> None:
        """Settles which session the launch runs. `inputs` are those in the session's transcript."""
        entry, messages = self.entry, self._store.messages
        self.work.launch, self.work.active_at, self._agent_at_work = launch, launch.at, True
        turn, entry.transcript = self.work.turn, transcript
        if transcript is None and not launch.in_place:
            entry.session_id, entry.config_dir = str(uuid.uuid4()), config_dir
            entry.unusable = False
            forgets = (entry.used or (turn and turn.delivered)) and not launch.forks
            entry.history_from = 0 if forgets else None
        else:
            # Any part of a transcript may be missing: its end after a kill, its start after a cut.
            answered = messages.answered_inputs(self.thread.id, entry.session_id)
            gaps = [0 if rebuilt else seq for seq, one, rebuilt in answered if one not in inputs]
            gaps += [] if entry.history_from is None else [entry.history_from]
            entry.history_from = min(gaps, default=None)
        if transcript is None or entry.history_from is not None:
            entry.delivered_notes = []
        if turn and (turn.messages_input or turn.joining):
            turn.reconcile(inputs)
            self._receipts.requeue_missing(turn)
            for given in [one for one in turn.inputs if one.kept]:
                self._receipts.mark_delivered(turn, given)
            self._finish(turn, {})

    def restart_launch_timer(self) -> None:
        self.launch.at = self._clock()

    def note_process(self, process: Process, pane: Pane) -> None:
        self.launch.process, self.launch.pane = process, pane

    def note_output(
        self, cursor: dict[str, Any], *, busy: bool, at_work: bool, steerable: bool
    ) -> None:
        self.launch.cursor, self.launch.busy, self._agent_at_work = cursor, busy, at_work
        self.launch.steerable = steerable

    def end_launch(self, why: Reason | None, consequence: Consequence) -> None:
        launch, turn = self.launch, self.work.turn
        self.work.folder.uncommitted |= bool(self.thread.worktree and self.work.span)
        self.work.launch = self.work.span = None
        self.work.calls = {}
        self.show_draft("")
        if why and turn and (turn.active_id or (launch.route and not launch.closing)):
            if consequence == "wait":
                turn.postpone(why, self._clock())
            else:
                if not turn.begun:  # The failure is that of the messages that the launch was for.
                    turn.messages = [message.id for message in self._next_batch(BATCH_CAPACITY)]
                retries = consequence == "retry"
                self._finish(turn, turn.crashed(why, self._clock()) if retries else turn.fail(why))
        self._store.journal.record(self.thread.id, SessionClosed())

    # The session

    def reset(self) -> None:
        """Moves the thread to a new session. A running turn is cancelled; a waiting turn moves."""
        if (turn := self.work.turn) and turn.active_id and turn.confirmed:
            turn.end(cancelled("stopped", "The thread was reset."))
        elif turn:
            turn.not_before, turn.crashes, turn.refusal = 0, 0, None
        self._leave_session("The owner reset the thread.")

    def _leave_session(self, why: str) -> SessionAddress:
        self._store.journal.record(self.thread.id, SessionReset(reason=why))
        self.mark_unusable()
        self.close_process()
        return self.entry.address

    def _next_batch(self, capacity: int) -> list[Message]:
        batch = next_batch(self._store.messages.queue(self.thread.id), capacity)
        limit = self._config().limits.hops
        return [*batch[:1], *takewhile(lambda message: message.hops <= limit, batch[1:])]

    def _added_to(self, turn: Turn, capacity: int) -> list[Message]:
        """The steering messages that a turn takes along when it goes on after a stop or an error.

        An agent that takes one message at a time would get such a message in place of the turn's.
        """
        interrupted = turn.interrupted == turn.inputs[-1].id
        return next_batch(self.steering(), capacity) if capacity or interrupted else []

    def _finish(self, turn: Turn, endings: Endings) -> None:
        """Stores the endings, and goes on to the next turn if this one is over."""
        self.entry.used |= turn.delivered and bool(endings)
        self.entry.dropped += self._receipts.end(turn, endings)
        if endings or turn.begun or turn.joining:
            self.work.turn = turn.advance()
