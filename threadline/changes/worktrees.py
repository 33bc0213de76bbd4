"""Manages a thread's git worktree and branch. Every step is safe to repeat after a crash."""

import asyncio
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from threadline.changes.git import config_args, git, git_text, join_nul, split_nul
from threadline.changes.listing import shows_untracked
from threadline.changes.state import StateFolders
from threadline.changes.status import SCRATCH_SETTINGS, Status, copy_index, is_readable, read_status
from threadline.core.errors import ThreadlineError
from threadline.core.models import Worktree

_FALLBACK_USER = {"name": "Threadline", "email": "threadline@localhost"}
_ENV_FILE = re.compile(rb"(\A|/)\.env[^/]*\Z")
# core.ignoreStat would mark every file assume-unchanged, and so hide the agent's work.
_CHECKOUT_SETTINGS = config_args("core.ignoreStat=false", "submodule.recurse=false")


async def create(worktree: Worktree) -> str:
    """Creates the worktree and returns its first commit, which holds the source's current files.

    Changes `worktree.branch` if another branch rules out the planned name.
    """
    top = await git_text("rev-parse", "--show-toplevel", cwd=worktree.source)
    at_top = os.path.samefile(top, worktree.source)
    if not at_top and await git_text("check-ignore", ".", cwd=worktree.source):
        why = "This folder is ignored by its repository, so a worktree would lack it."
        raise ThreadlineError("git_failed", f"{why} Run git init there, or use no worktree.")
    Path(worktree.path).parent.mkdir(exist_ok=True)
    worktree.branch = await _available_branch_name(top, worktree.branch)
    await _discard(worktree, top)  # Left by a failed attempt, so no agent has worked there.
    message, untracked = f"Work in progress before {worktree.branch}", await shows_untracked(top)
    base, uncommitted = await _commit_files(worktree, top, message, untracked=untracked)
    try:
        command = ("worktree", "add", "--quiet", "-B", worktree.branch, worktree.path, base)
        await git(*_CHECKOUT_SETTINGS, *command, cwd=top, slow=True)
        await _check_out_skipped(worktree.path, uncommitted)
    except ThreadlineError:
        await _discard(worktree, top)
        raise
    return base


async def commit(worktree: Worktree, title: str) -> str:
    """Puts what the agent left uncommitted on its branch, and returns that branch's name."""
    path = worktree.path
    head, _ = await _commit_files(worktree, path, title, untracked=True)
    command = ("reset", "--quiet", "--mixed", head, "--")
    await git(*_CHECKOUT_SETTINGS, *command, cwd=path, slow=True)
    return await git_text("symbolic-ref", "--quiet", "--short", "HEAD", cwd=path) or head


async def remove_if_merged(worktree: Worktree) -> bool:
    """Removes the worktree if the source has all its work, even the initial work in progress."""
    path, source = worktree.path, worktree.source
    try:
        merged = await git_text("rev-parse", "HEAD", cwd=source)
        ahead = ("rev-list", "-1", "HEAD", f"refs/heads/{worktree.branch}", f"^{merged}", "--")
        if await git_text(*ahead, cwd=path) or await _has_other_files(path):
            return False
        await git("worktree", "remove", path, cwd=source, slow=True)
        await git("branch", "-D", worktree.branch, cwd=source)
    except ThreadlineError:
        return False
    return True


async def _has_other_files(path: str) -> bool:
    """Whether the files differ from HEAD. A file that git skips may hold an edit, so it counts."""
    status = ("status", "--porcelain", "--ignored", "-unormal", "--ignore-submodules=none")
    rows = split_nul(await git("ls-files", "-z", "-v", cwd=path))
    flagged = (os.fsdecode(row[2:]) for row in rows if not row.startswith(b"H "))
    present = any(os.path.lexists(os.path.join(path, name)) for name in flagged)
    return present or bool(await git(*status, cwd=path, slow=True))


async def _available_branch_name(top: str, branch: str) -> str:
    """Avoids `threadline/ID` if a branch `threadline` exists (in any letter case, for macOS)."""
    blocking = f"refs/heads/{branch.partition('/')[0]}"
    refs = await git_text("for-each-ref", "--format=%(refname)", "refs/heads/*", cwd=top)
    return branch.replace("/", "-") if blocking in refs.lower().split("\n") else branch


async def _discard(worktree: Worktree, top: str) -> None:
    """Removes the worktree's folder, registration and branch, as far as they exist."""
    await asyncio.to_thread(shutil.rmtree, worktree.path, ignore_errors=True)
    with suppress(ThreadlineError):
        await git("worktree", "remove", "--force", "--force", worktree.path, cwd=top)
    if await git_text("rev-parse", "-q", "--verify", f"refs/heads/{worktree.branch}", cwd=top):
        await git("update-ref", "-d", f"refs/heads/{worktree.branch}", cwd=top)


async def _check_out_skipped(path: str, uncommitted: list[bytes]) -> None:
    """Checks out the work in progress that a worktree of a sparse checkout would leave out."""
    rows = split_nul(await git("ls-files", "-z", "-t", cwd=path))
    absent = {row[2:] for row in rows if row.startswith(b"S ")}
    if skipped := sorted(absent.intersection(uncommitted)):
        checkout = ("checkout", "--ignore-skip-worktree-bits", "HEAD")
        listed = ("--pathspec-from-file=-", "--pathspec-file-nul")
        full_index = config_args("index.sparse=false")  # A sparse index lists only their folders.
        command = (*_CHECKOUT_SETTINGS, *full_index, "--literal-pathspecs", *checkout, *listed)
        await git(*command, cwd=path, stdin=join_nul(skipped), slow=True)


async def _commit_files(
    worktree: Worktree, top: str, message: str, *, untracked: bool
) -> tuple[str, list[bytes]]:
    """Commits all that `git status` shows on top of HEAD. Returns the commit and its paths.

    With no changes, the commit is HEAD itself. Refs and the user's index are left untouched.
    """
    head = await git_text("rev-parse", "--quiet", "--verify", "HEAD", cwd=top)
    scratch = Path(f"{worktree.path}.scratch")
    shutil.rmtree(scratch, ignore_errors=True)  # Left by a daemon that was killed.
    scratch.mkdir()
    try:
        env = await copy_index(top, str(scratch))
        status = await read_status(top, env, untracked=untracked)
        home = Path(worktree.path).parent.parent
        added = await asyncio.to_thread(_paths_to_add, status, top, home)
        tree = await _write_tree(top, env, added, status.deleted)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if head and tree == await git_text("rev-parse", f"{head}^{{tree}}", cwd=top):
        return head, []
    overrides = ["i18n.commitEncoding=UTF-8"]
    for key, value in _FALLBACK_USER.items():
        if not await git_text("config", f"user.{key}", cwd=top):
            overrides.append(f"user.{key}={value}")
    command = ["commit-tree", "--no-gpg-sign", tree, *(["-p", head] if head else [])]
    output = await git(*config_args(*overrides), *command, cwd=top, stdin=message.encode())
    return output.decode().strip(), [*added, *status.staged]


def _paths_to_add(status: Status, top: str, home: Path) -> list[bytes]:
    """Changed and new paths, without nested repositories, likely secrets or unreadable files."""
    state = StateFolders.of(home, os.environ).within(top, top)
    new = (
        path
        for path in status.untracked
        if not (path.endswith(b"/") or _ENV_FILE.search(path) or state.hides(path))
    )
    root = os.fsencode(top)
    return [path for path in (*status.changed, *new) if is_readable(os.path.join(root, path))]


async def _write_tree(top: str, env: dict[str, str], added: list[bytes], gone: list[bytes]) -> str:
    async def run(*args: str, stdin: bytes = b"") -> bytes:
        return await git(*SCRATCH_SETTINGS, *args, cwd=top, env=env, stdin=stdin, slow=True)

    await run("update-index", "-z", "--force-remove", "--stdin", stdin=join_nul(gone))
    update = ("update-index", "-z", "--add", "--remove", "--replace", "--stdin")
    await run(*update, stdin=join_nul(added))
    # A conflict with nothing to read, as in a submodule that isn't checked out, takes our side.
    if rows := split_nul(await run("ls-files", "-z", "--unmerged")):
        rows.sort(key=lambda row: b" 2\t" in row)
        resolved = [re.sub(rb" \d\t", b" 0\t", row, count=1) for row in rows]
        removed = [b"0" + row[row.index(b" ") :] for row in resolved]
        await run("update-index", "-z", "--index-info", stdin=join_nul(removed + resolved))
    # A partial clone may lack the content of files that aren't checked out.
    return (await run("write-tree", "--missing-ok")).decode().strip()
