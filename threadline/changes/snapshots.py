"""Snapshots of a folder, in a git store of our own. The user's repository is only ever read.

Its configuration is never loaded for them either, since that can name programs to run.
"""

import asyncio
import hashlib
import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

from threadline.changes.git import GitError, git, words
from threadline.core.changes import LARGE, Ends, Snapshot
from threadline.core.config import Changes
from threadline.core.errors import ThreadlineError

MAX_NEW_BYTES = 1024**3
TIME_LIMIT = 120
REST = 600  # Seconds before a folder that was too much is tried again.

_CONFIG = """\
[core]
repositoryformatversion = 0
compression = 1
fsync = none
quotePath = false
[gc]
auto = 0
"""
_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding !diff !eol\n"
_EMPTY = b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


class TooMuch(ThreadlineError):
    def __init__(self) -> None:
        super().__init__("too_much", "The folder is too large to snapshot.")


class Snapshots:
    """Of one folder. Paths start at `top`, its repository's root, as `git apply` expects."""

    def __init__(self, home: Path, folder: str) -> None:
        self.folder = self.top = folder
        self.store = home / "snapshots" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        self.lock = asyncio.Lock()
        self._home = home
        self._excludes: list[str] | None = None
        self._tree: str | None = None  # That of the index.
        self._large: list[str] = []
        self._resting_until = 0.0

    async def take(self, limits: Changes) -> Snapshot | None:
        """None if it can't be done."""
        async with self.lock:
            for _ in range(2 if time.monotonic() >= self._resting_until else 0):
                try:
                    async with asyncio.timeout(TIME_LIMIT):
                        return await self._take(limits)
                except (TooMuch, TimeoutError):
                    self._resting_until = time.monotonic() + REST
                    await self.discard()
                    break
                except (ThreadlineError, OSError):
                    await (
                        self.discard()
                    )  # It is only a cache, so damage is mended by starting over.
        return None

    async def between(self, old: Snapshot, new: Snapshot) -> Ends:
        sides: dict[str, list[str | None]] = {}
        if old.tree != new.tree:
            found = words(await self.git("diff-tree", "-r", "-z", old.tree, new.tree))
            for facts, path in zip(found[::2], found[1::2], strict=True):
                *modes, before, after, _ = facts[1:].decode().split()
                pairs = zip(modes, (before, after), strict=True)
                sides[quote_from_bytes(path)] = [f"{m} {b}" if int(m) else None for m, b in pairs]
        for side, snapshot in enumerate((old, new)):
            for name, stamp in snapshot.large.items():
                sides.setdefault(name, [None, None])[side] = f"large {stamp}"
        return {name: (before, after) for name, (before, after) in sides.items() if before != after}

    async def holds(self, snapshot: Snapshot, paths: list[str]) -> list[str]:
        """Those of the folder's paths that are in it."""
        names = {os.path.relpath(os.path.join(self.folder, one), self.top): one for one in paths}
        listing = ("--literal-pathspecs", "ls-tree", "-z", "--name-only", snapshot.tree, "--")
        found = map(os.fsdecode, words(await self.git(*listing, *names)))
        return [names[name] for name in found if name in names]

    def stat(self, name: str) -> os.stat_result | None:
        with suppress(OSError):
            return os.lstat(os.path.join(os.fsencode(self.top), unquote_to_bytes(name)))
        return None

    def unignored(self, ends: Ends, since: float) -> set[str]:
        """The files that only seem new, because a changed .gitignore has brought them into view."""
        if not any(os.path.basename(name) == ".gitignore" for name in ends):
            return set()
        added = (name for name, (before, _) in ends.items() if before is None)
        return {name for name in added if (found := self.stat(name)) and found.st_ctime < since}

    async def discard(self) -> None:
        self._tree = self._excludes = None
        await asyncio.to_thread(shutil.rmtree, self.store, ignore_errors=True)

    async def git(
        self, *args: str, feed: bytes = b"", index: str = "index", limit: int = 2**28
    ) -> bytes:
        env = {
            "GIT_DIR": str(self.store),
            "GIT_WORK_TREE": self.top,
            "GIT_INDEX_FILE": str(self.store / index),
            "GIT_CONFIG_GLOBAL": "/dev/null",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        return await git(*args, cwd=self.top, env=env, feed=feed, limit=limit)

    async def _take(self, limits: Changes) -> Snapshot:
        if not self.store.exists():
            self._tree = self._excludes = None
        paths = [] if self._excludes is not None else await self._prepare()
        paths += map(unquote_to_bytes, self._large)  # git won't list one that it ignores.
        os.utime(self.store)
        at = self.store.stat().st_mtime  # By the clock that stamps the files.
        (self.store / "index.lock").unlink(missing_ok=True)  # Left by a git that was killed.
        large: dict[str, str] = {}
        entered: set[bytes] = set()
        while True:
            paths += await self._changed()
            if len(paths) > limits.max_files:
                raise TooMuch
            nested = {path for path in paths if path.endswith(b"/")} - entered
            await self._add([path for path in paths if not path.endswith(b"/")], large)
            if not nested:
                break
            # git looks inside another repository only if the index has an entry there.
            seeds = (b"100644 %s\t%s.threadline-seed\0" % (_EMPTY, path) for path in nested)
            await self.git("update-index", "-z", "--index-info", feed=b"".join(seeds))
            paths, entered = [], entered | nested
        self._tree = self._tree or (await self.git("write-tree")).decode().strip()
        self._large = list(large)
        return Snapshot(tree=self._tree, at=at, large=large)

    async def _changed(self) -> list[bytes]:
        assert self._excludes is not None
        inside = ["--", f":(literal){os.path.relpath(self.folder, self.top)}"]
        if not Path(self.folder).is_relative_to(self._home) and self._home.is_relative_to(self.top):
            inside.append(f":(literal,exclude){self._home.relative_to(self.top)}")
        known, new = await asyncio.gather(
            self.git("diff-files", "-z", "--name-only", *inside),
            self.git("ls-files", "-z", "--others", "--exclude-standard", *self._excludes, *inside),
        )
        return words(known) + words(new)

    async def _add(self, paths: list[bytes], large: dict[str, str]) -> None:
        if not paths:
            return
        known_large = set(large)
        kept, dropped = await asyncio.to_thread(self._sort, paths, large)
        if dropped:
            await self.git(
                "update-index", "-z", "--force-remove", "--stdin", feed=b"".join(dropped)
            )
        if kept:
            # Many files go much faster into one pack than into an object each.
            packed = ["-c", "core.bigFileThreshold=0"] if len(kept) > 500 else []
            update = ["update-index", "-z", "--add", "--remove", "--replace", "--stdin"]
            await self.git(*packed, *update, feed=b"".join(kept))
        if kept or dropped or large.keys() != known_large:
            self._tree = None

    def _sort(self, paths: list[bytes], large: dict[str, str]) -> tuple[list[bytes], list[bytes]]:
        """Those for the index, and those to be kept out of it."""
        kept, dropped, size = [], [], 0
        for path in paths:
            try:
                found = os.lstat(place := os.path.join(os.fsencode(self.top), path))
            except OSError:
                dropped.append(path + b"\0")
                continue
            plain = stat.S_ISREG(found.st_mode)
            if plain and (found.st_size > LARGE or not os.access(place, os.R_OK)):
                large[quote_from_bytes(path)] = f"{found.st_size}:{found.st_mtime_ns}"
                dropped.append(path + b"\0")
            elif plain or stat.S_ISLNK(found.st_mode):
                kept.append(path + b"\0")
                size += found.st_size
            else:
                dropped.append(path + b"\0")
        if size > MAX_NEW_BYTES:
            raise TooMuch
        return kept, dropped

    async def _prepare(self) -> list[bytes]:
        """Learns what the user's git would ignore. Returns what it tracks all the same."""
        for name in ("objects", "refs", "info"):
            (self.store / name).mkdir(parents=True, exist_ok=True)
        (self.store / "HEAD").write_text("ref: refs/heads/none\n")
        (self.store / "config").write_text(_CONFIG)
        (self.store / "info/attributes").write_text(_AS_THEY_ARE)
        self.top, files, tracked = self.folder, [], []
        config = ["config", "--global", "--path", "core.excludesFile"]
        files.append((await git(*config, cwd="/", okay=(0, 1))).removesuffix(b"\n"))
        with suppress(GitError):  # It is a plain folder.
            top = await git("rev-parse", "--show-toplevel", cwd=self.folder)
            # As it is in a repository that ignores it, such as one of dotfiles.
            at_top = os.path.samefile(top[:-1], self.folder)
            if at_top or not await git("check-ignore", ".", cwd=self.folder, okay=(0, 1)):
                where = ["rev-parse", "--path-format=absolute", "--git-path", "info/exclude"]
                files.append((await git(*where, cwd=self.folder))[:-1])
                ignored = ["ls-files", "-z", "-c", "-i", "--exclude-standard", "--full-name"]
                tracked = words(await git(*ignored, cwd=self.folder))
                self.top = os.fsdecode(top[:-1])
        self._excludes = [f"--exclude-from={os.fsdecode(f)}" for f in files if os.path.isfile(f)]
        return tracked
