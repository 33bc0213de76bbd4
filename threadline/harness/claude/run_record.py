"""Reads from Claude's transcript what a run answered, and how the run ended."""

import os
import re
from dataclasses import dataclass, field, replace

from threadline.core.answer import Answer
from threadline.core.models import Denial
from threadline.core.session_events import Ended, Outcome, UsageLimit
from threadline.core.text import well_formed
from threadline.harness.claude import transcripts
from threadline.harness.claude.failures import failure_of
from threadline.harness.claude.messages import add_to_answer, blocks_of, text_of
from threadline.harness.claude.vocabulary import tokens_of, tool_detail
from threadline.harness.rows import Row, parse_one


@dataclass
class RunRecord:
    """One run, as far as the transcript has it. `outcome` is None until a row ends the run."""

    rows: list[Row] = field(default_factory=list)
    answer: Answer = field(default_factory=Answer)
    outcome: Outcome | None = None
    cause: str = ""
    limit: UsageLimit | None = None
    over: bool = False  # Claude has noted the end, so no hook can still prolong the run.

    @property
    def has_output(self) -> bool:
        """Whether the model, or an API error, has written. Only then does an Escape leave a row."""
        return any(row.get("type") == "assistant" for row in self.rows)

    @property
    def shared_with_a_person(self) -> bool:
        """Whether a person's words have joined the run. No hook reports some of the ways."""
        joined = self.rows and self.rows[0].get("attachment", {}).get("type") == "queued_command"
        return bool(joined) or any(map(has_typed_text, self.rows))

    def joined_inputs(self) -> list[str]:
        return list(filter(None, map(joined_input, self.rows[1:])))

    def started_tasks(self) -> list[str]:
        results = [row.get("toolUseResult") for row in self.rows]
        keys = ("backgroundTaskId", "agentId", "taskId")
        tables = (result for result in results if isinstance(result, dict))
        return [table[key] for table in tables for key in keys if key in table]

    def ended(self, input_id: str, outcome: Outcome, *, forgotten: bool = False) -> Ended:
        """The event for the run's end. Its cost has tokens but no price, as the transcript has."""
        text = self.answer.text if outcome == "answered" else self.cause
        ended = Ended(input_id, outcome, text, tokens_of(self.rows), self._denials(), forgotten)
        return replace(ended, answer=self.answer, limit=self.limit)

    def apply(self, row: Row) -> None:
        self.rows.append(row)
        add_to_answer(self.answer, row)
        match row:
            case {"type": "assistant", "error": str()}:
                (self.outcome, self.limit), self.cause = failure_of(row), text_of(row)
            case {"type": "assistant", "message": dict(message)}:
                final = message.get("stop_reason") in ("end_turn", "stop_sequence")
                self.outcome, self.cause, self.limit = "answered" if final else None, "", None
            case {"type": "user"} if _is_interruption(row):
                self.outcome = "interrupted"
            case {"type": "user"} if self.outcome == "answered":
                self.outcome = None  # Claude, or a Stop hook, has told the model to go on.
            case {"attachment": {"type": "hook_stopped_continuation"} as hook}:
                if hook.get("hookEvent") != "Stop":  # By then the answer is whole.
                    name, why = hook.get("hookName"), hook.get("message") or "it gave no reason"
                    self.outcome = "stopped_by_hook"
                    self.cause = well_formed(f"The hook {name} stopped the turn: {why}")
            case {"promptSubmitEnding": {"ending": {"reason": str(why)}, "promptKept": True}}:
                self.outcome, self.cause = "blocked", well_formed(why)
            case {"subtype": "stop_hook_summary"}:
                spoken = [past for past in self.rows if past.get("type") in ("user", "assistant")]
                if not (spoken and "hookFeedback" in spoken[-1]):
                    self.outcome, self.over = self.outcome or "answered", True

    def _denials(self) -> list[Denial]:
        calls, denied = {}, []
        for row in self.rows:
            for block in blocks_of(row):
                if block.get("type") == "tool_use":
                    detail = tool_detail(block["input"])
                    calls[block["id"]] = Denial(tool=block["name"], detail=detail)
                elif row.get("toolDenialKind") and block.get("tool_use_id") in calls:
                    denied.append(calls[block["tool_use_id"]])
        return denied


@dataclass
class RunReader:
    """Follows a run through a growing transcript, and parses each of its rows once."""

    _record: RunRecord = field(default_factory=RunRecord)
    _start: tuple[str, int] | None = None  # The transcript, and where the run begins in it.
    _offset: int = 0
    _is_past: bool = False

    def read(self, transcript: str | None, input_id: str | None) -> RunRecord:
        """The caller may change what it gets, but for the rows."""
        if not transcript or (start := transcripts.offset_of(transcript, input_id)) is None:
            return RunRecord()
        with open(transcript, "rb") as file:
            if self._start != (transcript, start) or file.seek(0, os.SEEK_END) < self._offset:
                self._record, self._offset = RunRecord(), start
                self._start, self._is_past = (transcript, start), False
            file.seek(self._offset)
            while not self._is_past and (line := file.readline()):
                if (row := parse_one(line)) is None and not line.endswith(b"\n"):
                    break  # Claude is still writing it.
                self._offset += len(line)
                if row and self._record.rows and is_past_the_run(row):
                    self._record.over = self._is_past = True
                elif row and not row.get("isSidechain"):
                    self._record.apply(row)
        return replace(self._record, answer=self._record.answer.model_copy(deep=True))


def is_past_the_run(row: Row) -> bool:
    next_prompt = row.get("type") == "user" and "turnOrigin" in row
    return next_prompt or row.get("subtype") == "turn_duration"


def joined_input(row: Row) -> str | None:
    """The id of the input that this row has added to a running turn."""
    match row:
        case {"attachment": {"type": "queued_command", "prompt": str(text) | [{"text": text}, *_]}}:
            return found[1] if (found := re.match(r"<threadline-([0-9a-f]{12}) ", text)) else None
    return None


def _is_interruption(row: Row) -> bool:
    match row:
        case {"type": "user", "message": {"content": [*_, {"text": str(text)}]}}:
            return text.startswith("[Request interrupted")
    return False


def has_typed_text(row: Row) -> bool:
    """Whether a person typed into the running turn or a dialog. Picking an option isn't typing."""
    match row:
        case {"attachment": {"type": "queued_command", "humanTurn": True}}:
            return True
        case {"toolUseResult": {"questions": list(questions), "answers": dict(answers)} as result}:
            labels = ", ".join(pick["label"] for asked in questions for pick in asked["options"])
            parts = {part for answer in answers.values() for part in str(answer).split(", ")}
            notes = (note.get("notes") for note in (result.get("annotations") or {}).values())
            return not parts <= set(labels.split(", ")) or any(notes)
        case {"permissionDecision": {"source": str(by)}, "message": {"content": [result, *more]}}:
            refused_with_words = result.get("is_error") and "the user said" in str(result)
            has_words = bool(more or refused_with_words)
            return by.startswith("user") and not _is_interruption(row) and has_words
    return False
