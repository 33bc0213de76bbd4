"""Snapshots of a folder, in a git store of our own. The user's repository is only ever read.

The user's git says which files there are. Their content is stored without the user's
configuration, which can name programs to run.
"""

import asyncio
import functools
import hashlib
import io
import os
import shutil
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import quote_from_bytes, unquote_to_bytes

from threadline.changes.git import GitError, GitTimeout, config_args, git, join_nul, split_nul
from threadline.changes.linked import is_linked, worktrees_of
from threadline.changes.listing import Listing, by_repository, find_top, lf_paths, tracks_file_mode
from threadline.changes.state import StateFolders
from threadline.core.changes import MAX_FILE_BYTES, FileVersions, Snapshot
from threadline.core.config import Changes
from threadline.core.errors import ThreadlineError
from threadline.system.pacing import Paced

MAX_NEW_BYTES = 1024**3
SNAPSHOT_TIMEOUT = 120
RETRY_INTERVAL = 600  # Seconds before a folder that was too large or too slow is tried again.

_CONFIG = """\
[core]
repositoryformatversion = 0
compression = 1
fsync = none
quotePath = false
[gc]
auto = 0
"""
_NO_CONVERSIONS = "* -text -filter -ident -working-tree-encoding !diff !eol\n"

FindState = Callable[[], StateFolders]


class FolderTooLarge(Exception):
    """The folder is past the limits of `[changes]`."""


class Snapshots:
    """Takes and compares one folder's snapshots. As in git, paths start at its root, `top`."""

    def __init__(self, home: Path, folder: str) -> None:
        self.folder = self.top = os.path.realpath(folder)
        self.store = home / "snapshots" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        self.file_mode = True  # Whether the x bit counts.
        self.lock = asyncio.Lock()
        self._state = StateFolders.of(home, os.environ)
        self._tree: str | None = None  # The id of the tree that the index holds.
        self._synced: bytes | None = None  # The digest of the listing that the index follows.
        self._unindexed: set[bytes] = set()  # Listed, but too large, missing, or not a file.
        self._flagged: str | None = None
        self._repositories: set[bytes] = set()
        self._retry_at = 0.0
        self._located: tuple[int, int] | None = None  # `.git` as `locate` last found it, if usual.

    @property
    def prefix(self) -> bytes:
        """What a path from `top` has in front of the same path from the folder."""
        return os.fsencode(os.path.relpath(self.folder, self.top) + "/")

    async def take(
        self,
        limits: Changes,
        state: FindState = StateFolders,
        wanted: Callable[[], object] = lambda: True,
    ) -> Snapshot | None:
        """Takes a snapshot, if it is still `wanted` when those ahead of it have been taken.

        Returns None if it isn't, or if the folder is too large or git fails.
        The state files in the places that `state` finds stay out of this and all later snapshots.
        """
        async with self.lock:
            attempts = 2 if wanted() and time.monotonic() >= self._retry_at else 0
            for _ in range(attempts):
                try:
                    async with asyncio.timeout(SNAPSHOT_TIMEOUT):
                        return await self._take(limits, state)
                except (FolderTooLarge, TimeoutError, GitTimeout):
                    self._retry_at = time.monotonic() + RETRY_INTERVAL
                    await self.discard()
                    break
                except (ThreadlineError, OSError):
                    await self.discard()  # The store is a cache, so a new one repairs any damage.
        return None

    async def peek(self, limits: Changes, state: FindState = StateFolders) -> Snapshot | None:
        """Like `take`, in the middle of a run. A failure keeps the store, with the run's start."""
        async with self.lock:
            with suppress(FolderTooLarge, ThreadlineError, TimeoutError, OSError):
                async with asyncio.timeout(SNAPSHOT_TIMEOUT):
                    return await self._take(limits, state)
        return None

    async def between(self, old: Snapshot, new: Snapshot) -> FileVersions:
        """The changed files. `new` must be fresh, as the disk tells deleted from hidden files."""
        sides: dict[str, list[str | None]] = {}
        if old.tree != new.tree:
            found = split_nul(await self.git("diff-tree", "-r", "-z", old.tree, new.tree))
            async for info, path in Paced(zip(found[::2], found[1::2], strict=True)):
                *modes, before, after, _ = info[1:].decode().split()
                pairs = zip(modes, (before, after), strict=True)
                sides[quote_from_bytes(path)] = [f"{m} {b}" if int(m) else None for m, b in pairs]
        for side, snapshot in enumerate((old, new)):
            for name, known_by in snapshot.large.items():
                sides.setdefault(name, [None, None])[side] = f"large {known_by}"
        missing = [name for name, (_, after) in sides.items() if after is None]
        existing = self._existing_files(map(unquote_to_bytes, missing))
        hidden = {quote_from_bytes(path) async for path, _ in existing}
        if missing and old.flagged != new.flagged:
            hidden |= self._flagged_in(new)
        return {
            name: (before, after)
            async for name, (before, after) in Paced(sides.items())
            if before != after and name not in hidden
        }

    async def contains(self, snapshot: Snapshot, paths: list[str]) -> list[str]:
        """Which of these paths, relative to the folder, are in the snapshot."""
        names = {os.path.relpath(os.path.join(self.folder, path), self.top): path for path in paths}
        listing = ("--literal-pathspecs", "ls-tree", "-z", "--name-only", snapshot.tree, "--")
        found = map(os.fsdecode, split_nul(await self.git(*listing, *names)))
        return [names[name] for name in found if name in names]

    def private_files(self) -> set[str]:
        """The files that only their owner could read, in any snapshot. Git doesn't store that."""
        listed = self.store / "private"
        return set(
            map(quote_from_bytes, split_nul(listed.read_bytes() if listed.exists() else b""))
        )

    def stat(self, name: str) -> os.stat_result | None:
        with suppress(OSError):
            return os.lstat(os.path.join(os.fsencode(self.top), unquote_to_bytes(name)))
        return None

    async def spurious_changes(self, ends: FileVersions, old: Snapshot, new: Snapshot) -> set[str]:
        """The files that only became visible to git, or came or went with a whole worktree.

        An edit to such a file is missed, since there is no earlier version to compare with.
        """
        added = {name for name, (before, _) in ends.items() if before is None}
        found = added & self._flagged_in(old) if old.flagged != new.flagged else set()
        moved = {before for before, after in ends.values() if after is None}
        new_rules = any(name == ".gitignore" or name.endswith("/.gitignore") for name in ends)
        async for name in Paced(added):
            older = (info := self.stat(name)) and info.st_ctime < old.at
            if older and ends[name][1] not in moved:
                found.update([name] if new_rules or not self._may_have_moved(name, old.at) else [])
        if old.worktrees is not None:
            whole = set(old.covered) ^ set(new.covered)
            roots = tuple(encoded(os.path.relpath(decoded(path), self.top)) + "/" for path in whole)
            found.update(name for name in ends if name.startswith(roots))
        return found

    async def lf_paths(self, names: list[str]) -> list[str]:
        """The files whose line ends the user's git turns into LF before it compares."""
        found, paths = [], [*map(unquote_to_bytes, names)]
        for root, group in by_repository(self._repositories, paths).items():
            if root in self._repositories:
                location = os.path.join(self.top, os.fsdecode(root))
                inside = await lf_paths(location, [path.removeprefix(root) for path in group])
                found += [quote_from_bytes(root + path) for path in inside]
        return found

    async def read_blobs(self, blobs: list[str]) -> list[bytes]:
        """Raises `GitError` if the store lacks any of the files."""
        command = ("cat-file", "--batch=%(objectsize)")
        source, contents = io.BytesIO(await self.git(*command, stdin="\n".join(blobs).encode())), []
        async for _ in Paced(blobs):
            if not (size := source.readline().strip()).isdigit():
                raise GitError("the store no longer has a file of the snapshot")
            if len(content := source.read(int(size) + 1)) <= int(size):
                raise ThreadlineError("not_exact", "Over 256 MiB of files have changed.")
            contents.append(content[:-1])
        return contents

    async def store_blobs(self, contents: list[bytes]) -> list[str]:
        """Adds files to the store, and returns their ids."""
        command = b"blob\nmark :1\ndata %d\n%s\nget-mark :1\n"
        commands = [command % (len(one), one) async for one in Paced(contents)]
        return (await self.git("fast-import", "--quiet", stdin=b"".join(commands))).decode().split()

    async def discard(self) -> None:
        self._tree = self._synced = None
        await asyncio.to_thread(shutil.rmtree, self.store, ignore_errors=True)

    async def git(
        self, *args: str, stdin: bytes = b"", index: str = "index", limit: int = 2**28
    ) -> bytes:
        env = {
            "GIT_DIR": str(self.store),
            "GIT_WORK_TREE": self.top,
            "GIT_INDEX_FILE": str(self.store / index),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        return await git(*args, cwd=self.top, env=env, stdin=stdin, limit=limit, slow=True)

    async def locate(self) -> str | None:
        """Sets `top` and `file_mode`. Returns the root of the repository, if there is one."""
        self._located, entry = None, self._git_entry()
        top, file_mode = await asyncio.gather(find_top(self.folder), tracks_file_mode(self.folder))
        if self._synced and (top or self.folder) != self.top:
            await self.discard()  # The store's paths start at another root.
        self.top, self.file_mode = top or self.folder, file_mode or not top
        self._located = entry if top == self.folder and file_mode else None
        return top

    def _git_entry(self) -> tuple[int, int] | None:
        with suppress(OSError):
            found = os.stat(os.path.join(self.folder, ".git"))
            return found.st_ino, found.st_ctime_ns
        return None

    async def _root_and_file_mode(self) -> tuple[str | None, bool]:
        return await self.locate(), self.file_mode

    async def _take(self, limits: Changes, state: FindState) -> Snapshot:
        self._state |= state()
        # The root and core.fileMode rarely change, and that matters only if a file has changed
        # too. So they are assumed to be as before, and then checked.
        assumed = self._located is not None and self._located == self._git_entry()
        before = (self.top, True) if assumed else await self._root_and_file_mode()
        top, file_mode = before
        if not (self._synced and self.store.exists()):
            self._create_store()
        os.utime(self.store)
        at = self.store.stat().st_mtime  # By the clock that stamps the files.
        (self.store / "index.lock").unlink(missing_ok=True)  # Left by a git that was killed.
        listing = Listing(self.top, self._state.within(self.top, self.folder))
        compare = (*config_args(f"core.fileMode={file_mode}"), "diff-files", "-z", "--name-only")
        try:
            _, changed, worktrees = await asyncio.gather(
                listing.read(self.folder, self.store, repository=bool(top)),
                self.git(*compare),
                worktrees_of(top),
            )
        except GitError:
            if assumed and await self._root_and_file_mode() != before:
                return await self._take(limits, state)
            raise
        is_as_before = not (changed or self._unindexed) and listing.digest() == self._synced
        if assumed and not is_as_before and await self._root_and_file_mode() != before:
            return await self._take(limits, state)
        self._repositories = listing.repositories
        large = await self._sync(listing, set(split_nul(changed)), file_mode, limits)
        self._tree = self._tree or (await self.git("write-tree")).decode().strip()
        covered = [*filter(is_linked, map(listing.location, sorted(listing.repositories - {b""})))]
        worktrees = dict.fromkeys(covered, "") | worktrees
        return Snapshot(
            tree=self._tree,
            at=at,
            large=large,
            flagged=self._flagged,
            worktrees={encoded(path): commit for path, commit in worktrees.items()},
            covered=[*map(encoded, covered)],
        )

    async def _sync(
        self, listing: Listing, changed: set[bytes], file_mode: bool, limits: Changes
    ) -> dict[str, str]:
        """Updates our index to match the listed files. Returns the stamps of the large files."""
        digest, synced, self._synced = listing.digest(), self._synced, None
        new, gone = self._unindexed, set[bytes]()
        if digest != synced:
            indexed = set(split_nul(await self.git("ls-files", "-z")))
            visible, flagged = await listing.files()
            new, gone = visible - indexed, indexed - visible
            self._flagged = self._store_path_list(flagged)
        paths = sorted(new | (changed - gone))
        if len(paths) > limits.max_files:
            raise FolderTooLarge
        kept, large = await self._split_by_size(paths)
        self._unindexed = set(paths).difference(kept)
        gone |= self._unindexed & changed
        if kept or gone:
            self._tree = None
        if gone:
            await self.git("update-index", "-z", "--force-remove", "--stdin", stdin=join_nul(gone))
        for root, group in by_repository(listing.repositories, kept).items():
            tracked = await tracks_file_mode(listing.location(root)) if root else file_mode
            overrides = config_args(f"core.fileMode={tracked}")
            if len(group) > 500:  # Many files go much faster into one pack than an object each.
                overrides += config_args("core.bigFileThreshold=0")
            update = ["update-index", "-z", "--add", "--remove", "--replace", "--stdin"]
            await self.git(*overrides, *update, stdin=join_nul(group))
        self._synced = digest
        return large

    async def _split_by_size(self, paths: list[bytes]) -> tuple[list[bytes], dict[str, str]]:
        """Returns the paths to index, and a size:time stamp for each large or unreadable file."""
        kept, large, size, private = [], {}, 0, []
        async for path, found in self._existing_files(paths):
            readable = os.access(os.path.join(os.fsencode(self.top), path), os.R_OK)
            if stat.S_ISREG(found.st_mode) and (found.st_size > MAX_FILE_BYTES or not readable):
                large[quote_from_bytes(path)] = stamp(found)
            else:
                kept.append(path)
                size += found.st_size
                private += [] if found.st_mode & 0o044 else [path]
        if private:
            with open(self.store / "private", "ab") as file:
                file.write(join_nul(private))
        if size > MAX_NEW_BYTES:
            raise FolderTooLarge
        return kept, large

    async def _existing_files(
        self, paths: Iterable[bytes]
    ) -> AsyncIterator[tuple[bytes, os.stat_result]]:
        """Yields the paths that are a file or a link on disk, and aren't below a linked folder."""
        top, resolve = os.fsencode(self.top), functools.cache(os.path.realpath)
        async for path in Paced(paths):
            folder = os.path.dirname(location := os.path.join(top, path))
            with suppress(OSError):
                kind = stat.S_IFMT((found := os.lstat(location)).st_mode)
                if kind in (stat.S_IFREG, stat.S_IFLNK) and resolve(folder) == folder:
                    yield path, found

    def _store_path_list(self, paths: list[bytes]) -> str | None:
        """Saves paths to a file and returns its name. They can be too many for the database."""
        if not paths:
            return None
        name = hashlib.sha1(content := join_nul(paths)).hexdigest()
        (self.store / "lists" / name).write_bytes(content)
        return name

    def _flagged_in(self, snapshot: Snapshot) -> set[str]:
        name = snapshot.flagged
        content = (self.store / "lists" / name).read_bytes() if name else b""
        return set(map(quote_from_bytes, split_nul(content)))

    def _may_have_moved(self, name: str, since: float) -> bool:
        """Whether a folder above the file changed. Renaming a folder keeps its files' times."""
        above = (self.stat(str(folder)) for folder in PurePosixPath(name).parents[:-1])
        return any(found and found.st_ctime >= since for found in above)

    def _create_store(self) -> None:
        self._tree = self._synced = None
        for name in ("objects", "refs", "info", "lists"):
            (self.store / name).mkdir(parents=True, exist_ok=True)
        (self.store / "HEAD").write_text("ref: refs/heads/none\n")
        (self.store / "config").write_text(_CONFIG)
        (self.store / "info/attributes").write_text(_NO_CONVERSIONS)


def stamp(file: os.stat_result) -> str:
    """All that is known of a large file."""
    return f"{file.st_size}:{file.st_mtime_ns}"


def encoded(path: str) -> str:
    """Percent-encodes a path for a snapshot, since JSON can't hold every file name."""
    return quote_from_bytes(os.fsencode(path))


def decoded(name: str) -> str:
    return os.fsdecode(unquote_to_bytes(name))
