"""Claude's own record of a session: one JSON row a line. It lags a running session."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from threadline.core.answer import Answer
from threadline.core.session_events import Located
from threadline.core.work import ResumeEntry
from threadline.harness.claude.messages import add_to_answer
from threadline.harness.rows import Row, find_transcript, parse

# Other kinds of row may mention an input, but the model never sees them.
_INPUTS = ("user", "attachment")


def find(entry: ResumeEntry) -> Path | None:
    return find_transcript(entry, f"projects/*/{entry.session_id}.jsonl")


def _first_turn(path: Path) -> Row:
    with path.open("rb") as file:
        return next((row for row in parse(file) if row.get("type") == "user"), {})


def has_turns(path: Path) -> bool:
    return bool(_first_turn(path))


def of_folder(config_dir: Path, folder: str) -> Iterator[str]:
    """Session ids, the latest first. Those of scripts come after all that a person started."""
    # Claude's name for the folder is lossy, so each file is asked where it was made.
    start = re.sub(r"[^A-Za-z0-9]", "-", re.split(r"[^ -~]", folder[:200])[0])
    paths = config_dir.glob(f"projects/{start}*/*.jsonl")
    scripted = []
    for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True):
        if (first := _first_turn(path)).get("cwd") == folder:
            if first.get("entrypoint", "").startswith("sdk"):
                scripted.append(path.stem)
            else:
                yield path.stem
    yield from scripted


def _backwards(path: Path, needle: str) -> Iterator[tuple[int, Row]]:
    """The rows that hold the text, last first, each with its offset. Quick on a huge file."""
    # An empty file can't be mapped.
    with (
        suppress(FileNotFoundError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        start = len(data)
        while (hit := data.rfind(needle.encode(), 0, start)) >= 0:
            start = data.rfind(b"\n", 0, hit) + 1
            data.seek(start)
            for row in parse([data.readline()]):
                yield start, row


def input_ids(path: Path) -> set[str]:
    """Those whose text is there. A kill may leave a line that only points to an attachment."""
    whole = re.compile(r'<threadline-([0-9a-f]{12}) (?!from="threadline">\\nSee the attached)')
    rows = (row for _, row in _backwards(path, "<threadline-") if row.get("type") in _INPUTS)
    return {found for row in rows for found in whole.findall(str(row))}


def since(path: Path, input_id: str) -> list[Row]:
    """The rows from the input on."""
    for offset, row in _backwards(path, f"threadline-{input_id}"):
        if row.get("type") in _INPUTS:
            return _from(path, offset)
    return []


def last_answered_at(path: Path) -> float:
    for _, row in _backwards(path, '"type":"assistant"'):
        if row.get("type") == "assistant" and "timestamp" in row:
            return datetime.fromisoformat(row["timestamp"]).timestamp()
    return 0


def last_mode(path: Path) -> str | None:
    """Claude notes the permission mode with each prompt, and again as it exits."""
    rows = (row for _, row in _backwards(path, '"permissionMode"'))
    return next((row["permissionMode"] for row in rows if "permissionMode" in row), None)


def held(path: Path, input_id: str) -> bool:
    """Whether the inbox keeps that input back for a person to review."""
    rows = (row for _, row in _backwards(path, f"threadline-{input_id}"))
    return any(str(row.get("content")).startswith("Held peer message") for row in rows)


def blocked(path: Path, input_id: str) -> str | None:
    """The reason, if a hook other than ours refused that input."""
    for _, row in _backwards(path, f"threadline-{input_id}"):
        match row:
            case {"promptSubmitEnding": {"ending": {"reason": str(why)}}}:
                return None if why.startswith("Threadline ") else why
    return None


def last_run(path: Path) -> list[Row]:
    """The rows from the latest prompt that the model has answered."""
    answered = False
    for offset, row in _backwards(path, '"type":"'):
        answered = answered or (row.get("type") == "assistant" and not row.get("error"))
        if answered and row.get("type") == "user" and "turnOrigin" in row:
            return _from(path, offset)
    return []


def is_at_a_turns_end(path: Path) -> bool:
    """Only a session on screen notes that. Cheap, since it reads only the last rows."""
    for _, row in _backwards(path, '"type":"'):
        if row.get("subtype") == "turn_duration" or row.get("type") in ("user", "assistant"):
            return row.get("subtype") == "turn_duration" or bool(row.get("error"))
    return False


def located(hook: Row) -> Iterator[Located]:
    """Each hook names the transcript, which is CONFIG_DIR/projects/FOLDER/ID.jsonl."""
    path = Path(hook.get("transcript_path") or "")
    if path.parent.parent.name == "projects":
        yield Located(os.path.realpath(path.parents[2]), str(path))


def last_answer(path: Path, ending_with: str = "") -> str | None:
    """None also while the transcript doesn't have those last words yet."""
    answer = Answer()
    for row in last_run(path):
        add_to_answer(answer, row)
    return (
        answer.text if answer.text and answer.text.rstrip().endswith(ending_with.strip()) else None
    )


def _from(path: Path, offset: int) -> list[Row]:
    with path.open("rb") as file:
        file.seek(offset)
        return list(parse(file))
