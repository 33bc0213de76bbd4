"""Reads an interactive session's hook events, and works out whose turn each belongs to."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from threadline.core.events import Confirmed, Ended, Event, Mode, Opened, Outcome
from threadline.core.models import Cost, Denial
from threadline.core.text import well_formed
from threadline.harness.base import Cursor
from threadline.harness.claude import transcripts
from threadline.harness.claude.vocabulary import error_outcome, tokens_of, tool_detail, tool_used
from threadline.harness.rows import Row


class Prompts(Cursor):
    pid: int | None = None  # Claude's own, which differs from the pane's behind a wrapper.
    parent: int | None = None  # Of the pane's process. It changes when tmux dies.
    transcript: str | None = None
    prompt: str | None = None  # The id of the running turn.
    handoff: str | None = None  # Set while that turn is ours.
    answer: str | None = None  # From Stop. The user's own Stop hook may yet prolong the turn.
    tasks: bool = False  # Some ran on at Stop, so the session may not go idle for hours.
    foreign: bool = False  # The latest prompt wasn't ours.
    their_tools: bool = False  # A turn that isn't ours has used some, and hasn't been seen to end.
    resting: bool = False  # A turn has stopped, and only its background tasks keep Claude busy.
    mode: str | None = None
    ended: bool = False  # It said goodbye, and so has noted its last mode.
    inbox_busy_until: float = 0

    def apply(self, hook: Row, handoff: str | None) -> Iterator[Event]:
        prompt = hook.get("prompt_id")
        if "agent_id" not in hook:  # A subagent may have a mode of its own.
            if hook.get("permission_mode", self.mode) != self.mode:
                self.mode = hook["permission_mode"]
                yield Mode(self.mode)
            self.resting = bool(hook.get("background_tasks"))
        self.ended = hook.get("hook_event_name") == "SessionEnd"
        match hook.get("hook_event_name"):
            case "SessionStart":
                if hook.get("source") != "compact":
                    yield from self.conclude()
                self.transcript = hook.get("transcript_path")
                yield Opened(hook["session_id"], self.transcript)
            case "UserPromptSubmit":
                yield from self._submitted(prompt, handoff, hook.get("prompt", ""))
            case "PreToolUse":
                ours = bool(self.handoff) and prompt == self.prompt
                if ours and "agent_id" not in hook:
                    self.answer = None
                self.their_tools = not self.handoff
                yield tool_used(hook["tool_name"], hook.get("tool_input"), private=not ours)
            case "Stop" | "StopFailure" as name:
                yield from self._stopped(hook, failed=name == "StopFailure")
            # Any other reason is a signal or a closed terminal, and the turn should go on.
            case "SessionEnd" if hook.get("reason") != "other":
                yield from self.conclude()

    def pass_over(self, blocked: Row) -> None:
        """Prompts that were queued together make one turn, with the id of the last, even if
        that is a copy that the hook blocked."""
        if self.handoff and self.answer is None:
            self.prompt = blocked.get("prompt_id")

    def recorded(self) -> bool:
        """Whether the transcript, which lags the hooks, has reached the end of our turn."""
        rows = self._rows()
        if self.answer is None:
            return any(map(_is_interruption, rows)) or (not rows and bool(self._blocked()))
        return any(row.get("subtype") == "stop_hook_summary" for row in rows)

    def has_output(self) -> bool:
        """From then on, an Escape leaves a row in the transcript. An API error is output too."""
        return any(row.get("type") == "assistant" for row in self._rows())

    def conclude(self) -> Iterator[Event]:
        """The running turn is over. Escape fires no hook, so no answer means an interruption."""
        if self.answer is not None:
            yield from self._end("answered", self.answer)
        elif not self._rows() and (why := self._blocked()):
            yield from self._end("blocked", well_formed(why))
        else:
            yield from self._end("interrupted")

    def end_theirs(self) -> Iterator[Event]:
        self.their_tools = False
        yield Ended(None, "answered")  # What a person was told goes to nobody else.

    def _submitted(self, prompt: str | None, handoff: str | None, text: str) -> Iterator[Event]:
        joins = prompt == self.prompt
        if joins and text.startswith("<task-notification"):
            return
        yield from self._end("taken_over") if joins else self.conclude()
        self.prompt, self.handoff, self.foreign = prompt, handoff, handoff is None
        if handoff:
            yield Confirmed(handoff)
            if joins:  # A person got in just ahead of it.
                yield from self._end("taken_over")

    def _stopped(self, hook: Row, *, failed: bool) -> Iterator[Event]:
        text = well_formed(hook.get("last_assistant_message") or "")
        if self.handoff and hook.get("prompt_id") == self.prompt:
            if failed:
                yield from self._end(error_outcome(hook.get("error")), text)
                return
            self.answer, self.tasks = text, bool(hook.get("background_tasks"))
        else:
            yield from self.conclude()
            yield from self.end_theirs()

    def _end(self, outcome: Outcome, text: str = "") -> Iterator[Event]:
        rows, handoff = self._rows(), self.handoff
        self.handoff, self.answer, self.tasks = None, None, False
        if not handoff:
            return
        # No hook announces these ways for our message and a person's words to share a turn.
        folded = rows and rows[0].get("attachment", {}).get("type") == "queued_command"
        if folded or any(map(_has_a_persons_words, rows)):
            outcome, text = "taken_over", ""
        # An Escape before any output takes a typed prompt out of the conversation again.
        traces = (row.get("type") == "assistant" or _is_interruption(row) for row in rows)
        forgotten = outcome == "interrupted" and bool(rows) and not any(traces)
        forgotten |= outcome == "blocked"
        yield Ended(handoff, outcome, text, *_account(rows), forgotten=forgotten)

    def _blocked(self) -> str | None:
        if not (self.transcript and self.handoff):
            return None
        return transcripts.blocked(Path(self.transcript), self.handoff)

    def _rows(self) -> list[Row]:
        if not (self.transcript and self.handoff):
            return []
        return transcripts.since(Path(self.transcript), self.handoff)


def _is_interruption(row: Row) -> bool:
    match row:
        case {"type": "user", "message": {"content": [*_, {"text": str(text)}]}}:
            return text.startswith("[Request interrupted")
    return False


def _has_a_persons_words(row: Row) -> bool:
    """Typed into a dialog. Only choosing one of its options isn't that."""
    match row:
        case {"toolUseResult": {"questions": list(questions), "answers": dict(answers)} as result}:
            labels = ", ".join(one["label"] for asked in questions for one in asked["options"])
            parts = {part for answer in answers.values() for part in str(answer).split(", ")}
            notes = (one.get("notes") for one in (result.get("annotations") or {}).values())
            return not parts <= set(labels.split(", ")) or any(notes)
        case {"permissionDecision": {"source": str(by)}, "message": {"content": [result, *more]}}:
            refused_with_words = result.get("is_error") and "the user said" in str(result)
            return (
                by.startswith("user")
                and not _is_interruption(row)
                and bool(more or refused_with_words)
            )
    return False


def _account(rows: list[Row]) -> tuple[Cost, list[Denial]]:
    """Tokens and denied tools, up to the end of the turn. Claude's screen reports no price."""
    calls, denied = {}, []
    turn = list(takewhile(lambda row: row.get("subtype") != "turn_duration", rows))
    for row in turn:
        message = row.get("message") or {}
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            if block.get("type") == "tool_use":
                calls[block["id"]] = Denial(tool=block["name"], detail=tool_detail(block["input"]))
            elif row.get("toolDenialKind") and block.get("tool_use_id") in calls:
                denied.append(calls[block["tool_use_id"]])
    return tokens_of(turn), denied
