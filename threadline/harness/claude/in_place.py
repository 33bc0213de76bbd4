"""A Claude that a person has started, and that Threadline has adopted while it runs.

It has none of our hooks, and no key is ever pressed in its terminal. An input goes by its inbox,
and its transcript is the only evidence of what became of that input.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from threadline.core.models import Reason
from threadline.core.session_events import Declined, Event, Mode, SessionLeft
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness.base import Files, Prompt, Session
from threadline.harness.claude import input_channels, mentions, status_files, transcripts
from threadline.harness.claude.hook_events import HookCursor
from threadline.harness.claude.input_channels import Inbox
from threadline.harness.claude.interactive import (
    IDLE_TIMEOUT,
    IN_ANOTHER_TURN,
    LATE_TIMEOUT,
    NOT_READY,
    POLL_INTERVAL,
    QUEUE_TIMEOUT,
)

# Until Claude has been idle this long since a post, the post may still show. A second post has the
# same text, so the inbox drops it if the first was only late.
LOST_TIMEOUT = 10.0
_AFTER_EXIT = "Otherwise the message goes in once that Claude has exited."
_UNKNOWN = "Claude's inbox hasn't passed the message on, for an unknown reason."
_CANNOT_INTERRUPT = Reason(
    code="cannot_interrupt",
    message="Threadline presses no key in a Claude that you started. Press Escape there.",
)


class InPlace(Session):
    """Posts each input once, and again only with proof that the first post was dropped."""

    cursor: HookCursor  # No hook feeds it, so it goes by the transcript alone.
    capacity = Inbox.capacity

    def __init__(
        self, launch: Launch, files: Files, entry: ResumeEntry, refusal: Callable[[], Reason | None]
    ) -> None:
        super().__init__(launch, files)
        assert launch.process and entry.config_dir
        self.cursor = HookCursor.model_validate(launch.cursor)
        self._process, self._session, self._refusal = launch.process, entry.session_id, refusal
        self._status_file = status_files.status_file(Path(entry.config_dir), launch.process.pid)
        self._status: status_files.Status | None = None

    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        await mentions.read_ahead(self.cursor.transcript or entry.transcript)
        cursor, turn = self.cursor, work.running_turn
        # Status before transcript: once the status is idle, the transcript is nearly whole.
        self._status = status = status_files.read_status(self._status_file)
        has_left = bool(status and status.session_id != self._session)  # By /clear or /resume.
        cursor.transcript = transcripts.find(entry)
        events = list(self._look_for(turn.inputs[-1].id)) if turn and not turn.confirmed else []
        events += cursor.new_steps()
        if cursor.input_id and (has_left or self._is_over(alive=alive)):
            cursor.escaped = has_left
            events += cursor.end_our_turn()
        if has_left and alive:
            events.append(SessionLeft())
        if not alive and cursor.transcript:
            sure = transcripts.has_clean_exit(cursor.transcript)
            events.append(Mode(transcripts.last_mode(cursor.transcript), sure))
        self.occupied = bool(status and status.occupied)
        self.draft = "" if cursor.steps.private else cursor.steps.answer.latest
        self.waiting_on = status_files.blocked_by(status, self._process)
        if turn and turn.stopping and cursor.input_id:
            self.waiting_on = self.waiting_on or _CANNOT_INTERRUPT
        self.recheck = POLL_INTERVAL if work.turn else None
        return events

    def watched(self) -> list[Path]:
        transcript = Path(self.cursor.transcript or "")
        return [self._status_file, *([transcript] if self.recheck and transcript.is_file() else [])]

    async def obstacle(self) -> Reason | None:
        self.recheck = POLL_INTERVAL
        return self._in_use() or self._refused() or input_channels.pacing(self.cursor)

    async def offer(self, prompt: Prompt) -> Reason | None:
        text, transcript = input_channels.text_of(prompt), self.cursor.transcript
        if not input_channels.fits_a_line(text):
            why = "The message is too long for the inbox, and goes in once that Claude has exited."
            return Reason(code="inbox", message=why)
        if transcripts.is_held(transcript, prompt.id):
            return input_channels.held(asking=bool(self.waiting_on))
        if posted := self._posted_at(prompt.id):
            if not self._has_gone_quiet(posted):
                return self.waiting_on
            if transcripts.mentions(transcript, prompt.id) or not self._is_recorded_since(posted):
                return Reason(code="inbox", message=f"{_UNKNOWN} Cancel it, or quit that Claude.")
        if reason := await self.obstacle():
            return reason
        assert self._status and self._status.inbox
        self.files.claim(prompt.id).touch()  # First, so that a new daemon knows of the post.
        line = {**input_channels.user_line(text), "session_id": self._session}
        await input_channels.post(self._status.inbox, [line], self.cursor)
        return None

    async def withdraw(self, input_id: str) -> bool:
        """A post can't be taken back. It is only given up once it has had no effect for a while."""
        if transcripts.is_held(self.cursor.transcript, input_id):
            return self._was_declined(input_id)
        return not (posted := self._posted_at(input_id)) or self._has_gone_quiet(posted)

    async def interrupt(self) -> None:
        return

    async def is_expendable(self) -> bool:
        return False

    def _look_for(self, input_id: str) -> Iterator[Event]:
        cursor, transcript = self.cursor, self.cursor.transcript
        if not self._posted_at(input_id):
            return
        if (offset := transcripts.offset_of(transcript, input_id)) is not None:
            shared = transcripts.follows_a_typed_prompt(transcript, offset)
            cursor.prompt = input_id if shared else None  # The same prompt means one turn.
            yield from cursor.submitted(input_id, input_id, "")
        elif transcripts.why_blocked(transcript, input_id):
            yield from cursor.submitted(input_id, input_id, "")
        elif self._was_declined(input_id):
            yield Declined(input_id)

    def _was_declined(self, input_id: str) -> bool:
        """Whether Claude has asked the person about the input, and has since gone idle."""
        asked_at = transcripts.review_asked_at(self.cursor.transcript, input_id)
        idle_for = self._idle_for()
        return bool(asked_at and IDLE_TIMEOUT < idle_for < time.time() - asked_at)

    def _is_over(self, *, alive: bool) -> bool:
        cursor = self.cursor
        if cursor.is_recorded(record := cursor.record()):
            return True
        if not alive and transcripts.has_clean_exit(cursor.transcript):
            # The person may have quit to stop this work, so it isn't resumed.
            cursor.failure = (
                None if record.outcome else ("no_answer", "Claude was quit in the middle of it")
            )
            return True
        # An Escape before any output leaves no row, and an API error no note of the turn's end.
        limit = LATE_TIMEOUT if record.has_output and not record.outcome else IDLE_TIMEOUT
        asked_at = self._posted_at(cursor.input_id or "")
        return (
            alive and min(self._idle_for(), time.time() - asked_at) > limit and self._is_current()
        )

    def _in_use(self) -> Reason | None:
        status = self._status
        if self.waiting_on or status is None:
            return self.waiting_on or NOT_READY
        # A subagent in the background keeps Claude busy between turns.
        settled = (
            abs(time.time() - max(status.changed_ms, status.prompted_ms) / 1000) > IDLE_TIMEOUT
        )
        resting = settled and transcripts.is_at_a_turns_end(self.cursor.transcript)
        if self._idle_for() < QUEUE_TIMEOUT and not resting:
            return IN_ANOTHER_TURN
        return None

    def _refused(self) -> Reason | None:
        if refusal := self._refusal():
            return Reason(code=refusal.code, message=f"{refusal.message} {_AFTER_EXIT}")
        if not (self._status and self._status.takes_messages):
            why = "Claude's inbox is gone. The message goes in once that Claude has exited."
            return Reason(code="inbox", message=why)
        return None

    def _idle_for(self) -> float:
        status = self._status
        if status is None or status.occupied or status_files.blocked_by(status, self._process):
            return 0
        return abs(time.time() - status.changed_ms / 1000)

    def _is_current(self) -> bool:
        """Whether the status file has been written since our running input was posted."""
        posted = self._posted_at(self.cursor.input_id or "")
        return bool(self._status and self._status.changed_ms / 1000 >= posted - 0.01)

    def _posted_at(self, input_id: str) -> float:
        with suppress(FileNotFoundError):
            return self.files.claim(input_id).stat().st_mtime
        return 0

    def _has_gone_quiet(self, posted: float) -> bool:
        return min(self._idle_for(), abs(time.time() - posted)) > LOST_TIMEOUT

    def _is_recorded_since(self, posted: float) -> bool:
        """Whether the transcript has all that Claude has done since. A full disk loses rows."""
        assert self._status
        changed = self._status.changed_ms / 1000
        with suppress(FileNotFoundError):
            return changed < posted or os.path.getmtime(self.cursor.transcript or "") > changed - 1
        return False
