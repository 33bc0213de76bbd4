"""Shows the edits that a request for permission asks for as diffs."""

import difflib
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from threadline.core.changes import MAX_FILE_BYTES
from threadline.phrases import plural
from threadline.system.budget import within_budget
from threadline.web import highlight

MAX_REMOVED = 1000  # Lines. A small request can replace a large file.

_KINDS = {"+": "added", "-": "removed", "@": "gap"}


class Edit(NamedTuple):
    path: str
    note: str
    lines: list[tuple[str, Markup]]  # Each with its CSS class.
    additions: int
    deletions: int


def split_edits(tool: str, given: dict[str, Any]) -> tuple[list[Edit], dict[str, Any]]:
    """The edits in a tool's input, and all the rest of the input, so that nothing goes unseen."""
    match tool, given:
        case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            shown = ["file_path", "old_string", "new_string"]
            shown += [] if given.get("replace_all") else ["replace_all"]
            edits = [_compare(path, "", old, new)]
        case "Write", {"file_path": str(path), "content": str(new)}:
            shown, edits = ["file_path", "content"], [_overwrite(path, new)]
        case _, {"changes": [_, *_] as changes} if not tool.startswith("mcp_"):
            edits = list(filter(None, map(_change, changes)))
            shown = ["changes"] if len(edits) == len(changes) else []
        case _:
            shown, edits = [], []
    return edits, {name: value for name, value in given.items() if name not in shown}


def _overwrite(path: str, new: str) -> Edit:
    with suppress(OSError, ValueError):
        if (file := Path(os.path.expanduser(path))).is_absolute() and not file.exists():
            return _compare(path, "a new file", "", new)
        if file.is_absolute() and file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            return _compare(path, "", file.read_bytes().decode(errors="backslashreplace"), new)
    return _compare(path, "replaces the whole file", "", new)


def _change(change: object) -> Edit | None:
    """One file of a request from an ACP agent or from Codex."""
    match change:
        case {"type": "diff", "path": str(path), "newText": str(new), **rest}:
            return _compare(path, "", str(rest.get("oldText") or ""), new)
        case {"path": str(path), "diff": str(text), "kind": {"type": "add"}}:
            return _compare(path, "a new file", "", text)
        case {"path": str(path), "diff": str(text), "kind": {"type": "delete"}}:
            return _compare(path, "is deleted", text, "")
        case {"path": str(path), "diff": str(patch), "kind": {"type": "update", **kind}}:
            note = f"moves to {kind['move_path']}" if kind.get("move_path") else ""
            return _edit(path, note, patch.removesuffix("\n").split("\n"))
    return None


@lru_cache(maxsize=16)
def _compare(path: str, note: str, old: str, new: str) -> Edit:
    if all(text.endswith("\n") for text in (old, new) if text):
        before, after = (text.split("\n")[:-1] for text in (old, new))
    else:  # A line break that only one side ends with shows as an empty line.
        before, after = (text.split("\n") if text else [] for text in (old, new))
    lines = within_budget(lambda: list(difflib.unified_diff(before, after, lineterm=""))[3:])
    if lines is None:
        lines = [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    # The numbers would count from the start of the replaced text, which isn't the file's.
    return _edit(path, note, ["@@" if line.startswith("@@") else line for line in lines])


def _edit(path: str, note: str, lines: list[str]) -> Edit:
    removed = [number for number, line in enumerate(lines) if line.startswith("-")]
    left_out = set(removed[MAX_REMOVED:])
    shown = [
        (_KINDS.get(line[:1], "same"), highlight.html([("", line)]))
        for number, line in enumerate(lines)
        if number not in left_out
    ]
    if left_out:
        words = Markup("and {}").format(plural(len(left_out), "more removed line"))
        shown.insert(min(left_out), ("gap", words))
    return Edit(path, note, shown, sum(line.startswith("+") for line in lines), len(removed))
