"""Cuts a reviewed file into what the page loads: chunks of its patch, and folded lines."""

import asyncio
import re
from dataclasses import dataclass, field
from itertools import groupby

from pygments.lexer import Lexer

from threadline.features.review import lines
from threadline.features.review.anchors import Lines
from threadline.features.review.models import Review, ReviewFile
from threadline.features.review.store import ReviewStore
from threadline.features.review.versions import Version
from threadline.web import highlight
from threadline.web.rows import Row, add_html, context_rows, rows_of

CHUNK_ROWS = 300


@dataclass
class Fold:
    """Unchanged lines that aren't shown yet, by their new numbers."""

    first: int
    last: int
    shift: int  # What to add for their old numbers.
    size: int  # Of the file.


@dataclass
class Chunk:
    pieces: list[list[Row] | Fold]  # A run of rows is all context or all changes.
    note: str = ""
    others: list[int] = field(default_factory=list)  # The number of rows in each later chunk.


async def chunk(store: ReviewStore, review: Review, file: ReviewFile, number: int) -> Chunk:
    patch, version = store.patch(review.id, file.file), store.new_side(review, file)
    every, text, mixed = await asyncio.to_thread(_read, patch, version)
    start = number * CHUNK_ROWS
    rows, folds = every[start : start + CHUNK_ROWS], _folds(every, len(text))
    add_html(rows, _lexer(file), text, endings=mixed)
    made = Chunk([])
    for _, group in groupby(rows, lambda row: (row.hunk, row.same)):
        run = list(group)
        made.pieces += [folds[run[0].hunk]] if run[0].header and run[0].hunk in folds else []
        made.pieces.append(run)
    if start + CHUNK_ROWS >= len(every) and -1 in folds:
        made.pieces.append(folds[-1])
    if not number:
        later = range(CHUNK_ROWS, len(every), CHUNK_ROWS)
        made.others = [min(CHUNK_ROWS, len(every) - at) for at in later]
        made.note = _note(patch, bool(every))
    return made


async def unfold(
    store: ReviewStore, review: Review, file: ReviewFile, folded: range, wanted: range
) -> Chunk:
    """What takes the place of the folded lines: up to a chunk of those wanted, and the rest."""
    patch, version = store.patch(review.id, file.file), store.new_side(review, file)
    every, text, _ = await asyncio.to_thread(_read, patch, version)
    folds = _folds(every, len(text)).values()
    if not (fold := next((one for one in folds if one.first <= folded.start <= one.last), None)):
        return Chunk([])
    end = min(folded.stop, fold.last + 1)
    first = min(max(wanted.start, folded.start), end)
    stop = max(min(wanted.stop, end, first + CHUNK_ROWS), first)
    rows = context_rows(text, range(first, stop), fold.shift)
    add_html(rows, _lexer(file), text, endings=False)
    above, below = (
        [Fold(one.start, one.stop - 1, fold.shift, fold.size)] if one else []
        for one in (range(folded.start, first), range(stop, end))
    )
    return Chunk([*above, *([rows] if rows else []), *below])


def _lexer(file: ReviewFile) -> Lexer | None:
    return highlight.lexer_for(file.change.path.rpartition("/")[2])


def _read(patch: bytes, version: Version) -> tuple[list[Row], Lines, bool]:
    """The patch's rows, the file's lines if all are known, and whether the rows mix line ends."""
    rows = rows_of(lines.hunks(patch))
    text = {} if version.is_partial else dict(enumerate(map(lines.bare, version.lines()), 1))
    cells = (cell for row in rows for cell in (row.old, row.new) if cell and not cell.no_newline)
    return rows, text, len({cell.line.value.endswith("\r\n") for cell in cells}) > 1


def _folds(rows: list[Row], size: int) -> dict[int, Fold]:
    """The lines above each hunk, by its number, and under -1 those after the last hunk."""
    folds, old, new = {}, 0, 0
    for row in rows:
        if row.new and (number := row.new.line.target_line_no):
            if size and number > new + 1:
                folds[row.hunk] = Fold(new + 1, number - 1, old - new, size)
            new = number
        old = (row.old and row.old.line.source_line_no) or old
    if size > new:
        folds[-1] = Fold(new + 1, size, old - new, size)
    return folds


def _note(patch: bytes, has_lines: bool) -> str:
    if modes := re.search(rb"(?m)^old mode (\d+)\nnew mode (\d+)$", patch):
        return f"The mode changed from {modes[1].decode()} to {modes[2].decode()}."
    if re.search(rb"(?m)^(new file mode|index \S+) 120000$", patch):
        return "A symbolic link."
    return "" if has_lines else "No lines changed."
