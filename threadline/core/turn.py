"""One turn: a batch of messages, from the queue to their final states.

The agent is given one or more inputs. The first holds the messages' text. After an error or a
crash, a later input only asks the agent to go on. Each input has a state:

    sent ──> confirmed ──> ended ──> forgotten   the session has lost the input since
      │                      ^
      ├────> in_doubt ───────┘                   the process died, so the transcript decides
      │         v
      └────> withdrawn                           the agent never had the input

A steering message is given to the agent during a run, as an input that is `joining`. Such an input
becomes part of the turn when the agent takes it. If the run ends first, the agent takes the input
by itself: as the turn's next input or, if the turn is over, as the first input of the next turn.

An answer is `held` while the turn's work is committed and checked. If the check fails, a later
input gives the agent the check's output.

Whose trouble it is decides what becomes of the messages:

    the message's own           they fail
    the session's               they move to a new session
    the machine's or account's  they wait, and say for what
"""

from collections.abc import Collection, Iterable
from typing import Literal

from pydantic import BaseModel, Field

from threadline.core.answer import Answer
from threadline.core.config import Turns
from threadline.core.durations import format_duration
from threadline.core.models import CheckResult, Cost, Denial, Message, Reason
from threadline.core.session_events import Ended
from threadline.core.states import State
from threadline.core.text import one_line

MAX_BATCH = 200
BATCH_CAPACITY = 256_000  # Characters.
ENVELOPE_SIZE = 150
CRASH_TRIES = 3
_NEVER_STARTED = "The agent never confirmed the message. Check its program and its arguments."
MAX_BACKOFF = 300
MAX_LAUNCH_BACKOFF = 30


class Ending(BaseModel, frozen=True):
    state: State
    reply: str | None = None
    error: Reason | None = None
    needs_input: bool = False
    direct: bool = False
    data: str | None = None


def failed(code: str, message: str) -> Ending:
    return Ending(state="failed", error=Reason(code=code, message=message))


def cancelled(code: str, message: str) -> Ending:
    return Ending(state="cancelled", error=Reason(code=code, message=message))


CANCELLED = cancelled("cancelled", "The message was cancelled.")
INTERRUPTED = cancelled("interrupted", "A later message interrupted the turn.")
TAKEN_OVER = failed(
    "taken_over", "Someone else wrote into this turn, so its answer stays in the session."
)


NO_STEERING = Reason(
    code="no_steering", message="This agent can't be steered, so its turn has to end first."
)


def blocked(said: str) -> Ending:
    return failed("blocked", f"A hook kept it from the model: {one_line(said, 300).rstrip('.')}.")


def refused(said: str) -> Ending:
    remedy = "If later messages fail too, start a new session with: threadline reset THREAD"
    return failed("api_error", f"{said.rstrip('.')}. {remedy}")


Endings = dict[str, Ending]  # By message id.


def next_batch(queue: Iterable[Message], capacity: int) -> list[Message]:
    """The head of the queue, and as much behind it from the same sender as fits."""
    batch: list[Message] = []
    for message in queue:
        capacity -= len(message.text) + ENVELOPE_SIZE
        if batch and (message.sender != batch[0].sender or capacity < 0 or len(batch) == MAX_BATCH):
            break
        if batch and any(map(_needs_own_answer, (message, batch[0]))):
            break
        batch.append(message)
    return batch


def _needs_own_answer(message: Message) -> bool:
    extras = message.parts or message.check_result or message.after
    return bool(extras or message.answer_schema is not None)


class SessionAddress(BaseModel):
    """All that is needed to find a session again."""

    session_id: str | None = None
    transcript: str | None = None
    config_dir: str | None = None


class Input(BaseModel):
    """One prompt that the agent is given in a turn."""

    id: str
    kind: Literal["messages", "continue", "joined"]
    state: Literal["sent", "confirmed", "ended", "forgotten", "in_doubt", "withdrawn"] = "sent"
    messages: list[str] = []  # Those whose text it holds.
    ending: Ending | None = None  # Requested while the input is joining.

    @property
    def kept(self) -> bool:
        """Whether the session has the input, or may have."""
        return self.state not in ("withdrawn", "forgotten")

    @property
    def next_turn_id(self) -> str:
        """The id of the turn that a joining input begins, if it comes too late for its own."""
        return f"u-{self.id}"

    @property
    def arrived(self) -> bool:
        return self.state in ("confirmed", "ended", "forgotten")


class Turn(BaseModel):
    """Takes a batch of messages through the agent's runs, errors and crashes to their endings."""

    id: str
    messages: list[str] = []  # Those that aren't final yet.
    inputs: list[Input] = []
    joining: list[Input] = []  # Given during a run, and not yet taken. Each has one message.
    ending: Endings = {}  # Requested endings. They take effect once the agent has stopped.
    interrupted: str | None = None  # The latest input as of an interrupting message.
    history_from: int | None = None  # The confirmed input held the thread's history from there on.
    notes: dict[str, str] = {}  # They go in with the messages.
    paused: Reason | None = None
    not_before: float = 0
    errors: int = 0
    backed_off: float = 0  # Seconds. Counted, since the clock also runs while a laptop sleeps.
    crashes: int = 0
    elapsed: float = 0
    cost: Cost | None = None
    denied: list[Denial] = []
    answer: Answer = Field(default_factory=Answer)  # From the runs that have ended.
    worked: bool = False  # The agent has used a tool or has died, so it may have had effects.
    reminded: bool = False  # The agent was asked to go on, and has done nothing since.
    repeats_note: bool = False  # The active input asks the agent to go on once more.
    setbacks: int = 0  # Tries in a row that the machine or the account has held up.
    try_now: bool = False  # The owner wants a try, although the account's limit hasn't reset.
    has_place: bool = False  # The turn counts toward `max_running`, even before it begins.
    commits: bool = False  # The thread has a worktree.
    check: CheckResult | None = None
    held: Ending | None = None
    refusal: str | None = None  # The API's error, until the turn has moved for it or has failed.
    refused_session: SessionAddress | None = None  # The session that this turn has moved from.

    @property
    def active_id(self) -> str | None:
        """The input that is with the agent now."""
        return next((one.id for one in self.inputs if one.state in ("sent", "confirmed")), None)

    @property
    def messages_input(self) -> Input | None:
        """The input that put the messages into the session, or may have."""
        return next((one for one in self.inputs if one.messages and one.kept), None)

    @property
    def missing(self) -> list[str]:
        """The messages that the session doesn't have."""
        given = {message for one in self.inputs if one.kept for message in one.messages}
        return [message for message in self.messages if message not in given]

    @property
    def stopping(self) -> bool:
        """Whether the agent is to end its run."""
        return bool(self.ending or (self.interrupted and self.interrupted == self.active_id))

    def input_with(self, message: str) -> Input | None:
        return next((one for one in self.inputs if one.kept and message in one.messages), None)

    def joining_with(self, message: str) -> Input | None:
        return next((one for one in self.joining if message in one.messages), None)

    def find_joining(self, input_id: str) -> Input | None:
        return next((one for one in self.joining if one.id == input_id), None)

    @property
    def confirmed(self) -> bool:
        """Whether the latest input has arrived."""
        return bool(self.inputs) and self.inputs[-1].arrived

    @property
    def delivered(self) -> bool:
        """Whether the agent has had the messages, in any session."""
        return any(one.arrived for one in self.inputs)

    @property
    def begun(self) -> bool:
        """Until a turn has begun, its messages are still queued, and the batch may change."""
        return self.delivered or self.messages_input is not None

    def add_input(self, input_id: str) -> Input:
        added = Input(id=input_id, kind="continue", messages=self.missing)
        if added.messages and not self.messages_input:
            added.kind = "messages"
        self.inputs.append(added)
        self.repeats_note, self.reminded = self.reminded, added.kind == "continue"
        self.paused = None
        return added

    def admit(self, joined: Input) -> None:
        """Makes a joining input part of the turn. An active input stays the last in the list."""
        self.joining.remove(joined)
        self.inputs.insert(len(self.inputs) - bool(self.active_id), joined)
        self.messages += joined.messages
        if joined.ending:
            self.ending |= dict.fromkeys(joined.messages, joined.ending)

    def advance(self) -> "Turn | None":
        """After a run, starts on the first joining input. Returns this turn, the next, or none."""
        first = self.joining[0] if self.joining and not self.active_id else None
        if first and not self.messages:
            turn = Turn(id=first.next_turn_id, joining=self.joining)
            turn.admit(first)
            return turn
        if first and first.state == "sent":
            self.admit(first)
            self.paused = None
        return self if self.messages else None

    def interrupt(self, kept: Iterable[str]) -> None:
        """Stops the turn for a later message. The `kept` messages go on together with that one."""
        self.ending = dict.fromkeys(set(self.messages) - set(kept), INTERRUPTED) | self.ending
        self.interrupted, self.not_before, self.answer = self.inputs[-1].id, 0, Answer()
        self.held = None

    @property
    def checking(self) -> bool:
        """Whether the held answer waits for the check. A question isn't checked."""
        return bool(self.held and self.check and not self.held.needs_input)

    @property
    def failed_check(self) -> CheckResult | None:
        return self.check if self.check and self.check.passed is False else None

    def checked(self, result: CheckResult | None, retries: int) -> Endings:
        """Gives the held answer or, if the check has failed, has the agent try again."""
        held, self.held, self.check = self.held, None, result or self.check
        if result and not result.passed and result.runs <= retries:
            self.answer = Answer()
        elif held:
            self.end(held)
        return self.settle()

    def release(self, messages: Collection[str]) -> None:
        """Goes on without these messages."""
        self.messages = [one for one in self.messages if one not in messages]
        self.ending = {one: ending for one, ending in self.ending.items() if one not in messages}

    def confirm(self) -> None:
        self.inputs[-1].state = "confirmed"

    def withdraw(self) -> None:
        """The agent never took the active input, and now never will."""
        self.inputs[-1].state, self.reminded = "withdrawn", self.repeats_note

    def reconcile(self, in_transcript: set[str]) -> None:
        """Before a new process starts, settles whether the session has the messages."""
        while self.joining:
            self.admit(self.joining[0])
        for given in (one for one in self.inputs if one.messages and one.kept):
            if given.id in in_transcript:
                given.state = "ended"
            else:
                given.state = "forgotten" if given.arrived else "withdrawn"
                self.answer, self.reminded = Answer(), False

    def use_tool(self) -> None:
        self.worked, self.reminded, self.setbacks = True, False, 0
        self.errors, self.backed_off = 0, 0

    def blames_session(self, event: Ended) -> bool:
        """Whether to try a new session, as the API may have refused the history and not the turn.

        A turn that has had effects is never run again.
        """
        wrote = self.answer.text or (event.answer and event.answer.text)
        untouched = not (self.worked or wrote or self.ending or self.refused_session)
        return event.outcome == "refused" and untouched

    def end(self, ending: Ending, only: str | None = None) -> None:
        """Asks for an early end, of one message or of all. The first request stands."""
        if self.held and not self.checking:
            return  # The work is done, and the receipt must say so.
        for message in self.messages:
            if only in (None, message):
                self.ending.setdefault(message, ending)
        if only and (joined := self.joining_with(only)):
            joined.ending = joined.ending or ending

    def settle(self) -> Endings:
        """Applies the requested endings, unless the agent is still working on the turn."""
        if self.active_id:
            return {}
        for joined in [one for one in self.joining if one.ending and one.state == "in_doubt"]:
            self.admit(joined)
        endings = {one: self.ending[one] for one in self.messages if one in self.ending}
        self.release(endings)
        return endings

    def time_left(self, limits: Turns) -> float:
        return limits.time_limit - self.elapsed

    def spend(self, seconds: float, limits: Turns) -> None:
        self.elapsed += seconds
        if self.elapsed > limits.time_limit:
            why = f"The turn was stopped at its limit of {format_duration(limits.time_limit)}."
            self.end(failed("turn_timeout", f"{why} Raise turns.time_limit to allow more."))

    def ended(self, event: Ended, now: float, limits: Turns) -> Endings:
        """Takes the end of a run. Returns the messages that become final; any others go on."""
        stopping = self.stopping
        self.close_run(event)
        said = one_line(event.text, 300).rstrip(".")
        match event.outcome:
            case "answered":
                self.ending = {}  # Too late: the work is done, and the receipt must say so.
                manner = {"needs_input": event.needs_input, "direct": event.direct}
                reply = self.answer.text if event.answer else event.text
                self._answered(Ending(state="answered", reply=reply, **manner))
            case "interrupted" | "no_answer" | "cut_short" if stopping:
                self.answer = Answer() if self.interrupted == self.inputs[-1].id else self.answer
            case "interrupted":
                self.end(cancelled("interrupted", "The turn was interrupted at the keyboard."))
            case "no_answer":
                why = said or "The cause is unknown"
                self.end(failed("no_answer", f"The turn ended with no answer. {why}."))
            case "cut_short":
                why = f"{said or 'The agent stopped'}."
                return self._restart(Reason(code="agent_exited", message=why), now)
            case "taken_over":
                self.end(TAKEN_OVER)
            case "agent_failed":  # The agent's own words are all that the sender gets.
                self.end(failed("agent_failed", f"{event.text.strip()[:10_000].rstrip('.')}."))
            case "api_error" | "agent_limit" | "bad_output" | "stopped_by_hook" as code:
                self.end(failed(code, f"{said}."))
            case "refused":
                self.end(refused(said))
            case "blocked":
                self.end(blocked(event.text))
            case "login":
                self.setbacks += 1
                why = f"The agent can't use its account: {said}."
                self._pause("login", why, now + limits.login_retry)
            case "usage_limit":  # The account's pause holds the turn, along with all its others.
                self.setbacks += 1
            case "transient":
                self._back_off(said, now, limits)
        return self.settle()

    def close_run(self, event: Ended) -> None:
        """Adds a run's text, cost and denials to the turn's."""
        wrote = bool(event.answer and event.answer.text)
        self.reminded = self.reminded and not (wrote or event.forgotten)
        self.inputs[-1].state = "forgotten" if event.forgotten else "ended"
        self.try_now = False
        self.denied += event.denied
        if event.cost:
            self.cost = (self.cost or Cost()) + event.cost
        if event.answer:
            self.answer = self.answer.then(event.answer)

    def crashed(self, why: Reason, now: float) -> Endings:
        if self.active_id:  # What that run wrote is unknown, so the agent is asked for all of it.
            self.answer, self.reminded = Answer(), False
            self.worked |= self.confirmed
        self._lose_process()
        return self._restart(why, now, started=self.delivered)

    def fail(self, why: Reason) -> Endings:
        """The agent is gone, and no other try could succeed."""
        self._lose_process()
        self.end(failed(why.code, why.message))
        return self.settle()

    def postpone(self, why: Reason, now: float) -> None:
        """The machine can't start the agent. The turn waits, for however long that lasts."""
        delay = min(0.5 * 2 ** min(self.setbacks, 10), MAX_LAUNCH_BACKOFF)
        self._lose_process()
        self.setbacks += 1
        self._pause(why.code, why.message, now + delay)

    def _answered(self, answer: Ending) -> None:
        checks = self.check and not answer.needs_input
        if checks and self.joining:  # The agent goes on by itself, so the check comes after that.
            self.answer.finish()
        elif (checks or self.commits) and not self.joining:
            self.held = answer
        else:
            self.end(answer)

    def _lose_process(self) -> None:
        if self.active_id:
            self.inputs[-1].state = "ended" if self.confirmed else "in_doubt"
        for joined in self.joining:
            joined.state = "in_doubt"

    def _restart(self, why: Reason, now: float, *, started: bool = True) -> Endings:
        self.crashes += 1
        if self.crashes > CRASH_TRIES:
            outcome = f"The turn was tried {self.crashes} times." if started else _NEVER_STARTED
            self.end(failed(why.code, f"{why.message} {outcome}"))
        else:
            self._pause("restarting", f"{why.message} Trying again.", now + (self.crashes - 1) / 2)
        return self.settle()

    def _back_off(self, said: str, now: float, limits: Turns) -> None:
        if self.backed_off >= limits.retry_for:
            why = f"{said}. Gave up after {format_duration(limits.retry_for)}."
            self.end(failed("api_error", why))
            return
        delay = min(limits.retry_delay * 2 ** min(self.errors, 20), MAX_BACKOFF)
        self.errors, self.backed_off = self.errors + 1, self.backed_off + delay
        self._pause("backoff", f"{said}. Trying again in {format_duration(delay)}.", now + delay)

    def _pause(self, code: str, message: str, until: float) -> None:
        self.paused, self.not_before = Reason(code=code, message=message), until
