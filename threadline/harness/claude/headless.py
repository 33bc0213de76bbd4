"""A long-running `claude -p`: stream-json goes in through a FIFO, and out into the spool."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from threadline.core import session_events as events
from threadline.core.models import Approval, Profile, Reason
from threadline.core.session_events import Event
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness import rows
from threadline.harness.base import Files, Prompt, Session
from threadline.harness.claude import hooks, mentions, status_files, transcripts, vocabulary
from threadline.harness.claude.output import UUID, HeadlessCursor
from threadline.harness.claude.run_record import RunReader, RunRecord
from threadline.harness.rows import time_of
from threadline.system.fifo import write_fifo
from threadline.system.pacing import Paced

MAX_JOINING = 20
LOST_OUTPUT_TIMEOUT = 2.0  # How long Claude is idle with no result, before the result is lost.


class Headless(Session):
    """Writes inputs to a headless Claude. `HeadlessCursor` reads its output."""

    cursor: HeadlessCursor
    max_joining = MAX_JOINING

    def __init__(self, launch: Launch, files: Files, profile: Profile) -> None:
        super().__init__(launch, files)
        self._profile = profile
        self.cursor = HeadlessCursor.model_validate(launch.cursor)
        # Release 0.1.0 kept none of a run's text, so the answer must come from the transcript.
        self.cursor.torn |= self.cursor.running and "answer" not in launch.cursor
        self.gated = (files.folder / "plugin").exists()
        self._offered: set[str] = set()  # The inputs that this daemon has written,
        self._recalled: set[str] = set()  # has asked Claude to drop,
        self._interrupted: set[str | None] = set()  # and has interrupted.
        self._adopted = self.cursor.offset > 0  # An earlier daemon may have started it.
        self._entry, self._work = ResumeEntry(), WorkState()  # As of the latest poll.

    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        self._entry, self._work, cursor = entry, work, self.cursor
        await mentions.read_ahead(entry.transcript)
        idle_since = await self._check_status() if alive else None
        found = self._locate()
        lines = cursor.new_lines(self.files.spool)
        deltas = bool(lines) or self.only_drafted
        async for raw in Paced(lines):
            line = rows.parse_one(raw)
            cursor.torn |= line is None and raw.startswith(b"{")  # A wrapper may print other text.
            if not (line and cursor.apply_delta(line)):
                deltas = False
                found += cursor.apply(line, self._profile, self._record) if line else ()
        if idle_since and not lines:
            found += self._recover(idle_since)
        # An input that waits would start the next run without the note that follows a question.
        self.max_joining = 0 if cursor.question else MAX_JOINING
        if alive and cursor.question and work.turn:
            for waiting in list(work.turn.joining):
                await self.withdraw(waiting.id)
        while cursor.replies and alive:  # Claude ignores a verdict that it gets twice.
            await self._answer(*cursor.replies.popitem())
        self.only_drafted = deltas and not (found or idle_since)
        self.draft = "" if cursor.calling else cursor.answer.draft(cursor.unfinished)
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
        if prompt.id not in self._offered:
            self._offered.add(prompt.id)
            if self._adopted:  # Claude gives our tools up if the daemon was away for long.
                self._adopted = False
                await self._control(subtype="mcp_reconnect", serverName="threadline")
            message = vocabulary.user_message(prompt.text, prompt.images)
            await self._write(**message, uuid=UUID + prompt.id)
        return None

    async def join(self, prompt: Prompt) -> bool:
        await self.offer(prompt)  # Claude queues the input until a tool returns, or the run ends.
        return True

    async def withdraw(self, input_id: str) -> bool:
        turn = self._work.turn
        if turn and turn.find_joining(input_id) and input_id not in self._recalled:
            self._recalled.add(input_id)
            await self._control(subtype="cancel_async_message", message_uuid=UUID + input_id)
        return False

    async def interrupt(self) -> None:
        if self._input_id() not in self._interrupted:
            self._interrupted.add(self._input_id())
            await self._control(subtype="interrupt")

    async def answer_request(self, approval: Approval, refusal: Reason | None) -> None:
        verdict: rows.Row = {"behavior": "allow"}
        if refusal:
            verdict = {"behavior": "deny", "message": refusal.message}
        await self._answer(approval.request, verdict)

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

    async def _answer(self, request: str, verdict: rows.Row) -> None:
        response = {"subtype": "success", "request_id": request, "response": verdict}
        await self._write(type="control_response", response=response)

    async def _control(self, **request: object) -> None:
        await self._write(type="control_request", request_id=str(time.time()), request=request)

    async def _write(self, **line: object) -> None:
        await write_fifo(self.files.input, json.dumps(line, ensure_ascii=False).encode() + b"\n")

    def _input_id(self) -> str | None:
        return self._work.turn.active_id if self._work.turn else None

    def _record(self, input_id: str | None) -> RunRecord:
        return RunReader().read(transcripts.find(self._entry), input_id)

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
        started = time_of(record.rows[0]) if record.rows else None
        if started and started > idle_since:
            return  # The status is from before this run.
        if input_id and (record.rows or (turn and turn.confirmed and self.cursor.running)):
            known = record.outcome if record.outcome != "interrupted" else None
            record.cause = record.cause or "The agent's output was lost"
            yield from map(events.Confirmed, [input_id, *record.joined_inputs()])
            yield self.cursor.asked_question(record.ended(input_id, known or "cut_short"))
        elif input_id:
            return
        self.cursor.background.report_due = False
        self.cursor.end_run()
