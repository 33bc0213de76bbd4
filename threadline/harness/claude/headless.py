"""`claude -p` kept warm: stream-json in through a FIFO, and out into the spool."""

import json
import time
from collections.abc import Iterator

from pydantic import Field

from threadline.core.entry import Launch, ResumeEntry
from threadline.core.events import Asked, Confirmed, Ended, Event, Outcome, ToolDone, Unasked
from threadline.core.models import Approval, Denial, Reason
from threadline.core.text import well_formed
from threadline.harness import rows
from threadline.harness.base import Cursor, Files, Handoff, Session
from threadline.harness.claude import transcripts
from threadline.harness.claude.vocabulary import (
    cost_of,
    error_outcome,
    suggested_rules,
    tool_detail,
    tool_used,
)
from threadline.harness.rows import Row
from threadline.system.fifo import write_fifo

_UUID = "74687265-6164-4c69-ae65-"  # With a handoff's id, a whole UUID.


class StreamCursor(Cursor):
    running: bool = False
    tasks: int = 0
    error: str | None = None  # The kind of the last API error; the result doesn't repeat it.
    retrying: Reason | None = None
    blocked: str | None = None  # Why a hook refused this run's input.
    asked: list[str] = Field(default=[])  # The tool calls of this run that were put to the owner.
    rules: list[str] = Field(default=[])  # Those that the process has been given.


class Headless(Session):
    cursor: StreamCursor
    gated = True

    def __init__(self, launch: Launch, files: Files, folder: str) -> None:
        super().__init__(launch, files)
        self._folder = folder
        self.cursor = StreamCursor.model_validate(launch.cursor)
        self._offered: str | None = None
        self._interrupted = False
        self._writing: set[str] = set()
        self._adopted = self.cursor.offset > 0

    def read(self, *, alive: bool) -> list[Event]:
        lines = rows.parse(self.cursor.new_lines(self.files.spool))
        events = [event for line in lines for event in self._translate(line)]
        self.running, self.waiting_on = self.cursor.running, self.cursor.retrying
        self.busy = self.cursor.running or self.cursor.tasks > 0
        return events

    async def offer(self, handoff: Handoff) -> Reason | None:
        # A new daemon writes it again; Claude ignores a UUID that it has seen.
        if self._offered != handoff.id:
            self._offered, self._interrupted = handoff.id, False
            if self._adopted:  # After a long absence of the daemon, Claude has given its tools up.
                self._adopted = False
                await self._control(subtype="mcp_reconnect", serverName="threadline")
            await self._write(
                type="user",
                uuid=_UUID + handoff.id,
                client_composed=True,  # Makes slash commands and @ mentions plain text.
                message={"role": "user", "content": handoff.text},
            )
        return None

    async def interrupt(self) -> None:
        if not self._interrupted:
            self._interrupted = True
            await self._control(subtype="interrupt")

    async def answer(self, approval: Approval, refusal: Reason | None) -> None:
        verdict = {"behavior": "allow"}
        if refusal:
            verdict = {"behavior": "deny", "message": refusal.message}
        response = {"subtype": "success", "request_id": approval.request, "response": verdict}
        await self._write(type="control_response", response=response)

    async def allow(self, rules: list[str]) -> None:
        # Not by argument, where a comma in a rule would start another; and not in their files.
        if rules != self.cursor.rules:
            settings = {"permissions": {"allow": rules}}
            await self._control(subtype="apply_flag_settings", settings=settings)
            self.cursor.rules = rules

    def outdated(self, entry: ResumeEntry) -> bool:
        if super().outdated(entry):
            return True
        # Each answer of ours is also printed, so a later one is someone else's.
        ours = self.files.spool.stat().st_mtime + 0.05  # File times are coarse.
        path = None if self.launch.route else transcripts.find(entry)  # Just started: up to date.
        return bool(path and path.stat().st_mtime > ours < transcripts.last_answered_at(path))

    async def _control(self, **request: object) -> None:
        await self._write(type="control_request", request_id=str(time.time()), request=request)

    async def _write(self, **line: object) -> None:
        await write_fifo(self.files.input, json.dumps(line, ensure_ascii=False).encode() + b"\n")

    def _translate(self, line: Row) -> Iterator[Event]:
        match line:
            case {"type": "command_lifecycle", "state": "started", "command_uuid": str(uuid)}:
                if uuid.startswith(_UUID):
                    yield Confirmed(uuid.removeprefix(_UUID))
            # A task that ends starts a run of its own.
            case {"type": "system", "subtype": "init" | "task_notification"}:
                self.cursor.running = True
            case {"type": "system", "subtype": "background_tasks_changed", "tasks": list(tasks)}:
                self.cursor.tasks = len(tasks)
            case {"type": "system", "subtype": "api_retry"}:
                code = "login" if error_outcome(line.get("error")) == "login" else "backoff"
                what = line.get("error_status") or "no connection"
                why = f"The API fails ({what}), and Claude is trying again."
                self.cursor.retrying = Reason(code=code, message=why)
            case {"type": "system", "prompt_submit_outcome": {"reason": str(why)}}:
                self.cursor.blocked = well_formed(why)
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                self.cursor.error, self.cursor.retrying = line.get("error"), None
                for block in blocks:
                    if block.get("type") == "tool_use":
                        yield (used := tool_used(block["name"], block.get("input")))
                        self._writing |= {block["id"]} if used.writes else set()
            case {"type": "user", "message": {"content": [{"tool_use_id": str(call)}, *_]}}:
                if call in self._writing:
                    self._writing.discard(call)
                    yield ToolDone()
            case {"type": "control_request", "request": {"subtype": "can_use_tool"}}:
                call = line["request"]
                self.cursor.asked.append(call.get("tool_use_id", ""))
                given = json.loads(well_formed(json.dumps(call["input"], ensure_ascii=False)))
                suggestions = call.get("permission_suggestions") or []
                rules = [*map(well_formed, suggested_rules(suggestions, self._folder))]
                yield Asked(line["request_id"], call["tool_name"], tool_detail(given), given, rules)
            case {"type": "control_cancel_request", "request_id": str(request)}:
                yield Unasked(request)
            case {"type": "result"} if "startup_failure_reason" not in line:
                yield self._ended(line)
                self.cursor.running, self.cursor.error, self.cursor.asked = False, None, []
                self.cursor.retrying = self.cursor.blocked = None

    def _ended(self, result: Row) -> Ended:
        ours = [uuid for uuid in result.get("user_message_uuids", []) if uuid.startswith(_UUID)]
        outcome: Outcome = "answered"
        errors = " ".join(map(str, result.get("errors", []))) if result.get("is_error") else ""
        text = errors or result.get("result") or ""
        if str(result.get("terminal_reason")).startswith("aborted"):
            outcome = "cut_short"
        elif str(result.get("subtype")).startswith("error_max"):
            outcome = "agent_limit"
        elif result.get("is_error") or result.get("subtype") != "success":
            outcome = error_outcome(self.cursor.error)
        elif ours and result.get("num_turns") == 0:  # Reported as a success, with a result.
            outcome, text = "blocked", self.cursor.blocked or "it gave no reason"
        denied = [
            Denial(tool=call["tool_name"], detail=tool_detail(call.get("tool_input")))
            for call in result.get("permission_denials", [])
            if call.get("tool_use_id") not in self.cursor.asked  # The router knows more of those.
        ]
        handoff = ours[-1].removeprefix(_UUID) if ours else None
        return Ended(
            handoff, outcome, well_formed(text), cost_of(result), denied, outcome == "blocked"
        )
