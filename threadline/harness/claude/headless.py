"""A long-running `claude -p`: stream-json goes in through a FIFO, and out into the spool."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pydantic import Field

from threadline.core import session_events as events
from threadline.core.answer import Answer
from threadline.core.models import Approval, Denial, Reason
from threadline.core.session_events import Event, Outcome, UsageLimit
from threadline.core.text import well_formed
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness import rows
from threadline.harness.base import Cursor, Files, Prompt, Session
from threadline.harness.claude import hooks, status_files, transcripts, vocabulary
from threadline.harness.claude.background import BackgroundTasks
from threadline.harness.claude.failures import failure_of, outcome_of
from threadline.harness.claude.messages import add_to_answer, ends_with
from threadline.harness.claude.run_record import RunRecord
from threadline.harness.rows import Row
from threadline.system.fifo import write_fifo

LOST_OUTPUT_TIMEOUT = 2.0  # How long Claude is idle with no result, before the result is lost.

_UUID = "74687265-6164-4c69-ae65-"  # With an input's id appended, this is a whole UUID.
_ANSWERED = (None, "completed", "stop_hook_prevented")


class HeadlessCursor(Cursor):
    """All that a headless Claude's output has shown so far."""

    running: bool = False
    tasks: int = 0  # The number of background tasks, which is all that release 0.1.0 kept.
    background: BackgroundTasks = Field(default_factory=BackgroundTasks)
    located: bool = False  # The transcript's path has been reported.
    answer: Answer = Field(default_factory=Answer)
    torn: bool = False  # A line of this run was cut, as by a full disk, so others may be missing.
    failure: tuple[Outcome, UsageLimit | None] | None = None  # The result line doesn't repeat this.
    retrying: Reason | None = None
    blocked: str | None = None  # Why a hook refused this run's input.
    input_kept: bool = False  # The refused input stays in the conversation.
    asked: list[str] = Field(default=[])  # The tool calls of this run that were put to the owner.
    rules: list[str] = Field(default=[])  # The allow rules that the process has been given.

    def end_run(self) -> None:
        self.running = self.torn = self.input_kept = False
        self.failure = self.retrying = self.blocked = None
        self.answer, self.asked = Answer(), []


class Headless(Session):
    """Writes inputs to a headless Claude, and turns its output into events."""

    cursor: HeadlessCursor

    def __init__(self, launch: Launch, files: Files, folder: str) -> None:
        super().__init__(launch, files)
        self._folder = folder
        self.cursor = HeadlessCursor.model_validate(launch.cursor)
        # Release 0.1.0 kept none of a run's text, so the answer must come from the transcript.
        self.cursor.torn |= self.cursor.running and "answer" not in launch.cursor
        self.gated = (files.folder / "plugin").exists()
        self._offered: str | None = None
        self._interrupted = False
        self._writing: set[str] = set()  # The running tool calls that may change files.
        self._adopted = self.cursor.offset > 0  # An earlier daemon may have started it.
        self._entry, self._work = ResumeEntry(), WorkState()  # As of the latest poll.

    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        self._entry, self._work, cursor = entry, work, self.cursor
        idle_since = await self._check_status() if alive else None
        found = self._locate()
        lines = cursor.new_lines(self.files.spool)
        for raw in lines:
            line = rows.parse_one(raw)
            cursor.torn |= line is None and raw.startswith(b"{")  # A wrapper may print other text.
            found += self._translate(line) if line else ()
        if idle_since and not lines:
            found += self._recover(idle_since)
        self.running, self.waiting_on = cursor.running, cursor.retrying
        self.pending = cursor.background.pending()
        if cursor.tasks and not cursor.background.running:
            self.pending.append(events.PendingWork(description="a task"))
        self.busy = cursor.running or bool(self.pending)
        return found

    async def _check_status(self) -> float | None:
        """Looks for lost output. Returns since when Claude is idle, if a result is overdue."""
        cursor, quiet_since = self.cursor, time.time() - LOST_OUTPUT_TIMEOUT
        expected = cursor.running or cursor.background.report_due or self._input_id()
        if not expected or self.files.spool.stat().st_mtime > quiet_since:
            return None
        status = status_files.own_status(self._entry, self.launch)
        if status is None or status.changed_ms / 1000 > quiet_since:
            return None
        asking = (reason := self._work.waiting_on) and reason.code == "approval"
        if status.status == "waiting" and not asking and (cursor.torn or self._spool_is_torn()):
            await self.interrupt()  # Claude's request for permission is lost, so it must ask again.
        return status.changed_ms / 1000 if status.status == "idle" else None

    async def offer(self, prompt: Prompt) -> Reason | None:
        # A new daemon writes the input again, but Claude ignores a UUID that it has seen.
        if self._offered != prompt.id:
            self._offered, self._interrupted = prompt.id, False
            if self._adopted:  # Claude gives our tools up if the daemon was away for long.
                self._adopted = False
                await self._control(subtype="mcp_reconnect", serverName="threadline")
            await self._write(**vocabulary.user_message(prompt.text), uuid=_UUID + prompt.id)
        return None

    async def interrupt(self) -> None:
        if not self._interrupted:
            self._interrupted = True
            await self._control(subtype="interrupt")

    async def answer_request(self, approval: Approval, refusal: Reason | None) -> None:
        verdict = {"behavior": "allow"}
        if refusal:
            verdict = {"behavior": "deny", "message": refusal.message}
        response = {"subtype": "success", "request_id": approval.request, "response": verdict}
        await self._write(type="control_response", response=response)

    async def allow(self, rules: list[str]) -> None:
        # In an argument, a comma would split a rule. The user's files aren't ours to write.
        if rules != self.cursor.rules:
            settings = {"permissions": {"allow": rules}}
            await self._control(subtype="apply_flag_settings", settings=settings)
            self.cursor.rules = rules

    def outdated(self, entry: ResumeEntry) -> bool:
        if super().outdated(entry):
            return True
        # Our process prints each of its answers, so a later answer came from another process.
        ours = self.files.spool.stat().st_mtime + 0.05  # File times are coarse.
        path = None if self.launch.route else transcripts.find(entry)  # A new process is current.
        return bool(path and os.path.getmtime(path) > ours < transcripts.last_answered_at(path))

    async def _control(self, **request: object) -> None:
        await self._write(type="control_request", request_id=str(time.time()), request=request)

    async def _write(self, **line: object) -> None:
        await write_fifo(self.files.input, json.dumps(line, ensure_ascii=False).encode() + b"\n")

    def _input_id(self) -> str | None:
        return self._work.turn.active_id if self._work.turn else None

    def _record(self, input_id: str | None) -> RunRecord:
        return RunRecord.read(transcripts.find(self._entry), input_id)

    def _spool_is_torn(self) -> bool:
        with self.files.spool.open("rb") as spool:
            spool.seek(self.cursor.offset)
            rest = spool.read()
        return bool(rest) and b"\n" not in rest

    def _locate(self) -> list[Event]:
        """Reports, once, where the SessionStart hook says that the transcript is."""
        path = self.files.folder / hooks.SESSION_START
        with suppress(FileNotFoundError):
            if not self.cursor.located and (hook := rows.parse_one(path.read_bytes())):
                self.cursor.located = True
                return [*transcripts.located(hook.get("transcript_path"))]
        return []

    def _recover(self, idle_since: float) -> Iterator[Event]:
        """Ends a run from the transcript, when Claude is idle but its result line was lost."""
        input_id, turn = self._input_id(), self._work.turn
        record = self._record(input_id)
        started = record.rows[0].get("timestamp") if record.rows else None
        if started and datetime.fromisoformat(started).timestamp() > idle_since:
            return  # The status is from before this run.
        if input_id and (record.rows or (turn and turn.confirmed and self.cursor.running)):
            known = record.outcome if record.outcome != "interrupted" else None
            record.cause = record.cause or "The agent's output was lost"
            yield events.Confirmed(input_id)
            yield record.ended(input_id, known or "cut_short")
        elif input_id:
            return
        self.cursor.background.report_due = False
        self.cursor.end_run()

    def _translate(self, line: Row) -> Iterator[Event]:
        add_to_answer(self.cursor.answer, line)
        self.cursor.background.apply(line)
        match line:
            case {"type": "command_lifecycle", "state": "started", "command_uuid": str(uuid)}:
                if uuid.startswith(_UUID):
                    yield events.Confirmed(uuid.removeprefix(_UUID))
            case {"type": "system", "subtype": "init"}:
                self.cursor.running, self.cursor.answer = True, Answer()
            # A background task that ends starts a run of its own.
            case {"type": "system", "subtype": "task_notification"}:
                self.cursor.running = True
            case {"type": "system", "subtype": "background_tasks_changed", "tasks": list(tasks)}:
                self.cursor.tasks = len(tasks)
            case {"type": "system", "subtype": "api_retry"}:
                code = "login" if outcome_of(line.get("error")) == "login" else "backoff"
                what = line.get("error_status") or line.get("error") or "no status"
                why = f"The API fails ({what}), and Claude is trying again."
                self.cursor.retrying = Reason(code=code, message=why)
            case {"type": "system", "prompt_submit_outcome": {"reason": str(why)} as refusal}:
                self.cursor.blocked = well_formed(why)
                self.cursor.input_kept = bool(refusal.get("prompt_kept"))
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                self.cursor.retrying = None
                if not line.get("parent_tool_use_id"):
                    self.cursor.failure = failure_of(line) if line.get("error") else None
                for block in blocks:
                    if block.get("type") == "tool_use":
                        yield (used := vocabulary.tool_used(block["name"], block.get("input")))
                        self._writing |= {block["id"]} if used.writes else set()
            case {"type": "user", "message": {"content": [{"tool_use_id": str(call)}, *_]}}:
                if call in self._writing:
                    self._writing.discard(call)
                    yield events.ToolDone()
            case {"type": "control_request", "request": {"subtype": "can_use_tool"}}:
                call = line["request"]
                self.cursor.asked.append(call.get("tool_use_id", ""))
                given = json.loads(well_formed(json.dumps(call["input"], ensure_ascii=False)))
                suggestions = call.get("permission_suggestions") or []
                rules = [*map(well_formed, vocabulary.suggested_rules(suggestions, self._folder))]
                tool, detail = call["tool_name"], vocabulary.tool_detail(given)
                yield events.PermissionRequested(line["request_id"], tool, detail, given, rules)
            case {"type": "control_cancel_request", "request_id": str(request)}:
                yield events.PermissionWithdrawn(request)
            case {"type": "result"} if "startup_failure_reason" not in line:
                yield self._ended(line)
                self.cursor.end_run()

    def _ended(self, result: Row) -> events.Ended:
        cursor = self.cursor
        ours = [uuid for uuid in result.get("user_message_uuids", []) if uuid.startswith(_UUID)]
        input_id = ours[-1].removeprefix(_UUID) if ours else None
        outcome, text = self._outcome(result, input_id)
        answer = cursor.answer
        whole = not cursor.torn and ends_with(answer, text)
        if outcome == "answered" and not whole:
            recorded = self._record(input_id).answer
            answer = recorded if recorded.text else answer.then(Answer(latest=text))
        denied = [
            Denial(tool=call["tool_name"], detail=vocabulary.tool_detail(call.get("tool_input")))
            for call in result.get("permission_denials", [])
            if call.get("tool_use_id") not in cursor.asked  # The router has recorded those itself.
        ]
        text = answer.text if outcome == "answered" else text
        forgotten = outcome == "blocked" and not cursor.input_kept
        limit = cursor.failure[1] if cursor.failure and outcome == "usage_limit" else None
        ended = events.Ended(input_id, outcome, text, vocabulary.cost_of(result), denied, forgotten)
        return replace(ended, answer=answer, limit=limit)

    def _outcome(self, result: Row, input_id: str | None) -> tuple[Outcome, str]:
        """Classifies a result. Claude reports many endings as a success, so the reason decides."""
        cursor, reason = self.cursor, result.get("terminal_reason")
        errors = " ".join(map(str, result.get("errors", []))) if result.get("is_error") else ""
        text = well_formed(errors or result.get("result") or "")
        if str(reason).startswith("aborted"):
            return "cut_short", ""
        if str(result.get("subtype")).startswith("error_max"):
            return "agent_limit", text
        if result.get("is_error") or result.get("subtype") != "success":
            return cursor.failure[0] if cursor.failure else "api_error", text
        if input_id and result.get("num_turns") == 0:
            return "blocked", cursor.blocked or "it gave no reason"
        if reason == "hook_stopped":  # Only the transcript names the hook.
            return "stopped_by_hook", self._record(input_id).cause or "A hook stopped the turn"
        if reason not in _ANSWERED:
            return "no_answer", f"Claude gives the reason as {reason}"
        return "answered", text
