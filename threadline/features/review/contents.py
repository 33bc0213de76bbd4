"""Finds the whole text of reviewed files: the very text whose id a file's patch names."""

import asyncio
import hashlib
import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from threadline.changes.git import GitError, git, split_nul
from threadline.changes.snapshots import Snapshots, stamp
from threadline.core.changes import MAX_FILE_BYTES, FileChange
from threadline.core.models import Thread, new_id
from threadline.features.review import lines
from threadline.features.review.models import Scope
from threadline.features.review.versions import ABSENT, Version, whole

MAX_TOTAL_BYTES = 20 * 1024 * 1024


def on_disk(folder: str | None, path: str) -> Version | None:
    """None for a peer's, binary, large or unreadable file. Follows no link out of the folder."""
    if folder is None:
        return None
    file = Path(folder, path)
    if not os.path.lexists(file):
        return None if "\\x" in path else ABSENT  # An escaped, non-UTF-8 name can't be looked up.
    with suppress(OSError):
        if file.is_symlink():
            return Version(kind="whole", content=os.fsencode(os.readlink(file)))
        if file.is_dir() and not (file / ".git").exists():
            return ABSENT
        inside = file.resolve().is_relative_to(os.path.realpath(folder))
        if inside and file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            return _text(file.read_bytes())
    return None


def _text(content: bytes) -> Version | None:
    return None if b"\0" in content[:8000] else Version(kind="whole", content=content)


class Contents:
    """Reads the files for one review, up to `MAX_TOTAL_BYTES` in all."""

    def __init__(self, thread: Thread, scope: Scope, home: str) -> None:
        self.folder, self._staged = thread.local_folder, scope.source == "staged"
        self._left, self._index = MAX_TOTAL_BYTES, dict[str, str]()
        self._repositories = [(self.folder, dict[str, str]())] if self.folder else []
        if self.folder and scope.source == "thread":
            store = Snapshots(Path(home), thread.profile.folder).store
            self._repositories.insert(0, (home, {"GIT_DIR": str(store)}))

    async def after(self, files: list[tuple[FileChange, bytes]]) -> list[Version | None]:
        """Each file as its patch leaves it, or None if it has no patch. Give parts oldest first."""
        if self._staged and self.folder:
            rows = split_nul(await git("ls-files", "--stage", "-z", cwd=self.folder, slow=True))
            for about, _, path in (row.partition(b"\t") for row in rows):
                self._index[path.decode(errors="backslashreplace")] = about.split()[1].decode()
        found = await asyncio.to_thread(lambda: [self._at_hand(*file) for file in files])
        names = {
            at: lines.blob_id(patch, "new") or self._index.get(change.path, "")
            for at, (change, patch) in enumerate(files)
            if patch and not found[at]
        }
        blobs = await self._blobs(names.values())
        found = [one or blobs.get(names.get(at, "")) for at, one in enumerate(found)]
        return await asyncio.to_thread(self._from_patches, files, found)

    def _from_patches(
        self, files: list[tuple[FileChange, bytes]], found: list[Version | None]
    ) -> list[Version | None]:
        """Fills in what only patches tell, as of a peer's file, which has a part for each turn."""
        earlier: dict[str, tuple[Version, str | None]] = {}  # By path, with git's id.
        for at, (change, patch) in enumerate(files):
            last, name = earlier.pop(change.old_path or change.path, (None, None))
            if not patch:
                continue
            version, base = found[at], lines.blob_id(patch, "old")
            if not version and last and (not base or (name or "")[:7] == base[:7]):
                version = self._counted(last.after(patch))
            found[at] = version = version or Version(kind="new", content=patch)
            earlier[change.path] = version, lines.blob_id(patch, "new") or name
        return found

    async def unchanged(self, paths: list[str]) -> dict[str, Version | None]:
        """Files that the diff doesn't list, as its source has them."""
        if not self._staged:
            return await asyncio.to_thread(
                lambda: {path: self._counted(on_disk(self.folder, path)) for path in paths}
            )
        blobs = await self._blobs(self._index.get(path, "") for path in paths)
        return {p: blobs.get(self._index[p]) if p in self._index else ABSENT for p in paths}

    def stamp(self, change: FileChange, patch: bytes) -> str:
        """What tells two versions apart, besides their text. If that isn't known, they differ."""
        if patch or change.status == "deleted":
            return lines.new_mode(patch)
        with suppress(OSError):
            if self.folder:
                return self._index.get(change.path) or stamp(Path(self.folder, change.path).lstat())
        return new_id("unknown")

    def _at_hand(self, change: FileChange, patch: bytes) -> Version | None:
        """The version, if it takes no git to find it."""
        if not patch:
            return None
        if change.status == "deleted":
            return ABSENT
        name = lines.blob_id(patch, "new") or self._index.get(change.path)
        if self._left > 0 and (file := on_disk(self.folder, change.path)) and file is not ABSENT:
            for content in (file.content, file.content.replace(b"\r\n", b"\n")):
                if name is None or _has_id(content, name):  # No id: the file has only moved.
                    return self._counted(Version(kind="whole", content=content))
        if b"\nnew file mode " in patch:
            return whole(list(lines.in_patch(patch, "new").values()))
        return None

    def _counted(self, version: Version | None) -> Version | None:
        return version if version and self._fits(len(version.content)) else None

    def _fits(self, size: int) -> bool:
        if size > min(self._left, MAX_FILE_BYTES):
            return False
        self._left -= size
        return True

    async def _blobs(self, names: Iterable[str]) -> dict[str, Version | None]:
        wanted, found = dict.fromkeys(filter(None, names)), dict[str, Version | None]()
        for cwd, env in self._repositories:
            if missing := [name for name in wanted if name not in found]:
                with suppress(GitError):  # The store was dropped, or the folder is no repository.
                    found |= await self._read(missing, cwd, env)
        return found

    async def _read(
        self, names: list[str], cwd: str, env: dict[str, str]
    ) -> dict[str, Version | None]:
        async def cat_file(option: str, names: Iterable[str]) -> bytes:
            return await git("cat-file", option, cwd=cwd, env=env, stdin="\n".join(names).encode())

        rows = (await cat_file("--batch-check=%(objecttype) %(objectsize)", names)).splitlines()
        sizes = {
            name: int(size)
            for name, (kind, size) in zip(names, map(bytes.split, rows), strict=True)
            if kind == b"blob" and self._fits(int(size))
        }
        source, found = io.BytesIO(await cat_file("--batch=", sizes)), {}
        for name, size in sizes.items():
            found[name] = _text(source.read(size + 2)[1:-1])  # A newline is on either side.
        return found


def _has_id(content: bytes, name: str) -> bool:
    blob = b"blob %d\0%s" % (len(content), content)
    return any(hashlib.new(kind, blob).hexdigest().startswith(name) for kind in ("sha1", "sha256"))
