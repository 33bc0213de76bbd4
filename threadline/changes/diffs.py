"""Turns files' before and after into counts and patches."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from threadline.changes.snapshots import Snapshots
from threadline.core.changes import Diff, Ends, FileChange

MAX_PATCH = 20 * 1024 * 1024
FORMAT = ("-M", "-z", "--raw", "--numstat", "-p")

_STATUS = {"A": "added", "D": "deleted", "R": "renamed"}


async def render(snapshots: Snapshots, ends: Ends) -> tuple[Diff, bytes]:
    """The diff, and its files' patches one after another."""
    large = {name for name, pair in ends.items() if any(s and s[0] == "l" for s in pair)}
    stored = {name: pair for name, pair in ends.items() if name not in large}
    output = await _compare(snapshots, stored) if stored else b""
    prefix = os.fsencode(os.path.relpath(snapshots.folder, snapshots.top) + "/")
    files, patch = parse(output, prefix)
    for name in sorted(large):
        old, new = ends[name]
        status = "added" if old is None else "deleted" if new is None else "modified"
        files.append(_file(status, [unquote_to_bytes(name)], prefix))
        files[-1].too_large = True
    return Diff(files=files, ends=ends), patch


def parse(output: bytes, prefix: bytes = b"") -> tuple[list[FileChange], bytes]:
    """What git prints with FORMAT."""
    listing, _, patches = output.partition(b"\0\0")
    sections = re.split(rb"(?m)^(?=diff --git )", patches)[1:]
    if len(output) >= MAX_PATCH:
        del sections[-1:]
    files, kept = [], []
    for letter, paths, counts in _rows(listing):
        file = _file(_STATUS.get(letter, "modified"), paths, prefix)
        needed = 2 if letter == "T" else 1  # A file that became a link is deleted, then added.
        own, sections[:needed] = sections[:needed], []
        file.binary = counts[0] == b"-"
        if not file.binary:
            file.additions, file.deletions = map(int, counts)
            file.too_large = len(own) < needed
            kept += [] if file.too_large else own
            file.patch_size = 0 if file.too_large else sum(map(len, own))
        files.append(file)
    return files, b"".join(kept)


async def _compare(snapshots: Snapshots, ends: Ends) -> bytes:
    """Each side gets an index of just these files, so that they can come from different turns."""
    async with snapshots.lock:
        for side, index in enumerate(("before", "after")):
            for name in (index, f"{index}.lock"):
                (snapshots.store / name).unlink(missing_ok=True)
            entries = (
                b"%s\t%s\0" % (entry.encode(), unquote_to_bytes(path))
                for path, pair in ends.items()
                if (entry := pair[side])
            )
            feed = b"".join(entries)
            await snapshots.git("update-index", "-z", "--index-info", feed=feed, index=index)
        before = (await snapshots.git("write-tree", index="before")).decode().strip()
        compare = ["diff-index", "--cached", *FORMAT, before]
        return await snapshots.git(*compare, index="after", limit=MAX_PATCH)


def _rows(listing: bytes) -> Iterator[tuple[str, list[bytes], list[bytes]]]:
    """git lists every file's status and paths, and then every file's counts."""
    fields = iter(listing.split(b"\0") if listing else ())
    named: list[tuple[str, list[bytes]]] = []
    counted = 0
    for field in fields:
        if field.startswith(b":"):
            letter = field.split()[-1][:1].decode()
            named.append((letter, [next(fields) for _ in range(2 if letter == "R" else 1)]))
        else:
            letter, paths = named[counted]
            counted += 1
            for _ in paths if letter == "R" else ():
                next(fields)
            yield letter, paths, field.split(b"\t")[:2]


def _file(status: str, paths: list[bytes], prefix: bytes) -> FileChange:
    *old, new = (path.removeprefix(prefix).decode(errors="backslashreplace") for path in paths)
    return FileChange.model_validate(
        {"path": new, "old_path": next(iter(old), None), "status": status}
    )
