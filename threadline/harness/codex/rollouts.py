"""Reads Codex's transcript of a session, which Codex calls a rollout, and the lock on it."""

import fcntl
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import psutil

from threadline.core.work import ResumeEntry
from threadline.harness.codex.runs import Run
from threadline.harness.rows import Row, at_path, backwards, find_transcript, read, time_of
from threadline.system.process_table import UNREADABLE, all_processes, open_paths

_holders: deque[psutil.Process] = deque(maxlen=32)


def find(entry: ResumeEntry) -> str | None:
    return find_transcript(entry, f"sessions/*/*/*/*-{entry.session_id}.jsonl")


def input_ids(path: str) -> Iterator[str]:
    """Yields the inputs that the model has been given whole."""
    for row in read(path, containing=b"<threadline-"):
        match row:
            case {"type": "response_item", "payload": {"role": "user", "content": text}}:
                pass
            # An answer that a wait has shown. Codex cuts the middle out of a long answer.
            case {"type": "response_item", "payload": {"output": text}}:
                if re.search(r"…\d+ \w+ truncated…", str(text)):
                    continue
            case _:
                continue
        yield from re.findall(r"<threadline-([0-9a-f]{12}) ", str(text))


def has_turns(path: str) -> bool:
    """Whether the model has been given an input of ours, or a prompt of the user's own."""
    return any(read(path, containing=b'"task_complete"')) or any(input_ids(path))


def fork_point(transcript: str, later: set[str], until: float) -> str | None:
    """The id of Codex's last turn that ended before that time and before those inputs."""
    point = None
    for row in read(transcript, containing=b'"event_msg"'):
        match row:
            case {"payload": {"item": {"client_id": str(given)}}} if given in later:
                break
            case {"payload": {"type": "task_complete" | "turn_aborted", "turn_id": str(turn)}}:
                # The row may be written a moment after the turn's end is reported.
                if (time_of(row) or 0) > until + 1:
                    break
                point = turn
    return point


def writer(entry: ResumeEntry) -> int | None:
    """The pid that holds the session's lock. If we miss a holder, Codex refuses to resume."""
    lock = Path(entry.config_dir or "", "thread-writer-locks", f"{entry.session_id}.lock")
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        # The system gives an open file's real path, as /private/tmp for /tmp on macOS.
        return _holder(str(lock.resolve()))
    except OSError:
        pass
    return None


def _holder(lock: str) -> int | None:
    """Tries the recent holders first, since going through every process is slow."""
    for process in chain(_holders.copy(), all_processes()):
        with suppress(*UNREADABLE):
            if "codex" in process.name() and lock in open_paths(process):
                if process not in _holders.copy():
                    _holders.appendleft(process)
                return process.pid
    return None


def ended_turn(path: str, input_id: str) -> tuple[Run, Row] | None:
    """Recovers an input's run and its ending, if that run is the rollout's last and is over."""
    _, last = next(backwards(path, "{"), (0, {}))
    if at_path(last, "payload.type") != "task_complete":
        return None
    run = None
    for event in (row["payload"] for row in read(path, containing=b'"event_msg"')):
        match event:
            case {"type": "item_completed", "item": {"client_id": str(given)}} if given == input_id:
                run = Run(id=event["turn_id"], input_id=input_id, confirmed=True)
            case {"type": "item_completed", "item": {"client_id": str(given)}} if run:
                run.joined.append(given)
                run.written.finish()
            case {"type": "item_completed", "item": item} if run and event["turn_id"] == run.id:
                parts = item["content"] if item["type"] == "AgentMessage" else []
                run.apply(item, "".join(part.get("text", "") for part in parts))
            case {"type": "task_complete"} if run and event["turn_id"] == run.id:
                return run, {"status": "completed", "error": _error(event.get("error"))}
    return None


def _error(error: Row | None) -> Row | None:
    """Respells a rollout's error as the app server would report it."""
    if error is None:
        return None
    kind = error.get("codex_error_info")
    if isinstance(kind, str):
        kind = re.sub(r"_(.)", lambda found: found[1].upper(), kind)
    elif isinstance(kind, dict):
        kind = {name: {"httpStatusCode": kind[name].get("http_status_code")} for name in kind}
    return {"message": error["message"], "codexErrorInfo": kind}
