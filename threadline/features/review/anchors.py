"""The lines that a finding is about, and how they are quoted."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from operator import eq, sub

from pydantic import BaseModel

CONTEXT = 3
QUOTED_LINES = 20
QUOTED_WIDTH = 240

Lines = Mapping[int, str]  # By line number, in order. A diff's lines have gaps.


class Anchor(BaseModel, frozen=True):
    """Some consecutive lines, with up to `CONTEXT` lines before and after them."""

    line: int
    text: list[str]
    before: list[str]
    after: list[str]
    rival: int = 0  # Earlier versions stored -1 if the file had no other copy of the text.

    @property
    def end(self) -> int:
        return self.line + len(self.text) - 1


def anchor(lines: Lines, start: int, end: int) -> Anchor:
    """Raises KeyError unless all of those lines are there."""
    return Anchor(
        line=start,
        text=[lines[number] for number in range(start, end + 1)],
        before=_contiguous(lines, range(start - 1, start - CONTEXT - 1, -1))[::-1],
        after=_contiguous(lines, range(end + 1, end + CONTEXT + 1)),
    )


def _contiguous(lines: Lines, numbers: range) -> list[str]:
    return [lines[number] for number in takewhile(lines.__contains__, numbers)]


def indented_alike(old: Anchor, new: Anchor) -> bool:
    """Whether the lines kept their indentation, or were shifted with the line above them.

    In Python or YAML, a shift of the lines alone can be the whole fix.
    """

    def indents(one: Anchor) -> list[int]:
        above = [line for line in one.before if line.strip()][-1:] or ["top"]
        code = [line.expandtabs() for line in (*above, *one.text) if line.strip()]
        return [len(line) - len(line.lstrip()) for line in code]

    return old.text == new.text or len(set(map(sub, indents(old), indents(new)))) == 1


def quote(text: list[str], beside: list[str] | None = None) -> list[str]:
    """Shortens the lines, so that their first difference from those `beside` them still shows."""
    other = beside or []
    alike = _alike(text, other)
    first = alike - CONTEXT if alike >= QUOTED_LINES else 0
    kept = [
        _shorten(line, other[at] if at < len(other) else "")
        for at, line in enumerate(text[first : first + QUOTED_LINES], first)
    ]
    return [*(["…"] if first else []), *kept, *(["…"] if text[first + QUOTED_LINES :] else [])]


def _alike(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of their common start."""
    return sum(takewhile(bool, map(eq, one, other)))


def _shorten(line: str, other: str) -> str:
    start = window_start(line, other, QUOTED_WIDTH)
    end = start + QUOTED_WIDTH
    return ("…" if start else "") + line[start:end] + ("…" if line[end:] else "")


def window_start(line: str, other: str, width: int) -> int:
    """Where to start showing `width` characters of two lines, so that they don't look the same."""
    if line == other or max(len(line), len(other)) <= width:
        return 0
    alike = _alike(line, other)
    return alike - 40 if alike > width - 40 else 0
