"""The files in a worktree that git shows, but that aren't the thread's work, as a setup's aren't.

Such a file isn't committed until someone changes it. The list goes when the worktree does.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from threadline.changes.git import git, git_text, split_nul
from threadline.changes.snapshots import stamp
from threadline.changes.status import read_status


class Generated:
    """Each path has its file's size and time, or None for a file or a folder that git ignored."""

    def __init__(self, top: str, file: Path) -> None:
        self._top, self._file = top, file
        self._stamps: dict[str, str | None] = json.loads(file.read_bytes()) if file.exists() else {}

    @classmethod
    async def of(cls, top: str) -> "Generated":
        where = await git_text("rev-parse", "--git-path", "threadline-generated", cwd=top)
        return cls(top, Path(top, where))

    def covers(self, path: bytes, *, tracked: bool = False) -> bool:
        if not self._stamps:
            return False
        name = PurePosixPath(os.fsdecode(path))
        ignored = any(self._stamps.get(str(one), "") is None for one in (name, *name.parents))
        return (ignored and not tracked) or self._stamps.get(str(name)) == self._stamp(str(name))

    def add(self, paths: Iterable[bytes], *, always: bool = False) -> None:
        names = (os.fsdecode(path.rstrip(b"/")) for path in paths)
        if added := {name: None if always else self._stamp(name) for name in names}:
            self._stamps |= added
            (draft := self._file.with_suffix(".new")).write_text(json.dumps(self._stamps))
            draft.replace(self._file)

    async def add_uncommitted(self) -> None:
        status = await read_status(self._top, {}, untracked=True)
        self.add([*status.changed, *status.deleted, *status.untracked])

    async def make_way_for(self, paths: list[bytes]) -> None:
        """Call this before a checkout changes the paths. What git ignores now stays left out."""
        if any(os.path.basename(path) == b".gitignore" for path in paths):
            listing = ("status", "--porcelain", "-z", "--no-renames", "-uall", "--ignored=matching")
            rows = split_nul(await git(*listing, cwd=self._top, slow=True))
            self.add((row[3:] for row in rows if row.startswith(b"!!")), always=True)
        for path in filter(self.covers, paths):
            with suppress(OSError):
                os.unlink(os.path.join(self._top, os.fsdecode(path)))

    def _stamp(self, name: str) -> str:
        with suppress(OSError):
            return stamp(os.lstat(os.path.join(self._top, name)))
        return "absent"
