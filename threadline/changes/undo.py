"""Takes changes back in a folder, from the versions of its files in the snapshot store."""

import os
import stat
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from threadline.changes.git import GitError
from threadline.changes.landing import in_the_way
from threadline.changes.snapshots import Snapshots, decoded, stamp
from threadline.core.changes import FileVersions
from threadline.core.errors import ThreadlineError
from threadline.core.text import listed
from threadline.system.pacing import Paced
from threadline.system.scratch import directory

MAX_READ_BYTES = 64 * 1024 * 1024
LINK, EXECUTABLE, PLAIN = "120000", "100755", "100644"


class File(NamedTuple):
    mode: str
    content: bytes


_UNREADABLE = File("", b"")  # Equal to no stored version.


class Overlap(Exception):
    """A later edit touches what would be taken back."""


async def plan(snapshots: Snapshots, periods: list[FileVersions]) -> FileVersions:
    """Each file's present version, and its version without the periods' changes. Writes no file."""
    periods = [await _with_large_files(snapshots, ends) async for ends in Paced(periods)]
    stored, root = await _read_versions(snapshots, periods), os.fsencode(snapshots.top)
    now = {name: _on_disk(root, name) async for name in Paced(chain(*periods))}
    wanted, overlaps = dict(now), set()
    async for ends in Paced(reversed(periods)):
        for name, (before, after) in ends.items():
            try:
                wanted[name] = await _without(
                    snapshots, stored[before], stored[after], wanted[name]
                )
            except Overlap:
                overlaps.add(name)
    changed = {name: file async for name, file in Paced(wanted.items()) if file != now[name]}
    if found := [*map(unquote_to_bytes, overlaps), *await _obstacles(root, changed)]:
        raise _overlap(found)
    files = [file async for name in Paced(changed) for file in (now[name], changed[name])]
    versions = await _store_versions(snapshots, files)
    return dict(zip(changed, zip(versions[::2], versions[1::2], strict=True), strict=True))


async def apply(snapshots: Snapshots, ends: FileVersions, umask: int) -> None:
    """Gives each file its second version. Safe to repeat after a crash."""
    stored, root = await _read_versions(snapshots, [ends]), os.fsencode(top := snapshots.top)
    now = {name: _on_disk(root, name) async for name in Paced(ends)}
    wanted = ((name, stored[new]) for name, (_, new) in ends.items())
    due = {name: file async for name, file in Paced(wanted) if file != now[name]}
    if edited := [name async for name in Paced(due) if now[name] != stored[ends[name][0]]]:
        raise _overlap([*map(unquote_to_bytes, edited)])
    try:
        await _write_all(snapshots, top, due, umask)
    except OSError as error:
        with suppress(OSError):
            written = [name async for name in Paced(due) if _on_disk(root, name) != now[name]]
            await _write_all(snapshots, top, {name: now[name] for name in written}, umask)
        why = f"{listed([error.filename or top])} can't be written: {error.strerror}."
        raise ThreadlineError("not_writable", f"{why} Fix that, and try again.") from None


async def bring_back(snapshots: Snapshots, ends: FileVersions, top: str, umask: int) -> None:
    """Gives each file under `top` its first version, whatever it holds now."""
    _require_copies([name for name, (before, _) in ends.items() if _is_large(before)])
    old = {name: (before, None) for name, (before, _) in ends.items()}
    stored = await _read_versions(snapshots, [{**old}])
    await _write_all(snapshots, top, {name: stored[pair[0]] for name, pair in old.items()}, umask)


async def _with_large_files(snapshots: Snapshots, ends: FileVersions) -> FileVersions:
    """Stores the large files that are still as the period left them, so that they can go."""
    root, found = os.fsencode(snapshots.top), dict(ends)
    for name, (before, after) in ends.items():
        file = _on_disk(root, name) if _is_large(after) else None
        if file and file.mode and (now := snapshots.stat(name)) and after == f"large {stamp(now)}":
            found[name] = before, (await _store_versions(snapshots, [file]))[0]
    _require_copies([name for name, pair in found.items() if any(map(_is_large, pair))])
    return found


def _require_copies(missing: list[str]) -> None:
    if missing:
        names = listed(sorted(map(unquote_to_bytes, missing)))
        why = f"No copy is kept of a file that is over 2 MiB or unreadable: {names}."
        raise ThreadlineError("not_exact", f"{why} Nothing was changed.")


async def _without(
    snapshots: Snapshots, before: File | None, after: File | None, now: File | None
) -> File | None:
    """The file as it is now, without the change from `before` to `after`."""
    if now in (after, before):
        return before
    if not (before and after and now) or {before.mode, after.mode, now.mode} - {PLAIN, EXECUTABLE}:
        same_content = after and now and now.mode and now.content == after.content
        if before is None and same_content and not snapshots.file_mode:
            return None
        raise Overlap
    mode = now.mode if before.mode == after.mode else before.mode
    if now.content in (after.content, before.content):
        return File(mode, before.content)
    if before.content == after.content:
        return File(mode, now.content)
    with directory() as scratch:
        paths = [f"{scratch}/{name}" for name in ("now", "after", "before")]
        for path, file in zip(paths, (now, after, before), strict=True):
            Path(path).write_bytes(file.content)
        try:
            return File(mode, await snapshots.git("merge-file", "--stdout", "--quiet", *paths))
        except GitError:  # The same lines, or a binary file.
            raise Overlap from None


async def _obstacles(root: bytes, changed: dict[str, File | None]) -> list[bytes]:
    """The files that others have put where a file must be written, or a folder made."""
    ours = {unquote_to_bytes(name) async for name in Paced(changed)}
    folded = {path.lower() for path in ours}  # On macOS, a file answers to its name in any case.
    found = []
    async for name in Paced(name for name, file in changed.items() if file):
        for path in in_the_way(root, own := unquote_to_bytes(name)):
            removed = path in ours or (path.lower() in folded and not _has_that_case(root, path))
            found += [] if path == own or removed else [path]
    return found


def _has_that_case(root: bytes, path: bytes) -> bool:
    folder, name = os.path.split(os.path.join(root, path))
    return not os.path.lexists(os.path.join(folder, name.swapcase())) or name in os.listdir(folder)


def _on_disk(root: bytes, name: str) -> File | None:
    if in_the_way(root, relative := unquote_to_bytes(name)) != [relative]:
        return None
    try:
        if not _has_that_case(root, relative):
            return None
        if stat.S_ISLNK((found := os.lstat(path := os.path.join(root, relative))).st_mode):
            return File(LINK, os.readlink(path))
        if stat.S_ISREG(found.st_mode) and found.st_size <= MAX_READ_BYTES:
            with open(path, "rb") as file:
                return File(EXECUTABLE if found.st_mode & stat.S_IXUSR else PLAIN, file.read())
    except OSError:
        pass
    return _UNREADABLE


async def _write_all(
    snapshots: Snapshots, top: str, files: dict[str, File | None], umask: int
) -> None:
    own = Path(top, os.path.relpath(snapshots.folder, snapshots.top))
    removed = (decoded(name) for name, file in files.items() if file is None)
    async for inside, names in Paced(groupby(removed, os.path.dirname)):
        parent = Path(top, inside)
        async for name in Paced(names if parent.resolve() == parent else ()):
            if os.path.islink(path := os.path.join(top, name)) or os.path.isfile(path):
                os.unlink(path)
        with suppress(OSError):  # Ends at the first folder that holds something else.
            for folder in (one for one in (parent, *parent.parents) if own in one.parents):
                folder.rmdir()
    private = snapshots.private_files()
    async for name, file in Paced(files.items()):
        if file:
            _write(Path(top, decoded(name)), file, umask | (0o077 if name in private else 0))


def _write(path: Path, file: File, umask: int) -> None:
    """Replaces the file at once. An existing file keeps its permissions, but for the x bits."""
    for folder in [folder for folder in reversed(path.parents) if not os.path.lexists(folder)]:
        folder.mkdir()
        folder.chmod(0o777 & ~umask)
    if path.is_dir() and not path.is_symlink():
        for inner, _, _ in os.walk(path, topdown=False):
            os.rmdir(inner)
    (draft := path.with_name(".threadline-undo")).unlink(missing_ok=True)
    if file.mode == LINK:
        os.symlink(file.content, draft)
    else:
        known = path.is_file() and not path.is_symlink()
        mode = stat.S_IMODE(path.stat().st_mode) if known else 0o666 & ~umask
        if bool(mode & stat.S_IXUSR) != (file.mode == EXECUTABLE):
            mode = mode | (mode & 0o444) >> 2 if file.mode == EXECUTABLE else mode & ~0o111
        draft.touch(0o600)
        draft.write_bytes(file.content)
        draft.chmod(mode)
    draft.replace(path)


async def _read_versions(
    snapshots: Snapshots, periods: list[FileVersions]
) -> dict[str | None, File | None]:
    pairs = Paced(pair for ends in periods for pair in ends.values())
    versions = {one: one.split() async for pair in pairs for one in pair if one}
    try:
        contents = await snapshots.read_blobs([blob for _, blob in versions.values()])
    except GitError:  # The store is gone, or lacks a file.
        why = "The copies of the files from that time have been dropped"
        cause = "(changes.max_store_mb, or age)"
        raise ThreadlineError("too_old", f"{why} {cause}. Nothing was changed.") from None
    files = Paced(zip(versions, contents, strict=True))
    return {None: None, **{one: File(versions[one][0], content) async for one, content in files}}


async def _store_versions(snapshots: Snapshots, files: list[File | None]) -> list[str | None]:
    blobs = iter(await snapshots.store_blobs([file.content for file in files if file]))
    return [file and f"{file.mode} {next(blobs)}" async for file in Paced(files)]


def _is_large(version: str | None) -> bool:
    return bool(version and version.startswith("large"))


def _overlap(paths: list[bytes]) -> ThreadlineError:
    why = f"Later edits overlap those changes, in: {listed(sorted(set(paths)))}."
    return ThreadlineError("overlap", f"{why} Nothing was changed.")
