"""Turns an agent's updates and requests into events, and into the state that a new daemon needs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from threadline.core import session_events as events
from threadline.core.models import Cost, Denial
from threadline.core.session_events import Event, PendingWork
from threadline.core.text import one_line
from threadline.harness import rows
from threadline.harness.acp import background
from threadline.harness.acp.agents import Agent
from threadline.harness.acp.run import Run, cost_of
from threadline.harness.acp.tool_calls import ASKING, ToolCall
from threadline.harness.base import Files
from threadline.harness.cursor import Cursor
from threadline.harness.path_policy import OUT_OF_REACH, PathPolicy
from threadline.harness.rows import Row

SETUP_FILE = "acp.json"
_NO_SUCH_METHOD = {"code": -32601, "message": "Threadline doesn't offer that."}
_SIGNS_OF_WORK = ("agent_thought_chunk", "user_message_chunk", "tool_call", "plan")


class Setup(BaseModel):
    """What a launch was prepared with. It is a file of the launch."""

    record: Path
    folder: str  # Where the agent runs. Below `full`, that isn't the thread's folder.
    policy: PathPolicy
    restricted: bool
    instructions: str  # For a session's first prompt.
    model: str | None  # If the protocol has to set it.
    log_folder: Path | None

    @classmethod
    def of(cls, files: Files) -> "Setup":
        return cls.model_validate_json((files.folder / SETUP_FILE).read_bytes())


class Permission(BaseModel):
    """An agent's request for permission that hasn't been answered."""

    id: Any
    call: str
    options: list[Row]

    def reply(self, kind: str | None) -> Row:
        """Chooses the first option of that kind. A lasting one would change the user's files."""
        chosen = next((one for one in self.options if kind and one.get("kind") == kind), None)
        outcome = {"outcome": "selected", "optionId": chosen.get("optionId")} if chosen else None
        return {"id": self.id, "result": {"outcome": outcome or {"outcome": "cancelled"}}}


class AcpCursor(Cursor):
    """All that the agent's output has shown so far."""

    abilities: Row | None = None  # From the answer to `initialize`.
    session: str | None = None  # The agent's own id for it.
    model_option: str | None = None  # The id of the session's option that sets its model.
    ready: bool = False
    ready_at: int = 0  # The offset. What comes before it is mostly the replay.
    failure: str | None = None  # Why the session can't be opened.
    stale: bool = False  # The router or the record is wrong about what the session has.
    replayed_only: list[str] = Field([])  # Messages that the session has, but never confirmed.
    run: Run | None = None
    tasks: dict[str, PendingWork] = Field({})  # Those in the background, by the agent's ids.
    permissions: dict[str, Permission] = Field({})  # By our key, since an agent may reuse an id.
    request_count: int = 0
    unsent: dict[str, Row] = Field({})  # Lines that are due, by their names.
    rules: list[str] = Field([])  # What the owner has allowed for good.
    tokens: Cost = Cost()  # The process's total, for an agent that reports that.
    usd: float = 0  # The session's total,
    usd_charged: float = 0  # and how much of it earlier runs have reported.

    def apply_update(self, update: Row, at: float, agent: Agent) -> Iterator[Event]:
        kind, text = update.get("sessionUpdate"), rows.at_path(update, "content.text")
        if isinstance(usd := rows.at_path(update, "cost.amount"), int | float):
            self.usd = usd if rows.at_path(update, "cost.currency") == "USD" else self.usd
        if kind in ("agent_message_chunk", "tool_call"):
            self.run = self.run or Run(input_id=None, written_at=at)
        if (run := self.run) is None:
            return
        self.tasks.pop(background.finished_task(update) or "", None)
        text = "" if background.is_notice(update) else str(text or "")
        wrote = kind == "agent_message_chunk" and run.write(text, at, agent)
        if wrote or kind in _SIGNS_OF_WORK or rows.at_path(update, agent.confirms_at):
            yield from self.confirm()
        if agent.tokens == "in chunks" and (cost := cost_of(rows.at_path(update, "_meta.usage"))):
            run.cost = (run.cost or Cost()) + cost
        if kind in ("tool_call", "tool_call_update"):
            yield from self._follow_call(run, update, at, agent)

    def apply_request(self, line: Row, at: float, agent: Agent, setup: Setup) -> Iterator[Event]:
        """Answers a request by the policy or by a rule, or else asks the owner."""
        self.request_count += 1
        key, given = str(self.request_count), rows.at_path(line, "params.toolCall")
        # This reply stands unless the request turns out to be one that can be read.
        self.unsent[f"reply-{key}"] = {"id": line["id"], "error": _NO_SUCH_METHOD}
        if line["method"] == background.QWEN_TURN_BEGINS:
            self.run = self.run or Run(input_id=None, written_at=at)
            self.run.will_report_end = True
        if line["method"] != "session/request_permission":
            return
        run = self.run = self.run or Run(input_id=None, written_at=at)
        yield from self.confirm()
        yield from self._follow_call(run, {**given, "status": ASKING}, at, agent)
        call, options = run.calls[str(given.get("toolCallId"))], line["params"].get("options")
        request, asked = Permission(id=line["id"], call=call.id, options=options), call.request(key)
        verdict = call.verdict(setup.policy, restricted=setup.restricted)
        if verdict == "ask" and not any(rule in self.rules for rule in asked.rules):
            del self.unsent[f"reply-{key}"]
            self.permissions[key] = request
            yield asked
        elif verdict == "refuse":
            run.denied.append(Denial(tool=asked.tool, detail=asked.detail))
            run.refused = True
            self.unsent[f"reply-{key}"] = request.reply("reject_once")
        else:
            self.unsent[f"reply-{key}"] = request.reply("allow_once")

    def confirm(self) -> Iterator[Event]:
        if self.run and self.run.input_id and not self.run.confirmed:
            self.run.confirmed = True
            yield events.Confirmed(self.run.input_id)

    def withdraw_requests(self, call: str | None = None) -> Iterator[Event]:
        """Closes the open requests of one call, or of all."""
        for key in [key for key, one in self.permissions.items() if call in (None, one.call)]:
            self.unsent[f"reply-{key}"] = self.permissions.pop(key).reply(None)
            yield events.PermissionWithdrawn(key)

    def charge(self, run: Run, cost: Cost | None, agent: Agent) -> None:
        """Adds what the answer to a prompt reports, and the growth of the session's price."""
        if cost and agent.tokens == "of the process":
            counts = (name for name in Cost.model_fields if name != "usd")
            added = {name: getattr(cost, name) - getattr(self.tokens, name) for name in counts}
            self.tokens, cost = cost, Cost(**added) if min(added.values()) >= 0 else cost
        if self.usd > self.usd_charged:
            cost = (cost or Cost()) + Cost(usd=self.usd - self.usd_charged)
        self.usd_charged = self.usd
        run.cost = (run.cost or Cost()) + cost if cost else run.cost

    def _follow_call(self, run: Run, given: Row, at: float, agent: Agent) -> Iterator[Event]:
        name, status = str(given.get("toolCallId")), given.get("status")
        over = status in ("completed", "failed")
        call = run.calls.get(name) or ToolCall(id=name)
        is_new = name not in run.calls and given.get("sessionUpdate") != "tool_call_update"
        if is_new or (over and call.is_subagent):  # Text during such a call is the subagent's.
            run.used_tool, run.written_at = True, at
            yield events.Wrote(run.take_text(), at=at)
        run.calls[name] = call
        call.update(given, agent)
        if not call.reported and (call.is_described or over or status == ASKING):
            call.reported = True
            yield call.used(at)
        if over:
            del run.calls[name]
            self.tasks |= background.started_task(call, agent.task_text, at)
            if call.our_tool and status == "failed" and OUT_OF_REACH in call.output:
                run.denied.append(Denial(tool=call.tool, detail=one_line(call.detail, 200)))
            yield from self.withdraw_requests(name)
            yield call.done(given, at)


def timed_rows(lines: Iterable[bytes]) -> Iterator[tuple[float, Row]]:
    """Parses what `copy_output` has written. A launcher's banner may lack its last newline."""
    for line in lines:
        if row := rows.parse_one(line[line.find(b"{") :].decode(errors="replace")):
            with suppress(ValueError):
                at = float(line.partition(b" ")[0])
                yield at, row
