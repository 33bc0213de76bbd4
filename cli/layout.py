"""Tables, times and paths, laid out for people."""

import os
import re
import shutil
import sys
import time
import unicodedata
from datetime import datetime

import click

from threadline.core.durations import format_duration
from threadline.core.text import printable
from threadline_cli.output import style

Cell = tuple[str, str | None]  # Text and colour.


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def truncate(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    while text and _width(text) >= width:
        text = text[:-1]
    return f"{text}…"


def _single_line(text: str) -> str:
    return re.sub(r"[^\S ]", " ", printable(text[:500]))


def table(headings: list[str], rows: list[list[Cell]]) -> None:
    """Empty columns are left out. On a terminal, the last gives way to keep a row on one line."""
    used = [column for column in range(len(headings)) if any(row[column][0] for row in rows)]
    lines = [[(_single_line(row[column][0]), row[column][1]) for column in used] for row in rows]
    headings = [headings[column] for column in used]
    lines.insert(0, [(heading, None) for heading in headings])
    widths = [max(_width(line[column][0]) for line in lines) for column in range(len(headings) - 1)]
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    room = max(columns - sum(widths) - 2 * len(widths), 12)
    for number, line in enumerate(lines):
        cells = [
            text + " " * (width - _width(text))
            for (text, _), width in zip(line, widths, strict=False)
        ]
        cells.append(truncate(line[-1][0], room))
        styled = (
            style(c, colour, dim=not number) for c, (_, colour) in zip(cells, line, strict=True)
        )
        click.echo("  ".join(styled).rstrip())


def ago(timestamp: str) -> str:
    seconds = time.time() - datetime.fromisoformat(timestamp).timestamp()
    return "now" if seconds < 5 else f"{format_duration(seconds)} ago"


def clock(timestamp: str) -> str:
    moment = datetime.fromisoformat(timestamp).astimezone()
    return (
        f"{moment:%H:%M:%S}" if moment.date() == datetime.now().date() else f"{moment:%b %d %H:%M}"
    )


def short_path(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path.removeprefix(home) if f"{path}/".startswith(f"{home}/") else path
