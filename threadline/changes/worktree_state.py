"""Judges what a worktree holds, and so whether removing it would lose anything."""

import filecmp
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from threadline.changes import worktrees
from threadline.changes.combining import changed_paths, combine_work, is_ancestor, resolve, tree_of
from threadline.changes.git import git, git_text, split_nul
from threadline.changes.landing import top_of
from threadline.changes.state import StateFolders
from threadline.changes.status import read_status
from threadline.core.errors import ThreadlineError
from threadline.core.models import Worktree


@dataclass(frozen=True)
class WorktreeStatus:
    state: Literal["working", "unmerged", "merged", "empty", "missing", "unknown"]
    removable: bool = False


async def status_of(worktree: Worktree) -> WorktreeStatus:
    """Ignored files don't count. A merge by hand does, even one that squashed the commits."""
    if not os.path.isdir(worktree.path):
        return WorktreeStatus("missing")
    try:
        return await _status_of(worktree)
    except (ThreadlineError, OSError):
        return WorktreeStatus("unknown")


async def _status_of(worktree: Worktree) -> WorktreeStatus:
    path, base = worktree.path, worktree.base
    tip = await _present_commit(worktree)
    branch = await resolve(path, f"refs/heads/{worktree.branch}")
    if await uncommittable(worktree) or (branch and not await is_ancestor(path, branch, tip)):
        return WorktreeStatus("unmerged")
    heads = [await resolve(worktree.root, ref) for ref in {"HEAD", worktree.target or "HEAD"}]
    in_history = any([await is_ancestor(path, tip, head) for head in heads])
    if base and await tree_of(path, base) == await tree_of(path, tip) and not worktree.outcome:
        # Its first commit may be the only copy of the user's work in progress.
        return WorktreeStatus("empty", in_history)
    for head in heads if base and not in_history else ():
        assert base
        combined = await combine_work(path, base, tip, head)
        if not combined.conflicts and combined.tree == await tree_of(path, head):
            only_copy = await has_only_copy(worktree, await starting_work(worktree, head))
            return WorktreeStatus("merged", removable=not only_copy)
    return WorktreeStatus("merged" if in_history else "unmerged", in_history)


async def has_no_work(worktree: Worktree) -> bool:
    """Whether the work has been merged or removed, by whatever means."""
    with suppress(ThreadlineError, OSError):  # A branch that hasn't moved is quick to rule out.
        head = await resolve(worktree.root, worktree.target or "HEAD")
        tip = await resolve(worktree.path, f"refs/heads/{worktree.branch}")
        if head and head != tip and await is_ancestor(worktree.path, head, tip):
            return False
    return (await status_of(worktree)).state in ("merged", "empty", "missing")


async def remove_if_merged(worktree: Worktree) -> bool:
    if removable := (await status_of(worktree)).removable:
        await worktrees.remove(worktree, worktree.root)
    return removable


async def changed_since(worktree: Worktree, commit: str) -> list[bytes]:
    return await changed_paths(worktree.path, commit, await _present_commit(worktree))


async def _present_commit(worktree: Worktree) -> str:
    """A commit of the worktree's files as they are now, which no ref gets."""
    return (await worktrees.commit_files(worktree, worktree.path, "Scratch", untracked=True))[0]


async def uncommittable(worktree: Worktree) -> list[bytes]:
    """The files that aren't ignored and can't be committed, but for copies of the source's."""
    path, root, home = worktree.path, os.fsencode(worktree.path), Path(worktree.path).parent.parent
    status = await worktrees.own_changes(path, {}, untracked=True)
    state = StateFolders.of(home, os.environ).within(path, path)
    found = {*status.untracked, *status.changed} - set(worktrees.paths_to_add(status, path, home))
    for row in split_nul(await git("ls-files", "-z", "-v", cwd=path)):
        name = row[2:]
        if not row.startswith(b"H ") and os.path.lexists(os.path.join(root, name)):
            found.add(name)  # Git is told to skip the file, which may hold an edit.
    found.update(await submodules_with_work(worktree))
    source = os.fsencode(await top_of(worktree.root))
    copies = {name for name in found if _same(os.path.join(root, name), os.path.join(source, name))}
    return sorted(name.rstrip(b"/") for name in found - copies if not state.hides(name))


def _same(one: bytes, other: bytes) -> bool:
    with suppress(OSError):
        return filecmp.cmp(one, other, shallow=False)
    return False


async def starting_work(worktree: Worktree, head: str | None) -> list[bytes]:
    """The uncommitted files that the worktree began with, unless the branch has changed them."""
    path, base = worktree.path, worktree.base
    subject = base and await git_text("log", "-1", "--format=%s", base, "--", cwd=path)
    if not (base and subject and subject.startswith(worktrees.STARTING_WORK)):
        return []
    before = await resolve(path, f"{base}^")
    since = await changed_paths(path, before, await tree_of(path, head))
    return sorted(set(await changed_paths(path, before, base)).difference(since))


async def has_only_copy(worktree: Worktree, started_with: list[bytes]) -> bool:
    """Whether the user has since dropped some of the worktree's `starting_work`."""
    if not (lost := set(started_with)):
        return False
    assert worktree.base
    status = await read_status(worktree.root, {}, untracked=True)
    lost.difference_update(status.changed, status.deleted, status.untracked, status.staged)
    for name in ("refs/stash", "refs/stash^3"):
        if lost and (stash := await resolve(worktree.root, name)):
            lost.intersection_update(await changed_paths(worktree.root, stash, worktree.base))
    return bool(lost)


async def submodules_with_work(worktree: Worktree) -> list[bytes]:
    rows = split_nul(await git("ls-files", "-z", "--stage", cwd=worktree.path))
    names = (row.partition(b"\t")[2] for row in rows if row.startswith(b"160000"))
    return [one for one in names if await _has_own_work(f"{worktree.path}/{os.fsdecode(one)}")]


async def _has_own_work(submodule: str) -> bool:
    """A submodule's repository goes with the worktree, and so would a commit that only it has."""
    if not os.path.exists(f"{submodule}/.git"):
        return False
    unpushed = ("rev-list", "-1", "HEAD", "--branches", "--not", "--remotes", "--tags")
    edits = await git_text("status", "--porcelain", cwd=submodule)
    return bool(edits or await git_text(*unpushed, cwd=submodule))


def size_of(path: str) -> int:
    """The bytes that a folder takes on disk. This call blocks."""
    size = 0
    for folder, _, files in os.walk(path):
        for name in files:
            with suppress(OSError):
                size += os.lstat(os.path.join(folder, name)).st_blocks * 512
    return size
