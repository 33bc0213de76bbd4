"""What harnesses print and keep: one JSON object a line."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from threadline.core.text import well_formed
from threadline.core.work import ResumeEntry

Row = dict[str, Any]


def parse(lines: Iterable[bytes]) -> Iterator[Row]:
    """Skips what isn't a JSON object, such as a line torn by a kill."""
    for line in lines:
        row = None
        with suppress(ValueError, RecursionError):
            row = json.loads(line)
        if isinstance(row, dict):
            yield row


def find_transcript(entry: ResumeEntry, pattern: str) -> Path | None:
    """Where it was last seen, or else by a pattern in the harness's folder."""
    if entry.transcript and Path(entry.transcript).is_file():
        return Path(entry.transcript)
    if not (entry.config_dir and entry.session_id):
        return None
    return next(Path(entry.config_dir).glob(pattern), None)


def first_text(arguments: object, names: Iterable[str]) -> str:
    """Of a tool call's arguments, whole."""
    for name in names:
        if isinstance(arguments, dict) and isinstance(value := arguments.get(name), str):
            return well_formed(value)
    return ""
