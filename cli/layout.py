"""Tables, times and paths, laid out for people."""

import re
import shutil
import sys
import time
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from itertools import zip_longest

import click

from threadline.core.durations import format_duration
from threadline.core.text import printable
from threadline_cli.output import style

Cell = str | tuple[str, str | None]  # Text, or text and its colour.


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def truncate(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    while text and _width(text) >= width:
        text = text[:-1]
    return f"{text}…"


def wrap(line: str, width: int) -> list[str]:
    """Breaks a line where a terminal of that width would."""
    rows, used = [""], 0
    for character in line.expandtabs():
        if (used := used + _width(character)) > width:
            rows, used = [*rows, ""], _width(character)
        rows[-1] += character
    return rows


def _single_line(text: str) -> str:
    return re.sub(r"[^\S ]", " ", printable(text[:500]))


def table(headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Prints a table, without its empty columns. On a terminal, the last is cut to fit."""
    cells = [[(c, None) if isinstance(c, str) else c for c in row] for row in [headings, *rows]]
    columns = [column for column in zip(*cells, strict=True) if any(text for text, _ in column[1:])]
    widths = [max(_width(_single_line(text)) for text, _ in column) for column in columns[:-1]]
    screen = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    room = max(screen - sum(widths) - 2 * len(widths), 12)
    for number, row in enumerate(zip(*columns, strict=True)):
        styled = []
        for (text, colour), width in zip_longest(row, widths):
            text = _single_line(text)
            text = truncate(text, room) if width is None else text + " " * (width - _width(text))
            styled.append(style(text, colour, dim=number == 0))
        click.echo("  ".join(styled).rstrip())


def ago(timestamp: str) -> str:
    seconds = time.time() - datetime.fromisoformat(timestamp).timestamp()
    return "now" if seconds < 5 else f"{format_duration(seconds)} ago"


def clock(timestamp: str) -> str:
    moment = datetime.fromisoformat(timestamp).astimezone()
    return moment.strftime("%H:%M:%S" if moment.date() == datetime.now().date() else "%b %d %H:%M")
