"""Knows a few lines by their text and surroundings, and finds them again after edits."""

import sys
from collections.abc import Mapping
from itertools import takewhile

from pydantic import BaseModel

CONTEXT = 3

Lines = Mapping[int, str]  # By number, in order. Those of a diff have gaps.


class Anchor(BaseModel, frozen=True):
    line: int
    text: list[str]
    before: list[str]  # The nearest last.
    after: list[str]
    # So that a twin elsewhere isn't taken for the text once that is gone.
    rival: int = -1  # How many lines of context the best twin has in common with it, if any.

    @property
    def end(self) -> int:
        return self.line + len(self.text) - 1

    @property
    def context(self) -> dict[int, str]:
        """By distance from its first line."""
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
    """The same text in a later version, at any indentation. A twin needs its context too."""
    if not (scores := _scores(old, lines)):
        return None
    best = max(scores, key=lambda line: (scores[line], -abs(line - old.line)))
    return _at(old, lines, best) if scores[best] > min(old.rival, len(old.context) - 1) else None


def match(old: Anchor, lines: Lines) -> Anchor | None:
    """The same text in another view of that version: nothing around it may differ."""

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
    """Where the text starts, and how many lines of its context are there too."""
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
