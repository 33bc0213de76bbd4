"""Gathers what the review page shows. A file's lines come in chunks, as they are scrolled to."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from threadline.core.changes import FileChange, summarise
from threadline.features.review import lines
from threadline.features.review.models import Review
from threadline.features.review.store import ReviewStore
from threadline.router.targets import find_thread
from threadline.web import highlight
from threadline.web.rows import Row, add_html, rows_of

CHUNK_ROWS = 300
INITIAL_LINES = 80  # The page fetches the files after this many changed lines on demand.


@dataclass
class Chunk:
    runs: list[list[Row]]  # Each run is all context or all changes.
    note: str
    others: list[int]  # Only in a file's first chunk: the number of rows in each later chunk.


@dataclass
class File:
    index: int
    change: FileChange
    part: str  # Such as "part 1 of 2", if someone else changed the file between turns.
    first: Chunk | None = None


@dataclass
class Folder:
    folders: dict[str, "Folder"] = field(default_factory=dict)
    files: list[File] = field(default_factory=list)


def page_values(store: ReviewStore, review: Review) -> dict[str, Any]:
    files, tree = [], Folder()
    parts, seen = Counter(change.path for change in review.diff.files), Counter[str]()
    left = INITIAL_LINES if review.state == "open" else 0
    for index, change in enumerate(review.diff.files):
        seen[change.path] += 1
        part = f"part {seen[change.path]} of {parts[change.path]}" if parts[change.path] > 1 else ""
        files.append(file := File(index, change, part))
        if left > 0 and change.patch_size:
            file.first = chunk(store, review, index, 0)
            left -= change.additions + change.deletions + 10
        folder = tree
        for name in change.path.split("/")[:-1]:
            folder = folder.folders.setdefault(name, Folder())
        folder.files.append(file)
    return {
        "review": review,
        "thread": find_thread(store, review.thread),
        "round": review.round or store.next_round(review.thread),
        "totals": summarise([review.diff])[0],
        "files": files,
        "tree": _joined(tree),
        "findings": store.findings(review.thread),
    }


def _joined(folder: Folder) -> Folder:
    """Joins each folder that holds nothing but one subfolder with that subfolder, as `a/b`."""
    joined = {}
    for name, inner in folder.folders.items():
        while len(inner.folders) == 1 and not inner.files:
            ((more, inner),) = inner.folders.items()
            name += f"/{more}"
        joined[name] = _joined(inner)
    return Folder(joined, folder.files)


def chunk(store: ReviewStore, review: Review, file: int, number: int) -> Chunk:
    path, patch = review.diff.files[file].path, store.patch(review.id, file)
    every = rows_of(lines.hunks(patch))
    rows = every[number * CHUNK_ROWS : (number + 1) * CHUNK_ROWS]
    now = lines.in_file(find_thread(store, review.thread).local_folder, path)
    cells = (cell for row in every for cell in (row.old, row.new) if cell and not cell.no_newline)
    mixed = len({cell.line.value.endswith("\r\n") for cell in cells}) > 1
    add_html(rows, highlight.lexer_for(path.rpartition("/")[2]), now or {}, endings=mixed)
    runs = [list(run) for _, run in groupby(rows, lambda row: (row.hunk, row.same))]
    if number:
        return Chunk(runs, "", [])
    sizes = [
        min(CHUNK_ROWS, len(every) - start) for start in range(CHUNK_ROWS, len(every), CHUNK_ROWS)
    ]
    return Chunk(runs, _note(patch, bool(every)), sizes)


def _note(patch: bytes, has_lines: bool) -> str:
    if modes := re.search(rb"(?m)^old mode (\d+)\nnew mode (\d+)$", patch):
        return f"The mode changed from {modes[1].decode()} to {modes[2].decode()}."
    if re.search(rb"(?m)^(new file mode|index \S+) 120000$", patch):
        return "A symbolic link."
    return "" if has_lines else "No lines changed."
