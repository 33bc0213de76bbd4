"""Shows the edits that a request for permission asks for as diffs."""

import difflib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from threadline.core.changes import MAX_FILE_BYTES
from threadline.system.budget import within_budget
from threadline.web import highlight

_KINDS = {"+": "added", "-": "removed", "@": "gap"}


class Edit(NamedTuple):
    path: str
    note: str
    lines: list[tuple[str, Markup]]  # Each with its CSS class.

    @property
    def additions(self) -> int:
        return sum(kind == "added" for kind, _ in self.lines)

    @property
    def deletions(self) -> int:
        return sum(kind == "removed" for kind, _ in self.lines)


def split_edits(tool: str, given: dict[str, Any]) -> tuple[list[Edit], dict[str, Any]]:
    """The edits in a tool's input, and all the rest of the input, so that nothing goes unseen."""
    match tool, given:
        case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            shown = ["file_path", "old_string", "new_string"]
            shown += [] if given.get("replace_all") else ["replace_all"]
            edits = [Edit(path, "", _diff(old, new))]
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
        if not (file := Path(path)).exists():
            return Edit(path, "a new file", _diff("", new))
        if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            return Edit(path, "", _diff(file.read_bytes().decode(errors="backslashreplace"), new))
    return Edit(path, "replaces the whole file", _diff("", new))


def _change(change: object) -> Edit | None:
    """One file of a request from an ACP agent or from Codex."""
    match change:
        case {"type": "diff", "path": str(path), "newText": str(new), **rest}:
            return Edit(path, "", _diff(str(rest.get("oldText") or ""), new))
        case {"path": str(path), "diff": str(text), "kind": {"type": "add"}}:
            return Edit(path, "a new file", _diff("", text))
        case {"path": str(path), "diff": str(text), "kind": {"type": "delete"}}:
            return Edit(path, "is deleted", _diff(text, ""))
        case {"path": str(path), "diff": str(patch), "kind": {"type": "update", **kind}}:
            note = f"moves to {kind['move_path']}" if kind.get("move_path") else ""
            return Edit(path, note, _marked(patch.removesuffix("\n").split("\n")))
    return None


@lru_cache(maxsize=16)
def _diff(old: str, new: str) -> list[tuple[str, Markup]]:
    if all(text.endswith("\n") for text in (old, new) if text):
        before, after = (text.split("\n")[:-1] for text in (old, new))
    else:  # A line break that only one side ends with shows as an empty line.
        before, after = (text.split("\n") if text else [] for text in (old, new))
    lines = within_budget(lambda: list(difflib.unified_diff(before, after, lineterm=""))[3:])
    if lines is None:
        lines = [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    # The numbers would count from the start of the replaced text, which isn't the file's.
    return _marked(["@@" if line.startswith("@@") else line for line in lines])


def _marked(lines: list[str]) -> list[tuple[str, Markup]]:
    return [(_KINDS.get(line[:1], "same"), highlight.html([("", line)])) for line in lines]
