"""Estimates what changed in the other worktrees of a folder's repository.

An agent can create or enter a worktree at any time, so there is no snapshot to compare with.
"""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from threadline.changes.git import GitError, git, git_text, split_nul
from threadline.changes.listing import OFFLINE
from threadline.core.changes import MAX_FILE_BYTES, FileChange
from threadline.system.pacing import Paced

_STATUS = {b"A": "added", b"D": "deleted"}


async def worktrees_of(top: str | None) -> dict[str, str]:
    """The repository's linked worktrees other than `top`, each with the commit that it is at."""
    if top is None or _has_no_worktrees(f"{top}/.git"):
        return {}
    listing = await git_text("worktree", "list", "--porcelain", cwd=top)
    # The first entry is the main worktree.
    found = re.findall(r"\n\nworktree (.*)\nHEAD (\w+)", listing)
    heads = {os.path.realpath(path): head for path, head in found}
    return {path: head for path, head in heads.items() if path != top and is_linked(path)}


def _has_no_worktrees(git_dir: str) -> bool:
    """Whether that is plain without running git, as it is for most repositories."""
    signs = (os.path.lexists(f"{git_dir}/{name}") for name in ("worktrees", "commondir"))
    return os.path.isfile(f"{git_dir}/HEAD") and not any(signs)


def is_linked(folder: str) -> bool:
    """Whether the folder is a linked worktree, and neither a clone nor a submodule."""
    with suppress(OSError, ValueError):
        if (pointer := Path(folder, ".git")).is_file():
            git_dir = os.fsdecode(pointer.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
            return Path(folder, git_dir, "commondir").exists()
    return False


async def first_commit(worktree: str) -> str:
    """The commit that a worktree was created at, or HEAD if it has no reflog."""
    with suppress(GitError):
        if log := await git_text("rev-list", "--walk-reflogs", "HEAD", "--", cwd=worktree):
            return log.split()[-1]
    return "HEAD"


async def written_since(worktree: str, commit: str, moment: float) -> list[tuple[str, FileChange]]:
    """The files that were written since `moment` and differ from `commit`, by absolute path."""
    env = OFFLINE | await _without_filters(worktree)
    command = ("diff-index", "-z", "--raw", "--numstat", "--no-renames", "--ignore-submodules")
    fields = iter(split_nul(await git(*command, commit, "--", cwd=worktree, env=env)))
    statuses, found = {}, []
    async for row in Paced(fields):
        if row.startswith(b":"):  # Also for a file that was only touched, which gets no counts.
            statuses[next(fields)] = _STATUS.get(row[-1:], "modified")
            continue
        additions, deletions, name = row.split(b"\t", 2)
        if _written_at(path := os.path.join(worktree, os.fsdecode(name))) >= moment:
            file = FileChange(path="", status=statuses[name], binary=additions == b"-")
            if not file.binary:
                file.additions, file.deletions = int(additions), int(deletions)
            found.append((path, file))
    untracked = ("ls-files", "-z", "--others", "--exclude-standard")
    async for name in Paced(split_nul(await git(*untracked, cwd=worktree, env=env))):
        if _written_at(path := os.path.join(worktree, os.fsdecode(name))) >= moment:
            found.append((path, _added_file(path)))
    return found


async def _without_filters(folder: str) -> dict[str, str]:
    """Variables that switch off every filter, since git runs them to compare a file."""
    listing = await git_text("config", "-z", "--name-only", "--list", cwd=folder)
    filters = {key.rpartition(".")[0] for key in listing.split("\0") if key.startswith("filter.")}
    keys = [f"{name}.{key}" for name in filters for key in ("clean", "process", "required")]
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + len(keys))}
    for number, key in enumerate(keys, first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
    return env


def _written_at(path: str) -> float:
    """When the file last changed or, if it is gone, when the nearest folder above it did."""
    for candidate in (Path(path), *Path(path).parents):
        with suppress(OSError):
            return candidate.lstat().st_ctime
    return 0


def _added_file(path: str) -> FileChange:
    file = FileChange(path="", status="added")
    with suppress(OSError):
        found = os.lstat(path)
        file.too_large = found.st_size > MAX_FILE_BYTES
        if stat.S_ISREG(found.st_mode) and not file.too_large:
            content = Path(path).read_bytes()
            file.binary = b"\0" in content[:8000]  # As git decides it.
            file.additions = 0 if file.binary else len(content.splitlines())
    return file
