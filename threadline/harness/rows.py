"""Parses what agents print and record: one JSON object, called a row, on each line."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from threadline.core.text import well_formed
from threadline.core.work import ResumeEntry
from threadline.system.pacing import with_pauses

Row = dict[str, Any]

# Searching a block holds the interpreter's lock, which a thread gives up only to read the next.
BLOCK_BYTES = 64 * 1024


def parse_one(line: bytes | str) -> Row | None:
    """Returns None for anything but a JSON object, such as a line torn by a kill."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None


def parse(lines: Iterable[bytes]) -> Iterator[Row]:
    return (row for row in map(parse_one, lines) if row is not None)


def read(path: str | Path, offset: int = 0, *, containing: bytes = b"") -> Iterator[Row]:
    """Yields a file's rows from that byte on. Only lines that contain the text are parsed."""
    with open(path, "rb") as file:
        file.seek(offset)
        yield from parse(line for line in with_pauses(file) if containing in line)


def backwards(
    path: str | Path | None, containing: str, before: int | None = None
) -> Iterator[tuple[int, Row]]:
    """Yields the rows that hold the text, last first, with their offsets. No file has no rows."""
    with suppress(FileNotFoundError), open(path or "", "rb") as file:
        end, needle = file.seek(0, os.SEEK_END) if before is None else before, containing.encode()
        for start, block in with_pauses(_blocks_before(file.fileno(), end)):
            at = len(block)
            while (hit := block.rfind(needle, 0, at)) >= 0:
                at = block.rfind(b"\n", 0, hit) + 1
                if row := parse_one(block[at : block.find(b"\n", hit) + 1 or None]):
                    yield start + at, row


def _blocks_before(file: int, end: int) -> Iterator[tuple[int, bytes]]:
    while end > 0:
        end, block = _lines_before(file, end)
        yield end, block


def _lines_before(file: int, end: int) -> tuple[int, bytes]:
    """About a block of whole lines that end there, and where they start."""
    size = BLOCK_BYTES
    while True:
        start = max(end - size, 0)
        block = os.pread(file, end - start, start)
        cut = block.find(b"\n", 0, -1) + 1 if start else 0
        if cut or not start:
            return start + cut, block[cut:]
        size *= 2


def find(path: str | Path, text: str) -> int | None:
    """Where the text first is in the file."""
    with open(path, "rb") as file:
        while block := file.read(BLOCK_BYTES) + file.readline():
            if (hit := block.find(text.encode())) >= 0:
                return file.tell() - len(block) + hit
    return None


def at_path(value: object, path: str | None) -> Any:
    """The value under keys that are given with dots between them. None if any is missing."""
    for key in path.split(".") if path else [""]:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def time_of(row: Row) -> float | None:
    with suppress(KeyError, TypeError, ValueError):
        return datetime.fromisoformat(row["timestamp"]).timestamp()
    return None


def find_transcript(entry: ResumeEntry, pattern: str) -> str | None:
    """Looks where the transcript was last seen, and then for the glob in the config folder."""
    if entry.transcript and Path(entry.transcript).is_file():
        return entry.transcript
    if not (entry.config_dir and entry.session_id):
        return None
    return next(map(str, Path(entry.config_dir).glob(pattern)), None)


def text_of_blocks(content: object) -> str:
    """A tool's result, which is text or a list of blocks. An image is only named."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    blocks = (block for block in content if isinstance(block, dict))
    return "\n".join(str(block.get("text", f"[{block.get('type')}]")) for block in blocks)


def main_argument(arguments: object, names: Iterable[str]) -> str:
    """What says most about a tool call: one of the named arguments, or else all of them."""
    if (text := first_text(arguments, names)) or not arguments:
        return text
    return well_formed(json.dumps(arguments, ensure_ascii=False))


def first_text(arguments: object, names: Iterable[str]) -> str:
    """The first of the named arguments of a tool call that is a string."""
    for name in names:
        if isinstance(arguments, dict) and isinstance(value := arguments.get(name), str):
            return well_formed(value)
    return ""
