"""Turns the old and new versions of files into line counts and patches."""

import io
import re
from collections import deque
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from threadline.changes.snapshots import Snapshots
from threadline.core.changes import Diff, FileChange, FileVersions
from threadline.system.pacing import Paced

MAX_PATCH = 20 * 1024 * 1024
FORMAT = ("-M", "-z", "--raw", "--numstat", "-p")
BATCH_SIZE = 50  # Files whose content is in memory at once.

_HEADER = b"\ndiff --git "
_STATUS = {"A": "added", "D": "deleted", "R": "renamed"}


async def render(snapshots: Snapshots, ends: FileVersions) -> tuple[Diff, bytes]:
    """Returns the diff, and the patches of its files, concatenated in the same order."""
    pairs = Paced(ends.items())
    large = {name async for name, pair in pairs if any(s and s[0] == "l" for s in pair)}
    stored = {name: pair for name, pair in ends.items() if name not in large}
    prefix = snapshots.prefix
    files, patch = await parse(await _compare(snapshots, stored), prefix)
    mixed = await _with_mixed_line_ends(files, patch)
    modified = (name for name, pair in stored.items() if mixed and all(pair))
    names = [name async for name in Paced(modified) if shown_path(name, prefix) in mixed]
    if converted := await _convert_line_ends(snapshots, {name: stored[name] for name in names}):
        files, patch = await parse(await _compare(snapshots, stored | converted), prefix)
    same = {name for name, (old, new) in converted.items() if old == new}
    for name in sorted(large | same):
        old, new = ends[name]
        status = "added" if old is None else "deleted" if new is None else "modified"
        files.append(_file_change(status, [unquote_to_bytes(name)], prefix))
        files[-1].too_large = name in large
    return Diff.model_construct(files=files, ends=ends), patch


async def parse(output: bytes, prefix: bytes = b"") -> tuple[list[FileChange], bytes]:
    """Parses what git prints with FORMAT into the changed files and their concatenated patches."""
    listing, _, patches = output.partition(b"\0\0")
    sections = deque([one async for one in Paced(_sections(patches))])
    if sections and len(output) >= MAX_PATCH:
        sections.pop()
    files, kept = [], []
    async for letter, paths, counts in Paced(_rows(listing)):
        file = _file_change(_STATUS.get(letter, "modified"), paths, prefix)
        needed = 2 if letter == "T" else 1  # A file that became a link is deleted, then added.
        own = [sections.popleft() for _ in range(min(needed, len(sections)))]
        file.binary = counts[0] == b"-"
        if not file.binary:
            file.additions, file.deletions = map(int, counts)
            file.too_large = len(own) < needed
            if not file.too_large:
                kept += own
                file.patch_size = sum(map(len, own))
        files.append(file)
    return files, b"".join(kept)


def shown_path(name: str, prefix: bytes) -> str:
    """A file's `path`, from its key in `ends`."""
    return _display_path(unquote_to_bytes(name), prefix)


def _sections(patches: bytes) -> Iterator[bytes]:
    start = 0 if patches.startswith(_HEADER[1:]) else patches.find(_HEADER) + 1 or len(patches)
    while start < len(patches):
        end = patches.find(_HEADER, start) + 1 or len(patches)
        yield patches[start:end]
        start = end


async def _with_mixed_line_ends(files: list[FileChange], patch: bytes) -> set[str]:
    """The files whose changed lines mix CRLF and LF."""
    found, source = set(), io.BytesIO(patch)
    async for file in Paced(files if b"\r" in patch else ()):
        hunks = source.read(file.patch_size).partition(b"\n@@")[2]
        lines = re.findall(rb"(?m)^[-+].*", hunks)
        if len({line.endswith(b"\r") for line in lines}) > 1:
            found.add(file.path)
    return found


async def _convert_line_ends(snapshots: Snapshots, ends: FileVersions) -> FileVersions:
    """Converts both versions to LF, for the files whose line ends the user's git converts."""
    converted: FileVersions = {}
    names = list(ends)
    for start in range(0, len(names), BATCH_SIZE):
        if chosen := await snapshots.lf_paths(names[start : start + BATCH_SIZE]):
            sides = [side.split() for name in chosen for side in ends[name] if side]
            blobs = await _store_with_lf(snapshots, [blob for _, blob in sides])
            entries = [f"{mode} {blob}" for (mode, _), blob in zip(sides, blobs, strict=True)]
            pairs = zip(entries[::2], entries[1::2], strict=True)
            converted.update(zip(chosen, pairs, strict=True))
    return converted


async def _store_with_lf(snapshots: Snapshots, blobs: list[str]) -> list[str]:
    """Stores a copy of each blob with LF line ends, and returns the ids of the copies."""
    contents = await snapshots.read_blobs(blobs)
    return await snapshots.store_blobs([one.replace(b"\r\n", b"\n") for one in contents])


async def _compare(snapshots: Snapshots, ends: FileVersions) -> bytes:
    """Runs git's diff. Each side gets its own index, since files can come from different turns."""
    if not ends:
        return b""
    async with snapshots.lock:
        for side, index in enumerate(("before", "after")):
            for name in (index, f"{index}.lock"):
                (snapshots.store / name).unlink(missing_ok=True)
            entries = [
                b"%s\t%s\0" % (entry.encode(), unquote_to_bytes(path))
                async for path, pair in Paced(ends.items())
                if (entry := pair[side])
            ]
            stdin = b"".join(entries)
            await snapshots.git("update-index", "-z", "--index-info", stdin=stdin, index=index)
        before = (await snapshots.git("write-tree", index="before")).decode().strip()
        compare = ["diff-index", "--cached", *FORMAT, before]
        return await snapshots.git(*compare, index="after", limit=MAX_PATCH)


def _rows(listing: bytes) -> Iterator[tuple[str, list[bytes], list[bytes]]]:
    """Yields each file's status, paths and counts. Git lists all statuses, and then all counts."""
    fields, counts_start = listing.split(b"\0") if listing else [], 0
    while counts_start < len(fields) and fields[counts_start].startswith(b":"):
        counts_start += 3 if b" R" in fields[counts_start] else 2
    statuses, counts = iter(fields[:counts_start]), iter(fields[counts_start:])
    for field in counts:
        letter = next(statuses).split()[-1][:1].decode()
        paths = [next(statuses) for _ in range(2 if letter == "R" else 1)]
        if letter == "R":  # The counts of a rename are followed by both paths again.
            paths = [next(counts), next(counts)]
        yield letter, paths, field.split(b"\t")[:2]


def _display_path(path: bytes, prefix: bytes) -> str:
    return path.removeprefix(prefix).decode(errors="backslashreplace")


def _file_change(status: str, paths: list[bytes], prefix: bytes) -> FileChange:
    *old, new = (_display_path(path, prefix) for path in paths)
    return FileChange(path=new, old_path=old[0] if old else None, status=status)
