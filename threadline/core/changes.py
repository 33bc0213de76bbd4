"""Change summaries, and how those of several turns add up."""

import io
import json
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

MAX_LISTED = 100  # Files, in a text for an agent.
MAX_SUMMARISED = 300  # Files, on a receipt or a thread. Only `diff` lists more.
MAX_FILE_BYTES = 2 * 1024 * 1024  # A larger file is known only by its size and time.

# Each file's old and new version, by percent-encoded path: "MODE BLOB", "large STAMP", or None.
FileVersions = dict[str, tuple[str | None, str | None]]


class FileChange(BaseModel):
    path: str
    old_path: str | None = None
    status: Literal["added", "modified", "deleted", "renamed"]
    additions: int = 0
    deletions: int = 0
    binary: bool = False
    too_large: bool = False
    patch_size: int = 0


class Totals(BaseModel):
    total_files: int = 0
    additions: int = 0
    deletions: int = 0
    estimated: bool = False
    overlap: bool = False


class Diff(BaseModel):
    """The changes of a period in which nobody else touched the same files."""

    files: list[FileChange] = []
    ends: FileVersions = {}
    estimated: bool = False
    overlap: bool = False
    beyond_ends: bool = False  # `files` also lists files that no snapshot holds.


class DiffSegment(BaseModel):
    """A stored diff, with its patch."""

    seq: int | None = None  # None until it is stored.
    turn: str | None = None  # None for those that make up the whole thread's changes.
    diff: Diff
    patch: bytes = b""

    def by_file(self) -> list[tuple[FileChange, bytes]]:
        source = io.BytesIO(self.patch)
        return [(file, source.read(file.patch_size)) for file in self.diff.files]


class Snapshot(BaseModel):
    """The state of a folder's files at one moment."""

    tree: str
    at: float
    large: dict[str, str] = {}  # Kept out of the tree, and known by size and time.
    flagged: str | None = None  # Names the store's list of the files that git is told to skip.
    # Other worktrees, by percent-encoded absolute path, each with its commit if that is known.
    worktrees: dict[str, str] | None = None  # None in a snapshot that release 0.1.0 took.
    covered: list[str] = []  # Those worktrees whose files are in the tree.


class Span(BaseModel):
    """The period whose changes are measured: from before a run's first tool to the run's end."""

    id: str
    turn: str | None  # None if a person or a background task started the run.
    at: float = 0
    read_only: bool = False
    base: Snapshot | None = None
    settled: bool = False  # The base snapshot was taken, or was given up.
    tools: bool = False
    ahead_of: str | None = None  # The input that waited for its base.
    overlap: bool = False
    guesses: list[FileChange] = []  # From the tool calls, in case there is no snapshot.
    outside: list[FileChange] = []  # Guesses for files outside the folder, and so any snapshot.


def follow(first: FileVersions, then: FileVersions) -> FileVersions | None:
    """The net change, or None if someone else changed one of the files in between."""
    if any(path in first and first[path][1] != old for path, (old, _) in then.items()):
        return None
    both = first | {path: (first.get(path, pair)[0], pair[1]) for path, pair in then.items()}
    return {path: (old, new) for path, (old, new) in both.items() if old != new}


def joined(segments: list[DiffSegment]) -> list[DiffSegment]:
    """Puts a large diff's segments together again, as one patch that can be applied alone."""
    runs: list[list[DiffSegment]] = []
    names: set[str] = set()  # Of the last run.
    for one in segments:
        if not (
            names and names.isdisjoint(one.diff.ends) and (one.diff.ends or not one.diff.files)
        ):
            runs.append([])
            names.clear()
        runs[-1].append(one)
        names.update(one.diff.ends)
    return [
        DiffSegment(
            diff=Diff(
                files=[file for one in run for file in one.diff.files],
                estimated=any(one.diff.estimated for one in run),
                overlap=any(one.diff.overlap for one in run),
            ),
            patch=b"".join(one.patch for one in run),
        )
        for run in runs
    ]


def by_file(changes: Iterable[FileChange]) -> list[FileChange]:
    """One row for each file, with its changes added up."""
    rows: dict[str, FileChange] = {}
    for change in changes:
        row = change
        moved, replaced = rows.pop(change.old_path or "", None), rows.pop(change.path, None)
        for earlier in filter(None, (replaced, moved)):
            row = row.model_copy()
            row.additions += earlier.additions
            row.deletions += earlier.deletions
            row.binary |= earlier.binary
            row.too_large |= earlier.too_large
            if earlier.status == "deleted":
                row.status = "modified"
            elif row.status != "deleted" and earlier.status != "modified":
                row.status, row.old_path = earlier.status, earlier.old_path
        rows[row.path] = row
    return sorted(rows.values(), key=lambda row: row.path)


def summarise(diffs: list[Diff]) -> tuple[Totals, list[FileChange]]:
    files = by_file(file for diff in diffs for file in diff.files)
    totals = Totals(
        total_files=len(files),
        additions=sum(file.additions for file in files),
        deletions=sum(file.deletions for file in files),
        estimated=any(diff.estimated for diff in diffs),
        overlap=any(diff.overlap for diff in diffs),
    )
    return totals, files


def describe(totals: Totals, files: list[FileChange]) -> str:
    """The summary as text for an agent. File names are quoted, as they may hold line breaks."""
    if not files:
        return "Changes: not tracked." if totals.estimated else "Changes: none."
    count = "1 file" if totals.total_files == 1 else f"{totals.total_files} files"
    marks = " (estimated)" if totals.estimated else ""
    marks += " (others worked there too)" if totals.overlap else ""
    lines = [f"Changes: {count} +{totals.additions} -{totals.deletions}{marks}"]
    for file in files[:MAX_LISTED]:
        name = json.dumps(file.path, ensure_ascii=False)
        lines.append(f"  {file.status} {name} +{file.additions} -{file.deletions}")
    if totals.total_files > MAX_LISTED:
        lines.append(f"  and {totals.total_files - MAX_LISTED} more")
    return "\n".join(lines)


class Checkpoint(BaseModel):
    """A thread's files at the start of a run, or at the end of a turn's run."""

    thread: str
    turn: str | None  # None at a start.
    snapshot: Snapshot
    base: str | None  # Its worktree's at that time.
