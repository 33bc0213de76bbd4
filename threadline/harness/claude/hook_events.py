"""Follows a session on screen through its hook events, and works out whose turn each is in."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pydantic import AliasChoices, Field, PrivateAttr

from threadline.core import session_events as events
from threadline.core.answer import Answer
from threadline.core.session_events import Event, Outcome, PendingWork
from threadline.core.text import well_formed
from threadline.harness.claude import transcripts
from threadline.harness.claude.failures import outcome_of
from threadline.harness.claude.messages import ends_with
from threadline.harness.claude.run_record import RunReader, RunRecord
from threadline.harness.claude.transcript_steps import Subagents, TurnSteps
from threadline.harness.claude.vocabulary import tool_used
from threadline.harness.cursor import Cursor
from threadline.harness.rows import Row, time_of

_TASK_REPORT = "<task-notification"


class HookCursor(Cursor):
    """All that the hooks have shown so far. A turn is "ours" if our input started it."""

    pid: int | None = None  # Claude's own pid, which differs from the pane's behind a wrapper.
    parent: int | None = None  # The parent of the pane's process. It changes when tmux dies.
    transcript: str | None = None
    prompt: str | None = None  # Claude's id for the running turn.
    # Set while that turn is ours. Release 0.1.0 stored the other name.
    input_id: str | None = Field(None, validation_alias=AliasChoices("input_id", "handoff"))
    answer: str | None = None  # The last piece, from Stop. A user's Stop hook may prolong the turn.
    failure: tuple[Outcome, str] | None = None  # From StopFailure.
    escaped: bool = False  # Something shows that a person has ended our turn.
    limited: bool = False  # Our latest turn ran into a usage limit, and no prompt has come since.
    tasks: bool = False  # Background tasks outlasted our turn, so Claude may be busy for hours.
    background: dict[str, PendingWork] = Field(default_factory=dict)  # As of the latest Stop.
    our_tasks: list[str] = Field(default_factory=list)  # The tasks that our turns started.
    follows_up: bool = False  # The running turn handles the report of a task in `our_tasks`.
    foreign: bool = False  # The latest prompt wasn't ours.
    their_tools: bool = False  # A turn that isn't ours has used tools, and isn't known to be over.
    resting: bool = False  # A turn has stopped, and only its background tasks keep Claude busy.
    mode: str | None = None
    ended: bool = False  # SessionEnd has run, so the transcript has the last mode.
    steps: TurnSteps = Field(default_factory=TurnSteps)
    subagents: Subagents = Field(default_factory=Subagents)
    inbox_busy_until: float = 0  # Paces the posts to Claude's inbox.
    _reader: RunReader = PrivateAttr(default_factory=RunReader)

    @property
    def stopped(self) -> bool:
        return self.answer is not None or self.failure is not None

    def apply(self, hook: Row, input_id: str | None) -> Iterator[Event]:
        prompt = hook.get("prompt_id")
        if "agent_id" not in hook:  # A subagent may have a mode of its own.
            if hook.get("permission_mode", self.mode) != self.mode:
                self.mode = hook["permission_mode"]
                yield events.Mode(self.mode)
            self.resting = bool(hook.get("background_tasks"))
        self.ended = hook.get("hook_event_name") == "SessionEnd"
        match hook.get("hook_event_name"):
            case "SessionStart":
                if hook.get("source") != "compact":
                    yield from self.end_our_turn()
                self.transcript = hook.get("transcript_path")
                yield events.Opened(hook["session_id"], self.transcript)
                yield from transcripts.located(self.transcript)
            case "UserPromptSubmit":
                yield from self.submitted(prompt, input_id, hook.get("prompt", ""))
            case "PreToolUse":
                yield self._tool_used(hook)
            case "Stop" | "StopFailure" as name:
                yield from self._stopped(hook, failed=name == "StopFailure")
            # Any other reason is a signal or a closed terminal, and the turn should go on.
            case "SessionEnd" if hook.get("reason") != "other":
                self.escaped = True  # By /clear or /exit.
                yield from self.end_our_turn()

    def new_steps(self) -> Iterator[Event]:
        """Reads on in the transcripts, which alone have the text and the tools' results."""
        for event in self.steps.read(self.transcript, self.input_id) if self.input_id else ():
            self.subagents.note(event)
            yield event
        yield from self.subagents.read(self.transcript)

    def note_blocked(self, blocked: Row) -> None:
        """Queued prompts make one turn, with the last prompt's id, even if we blocked that one."""
        if self.input_id and not self.stopped:
            self.prompt = blocked.get("prompt_id")

    def is_ended_by(self, hook: Row) -> bool:
        """Whether the hook belongs to something that came after our running turn."""
        later = hook.get("prompt_id") != self.prompt or hook.get("hook_event_name") == "SessionEnd"
        return bool(self.input_id) and later and "agent_id" not in hook

    def follow_up_answer(self, stop: Row) -> str | None:
        """The whole answer, once the transcript has the last piece that the Stop hook gave."""
        return transcripts.last_answer(self.transcript, stop.get("last_assistant_message") or "")

    def record(self) -> RunRecord:
        return self._reader.read(self.transcript, self.input_id)

    def is_recorded(self, record: RunRecord) -> bool:
        """Whether the transcript, which lags the hooks, has reached the end of our turn."""
        if record.over or record.outcome in ("interrupted", "stopped_by_hook", "blocked"):
            return True
        if self.failure:
            return record.outcome not in (None, "answered")
        return not record.rows and bool(transcripts.why_blocked(self.transcript, self.input_id))

    def end_our_turn(self) -> Iterator[Event]:
        """Ends our turn. The transcript gives the outcome, and the hooks fill in any gap."""
        record, forgotten = self.record(), False
        self._reader = RunReader()  # Lets go of the turn's rows.
        if self.failure and record.outcome in (None, "answered"):
            record.outcome, record.cause = self.failure
        elif self.answer is not None and record.outcome in (None, "answered"):
            if not ends_with(record.answer, self.answer):
                record.answer = record.answer.then(Answer(latest=self.answer))
            record.outcome = "answered"
        elif not record.rows and (why := transcripts.why_blocked(self.transcript, self.input_id)):
            record.outcome, record.cause, forgotten = "blocked", well_formed(why), True
        elif record.outcome is None:
            record.outcome = "interrupted" if self.escaped else "no_answer"
            # An Escape before any output takes a typed prompt out of the conversation again.
            forgotten = bool(record.rows) and not record.has_output
        yield from self._end(record, record.outcome, forgotten=forgotten)

    def end_other_turn(self, text: str = "") -> Iterator[Event]:
        """Ends a turn that isn't ours. Its answer is private, unless it reports on our task."""
        shared, self.their_tools, self.follows_up = self.follows_up, False, False
        yield events.Ended(None, "answered", text if shared else "")

    def submitted(self, prompt: str | None, input_id: str | None, text: str) -> Iterator[Event]:
        """Handles a new prompt, which starts a turn or joins the running turn."""
        joins, report = prompt == self.prompt, text.startswith(_TASK_REPORT)
        tasks = set(re.findall(r"<task-id>(.*?)</task-id>", text)) if report else set()
        if joins and report:
            self.follows_up = self.follows_up and tasks <= set(self.our_tasks)
            return
        if joins and input_id and self.input_id:  # The transcript will confirm the input.
            self.steps.joining.append(input_id)
            return
        yield from self._end(self.record(), "taken_over") if joins else self.end_our_turn()
        self.prompt, self.input_id, self.foreign = prompt, input_id, input_id is None
        self.follows_up, self.limited = bool(tasks) and tasks <= set(self.our_tasks), False
        if input_id:
            yield events.Confirmed(input_id)
            if joins:  # A person's prompt got in just ahead of our input.
                yield from self._end(self.record(), "taken_over")

    def _tool_used(self, hook: Row) -> events.ToolUsed:
        """A call of ours becomes a step once the transcript has it, in its place after the text."""
        ours = bool(self.input_id) and hook.get("prompt_id") == self.prompt
        agent = hook.get("agent_id")
        used = tool_used(hook["tool_name"], hook.get("tool_input"), private=not ours)
        self.their_tools = not self.input_id
        if ours and not agent:
            self.answer = None
            self.steps.announce(hook.get("tool_use_id", ""), used)
        return replace(used, step=not (ours or self.subagents.has(agent)))

    def _stopped(self, hook: Row, *, failed: bool) -> Iterator[Event]:
        text = well_formed(hook.get("last_assistant_message") or "")
        ours = bool(self.input_id) and hook.get("prompt_id") == self.prompt
        if not failed:
            self._note_background(hook)
        if ours and failed:
            self.failure = outcome_of(hook.get("error")), text
        elif ours:
            self.answer, self.tasks = text, bool(hook.get("background_tasks"))
        else:
            yield from self.end_our_turn()
            whole = self.follow_up_answer(hook) if self.follows_up else None
            yield from self.end_other_turn("" if failed else whole or text)

    def _note_background(self, stop: Row) -> None:
        self.background = {}
        for task in [*stop.get("background_tasks", []), *stop.get("session_crons", [])]:
            what = well_formed(task.get("description") or "a timer")
            work = PendingWork(description=what, is_command=task.get("type") == "shell")
            self.background[task["id"]] = work

    def _end(self, record: RunRecord, outcome: Outcome, forgotten: bool = False) -> Iterator[Event]:
        if self.input_id:
            yield from (*self.new_steps(), *self.steps.leftovers())
        input_id, self.input_id, self.steps = self.input_id, None, TurnSteps()
        self.answer = self.failure = None
        self.tasks = self.escaped = False
        if not input_id:
            return
        if outcome == "taken_over" or record.shared_with_a_person:
            outcome, record.answer, record.cause, forgotten = "taken_over", Answer(), "", False
        else:
            self.our_tasks = [*self.our_tasks, *record.started_tasks()][-100:]
        self.limited = outcome == "usage_limit"
        at = time_of(record.rows[-1]) if record.rows else None
        yield replace(record.ended(input_id, outcome, forgotten=forgotten), at=at)
