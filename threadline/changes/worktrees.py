"""Manages a thread's git worktree and branch. Every step is safe to repeat after a crash."""

import asyncio
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from threadline.changes.combining import commit_tree, is_ancestor, resolve, take_our_side, tree_of
from threadline.changes.generated import Generated
from threadline.changes.git import config_args, git, git_text, join_nul, split_nul
from threadline.changes.included import copy_included
from threadline.changes.landing import branch_of, top_of
from threadline.changes.listing import shows_untracked
from threadline.changes.state import StateFolders
from threadline.changes.status import SCRATCH_SETTINGS, Status, copy_index, is_readable, read_status
from threadline.core.errors import ThreadlineError
from threadline.core.models import Worktree, WorktreeStart
from threadline.system.scratch import directory

STARTING_WORK = "Work in progress before"  # The subject of a commit of the user's uncommitted work.
# These appear by themselves, and a new repository often doesn't ignore them yet.
_CACHE_FILE = re.compile(rb"(\A|/)(__pycache__/[^/]*|\.DS_Store)\Z")
_ENV_FILE = re.compile(rb"(\A|/)\.env[^/]*\Z")
# core.ignoreStat would mark every file assume-unchanged, and so hide the agent's work.
_CHECKOUT_SETTINGS = config_args("core.ignoreStat=false", "submodule.recurse=false")

_committing = WeakValueDictionary[str, asyncio.Lock]()  # By worktree.


async def create(worktree: Worktree) -> str:
    """Creates the worktree and returns its first commit, which holds the source's current files.

    Changes `worktree.branch` if another branch rules out the planned name.
    """
    start = worktree.start or WorktreeStart()
    source = start.folder or worktree.source
    top = await top_of(source)
    if not os.path.samefile(top, source) and await git_text("check-ignore", ".", cwd=source):
        why = "This folder is ignored by its repository, so a worktree would lack it."
        raise ThreadlineError("git_failed", f"{why} Run git init there, or use no worktree.")
    Path(worktree.path).parent.mkdir(exist_ok=True)
    worktree.branch = await _available_branch_name(top, worktree.branch)
    await remove(worktree, top)  # Left by a failed attempt, so no agent has worked there.
    message, untracked = f"{STARTING_WORK} {worktree.branch}", await shows_untracked(top)
    base, uncommitted = start.commit, list[bytes]()
    if base is None:
        base, uncommitted = await commit_files(worktree, top, message, untracked=untracked)
    try:
        command = ("worktree", "add", "--quiet", "-B", worktree.branch, worktree.path, base)
        await git(*_CHECKOUT_SETTINGS, *command, cwd=top, slow=True)
        await _check_out_skipped(worktree.path, uncommitted)
        await copy_included(top, worktree.path)
    except ThreadlineError:
        await remove(worktree, top)
        raise
    return base


async def commit(worktree: Worktree, title: str) -> str:
    """Commits the worktree's files to the thread's branch, and returns the branch's new commit.

    If the agent has checked out another branch, which may be the user's, that branch doesn't move.
    """
    path, ref = worktree.path, f"refs/heads/{worktree.branch}"
    async with _committing.setdefault(path, asyncio.Lock()):
        old = await resolve(path, ref)
        new, _ = await commit_files(worktree, path, title, untracked=True)
        on_its_branch = await branch_of(path) == ref
        if old and not (on_its_branch or await is_ancestor(path, old, new)):
            new = await commit_tree(path, await tree_of(path, new), title, old, new)
        if new != old:  # Refused if a child's merge has moved the branch meanwhile.
            await git("update-ref", "-m", "threadline", ref, new, old or "", cwd=path)
        if on_its_branch:
            await _reset_index(path)
    return new


async def return_to_branch(worktree: Worktree) -> None:
    """Puts the worktree on the thread's branch, and leaves its files as they are."""
    await git("symbolic-ref", "HEAD", f"refs/heads/{worktree.branch}", cwd=worktree.path)
    await _reset_index(worktree.path)


async def _reset_index(path: str) -> None:
    await git(*_CHECKOUT_SETTINGS, "reset", "--quiet", "--mixed", cwd=path, slow=True)


async def remove(worktree: Worktree, repository: str) -> None:
    """Removes the worktree's folder, registration and branch, as far as they exist."""
    await asyncio.to_thread(_remove_folder, worktree.path)
    with suppress(ThreadlineError):
        await git("worktree", "remove", "--force", "--force", worktree.path, cwd=repository)
    if await resolve(repository, f"refs/heads/{worktree.branch}"):
        await git("update-ref", "-d", f"refs/heads/{worktree.branch}", cwd=repository)


def _remove_folder(path: str) -> None:
    for folder, _, _ in os.walk(path):  # Some tools, such as Go, leave their folders read-only.
        with suppress(OSError):
            os.chmod(folder, 0o700)
    shutil.rmtree(path, ignore_errors=True)


async def _available_branch_name(top: str, branch: str) -> str:
    """Avoids `threadline/ID` if a branch `threadline` exists (in any letter case, for macOS)."""
    blocking = f"refs/heads/{branch.partition('/')[0]}"
    refs = await git_text("for-each-ref", "--format=%(refname)", "refs/heads/*", cwd=top)
    return branch.replace("/", "-") if blocking in refs.lower().split("\n") else branch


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


async def commit_files(
    worktree: Worktree, top: str, message: str, *, untracked: bool
) -> tuple[str, list[bytes]]:
    """Commits all that `git status` shows on top of HEAD. Returns the commit and its paths.

    With no changes, the commit is HEAD itself. Refs and the user's index are left untouched.
    """
    head = await resolve(top, "HEAD")
    with directory() as scratch:
        env = await copy_index(top, scratch)
        status = await own_changes(top, env, untracked=untracked)
        home = Path(worktree.path).parent.parent
        added = await asyncio.to_thread(paths_to_add, status, top, home)
        tree = await _write_tree(top, env, added, status.deleted)
    if head and tree == await tree_of(top, head):
        return head, []
    return await commit_tree(top, tree, message, head), [*added, *status.staged]


async def own_changes(top: str, env: dict[str, str], *, untracked: bool) -> Status:
    """What `git status` shows, without generated files and caches."""
    status, generated = await read_status(top, env, untracked=untracked), await Generated.of(top)

    def own(paths: list[bytes], *, tracked: bool) -> list[bytes]:
        paths = [path for path in paths if tracked or not _CACHE_FILE.search(path)]
        return [path for path in paths if not generated.covers(path, tracked=tracked)]

    status.changed, status.deleted = (
        own(one, tracked=True) for one in (status.changed, status.deleted)
    )
    status.untracked = await asyncio.to_thread(own, status.untracked, tracked=False)
    return status


def paths_to_add(status: Status, top: str, home: Path) -> list[bytes]:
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
        await run("update-index", "-z", "--index-info", stdin=take_our_side(rows))
    # A partial clone may lack the content of files that aren't checked out.
    return (await run("write-tree", "--missing-ok")).decode().strip()
