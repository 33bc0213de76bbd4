"""Reads how a run ended from an agent's own log, where its protocol messages don't say.

Copilot sends its errors and notices as if the model had written them. Kimi sends no error at all.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from threadline.core.models import Cost
from threadline.harness import rows
from threadline.harness.rows import Row


@dataclass
class LoggedRun:
    over: bool = False
    text: str = ""  # What the model wrote after its last tool call.
    error: str | None = None
    cut: bool = False  # The model ran out of tokens.
    cost: Cost | None = None
    unprompted: bool = False  # The agent began this run by itself.
    then: "LoggedRun | None" = None  # The next run, if the agent began that by itself.


@dataclass(frozen=True)
class SessionLog:
    """Where an agent logs a session, and how to read the rows that follow a prompt."""

    variable: str  # Names the agent's folder,
    default: str  # which is otherwise this, in the user's home.
    pattern: str  # `{}` stands for the session's id.
    parse: Callable[[Iterable[Row]], LoggedRun]
    task_end: str | None = None  # Marks the row that ends a background task, whose id is `{}`.

    def read(self, folder: Path, session: str, mark: str) -> LoggedRun | None:
        """Parses the rows after the first that holds the mark. None if there is no such row."""
        with suppress(OSError, ValueError):
            for path in folder.glob(self.pattern.format(session)):
                found = rows.find(path, mark)
                return None if found is None else self.parse(rows.read(path, found))
        return None


def _copilot(later: Iterable[Row]) -> LoggedRun:
    run = LoggedRun()
    for row in later:
        match row:
            case {"agentId": str()} | {"data": {"parentToolCallId": str()}}:  # A subagent's.
                pass
            case {"type": "user.message" | "assistant.turn_start"}:
                run.over, run.error = False, None
            case {"type": "assistant.message", "data": {"content": str(text)} as message}:
                run.text = "" if message.get("toolRequests") else run.text + text
            case {"type": "assistant.turn_end" | "abort"}:
                run.over = True
            case {"type": "session.error", "data": {"message": str(why)}}:
                run.over, run.error = True, why
    return run


def _kimi(later: Iterable[Row]) -> LoggedRun:
    first = run = LoggedRun()
    step = ""
    for row in later:
        match row:
            case {"type": "turn.prompt", "origin": {"kind": str(origin)}} if origin != "user":
                if run.over:
                    run.then = LoggedRun()
                    run = run.then
                run.unprompted = True
            case {"event": {"type": "step.begin"}}:
                run.over, step = False, ""
            case {"event": {"type": "content.part", "part": {"type": "text", "text": str(text)}}}:
                step += text
            case {"event": {"type": "step.end", "finishReason": str(why), "usage": dict(usage)}}:
                run.text = "" if why == "tool_use" else run.text + step
                run.cut, run.cost = why == "max_tokens", (run.cost or Cost()) + _kimi_cost(usage)
            case {"type": "turn.ended", "error": {"message": str(why)}}:
                run.over, run.error = True, why
            case {"type": "turn.ended"}:
                run.over = True
    return first


def _kimi_cost(usage: Row) -> Cost:
    return Cost(
        input_tokens=usage.get("inputOther", 0),
        output_tokens=usage.get("output", 0),
        cache_read_tokens=usage.get("inputCacheRead", 0),
        cache_write_tokens=usage.get("inputCacheCreation", 0),
    )


COPILOT = SessionLog("COPILOT_HOME", ".copilot", "session-state/{}/events.jsonl", _copilot)
KIMI = SessionLog(
    "KIMI_CODE_HOME",
    ".kimi-code",
    "sessions/*/{}/agents/main/wire.jsonl",
    _kimi,
    task_end='"type":"task.terminated","agentId":"main","info":{{"taskId":"{}"',
)
