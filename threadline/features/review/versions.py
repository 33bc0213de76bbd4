"""A file's text at one moment: all of it, or as much of it as a patch shows."""

import hashlib
import io
from functools import cached_property
from typing import Literal

from pydantic import BaseModel

from threadline.features.review.lines import (
    blob_id,
    decode,
    encode,
    in_patch,
    readable,
    split_patches,
)
from threadline.features.review.models import Side

MAX_UNKNOWN = 200_000  # A peer's patch can name any line number.

_UNKNOWN = "\0unknown "


class Version(BaseModel, frozen=True):
    """`content` is the whole file or, if the kind is a side, a series of patches to the file."""

    kind: Literal["whole", "absent", "old", "new"]
    content: bytes = b""

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.kind.encode() + self.content).hexdigest()[:32]

    @property
    def is_partial(self) -> bool:
        return self.kind in ("old", "new")

    def shares_base(self, other: "Version") -> bool:
        """Whether both are known from patches to one file, so that what neither shows is alike."""
        base = self.is_partial and other.is_partial and blob_id(self.content, "old")
        return bool(base) and base == blob_id(other.content, "old")

    def lines(self, beside: "Version | None" = None) -> list[str]:
        """The lines, with their ends. One that isn't known, even from `beside`, has a stand-in."""
        if not self.is_partial:
            return io.StringIO(decode(self.content), newline="\n").readlines()
        own = split_patches(self.content)
        other = split_patches(beside.content) if beside and self.shares_base(beside) else []
        size, name = max(_reach(own), _reach(other)), blob_id(self.content, "old")
        base = [f"{_UNKNOWN}{name} {number}\n" for number in range(min(size, MAX_UNKNOWN))]
        known: dict[str, str] = {}
        _replay(other, base, known)
        after = _replay(own, base, known)
        return [known.get(line, line) for line in (base if self.kind == "old" else after)]

    def numbered(self, start: int, end: int) -> dict[int, str]:
        """The known lines of that range, as they can be stored."""
        first = max(start, 1)
        chosen = enumerate(self.lines()[first - 1 : max(end, 0)], first)
        return {number: readable(line) for number, line in chosen if not has_unknown(line)}

    def after(self, patch: bytes) -> "Version":
        """The version that the patch turns this one into."""
        if self.is_partial:
            return Version(kind="new", content=self.content + patch)
        return whole(_across(patch, self.lines(), to="new"))

    def before(self, patch: bytes) -> "Version":
        """The version that the patch turned into this one."""
        if self.is_partial:
            return Version(kind="old", content=patch)
        return whole(_across(patch, self.lines(), to="old"))


ABSENT = Version(kind="absent")


class StandInBudget:
    """Bounds the stand-in lines of all the files that are held in memory together."""

    def __init__(self) -> None:
        self._left = 2 * MAX_UNKNOWN

    def allows(self, *versions: Version) -> bool:
        needed = sum(_reach(split_patches(one.content)) for one in versions if one.is_partial)
        if fits := needed <= self._left:
            self._left -= needed
        return fits


def whole(lines: list[str]) -> Version:
    return Version(kind="whole", content=encode("".join(lines)))


def has_unknown(text: str) -> bool:
    return _UNKNOWN in text


def _reach(series: list[bytes]) -> int:
    """At least as many lines as the patches show the file to have had."""
    reach = removed = 0
    for patch in series:
        shown = in_patch(patch, "old")
        reach, removed = max(reach, max(shown, default=0) + removed), removed + len(shown)
    return reach


def _replay(series: list[bytes], lines: list[str], known: dict[str, str]) -> list[str]:
    """Applies the patches, and enters in `known` the text that they show for each stand-in."""
    for patch in series:
        for number, text in in_patch(patch, "old").items():
            if number <= len(lines) and has_unknown(lines[number - 1]):
                known[lines[number - 1]] = text
        lines = _across(patch, lines, to="new")
    return lines


def _across(patch: bytes, lines: list[str], *, to: Side) -> list[str]:
    """Applies a patch in either direction. The lines that it doesn't show keep their order."""
    shown, made = in_patch(patch, "new" if to == "old" else "old"), in_patch(patch, to)
    untouched = (line for number, line in enumerate(lines, 1) if number not in shown)
    result: list[str] = []
    while line := made.get(len(result) + 1) or next(untouched, None):
        result.append(line)
    return result
