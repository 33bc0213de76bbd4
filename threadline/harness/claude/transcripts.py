"""Reads Claude's transcript of a session: one JSON row a line. It lags a running session."""

import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from threadline.core.answer import Answer
from threadline.core.session_events import Located
from threadline.core.text import well_formed
from threadline.core.work import ResumeEntry
from threadline.harness import rows
from threadline.harness.claude.mentions import rows_naming
from threadline.harness.claude.messages import add_to_answer, ends_with
from threadline.harness.rows import Row

# Other kinds of row may mention an input, but the model never sees them.
_INPUTS = ("user", "attachment")
_ANY_ROW = '"type":"'


def find(entry: ResumeEntry) -> str | None:
    return rows.find_transcript(entry, f"projects/*/{entry.session_id}.jsonl")


def first_turn(path: str | Path) -> Row:
    return next((row for row in rows.read(path) if row.get("type") == "user"), {})


def of_folder(config_dir: str, folder: str) -> Iterator[str]:
    """Yields the folder's session ids, latest first. Scripts' sessions come after people's."""
    # Claude's name for the folder is lossy, so the folder that each file records is checked.
    start = re.sub(r"[^A-Za-z0-9]", "-", re.split(r"[^ -~]", folder[:200])[0])
    paths = Path(config_dir).glob(f"projects/{start}*/*.jsonl")
    scripted = []
    for path in sorted(paths, key=os.path.getmtime, reverse=True):
        if (first := first_turn(path)).get("cwd") == folder:
            if first.get("entrypoint", "").startswith("sdk"):
                scripted.append(path.stem)
            else:
                yield path.stem
    yield from scripted


def _naming(path: str | None, input_id: str | None) -> Iterator[tuple[int, Row]]:
    return rows_naming(path, input_id) if input_id else iter(())


def input_ids(transcript: str) -> set[str]:
    """The inputs whose text is recorded. A kill may leave only the pointer to an attachment."""
    whole = re.compile(r'<threadline-([0-9a-f]{12}) (?!from="threadline">\\nSee the attached)')
    found = (row for _, row in rows_naming(transcript, None) if row.get("type") in _INPUTS)
    return {input_id for row in found for input_id in whole.findall(str(row))}


def fork_point(transcript: str, later: set[str], until: float) -> str | None:
    """Claude can't go back past a compaction, since it loads only what follows one."""
    point, ended = None, False
    for row in rows.read(transcript):
        ended |= row.get("type") in _INPUTS and any(
            f"<threadline-{one} " in str(row) for one in later
        )
        if row.get("subtype") == "compact_boundary":
            point = None
        elif (
            row.get("type") == "assistant"
            and not row.get("isSidechain")
            and (at := rows.time_of(row))
        ):
            ended |= at > until
            point = point if ended else row.get("uuid")
    return point


def since(path: str | None, input_id: str | None) -> list[Row]:
    """The row of that input, and all rows after it."""
    offset = offset_of(path, input_id)
    return list(rows.read(path, offset)) if path and offset is not None else []


def offset_of(path: str | None, input_id: str | None) -> int | None:
    """Where that input's row starts."""
    found = _naming(path, input_id)
    return next((offset for offset, row in found if row.get("type") in _INPUTS), None)


def last_answered_at(path: str) -> float:
    for _, row in rows.backwards(path, '"type":"assistant"'):
        if row.get("type") == "assistant" and "timestamp" in row:
            return datetime.fromisoformat(row["timestamp"]).timestamp()
    return 0


def last_mode(path: str) -> str | None:
    """The latest permission mode. Claude records it with each prompt, and again on exit."""
    found = (row for _, row in rows.backwards(path, '"permissionMode"'))
    return next((mode for row in found if isinstance(mode := row.get("permissionMode"), str)), None)


def has_clean_exit(path: str | None) -> bool:
    """Whether the session's latest process has exited by itself, and so has recorded its mode."""
    kinds = (row.get("type") for _, row in rows.backwards(path, _ANY_ROW))
    return (
        next((one for one in kinds if one in ("cost-state", "user", "assistant")), "")
        == "cost-state"
    )


def title(path: str) -> str:
    """The name that the user has given to the session, or else the one that Claude has."""
    for key in ("customTitle", "aiTitle"):
        for _, row in rows.backwards(path, f'"{key}"'):
            if isinstance(row.get(key), str):
                return well_formed(row[key])
    return ""


def mentions(path: str | None, input_id: str) -> bool:
    """Whether any row names that input. Claude notes a post as soon as it is queued."""
    return any(_naming(path, input_id))


def follows_a_typed_prompt(path: str | None, offset: int) -> bool:
    """Whether the row there shares its turn with a prompt that a person had queued before it."""
    parent = next(rows.read(path or "", offset), {}).get("parentUuid")
    for _, row in rows.backwards(path, '"parentUuid"', offset):
        if row.get("uuid") == parent and row.get("type") != "attachment":
            return row.get("type") == "user" and row.get("turnOrigin") == "human"
        parent = row.get("parentUuid") if row.get("uuid") == parent else parent
        if parent is None:
            break
    return False


def is_held(path: str | None, input_id: str) -> bool:
    """Whether the inbox keeps that input back for a person to review."""
    found = (row for _, row in _naming(path, input_id))
    return any(str(row.get("content")).startswith("Held peer message") for row in found)


def review_asked_at(path: str | None, input_id: str) -> float | None:
    """When the inbox put that input to the person, as it does in bypass mode."""
    found = (row for _, row in _naming(path, input_id))
    asks = re.compile(r"(?s)Held peer message.*Review it below")
    return next((rows.time_of(row) for row in found if asks.match(str(row.get("content")))), None)


def why_blocked(path: str | None, input_id: str | None) -> str | None:
    """The reason, if a hook other than ours refused that input."""
    for _, row in _naming(path, input_id):
        match row:
            case {"promptSubmitEnding": {"ending": {"reason": str(why)}}}:
                return None if why.startswith("Threadline ") else why
    return None


def is_at_a_turns_end(path: str | None) -> bool:
    """Whether the last rows end a turn. Only a session on screen records that."""
    for _, row in rows.backwards(path, _ANY_ROW):
        if row.get("subtype") == "turn_duration" or row.get("type") in ("user", "assistant"):
            return row.get("subtype") == "turn_duration" or bool(row.get("error"))
    return False


def located(transcript: str | None) -> list[Located]:
    """Derives the config folder from a hook's path, which is CONFIG_DIR/projects/NAME/ID.jsonl."""
    path = Path(transcript or "")
    is_usual = path.parent.parent.name == "projects"
    return [Located(os.path.realpath(path.parents[2]), str(path))] if is_usual else []


def last_answer(path: str | None, ending_with: str = "") -> str | None:
    """The answer to the latest prompt that the model has answered, once it has that ending."""
    answer, answered = Answer(), False
    for offset, row in rows.backwards(path, _ANY_ROW):
        answered = answered or (row.get("type") == "assistant" and not row.get("error"))
        if path and answered and row.get("type") == "user" and "turnOrigin" in row:
            for later in rows.read(path, offset):
                add_to_answer(answer, later)
            break
    return answer.text if answer.text and ends_with(answer, ending_with) else None
