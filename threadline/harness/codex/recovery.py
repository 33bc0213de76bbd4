"""Reads a turn from Codex's rollout, when the app server's report of it was lost."""

import os
import re
from pathlib import Path

from threadline.harness.codex.runs import Run
from threadline.harness.rows import Row, parse

_TAIL_SIZE = 4 * 1024 * 1024


def ended_turn(rollout: Path, input_id: str) -> tuple[Run, Row] | None:
    """The input's run and its ending, if the rollout's last turn is that one and is over."""
    with rollout.open("rb") as file:
        file.seek(max(os.path.getsize(rollout) - _TAIL_SIZE, 0))
        if b'"task_complete"' not in file.read().rstrip().rpartition(b"\n")[2]:
            return None
        file.seek(0)
        events = [row["payload"] for row in parse(line for line in file if b'"event_msg"' in line)]
    run = None
    for event in events:
        match event:
            case {"type": "item_completed", "item": {"client_id": str(given)}} if given == input_id:
                run = Run(id=event["turn_id"], input_id=input_id, confirmed=True)
            case {"type": "item_completed", "item": item} if run and event["turn_id"] == run.id:
                parts = item["content"] if item["type"] == "AgentMessage" else []
                run.apply(item, "".join(part.get("text", "") for part in parts))
            case {"type": "task_complete"} if run and event["turn_id"] == run.id:
                return run, {"status": "completed", "error": _error(event.get("error"))}
    return None


def _error(error: Row | None) -> Row | None:
    """As the app server would have spelled it."""
    if error is None:
        return None
    kind = error.get("codex_error_info")
    if isinstance(kind, str):
        kind = re.sub(r"_(.)", lambda found: found[1].upper(), kind)
    elif isinstance(kind, dict):
        kind = {name: {"httpStatusCode": kind[name].get("http_status_code")} for name in kind}
    return {"message": error["message"], "codexErrorInfo": kind}
