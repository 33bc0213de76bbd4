"""Freezes the files of a review, and works out what changed in them since the last round."""

import asyncio
import hashlib
import re
from dataclasses import dataclass
from itertools import compress

from threadline.core.changes import Diff, FileChange
from threadline.core.models import new_id
from threadline.features.review import lines
from threadline.features.review.comparing import Compared, compare
from threadline.features.review.contents import Contents
from threadline.features.review.models import Baseline, Review, ReviewFile
from threadline.features.review.sources import MAX_FILES, MAX_PATCH, folders_first
from threadline.features.review.store import ReviewStore
from threadline.features.review.versions import ABSENT, StandInBudget, Version, has_unknown
from threadline.system.pacing import Paced


@dataclass
class Frozen:
    """A file of a review, with its patch and its new side."""

    file: ReviewFile
    patch: bytes
    version: Version | None
    is_extra: bool = False  # It isn't of the diff, but a change since the last round.

    @property
    def path(self) -> str:
        return self.file.change.path


@dataclass
class _Pair:
    """A file that has changed since the last round."""

    old_path: str
    old: Version
    path: str
    new: Version


async def freeze_files(diff: Diff, patches: list[bytes], contents: Contents) -> list[Frozen]:
    """Takes the files in the order of their changes, and returns them in that of the tree."""
    changes = list(zip(diff.files, patches, strict=True))
    versions = await contents.after(changes)
    files, latest = [], dict[str, Frozen]()
    async for (change, patch), version in Paced(zip(changes, versions, strict=True)):
        files.append(one := _frozen(0, change, patch, version, contents.stamp(change, patch)))
        earlier = latest.pop(change.old_path or change.path, None)
        one.file.base = earlier.file.base if earlier else (lines.blob_id(patch, "old") or "")[:7]
        latest[change.path] = one
    for one in latest.values():
        one.file.final = True
    files.sort(key=lambda one: folders_first(one.path))
    for at, one in enumerate(files):
        one.file.file = at
    return files


def _frozen(
    at: int, change: FileChange, patch: bytes, version: Version | None, stamp: str
) -> Frozen:
    # Git abbreviates ids more or less as a repository grows.
    name = version.id if version else None
    about = f"{change.path}\0{change.old_path}\0{stamp}\0{name}\0".encode()
    digest = hashlib.sha256(about + re.sub(rb"(?m)^index .*", b"", patch)).hexdigest()[:32]
    file = ReviewFile(file=at, change=change, version=name, stamp=stamp, digest=digest)
    return Frozen(file, patch, version)


async def add_recent(
    store: ReviewStore, review: Review, files: list[Frozen], contents: Contents
) -> bool:
    """Adds the changes since the last round to the files. False if they can't be shown.

    A file that can't be compared, as when no round has shown it, counts with its whole change.
    """
    baselines = {one.path: one for one in store.baselines(review.thread)}
    if not baselines:
        return False
    latest = {one.path: one for one in files if one.file.final}
    pairs, shown_whole = [], set()
    async for path, one in Paced(latest.items()):
        was = baselines.pop(path, None)
        if not was and (source := one.file.change.old_path) and source not in latest:
            was = baselines.pop(source, None)
        old = store.version(review.thread, was.version) if was else None
        if was and was.stamp == one.file.stamp and old and one.version:
            pairs.append(_Pair(was.path, old, path, one.version))
            if was.path == path and was.base != one.file.base and not await _starts_at(one, old):
                shown_whole.add(path)  # The diff may reach back to changes that no round has shown.
        elif not was and one.version and _is_new(one, files):
            pairs.append(_Pair(path, ABSENT, path, one.version))  # Git may find it was renamed.
        elif was != Baseline(
            path=path, **one.file.model_dump(include={"version", "stamp", "base"})
        ):
            shown_whole.add(path)
    off_diff = [one for one in baselines.values() if review.scope.covers(one.path)]
    now = await contents.unchanged([one.path for one in off_diff])
    unpatched = []
    async for was in Paced(off_diff):  # These were reverted, or committed.
        old = store.version(review.thread, was.version)
        if old and (new := now[was.path]):
            pairs.append(_Pair(was.path, old, was.path, _with_line_ends_of(old, new)))
        elif change := _change_without_patch(was, now[was.path], contents):
            unpatched.append((change, b"", None))
    compared, unclear = await _compare(pairs)
    shown_whole |= unclear
    if len(compared) > MAX_FILES or sum(len(patch) for _, patch, _ in compared) > MAX_PATCH:
        return False
    # A file that is shown whole comes with the parts that it had under an earlier name.
    shown_whole |= {one.file.change.old_path or "" for one in files if one.path in shown_whole} - {
        *latest
    }
    for one in files:
        one.file.recent = one.path in shown_whole
    async for change, patch, version in Paced((*compared, *unpatched)):
        files.append(
            added := _frozen(
                len(files), change, patch, version, "" if version else new_id("unknown")
            )
        )
        added.file.recent = added.is_extra = True
        if whole := latest.get(change.path):
            added.file.digest = whole.file.digest
    return True


async def _starts_at(one: Frozen, shown: Version) -> bool:
    """Whether the file's diff starts at the text that a round showed, as after `git add`."""
    assert one.version
    return (await asyncio.to_thread(one.version.before, one.patch)).id == shown.id


def _change_without_patch(
    was: Baseline, now: Version | None, contents: Contents
) -> FileChange | None:
    """For a file that has left the diff, and that was or has become binary or large."""
    change = FileChange(path=was.path, status="deleted" if now == ABSENT else "modified")
    return None if contents.stamp(change, b"") == was.stamp else change


def _with_line_ends_of(old: Version, new: Version) -> Version:
    """Git can convert CRLF for a diff, which it hasn't done to a file from the disk."""
    if new.kind != "whole" or b"\r\n" in old.content:
        return new
    return Version(kind="whole", content=new.content.replace(b"\r\n", b"\n"))


def _is_new(one: Frozen, files: list[Frozen]) -> bool:
    """Whether the file was added in one part. A file's parts are next to each other."""
    is_first = one.file.file == 0 or files[one.file.file - 1].path != one.path
    return one.file.change.status == "added" and is_first and one.file.stamp == "100644"


async def _compare(pairs: list[_Pair]) -> tuple[list[tuple[FileChange, bytes, Version]], set[str]]:
    """Each change with its patch and new side, and the paths of which too little is known."""
    pairs = [p async for p in Paced(pairs) if (p.old_path, p.old.id) != (p.path, p.new.id)]
    budget = StandInBudget()
    fits = await asyncio.to_thread(lambda: [budget.allows(one.old, one.new) for one in pairs])
    unclear = {one.path for one, fit in zip(pairs, fits, strict=True) if not fit}
    pairs = list(compress(pairs, fits))

    def text(version: Version, beside: Version) -> bytes:
        partial = version.is_partial
        return lines.encode("".join(version.lines(beside))) if partial else version.content

    def texts() -> tuple[dict[int, bytes], dict[int, bytes]]:
        old = {n: text(one.old, one.new) for n, one in enumerate(pairs) if one.old != ABSENT}
        new = {n: text(one.new, one.old) for n, one in enumerate(pairs) if one.new != ABSENT}
        return old, new

    old, new = await asyncio.to_thread(texts)
    compared = await compare(old, new)
    for n, one in enumerate(pairs):  # Git has nothing to say of a file that only moved.
        if one.old_path != one.path and old.get(n) == new.get(n):
            compared.append(Compared(n, n, b""))
    found = []
    async for result in Paced(compared):
        before, after = (None if n is None else pairs[n] for n in (result.old, result.new))
        change = _change(before, after, result.patch)
        if has_unknown(lines.decode(result.patch)):
            unclear.add(change.path)
        else:
            found.append((change, result.patch, after.new if after else ABSENT))
    return found, unclear


def _change(before: _Pair | None, after: _Pair | None, patch: bytes) -> FileChange:
    if before and after:
        moved = before.old_path != after.path
        change = FileChange(path=after.path, status="renamed" if moved else "modified")
        change.old_path = before.old_path if moved else None
    elif after:
        change = FileChange(path=after.path, status="added")
    else:
        assert before
        change = FileChange(path=before.old_path, status="deleted")
    body = patch.partition(b"\n@@")[2]
    change.additions, change.deletions = body.count(b"\n+"), body.count(b"\n-")
    change.patch_size = len(patch)
    return change
