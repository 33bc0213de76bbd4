"""Cuts a diff into the segments in which it is stored, and nets a new one into those."""

from contextlib import suppress
from itertools import zip_longest

from threadline.changes.diffs import render, shown_path
from threadline.changes.snapshots import Snapshots
from threadline.core import outlines
from threadline.core.changes import Diff, DiffSegment, FileVersions, follow
from threadline.core.errors import ThreadlineError
from threadline.system.pacing import Paced


async def split(whole: DiffSegment, prefix: bytes = b"") -> list[DiffSegment]:
    """At least one segment. Each has the versions of its own files, whose paths lack `prefix`."""
    files, size = whole.diff.files, outlines.SEGMENT_FILES
    if len(files) <= size:
        return [whole]
    versions: dict[str | None, FileVersions] = {}
    async for name, pair in Paced(whole.diff.ends.items()):
        versions.setdefault(shown_path(name, prefix), {})[name] = pair
    segments, start = [], 0
    async for first in Paced(range(0, len(files), size)):
        own, ends = files[first : first + size], FileVersions()
        for file in own:
            ends |= versions.pop(file.old_path, {}) | versions.pop(file.path, {})
        end = start + sum(file.patch_size for file in own)
        diff = whole.diff.model_copy(update={"files": own, "ends": ends})
        segments.append(DiffSegment(turn=whole.turn, diff=diff, patch=whole.patch[start:end]))
        start = end
    for unlisted in versions.values():
        segments[-1].diff.ends |= unlisted
    return segments


async def netted(
    snapshots: Snapshots, earlier: list[DiffSegment], new: Diff
) -> list[DiffSegment] | None:
    """Segments that replace the earlier ones with the net change. None if they can't be netted."""
    first = {name: pair for one in earlier for name, pair in one.diff.ends.items()}
    if not earlier or (ends := follow(first, new.ends)) is None:
        return None
    with suppress(ThreadlineError, OSError):
        diff, patch = await render(snapshots, ends)
        diff.estimated = new.estimated or any(one.diff.estimated for one in earlier)
        diff.overlap = new.overlap or any(one.diff.overlap for one in earlier)
        made = await split(DiffSegment(diff=diff, patch=patch), snapshots.prefix)
        empty = DiffSegment(diff=Diff())
        return [
            (one or empty).model_copy(update={"seq": old and old.seq})
            for one, old in zip_longest(made, earlier)
        ]
    return None
