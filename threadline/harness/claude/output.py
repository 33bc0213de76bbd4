"""Turns a headless Claude's output into events, and into the state that a new daemon needs."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace

from pydantic import BaseModel, Field

from threadline.core import session_events as events
from threadline.core.answer import Answer
from threadline.core.models import Denial, Profile, Reason
from threadline.core.session_events import Event, Outcome, UsageLimit
from threadline.core.text import append_text, well_formed
from threadline.harness.claude import vocabulary
from threadline.harness.claude.background import BackgroundTasks
from threadline.harness.claude.failures import failure_of, outcome_of
from threadline.harness.claude.messages import ends_with
from threadline.harness.claude.run_record import RunRecord
from threadline.harness.claude.steps import steps_of
from threadline.harness.cursor import Cursor
from threadline.harness.rows import Row

UUID = "74687265-6164-4c69-ae65-"  # With an input's id appended, this is a whole UUID.

_ANSWERED = (None, "completed", "stop_hook_prevented")
_PASSED_ON = "The question was passed on to the sender."
# Claude tells the model that the user rejected the call, whatever reason it is given.
_NOT_REJECTED = (
    "Your question wasn't rejected. It was passed on, and its answer comes as a message."
)
_NOT_PERMITTED = {"behavior": "deny", "message": "This session's access level doesn't allow that."}

ReadRecord = Callable[[str | None], RunRecord]  # Reads an input's run from the transcript.


class Question(BaseModel):
    """A run's call of AskUserQuestion, which ends the run."""

    call: str
    lead: str  # What the model wrote just before.
    text: str = ""  # Set once Claude has accepted the call.


class HeadlessCursor(Cursor):
    """All that a headless Claude's output has shown so far."""

    running: bool = False
    tasks: int = 0  # The number of background tasks, which is all that release 0.1.0 kept.
    background: BackgroundTasks = Field(default_factory=BackgroundTasks)
    located: bool = False  # The transcript's path has been reported.
    answer: Answer = Field(default_factory=Answer)
    unfinished: str = ""  # The block of text that the model is writing.
    calling: bool = False  # The model is writing a tool call, so its latest text is no answer.
    torn: bool = False  # A line of this run was cut, as by a full disk, so others may be missing.
    failure: tuple[Outcome, UsageLimit | None] | None = None  # The result line doesn't repeat this.
    retrying: Reason | None = None
    blocked: str | None = None  # Why a hook refused this run's input.
    input_kept: bool = False  # The refused input stays in the conversation.
    in_run: bool = False  # From the run's `init` line on. An input that starts now joins the run.
    joining: list[str] = Field(default=[])  # Inputs that are joining, unless a hook blocks them.
    # Those that a hook has blocked. The hook's reason comes in a later line.
    blocked_inputs: list[str] = Field(default=[])
    writing: list[str] = Field(default=[])  # The running tool calls that may change files.
    asked: list[str] = Field(default=[])  # The tool calls of this run that were put to someone.
    question: Question | None = None
    replies: dict[str, Row] = Field(default={})  # Unsent verdicts that don't need the owner.
    rules: list[str] = Field(default=[])  # The allow rules that the process has been given.

    def end_run(self) -> None:
        self.running = self.in_run = self.calling = self.torn = self.input_kept = False
        self.failure = self.retrying = self.blocked = self.question = None
        self.answer, self.unfinished, self.asked, self.blocked_inputs = Answer(), "", [], []

    def apply_delta(self, line: Row) -> bool:
        """Returns False if the line is anything but a piece of a block that is being written."""
        match line:
            case {"event": {"type": "content_block_delta", "delta": {"text": str(text)}}}:
                if not line.get("parent_tool_use_id"):
                    append_text(self, "unfinished", well_formed(text))
            case {"event": {"type": "content_block_start", "content_block": {"type": kind}}}:
                if not line.get("parent_tool_use_id"):
                    self.calling = kind == "tool_use"
            case {"event": {"type": "content_block_delta"}}:
                pass
            case _:
                return False
        return True

    def apply(self, line: Row, profile: Profile, read: ReadRecord) -> Iterator[Event]:
        self.background.apply(line)
        yield from self._follow_inputs(line)
        yield from self._steps(line)
        match line:
            case {"type": "system", "subtype": "init"}:
                self.running, self.in_run, self.answer = True, True, Answer()
            # A background task that ends starts a run of its own.
            case {"type": "system", "subtype": "task_notification"}:
                self.running = True
            case {"type": "system", "subtype": "background_tasks_changed", "tasks": list(tasks)}:
                self.tasks = len(tasks)
            case {"type": "system", "subtype": "api_retry"}:
                code = "login" if outcome_of(line.get("error")) == "login" else "backoff"
                what = line.get("error_status") or line.get("error") or "no status"
                why = f"The API fails ({what}), and Claude is trying again."
                self.retrying, self.unfinished = Reason(code=code, message=why), ""
            case {"event": {"type": "message_start"}} if not line.get("parent_tool_use_id"):
                self.retrying, self.unfinished = None, ""
            case {"type": "assistant", "message": {"content": list()}}:
                self.retrying = None
                if not line.get("parent_tool_use_id"):
                    self.failure = failure_of(line) if line.get("error") else None
                    self.unfinished = ""
            case {"type": "control_request", "request": {"subtype": "can_use_tool"} as call}:
                yield from self._request(line["request_id"], call, profile)
            case {"type": "control_cancel_request", "request_id": str(request)}:
                yield events.PermissionWithdrawn(request)
            case {"type": "result"} if "startup_failure_reason" not in line:
                yield self._ended(line, read)
                self.end_run()

    def asked_question(self, ended: events.Ended) -> events.Ended:
        """Turns the end of a run that was stopped for a question into that question."""
        if not (self.question and self.question.text and ended.outcome == "cut_short"):
            return ended
        earlier = [*self.answer.finished, self.question.lead]
        answer = Answer(finished=earlier, latest=self.question.text, continues=False)
        ended = replace(ended, outcome="answered", text=answer.text, answer=answer)
        return replace(ended, needs_input=True, reminder=_NOT_REJECTED)

    def _follow_inputs(self, line: Row) -> Iterator[Event]:
        match line:
            case {"type": "command_lifecycle", "command_uuid": str(uuid)} if uuid.startswith(UUID):
                input_id, state = uuid.removeprefix(UUID), line.get("state")
                if state == "started" and self.in_run:
                    self.joining.append(input_id)
                elif state == "started":
                    yield events.Confirmed(input_id)
                elif state == "completed" and input_id in self.joining:
                    self.joining.remove(input_id)
                    self.blocked_inputs.append(input_id)
            case {"type": "system", "prompt_submit_outcome": {"reason": str(why)} as refusal}:
                if self.blocked_inputs:
                    yield events.Blocked(self.blocked_inputs.pop(0), well_formed(why))
                else:
                    self.blocked = well_formed(why)
                    self.input_kept = bool(refusal.get("prompt_kept"))
            case {"response": {"response": {"cancelled": True, "message_uuid": str(uuid)}}}:
                yield events.Withdrawn(uuid.removeprefix(UUID))
            case {"status": "requesting"} | {"type": "assistant" | "result"}:
                while self.joining and not line.get("parent_tool_use_id"):
                    yield events.Confirmed(self.joining.pop(0))

    def _steps(self, line: Row) -> Iterator[Event]:
        lead = ""
        for step in steps_of(line, self.answer, line.get("parent_tool_use_id")):
            match step:
                case events.Wrote():
                    lead = step.text
                case events.ToolUsed(call=str(call), tool=vocabulary.ASKING_TOOL, parent=None):
                    self.question = Question(call=call, lead=lead)
                case events.ToolUsed(call=str(call), writes=True):
                    self.writing.append(call)
                case events.ToolDone() if step.call in self.writing:
                    self.writing.remove(step.call)
                    step = replace(step, writes=True)
                case events.ToolDone() if self.question and self.question.text:
                    if step.call == self.question.call:
                        step = replace(step, ok=True, output=_PASSED_ON)
            yield step

    def _request(self, request: str, call: Row, profile: Profile) -> Iterator[Event]:
        """Handles a prompt: as a question for the sender, by the access level, or by the owner."""
        tool, call_id = call["tool_name"], call.get("tool_use_id", "")
        if tool == vocabulary.ASKING_TOOL and self.question and "agent_id" not in call:
            self.asked.append(call_id)
            text = vocabulary.question_text(call["input"])
            self.question.text = f"{self.question.text}\n\n{text}".lstrip()
            self.replies[request] = {"behavior": "deny", "message": _PASSED_ON, "interrupt": True}
        elif profile.access != "full" or tool == vocabulary.ASKING_TOOL:
            self.replies[request] = _NOT_PERMITTED
        else:
            self.asked.append(call_id)
            given = json.loads(well_formed(json.dumps(call["input"], ensure_ascii=False)))
            suggestions = call.get("permission_suggestions") or []
            rules = [*map(well_formed, vocabulary.suggested_rules(suggestions, profile.folder))]
            yield events.PermissionRequested(
                request, tool, vocabulary.tool_detail(given), given, rules
            )

    def _ended(self, result: Row, read: ReadRecord) -> events.Ended:
        ours = [uuid for uuid in result.get("user_message_uuids", []) if uuid.startswith(UUID)]
        input_id = ours[0].removeprefix(UUID) if ours else None  # The others joined the run.
        outcome, text = self._outcome(result, input_id, read)
        answer = self.answer
        whole = not self.torn and ends_with(answer, text)
        if outcome == "answered" and not whole:
            recorded = read(input_id).answer
            answer = recorded if recorded.text else answer.then(Answer(latest=text))
        denied = [
            Denial(tool=call["tool_name"], detail=vocabulary.tool_detail(call.get("tool_input")))
            for call in result.get("permission_denials", [])
            if call.get("tool_use_id") not in self.asked  # The router has recorded those itself.
        ]
        text = answer.text if outcome == "answered" else text
        forgotten = outcome == "blocked" and not self.input_kept
        limit = self.failure[1] if self.failure and outcome == "usage_limit" else None
        ended = events.Ended(input_id, outcome, text, vocabulary.cost_of(result), denied, forgotten)
        return self.asked_question(replace(ended, answer=answer, limit=limit))

    def _outcome(self, result: Row, input_id: str | None, read: ReadRecord) -> tuple[Outcome, str]:
        """Classifies a result. Claude reports many endings as a success, so the reason decides."""
        reason = result.get("terminal_reason")
        errors = " ".join(map(str, result.get("errors", []))) if result.get("is_error") else ""
        text = well_formed(errors or result.get("result") or "")
        if str(reason).startswith("aborted"):
            return "cut_short", ""
        if str(result.get("subtype")).startswith("error_max"):
            return "agent_limit", text
        if result.get("is_error") or result.get("subtype") != "success":
            return self.failure[0] if self.failure else "api_error", text
        if input_id and result.get("num_turns") == 0:
            return "blocked", self.blocked or "it gave no reason"
        if reason == "hook_stopped":  # Only the transcript names the hook.
            return "stopped_by_hook", read(input_id).cause or "A hook stopped the turn"
        if reason not in _ANSWERED:
            return "no_answer", f"Claude gives the reason as {reason}"
        return "answered", text
