"""Runs the user's own `git status` on a checkout, with a scratch copy of its index."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from threadline.changes.git import config_args, git, git_text, split_nul

# Keep the copied index in one whole file, and never refuse a file for its line ends.
SCRATCH_SETTINGS = config_args("core.splitIndex=false", "index.sparse=false", "core.safecrlf=false")

_SUBMODULE, _ABSENT = b"160000", b"000000"


@dataclass
class Status:
    """How the files differ from the index. Paths start at the repository's root."""

    changed: list[bytes] = field(default_factory=list)
    deleted: list[bytes] = field(default_factory=list)
    untracked: list[bytes] = field(default_factory=list)  # A nested repository ends in a slash.
    staged: list[bytes] = field(default_factory=list)  # Where the index differs from HEAD.


async def copy_index(folder: str, scratch: str) -> dict[str, str]:
    """Copies the index, with its files' flags. Returns the variable that makes git use the copy."""
    index = Path(folder, await git_text("rev-parse", "--git-path", "index", cwd=folder))
    with suppress(FileNotFoundError):  # A new repository has no index.
        shutil.copy2(index, f"{scratch}/index")  # Git needs the mtime to notice the latest edits.
    return {"GIT_INDEX_FILE": f"{scratch}/index"}


def is_readable(path: bytes) -> bool:
    """Whether git can store the path: a link, a file, or a repository that is checked out."""
    storable = os.path.isfile(path) or os.path.exists(os.path.join(path, b".git"))
    return os.path.islink(path) or (storable and os.access(path, os.R_OK))


async def read_status(top: str, env: dict[str, str], *, untracked: bool) -> Status:
    command = ("status", "--porcelain=v2", "-z", "--no-renames", "-uall" if untracked else "-uno")
    status = Status()
    for row in split_nul(await git(*SCRATCH_SETTINGS, *command, cwd=top, env=env, slow=True)):
        if row.startswith(b"? "):
            status.untracked.append(row[2:])
        elif row.startswith(b"u "):
            _, _, _, _, _, _, on_disk, *_, path = row.split(b" ", 10)
            (status.deleted if on_disk == _ABSENT else status.changed).append(path)
        elif row.startswith(b"1 "):
            _, letters, submodule, _, in_index, on_disk, *_, path = row.split(b" ", 8)
            if not letters.startswith(b"."):
                status.staged.append(path)
            if letters.endswith(b".") or (letters.endswith(b"M") and submodule.startswith(b"S.")):
                continue  # The index matches the file, or has the commit that a submodule is at.
            replaced = on_disk == _SUBMODULE and in_index != _SUBMODULE  # By a nested repository.
            (status.deleted if on_disk == _ABSENT or replaced else status.changed).append(path)
    return status
