"""Answers questions about many stored diffs from their outlines, and says which few to read.

A large diff is stored as several segments that have no file in common. A later change then rewrites
only the segments that have its files.
"""

import heapq
from collections.abc import Collection, Mapping

from pydantic import BaseModel

from threadline.core.changes import Diff, Totals

SEGMENT_FILES = 100


class Outline(BaseModel):
    """A diff's files by name alone, and its sums."""

    paths: list[str]
    old_paths: list[str]  # Of the renamed files.
    names: list[str]  # The keys of its `ends`.
    additions: int
    deletions: int
    estimated: bool
    overlap: bool
    beyond_ends: bool

    @classmethod
    def of(cls, diff: Diff) -> "Outline":
        return cls(
            paths=[file.path for file in diff.files],
            old_paths=[file.old_path for file in diff.files if file.old_path],
            names=list(diff.ends),
            additions=sum(file.additions for file in diff.files),
            deletions=sum(file.deletions for file in diff.files),
            estimated=diff.estimated,
            overlap=diff.overlap,
            beyond_ends=diff.beyond_ends,
        )

    @property
    def is_exact(self) -> bool:
        """Whether the diff can be made again from the versions of its files."""
        return not (self.beyond_ends or (self.paths and not self.names))


Outlines = Mapping[int, Outline]  # By their segments' `seq`, in order.


def paths_of(outlines: Outlines) -> set[str]:
    """Each changed file, by its latest name."""
    paths: set[str] = set()
    for one in outlines.values():
        paths.difference_update(one.old_paths)
        paths.update(one.paths)
    return paths


def totals_of(outlines: Outlines) -> Totals:
    return Totals(
        total_files=len(paths_of(outlines)),
        additions=sum(one.additions for one in outlines.values()),
        deletions=sum(one.deletions for one in outlines.values()),
        estimated=any(one.estimated for one in outlines.values()),
        overlap=any(one.overlap for one in outlines.values()),
    )


def first_files(outlines: Outlines, count: int) -> tuple[set[str], list[int]]:
    """The paths that sort first, and the segments that have those files under any name."""
    first = set(heapq.nsmallest(count, paths_of(outlines)))
    wanted, segments = set(first), []
    for seq, one in reversed([*outlines.items()]):
        if not (wanted.isdisjoint(one.paths) and wanted.isdisjoint(one.old_paths)):
            segments.append(seq)
            wanted.update(one.old_paths)
    return first, segments[::-1]


def to_rewrite(outlines: Outlines, names: Collection[str]) -> list[int]:
    """The segments into which a change of those files is netted, if it follows on from them.

    Only the latest segments with no file in common can be rewritten without regard to their order.
    A small change also fills the last segment up, where git can pair its files as renames.
    """
    changed, later, found = set(names), set[str](), list[int]()
    for at, (seq, one) in enumerate(reversed([*outlines.items()])):
        if not (one.is_exact and later.isdisjoint(one.names)):
            break
        has_room = at == 0 and max(len(one.paths), len(changed)) < SEGMENT_FILES
        if has_room or not changed.isdisjoint(one.names):
            found.append(seq)
        later.update(one.names)
    return found[::-1]
