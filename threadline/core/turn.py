"""One turn: a batch of messages, from the queue to their final states.

The agent is given one or more inputs. The first holds the messages' text. After an error or a
crash, a later input only asks the agent to go on. Each input has a state:

    sent ──> confirmed ──> ended ──> forgotten   the session has lost the input since
      │                      ^
      ├────> in_doubt ───────┘                   the process died, so the transcript decides
      │         v
      └────> withdrawn                           the agent never had the input

Whose trouble it is decides what becomes of the messages:

    the message's own           they fail
    the session's               they move to a new session
    the machine's or account's  they wait, and say for what
"""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field

from threadline.core.answer import Answer
from threadline.core.config import Turns
from threadline.core.durations import format_duration
from threadline.core.models import Cost, Denial, Message, Reason
from threadline.core.session_events import Ended
from threadline.core.states import State
from threadline.core.text import one_line

MAX_BATCH = 200
BATCH_CAPACITY = 256_000  # Characters.
ENVELOPE_SIZE = 150
CRASH_TRIES = 3
MAX_BACKOFF = 300
MAX_LAUNCH_BACKOFF = 30


class Ending(BaseModel, frozen=True):
    state: State
    reply: str | None = None
    error: Reason | None = None
    needs_input: bool = False
    direct: bool = False


def failed(code: str, message: str) -> Ending:
    return Ending(state="failed", error=Reason(code=code, message=message))


def cancelled(code: str, message: str) -> Ending:
    return Ending(state="cancelled", error=Reason(code=code, message=message))


CANCELLED = cancelled("cancelled", "The message was cancelled.")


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
        if batch and (message.parts or batch[0].parts):  # A message in parts needs its own answer.
            break
        batch.append(message)
    return batch


class SessionAddress(BaseModel):
    """All that is needed to find a session again."""

    session_id: str | None = None
    transcript: str | None = None
    config_dir: str | None = None


class Input(BaseModel):
    """One prompt that the agent is given in a turn."""

    id: str
    kind: Literal["messages", "continue"]
    state: Literal["sent", "confirmed", "ended", "forgotten", "in_doubt", "withdrawn"] = "sent"

    @property
    def arrived(self) -> bool:
        return self.state in ("confirmed", "ended", "forgotten")


class Turn(BaseModel):
    """Takes a batch of messages through the agent's runs, errors and crashes to their endings."""

    id: str
    messages: list[str] = []  # Those that aren't final yet.
    inputs: list[Input] = []
    ending: Endings = {}  # Requested endings. They take effect once the agent has stopped.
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
    refusal: str | None = None  # The API's error, until the turn has moved for it or has failed.
    refused_session: SessionAddress | None = None  # The session that this turn has moved from.

    @property
    def active_id(self) -> str | None:
        """The input that is with the agent now."""
        return next((one.id for one in self.inputs if one.state in ("sent", "confirmed")), None)

    @property
    def messages_input(self) -> Input | None:
        """The input that put the messages into the session, or may have."""
        given = (one for one in self.inputs if one.kind == "messages")
        return next((one for one in given if one.state not in ("withdrawn", "forgotten")), None)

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
        added = Input(id=input_id, kind="continue" if self.messages_input else "messages")
        self.inputs.append(added)
        self.repeats_note, self.reminded = self.reminded, added.kind == "continue"
        self.paused = None
        return added

    def confirm(self) -> None:
        self.inputs[-1].state = "confirmed"

    def withdraw(self) -> None:
        """The agent never took the active input, and now never will."""
        self.inputs[-1].state, self.reminded = "withdrawn", self.repeats_note

    def reconcile(self, in_transcript: set[str]) -> None:
        """Before a new process starts, settles whether the session has the messages."""
        if (given := self.messages_input) and given.id in in_transcript:
            given.state = "ended"
        elif given:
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
        for message in [only] if only else self.messages:
            self.ending.setdefault(message, ending)

    def settle(self) -> Endings:
        """Applies the requested endings, unless the agent is still working on the turn."""
        if self.active_id:
            return {}
        endings, self.ending = self.ending, {}
        self.messages = [message for message in self.messages if message not in endings]
        return endings

    def spend(self, seconds: float, limits: Turns) -> None:
        self.elapsed += seconds
        if self.elapsed > limits.time_limit:
            why = f"The turn was stopped at its limit of {format_duration(limits.time_limit)}."
            self.end(failed("turn_timeout", f"{why} Raise turns.time_limit to allow more."))

    def ended(self, event: Ended, now: float, limits: Turns) -> Endings:
        """Takes the end of a run. Returns the messages that become final; any others go on."""
        self.close_run(event)
        said = one_line(event.text, 300).rstrip(".")
        match event.outcome:
            case "answered":
                self.ending = {}  # Too late: the work is done, and the receipt must say so.
                manner = {"needs_input": event.needs_input, "direct": event.direct}
                reply = self.answer.text if event.answer else event.text
                self.end(Ending(state="answered", reply=reply, **manner))
            case "interrupted" if not self.ending:
                self.end(cancelled("interrupted", "The turn was interrupted at the keyboard."))
            case "no_answer" if not self.ending:
                why = said or "The cause is unknown"
                self.end(failed("no_answer", f"The turn ended with no answer. {why}."))
            case "cut_short" if not self.ending:
                why = f"{said or 'The agent stopped'}."
                return self._restart(Reason(code="agent_exited", message=why), now)
            case "taken_over":
                why = "Someone else wrote into this turn, so its answer stays in the session."
                self.end(failed("taken_over", why))
            case "agent_failed":  # The agent's own words are all that the sender gets.
                self.end(failed("agent_failed", f"{event.text.strip()[:10_000].rstrip('.')}."))
            case "api_error" | "agent_limit" | "bad_output" | "stopped_by_hook" as code:
                self.end(failed(code, f"{said}."))
            case "refused":
                self.end(refused(said))
            case "blocked":
                self.end(failed("blocked", f"A hook kept it from the model: {said}."))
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
        return self._restart(why, now)

    def postpone(self, why: Reason, now: float) -> None:
        """The machine can't start the agent. The turn waits, for however long that lasts."""
        delay = min(0.5 * 2 ** min(self.setbacks, 10), MAX_LAUNCH_BACKOFF)
        self._lose_process()
        self.setbacks += 1
        self._pause(why.code, why.message, now + delay)

    def _lose_process(self) -> None:
        if self.active_id:
            self.inputs[-1].state = "ended" if self.confirmed else "in_doubt"

    def _restart(self, why: Reason, now: float) -> Endings:
        self.crashes += 1
        if self.crashes > CRASH_TRIES:
            self.end(failed(why.code, f"{why.message} Gave up after {CRASH_TRIES} more tries."))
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
