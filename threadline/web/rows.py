"""Turns a file's patch into rows of an old and a new line, for the split and unified views."""

import re
from dataclasses import dataclass
from itertools import groupby, takewhile, zip_longest

from markupsafe import Markup
from pygments.lexer import Lexer
from unidiff.patch import Hunk, Line

from threadline.features.review.anchors import Lines, window_start
from threadline.features.review.lines import bare, readable
from threadline.system.budget import within_budget
from threadline.web import highlight

MAX_LINE_LENGTH = 10_000
MAX_PRECEDING = 200


@dataclass
class Cell:
    """One side of a row."""

    line: Line
    no_newline: bool  # The line ends the file, without a newline.
    skipped: int = 0  # The characters before those that are shown, of a very long line.
    html: Markup | None = None

    @property
    def text(self) -> str:
        return bare(self.line.value)

    @property
    def hidden(self) -> int:
        return max(len(self.text) - self.skipped - MAX_LINE_LENGTH, 0)


@dataclass
class Row:
    hunk: int
    old: Cell | None
    new: Cell | None
    header: str | None = None  # Only on the first row of a hunk.

    @property
    def same(self) -> bool:
        return bool(self.old and self.old.line.is_context)


def rows_of(hunks: list[Hunk]) -> list[Row]:
    rows: list[Row] = []
    for number, hunk in enumerate(hunks):
        first, after = len(rows), [*hunk[1:], None]
        cells = [
            Cell(line, no_newline=bool(following and following.line_type == "\\"))
            for line, following in zip(hunk, after, strict=True)
            if line.line_type != "\\"
        ]
        for _, group in groupby(cells, lambda cell: cell.line.is_context):
            run = list(group)
            old = (cell for cell in run if not cell.line.is_added)
            new = (cell for cell in run if not cell.line.is_removed)
            rows += [Row(number, *pair) for pair in zip_longest(old, new)]
        old_span = f"{hunk.source_start},{hunk.source_length}"
        new_span = f"{hunk.target_start},{hunk.target_length}"
        rows[first].header = f"@@ -{old_span} +{new_span} @@ {readable(hunk.section_header)}"
    return rows


def context_rows(file: Lines, numbers: range, shift: int) -> list[Row]:
    """Rows for lines that no hunk has. Their old numbers are `shift` higher."""
    unchanged = (Line(file[n], " ", source_line_no=n + shift, target_line_no=n) for n in numbers)
    return [Row(0, Cell(line, False), Cell(line, False)) for line in unchanged]


def add_html(rows: list[Row], lexer: Lexer | None, file: Lines, *, endings: bool) -> None:
    """Sets each cell's HTML. `file` is the whole new side. `endings` shows carriage returns."""

    for row in rows:
        if row.old and row.new:
            start = window_start(row.old.line.value, row.new.line.value, MAX_LINE_LENGTH)
            row.old.skipped = row.new.skipped = start

    def text(cell: Cell) -> str:
        whole = cell.line.value.removesuffix("\n") if endings else cell.text
        return whole[cell.skipped : cell.skipped + MAX_LINE_LENGTH]

    def lex(lexer: Lexer | None) -> dict[int, highlight.Spans]:
        found: dict[int, highlight.Spans] = {}
        for _, group in groupby(rows, lambda row: row.hunk):
            hunk = list(group)
            old, new = [row.old for row in hunk if row.old], [row.new for row in hunk if row.new]
            lead = _preceding_lines(new, file)
            for cells in (old, new):
                spans = highlight.tokenize([*lead, *map(text, cells)], lexer)[len(lead) :]
                found.update(zip(map(id, cells), spans, strict=True))
        return found

    spans = within_budget(lambda: lex(lexer)) or lex(None)
    for row in rows:
        marks = range(0), range(0)
        if row.old and row.new and not row.same:
            marks = _difference(text(row.old), text(row.new))
        for cell, marked in zip((row.old, row.new), marks, strict=True):
            if cell:
                cell.html = highlight.html(spans[id(cell)], marked)


def _preceding_lines(cells: list[Cell], file: Lines) -> list[str]:
    """The lines from the last top-level line to the hunk, which may start inside a string."""
    first = cells[0].line.target_line_no if cells else None
    if not first or any(file.get(first + at) != cell.text for at, cell in enumerate(cells[:6])):
        return []
    for start in range(first - 1, max(first - MAX_PRECEDING, 0), -1):
        if start == 1 or (not file[start - 1] and re.match(r"[a-z@/]", file[start])):
            return [file[number][:MAX_LINE_LENGTH] for number in range(start, first)]
    return []


def _difference(old: str, new: str) -> tuple[range, range]:
    """Where each line differs from the other, in whole words, if the two are mostly alike."""
    words = [re.findall(r"\w+|.", line) for line in (old, new)]
    start = _common(*words)
    end = _common(*(line[len(start) :][::-1] for line in words))
    if len("".join(start + end).strip()) * 3 < max(len(old.strip()), len(new.strip())):
        return range(0), range(0)
    head, tail = len("".join(start)), len("".join(end))
    return range(head, len(old) - tail), range(head, len(new) - tail)


def _common(one: list[str], other: list[str]) -> list[str]:
    return [a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]
