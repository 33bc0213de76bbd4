"""Identifies lines by their text and context, so that they can be found again after edits."""

import sys
from collections.abc import Mapping
from itertools import takewhile

from pydantic import BaseModel

CONTEXT = 3

Lines = Mapping[int, str]  # By line number, in order. A diff's lines have gaps.


class Anchor(BaseModel, frozen=True):
    """Some consecutive lines, with up to `CONTEXT` lines before and after them."""

    line: int
    text: list[str]
    before: list[str]
    after: list[str]
    # The most context lines that any other copy of the text shares, or -1 if there is no copy.
    # A match must share more, so that a copy isn't taken for the original once that is gone.
    rival: int = -1

    @property
    def end(self) -> int:
        return self.line + len(self.text) - 1

    @property
    def context(self) -> dict[int, str]:
        """The lines before and after, by their offset from the anchor's first line."""
        before = enumerate(self.before, -len(self.before))
        return dict([*before, *enumerate(self.after, len(self.text))])


def anchor(lines: Lines, start: int, end: int) -> Anchor:
    """Raises KeyError unless all of those lines are there."""
    made = Anchor(
        line=start,
        text=[lines[number] for number in range(start, end + 1)],
        before=_contiguous(lines, range(start - 1, start - CONTEXT - 1, -1))[::-1],
        after=_contiguous(lines, range(end + 1, end + CONTEXT + 1)),
    )
    scores = _scores(made, lines)
    rival = max((score for line, score in scores.items() if line != start), default=-1)
    return made.model_copy(update={"rival": rival})


def follow(old: Anchor, lines: Lines) -> Anchor | None:
    """Finds the text in a later version, at any indentation. Repeated text needs its context."""
    if not (scores := _scores(old, lines)):
        return None
    best = max(scores, key=lambda line: (scores[line], -abs(line - old.line)))
    return _at(old, lines, best) if scores[best] > min(old.rival, len(old.context) - 1) else None


def match(old: Anchor, lines: Lines) -> Anchor | None:
    """Finds the text in another view of the same version, where no context line may differ."""

    def agrees(line: int) -> bool:
        return all(lines.get(line + at, text) == text for at, text in context.items())

    context = old.context
    found = sorted(_scores(old, lines), key=lambda line: abs(line - old.line))
    return next((_at(old, lines, line) for line in found if agrees(line)), None)


def _at(old: Anchor, lines: Lines, line: int) -> Anchor:
    return anchor(lines, line, line + len(old.text) - 1)


def _contiguous(lines: Lines, numbers: range) -> list[str]:
    return [lines[number] for number in takewhile(lines.__contains__, numbers)]


def _scores(wanted: Anchor, lines: Lines) -> dict[int, int]:
    """Maps each line at which the text starts to how many context lines match there."""
    numbers, bare = list(lines), [sys.intern(line.strip()) for line in lines.values()]
    by_number, size = dict(zip(numbers, bare, strict=True)), len(wanted.text)
    text = [sys.intern(line.strip()) for line in wanted.text]
    context = [(at, line.strip()) for at, line in wanted.context.items()]
    return {
        start: sum(by_number.get(start + at) == line for at, line in context)
        for i, start in enumerate(numbers)
        if bare[i] == text[0]
        and bare[i : i + size] == text
        and numbers[i + size - 1] < start + size
    }
