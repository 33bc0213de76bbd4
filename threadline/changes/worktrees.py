"""A git worktree and a branch for one thread. Every step is safe to take again after a crash."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from threadline.changes.git import GitError, git
from threadline.core.models import Worktree

_FALLBACK = {"name": "Threadline", "email": "threadline@localhost"}


async def _say(*args: str, cwd: str, env: dict[str, str] | None = None) -> str:
    return os.fsdecode(await git(*args, cwd=cwd, env=env, okay=(0, 1))).removesuffix("\n")


async def create(worktree: Worktree) -> str:
    """Returns the commit that it starts from, which holds the source's files as they are now."""
    top, ref = await _say("rev-parse", "--show-toplevel", cwd=worktree.source), worktree.branch
    at_top = os.path.samefile(top, worktree.source)
    if not at_top and await _say("check-ignore", ".", cwd=worktree.source):
        raise GitError("its repository ignores this folder, so a worktree would lack it")
    Path(worktree.path).parent.mkdir(exist_ok=True)
    base = await _commit_files(top, f"{worktree.path}.index", "Work in progress before " + ref)
    # No agent has run in it yet, so whatever is there is a first try of ours.
    shutil.rmtree(worktree.path, ignore_errors=True)
    with suppress(GitError):
        await git("worktree", "remove", "--force", "--force", worktree.path, cwd=top)
    await git("worktree", "add", "-B", ref, worktree.path, base, cwd=top)
    return base


async def commit(worktree: Worktree, title: str) -> str:
    """Puts what the agent left uncommitted on its branch, and returns that branch's name."""
    head = await _commit_files(worktree.path, f"{worktree.path}.index", title)
    await git("reset", "--quiet", "--mixed", head, cwd=worktree.path)
    return await _say("symbolic-ref", "--quiet", "--short", "HEAD", cwd=worktree.path) or head


async def remove_if_merged(worktree: Worktree) -> bool:
    """Only if the source has all that it holds, down to the work in progress that it began with."""
    path, source = worktree.path, worktree.source
    try:
        merged = await _say("rev-parse", "HEAD", cwd=source)
        ahead = await _say("rev-list", "-1", "HEAD", worktree.branch, f"^{merged}", "--", cwd=path)
        if ahead or await _say("status", "--porcelain", "--ignored", "-unormal", cwd=path):
            return False
        await git("worktree", "remove", path, cwd=source)
        await git("branch", "-D", worktree.branch, cwd=source)
    except GitError:
        return False
    return True


async def _commit_files(top: str, index: str, message: str) -> str:
    """A commit on HEAD with the files as they are, or HEAD itself. No ref or index is touched."""
    env = {"GIT_INDEX_FILE": index}
    head = await _say("rev-parse", "--quiet", "--verify", "HEAD", cwd=top)
    try:
        Path(f"{index}.lock").unlink(missing_ok=True)
        await git("read-tree", head or "--empty", cwd=top, env=env)
        await git("add", "--update", cwd=top, env=env)
        await git("add", "--all", "--", ":(exclude,glob)**/.env*", cwd=top, env=env)
        tree = await _say("write-tree", cwd=top, env=env)
    finally:
        Path(index).unlink(missing_ok=True)
    if head and tree == await _say("rev-parse", f"{head}^{{tree}}", cwd=top):
        return head
    settings = []
    for key, value in _FALLBACK.items():
        if not await _say("config", f"user.{key}", cwd=top):
            settings += ["-c", f"user.{key}={value}"]
    making = [*settings, "commit-tree", "--no-gpg-sign", tree, *(["-p", head] if head else [])]
    return (await git(*making, cwd=top, feed=message.encode())).decode().strip()
