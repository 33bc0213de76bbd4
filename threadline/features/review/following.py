"""Follows lines from one version of a file to the next, into other files too.

Git's diff knows no moves, and of two functions with the same body it may pair either with either.
So a line that occurs once before and once after is taken as itself, wherever it is, and brings
its unchanged neighbours along. Git's diff pairs the rest. Lines are compared without their
indentation, and positions count from 0.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice, takewhile
from typing import NamedTuple

NEAR = 6  # Lines. Those that are this close before and after have stayed together.
MAX_GAP = 200  # How many new lines are searched for an edited one, or may split a range.
MIN_MOVED = 20  # The letters and digits that a line needs to count as moved by itself, as in git.

Position = tuple[str, int]  # A path, and a line in it.


class Found(NamedTuple):
    path: str
    start: int
    stop: int
    same: bool


@dataclass
class Files:
    """The files as they are now, and their new lines, to which code can have moved."""

    lines: dict[str, list[str]] = field(default_factory=dict)
    arrivals: dict[str, list[Position]] = field(default_factory=lambda: defaultdict(list))

    def add(self, path: str, lines: list[str], added: Container[str]) -> None:
        self.lines[path] = lines
        for at, line in enumerate(lines):
            if line in added:
                self.arrivals[line].append((path, at))


class Links:
    """Pairs the old lines of a file with the lines that they are now."""

    def __init__(
        self,
        old: list[str],
        path: str,
        new: list[str],
        others: Files,
        unchanged: Mapping[int, int],
        repeated: Container[int] = (),
    ) -> None:
        """`unchanged` is from git's diff. `repeated` are old lines that may have unseen copies."""
        self._old, self._path, self._files = old, path, others.lines | {path: new}
        self._links: dict[int, Position] = {}
        self._taken: set[Position] = set()
        self._unchanged = unchanged
        before, after = Counter(old), Counter(new)
        places = {line: at for at, line in enumerate(new)}
        for at, line in enumerate(old):
            if before[line] == 1 and _weight(line) and at not in repeated:
                if after[line] == 1:
                    self._link(at, (path, places[line]))
                elif not after[line] and len(arrived := others.arrivals.get(line, [])) == 1:
                    self._link(at, arrived[0])
        # A line belongs first to its own paragraph, and to what is above it, such as its function.
        for reach in (self._next_line, self._past_edits, self._past_blanks):
            for step in (1, -1):
                for at in range(len(old))[::step]:
                    if at in self._links and 0 <= at + step < len(old):
                        reach(at, step)
        for at, to in unchanged.items():
            self._link(at, (path, to))

    @property
    def found_any(self) -> bool:
        return bool(self._links)

    def follow(self, start: int, stop: int) -> Found | None:
        """Where those lines are now, or what took their place. None if nothing did."""
        if stop > len(self._old):  # They are past what a patch could tell of the file.
            return None
        chosen = range(start, stop)
        linked = [at for at in chosen if at in self._links and not self._is_coincidence(at)]
        group = max(self._groups(linked), key=self._group_weight, default=[])
        # Lines that turn up far away and alone, while their place has an edit of them, are a copy.
        if group and self._left_neighbours(group, chosen) and (edit := self._edit_of(start, stop)):
            path, found = edit
        elif group and (self._group_weight(group) or not self._group_weight(chosen)):
            path, found = self._around(group, start, stop)
        elif replacement := self._edit_of(start, stop) or self._rewrite_of(start, stop):
            path, found = replacement
        else:
            return None
        same = self._files[path][found.start : found.stop] == self._old[start:stop]
        return Found(path, found.start, found.stop, same)

    def _link(self, at: int, to: Position) -> None:
        if at not in self._links and self._is_free(to):
            self._links[at] = to
            self._taken.add(to)

    def _is_free(self, position: Position) -> bool:
        return 0 <= position[1] < len(self._files[position[0]]) and position not in self._taken

    def _next_line(self, at: int, step: int) -> None:
        if self._old[at + step]:
            self._past_blanks(at, step)

    def _past_blanks(self, at: int, step: int) -> None:
        path, to = self._links[at][0], self._links[at][1] + step
        if self._is_free((path, to)) and self._files[path][to] == self._old[at + step]:
            self._link(at + step, (path, to))

    def _past_edits(self, at: int, step: int) -> None:
        """Links the nearest equal lines in the rest of the paragraph."""
        path, to = self._links[at]
        new, ahead = self._files[path], range(step, step * (NEAR + 1), step)

        def is_open(n: int) -> bool:
            return 0 <= n < len(self._old) and n not in self._links and bool(self._old[n])

        if not (before := list(takewhile(is_open, (at + n for n in ahead)))):
            return
        after = takewhile(lambda n: self._is_free((path, n)) and new[n], (to + n for n in ahead))
        equal = [(a, b) for b in after for a in before if self._old[a] == new[b]]
        if equal:
            a, b = min(equal, key=lambda pair: step * sum(pair))
            self._link(a, (path, b))

    def _is_coincidence(self, at: int) -> bool:
        """A short line, such as `return None`, may vanish here and be written anew there."""
        return _weight(self._old[at]) < MIN_MOVED and self._left_neighbours([at], range(at, at + 1))

    def _left_neighbours(self, group: list[int], chosen: range) -> bool:
        """Whether the group has moved, and none of the lines around the chosen ones came along."""
        (path, first), (_, last) = self._links[group[0]], self._links[group[-1]]
        if (path, first) == (self._path, self._unchanged.get(group[0])):
            return False
        near = (n for n in range(chosen.start - NEAR, chosen.stop + NEAR) if n not in chosen)
        others = (self._links[n] for n in near if n in self._links and _weight(self._old[n]))
        return not any(there == path and first - NEAR <= n <= last + NEAR for there, n in others)

    def _groups(self, linked: list[int]) -> list[list[int]]:
        """Splits the lines into those that are still together, each in their new order."""
        groups: list[list[int]] = []
        last = ("", 0)
        for at in sorted(linked, key=self._links.__getitem__):
            path, to = self._links[at]
            between = range(last[1] + 1, to)
            # Code that was there before stands between them, and not only new lines.
            others = (n for n in between if (path, n) in self._taken and self._files[path][n])
            if path != last[0] or len(between) > MAX_GAP or len(list(others)) > NEAR:
                groups.append([])
            groups[-1].append(at)
            last = path, to
        return groups

    def _group_weight(self, group: Iterable[int]) -> int:
        return sum(_weight(self._old[at]) for at in group)

    def _around(self, group: list[int], start: int, stop: int) -> tuple[str, range]:
        """The group's lines, and the new lines beside them that stand for its edited ends."""
        (path, first), (_, last) = self._links[group[0]], self._links[group[-1]]
        first -= len(self._free((path, first), -1, min(group) - start))
        last += len(self._free((path, last), 1, stop - 1 - max(group)))
        return path, range(first, last + 1)

    def _free(self, beside: Position, step: int, most: int) -> list[int]:
        """The new lines that are next to a position, in order."""
        path, at = beside
        numbers = range(at + step, at + step * (most + 1), step)
        return sorted(takewhile(lambda number: self._is_free((path, number)), numbers))

    def _neighbour(self, numbers: range) -> int:
        """The nearest line that is linked and not blank, or the place past the file's edge."""
        found = (at for at in numbers if at in self._links and self._old[at])
        return next(found, numbers.stop)

    def _neighbours(self, start: int, stop: int) -> tuple[int, int, Position, Position]:
        """The old lines above and below the range, and where they are now."""
        above = self._neighbour(range(start - 1, -1, -1))
        below = self._neighbour(range(stop, len(self._old)))
        top = self._links.get(above, (self._path, -1))
        bottom = self._links.get(below, (self._path, len(self._files[self._path])))
        return above, below, top, bottom

    def _edit_of(self, start: int, stop: int) -> tuple[str, range] | None:
        """Looks for similar lines among the new ones that are next to the old neighbours."""
        above, below, top, bottom = self._neighbours(start, stop)
        probe = max(range(start, stop), key=lambda at: _weight(self._old[at]))
        for (path, edge), step, distance in ((top, 1, probe - above), (bottom, -1, below - probe)):
            gap = self._gap((path, edge), step)
            like = self._most_like(self._old[probe], path, gap, edge + step * distance)
            if like is not None:
                first = max(like - (probe - start), min(gap))
                return path, range(first, min(like + stop - probe, max(gap) + 1))
        return None

    def _rewrite_of(self, start: int, stop: int) -> tuple[str, range] | None:
        """The new lines that fill all the space between the old neighbours."""
        above, below, top, bottom = self._neighbours(start, stop)
        gap = self._gap(top, 1)
        if not gap or top[0] != bottom[0] or gap != self._gap(bottom, -1):
            return None
        # Leave out as many lines as the range did.
        before = sum(map(bool, self._old[above + 1 : start]))
        after = sum(map(bool, self._old[stop:below]))
        gap = gap[before : max(len(gap) - after, 0)] or gap
        return top[0], range(gap[0], gap[-1] + 1)

    def _gap(self, beside: Position, step: int) -> list[int]:
        """The new lines from a position to the next old one, in order, without the blank ones."""
        path, at = beside
        lines = self._files[path]
        numbers = (n for n in range(at + step, len(lines) if step > 0 else -1, step) if lines[n])
        return sorted(islice(takewhile(lambda n: (path, n) not in self._taken, numbers), MAX_GAP))

    def _most_like(self, line: str, path: str, gap: list[int], expected: int) -> int | None:
        nearest_first = sorted(gap, key=lambda at: abs(at - expected))
        texts, line = [self._files[path][at][:200] for at in nearest_first], line[:200]
        longer = [text for text in texts if _weight(line) and text.startswith(line)]
        like = [line] if line in texts else longer or get_close_matches(line, texts, 1)
        return nearest_first[texts.index(like[0])] if like else None


def _weight(line: str) -> int:
    """How many letters and digits the start of the line has."""
    return len(re.sub(r"\W+", "", line[:200]))
