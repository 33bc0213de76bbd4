"""Reads steps from Claude's messages, which look alike in its output and its transcript."""

import re
from collections.abc import Iterator
from dataclasses import replace

from threadline.core.answer import Answer
from threadline.core.session_events import ToolDone, ToolUsed, Wrote
from threadline.harness.claude.messages import add_to_answer, blocks_of
from threadline.harness.claude.vocabulary import tool_used
from threadline.harness.rows import Row, text_of_blocks, time_of


def steps_of(row: Row, answer: Answer, parent: str | None) -> Iterator[Wrote | ToolUsed | ToolDone]:
    """Also adds the row to the answer. `parent` is the call that started a subagent."""
    at = time_of(row)
    if closed := add_to_answer(answer, row):
        yield Wrote(closed, at=at)
    for block in blocks_of(row):
        match row.get("type"), block:
            case "assistant", {"type": "text", "text": str(text)} if parent:
                yield Wrote(text, parent, at)
            case "assistant", {"type": "tool_use", "id": str(call), "name": str(name)}:
                yield replace(tool_used(name, block.get("input")), call=call, parent=parent, at=at)
            case "user", {"type": "tool_result", "tool_use_id": str(call)}:
                output, ok = text_of_blocks(block.get("content")), not block.get("is_error")
                yield ToolDone(call, output, ok, _exit_code(row, output, ok=ok), at)


def _exit_code(row: Row, output: str, *, ok: bool) -> int | None:
    """Claude names the status of a failure. Some statuses, such as grep's 1, pass as success."""
    if not ok:
        return int(found[1]) if (found := re.match(r"Exit code (\d{1,9})\b", output)) else None
    match row.get("tool_use_result") or row.get("toolUseResult"):
        case {"returnCodeInterpretation": _} | {"backgroundTaskId": _}:
            return None
        case {"stdout": _, "interrupted": False}:
            return 0
    return None
