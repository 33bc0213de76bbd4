"""The git steps of a merge that touch a checkout: finding the branch, committing and landing.

The steps that write are shell scripts. They are run apart from the daemon, so its death cuts none.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from threadline.changes.combining import changed_paths, combine, commit_tree, resolve, tree_of
from threadline.changes.git import config_args, git, git_text, join_nul, split_nul
from threadline.changes.status import SCRATCH_SETTINGS, copy_index
from threadline.core.errors import ThreadlineError
from threadline.core.folder_work import Target
from threadline.core.text import listed, one_line
from threadline.system.pacing import Paced
from threadline.system.scratch import directory

LOCK_WINDOW = 10  # Seconds after a landing's start in which git may have made the index's lock.

_UNFINISHED = {"MERGE_HEAD": "merge", "rebase-merge": "rebase", "rebase-apply": "rebase"}
_UNFINISHED |= {"CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_PLAIN = 'set -e; plain() { git -c core.hooksPath=/dev/null -c submodule.recurse=false "$@"; }\n'
# Only a checkout that was killed halfway is forced. Otherwise git refuses to overwrite an edit.
_SYNC = """\
begun=$(git rev-parse --git-path threadline-checkout) force=
if [ -e "$begun" ]; then force=--force; rm -f "$(git rev-parse --git-path index.lock)"; fi
touch "$begun"
plain checkout --quiet $force -B "$1" "$2" -- && status=0 || status=$?
[ $status -gt 128 ] || rm "$begun"
exit $status
"""
# The hooks are found from the user's checkout, where no agent has been able to replace them.
_COMMIT = """\
hooks=$(git -C "$1" rev-parse --path-format=absolute --git-path hooks) parent=$2
shift 2
while [ $# -gt 0 ]; do
    plain reset --quiet --mixed "$1" --
    if [ -n "$parent" ]; then plain update-ref HEAD "$parent"; else plain update-ref -d HEAD; fi
    git -c "core.hooksPath=$hooks" commit --quiet --cleanup=whitespace --message "$2"
    parent=$(git rev-parse HEAD)
    shift 2
done
"""
_FAST_FORWARD = """\
[ "$(git symbolic-ref --quiet HEAD || echo HEAD)" = "$1" ]
[ "$(git rev-parse --quiet --verify HEAD || true)" = "$2" ]
GIT_REFLOG_ACTION="threadline merge" exec git merge --quiet --ff-only --no-squash --commit \\
    --no-autostash --no-overwrite-ignore --no-verify-signatures "$3"
"""
_MOVE_REF = 'exec git update-ref -m "threadline merge" "$1" "$3" "$2"'


async def repository_of(folder: str) -> str:
    """A name that all worktrees of one repository share."""
    command = ("rev-parse", "--path-format=absolute", "--git-common-dir")
    return os.path.realpath(await git_text(*command, cwd=folder))


async def top_of(folder: str) -> str:
    return await git_text("rev-parse", "--show-toplevel", cwd=folder)


async def branch_of(folder: str) -> str | None:
    return await git_text("symbolic-ref", "--quiet", "HEAD", cwd=folder) or None


async def unfinished_operation(folder: str) -> str | None:
    private = Path(await git_text("rev-parse", "--absolute-git-dir", cwd=folder))
    return next((word for name, word in _UNFINISHED.items() if (private / name).exists()), None)


async def check_no_operation(folder: str) -> None:
    if operation := await unfinished_operation(folder):
        why = f"A {operation} is under way in {one_line(folder, 200)}."
        raise ThreadlineError("checkout_busy", f"{why} Finish or abort it, and merge again.")


async def find_target(source: str, ref: str | None) -> Target:
    """With no ref, or one that has been deleted or renamed, the branch that `source` is on."""
    current, head = await branch_of(source) or "HEAD", ref and await resolve(source, ref)
    if not (ref and head) or ref == current:
        return Target(
            ref=current, head=await resolve(source, "HEAD"), checkout=await top_of(source)
        )
    command = ("for-each-ref", "--format=%(worktreepath)", ref)
    checkout = await git_text(*command, cwd=source)
    return Target(ref=ref, head=head, checkout=checkout if os.path.isdir(checkout) else None)


async def check_ready(source: str, target: Target, paths: list[bytes]) -> None:
    """Raises unless these paths can change on the branch with no harm to the user's own work."""
    folder = target.checkout or source  # A branch that is being rebased is in no checkout.
    await check_no_operation(folder)
    if target.checkout and (both := await _overlap(target, paths)):
        why = f"Uncommitted work in {one_line(folder, 200)} overlaps the merge: {listed(both)}."
        raise ThreadlineError("overlap", f"{why} Commit or stash it, and merge again.")


async def _overlap(target: Target, paths: list[bytes]) -> list[bytes]:
    assert target.checkout
    top, root = target.checkout, os.fsencode(target.checkout)
    listing = ("ls-tree", "-r", "-z", "--name-only", await tree_of(top, target.head))
    tracked = set(split_nul(await git(*listing, cwd=top)))
    with directory() as scratch:
        env = await copy_index(top, scratch)
        # Otherwise git wouldn't show an edit to a file that it has been told to skip.
        indexed = set(split_nul(await git("ls-files", "-z", cwd=top, env=env)))
        known = Paced(filter(indexed.__contains__, paths))
        present = [one async for one in known if os.path.lexists(root + b"/" + one)]
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            unflag = (*SCRATCH_SETTINGS, "update-index", flag, "-z", "--stdin")
            await git(*unflag, cwd=top, env=env, stdin=join_nul(present), ok_statuses=(0, 128))
        status = ("status", "--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules=all")
        rows = await git(*SCRATCH_SETTINGS, *status, cwd=top, env=env, slow=True)
    dirty = {row[3:] for row in split_nul(rows)}.intersection(paths)
    # An untracked or ignored file may be in a new file's way.
    async for path in Paced(set(paths) - tracked):
        dirty.update(one for one in in_the_way(root, path) if one not in tracked)
    return sorted(dirty)


def in_the_way(root: bytes, path: bytes) -> list[bytes]:
    """The files and links that are at the path, below it, or in the place of one of its folders."""
    parts = path.split(b"/")
    for count in range(1, len(parts) + 1):
        place = b"/".join(parts[:count])
        try:
            if not stat.S_ISDIR(os.lstat(os.path.join(root, place)).st_mode):
                return [place]
        except OSError:
            return []
    found = []
    for folder, folders, files in os.walk(os.path.join(root, path)):
        links = (name for name in folders if os.path.islink(os.path.join(folder, name)))
        found += [os.path.relpath(os.path.join(folder, name), root) for name in (*files, *links)]
    return found


def sync_command(branch: str, commit: str) -> list[str]:
    """Puts a thread's worktree and branch at the commit."""
    return _shell(_SYNC, branch, commit)


def commit_command(checkout: str, onto: str | None, commits: list[tuple[str, str]]) -> list[str]:
    """Commits as the user would, in a worktree: each commit's files with a message, on `onto`."""
    return _shell(_COMMIT, checkout, onto or "", *(word for pair in commits for word in pair))


def land_command(target: Target, commit: str) -> list[str]:
    """Moves the branch to the commit, unless the branch has moved."""
    script = _FAST_FORWARD if target.checkout else _MOVE_REF
    return _shell(script, target.ref, target.head or "", commit)


def _shell(script: str, *arguments: str) -> list[str]:
    return ["/bin/sh", "-c", _PLAIN + script, "sh", *arguments]


async def replayed(path: str, first: str, onto: str | None, combined: str) -> list[tuple[str, str]]:
    """The thread's commits as they would be on `onto`, with their messages.

    A commit that doesn't apply by itself is folded into the last, which has the combined files.
    """
    log = ("log", "-z", "--reverse", "--first-parent", "--no-merges", "--format=%H %B")
    rows = split_nul(await git(*log, combined, f"^{first}", "--", cwd=path))
    tree, steps = await tree_of(path, onto), []
    for commit, _, message in (row.decode(errors="replace").partition(" ") for row in rows[:-1]):
        step = await combine(path, f"{commit}^", commit, tree)
        if not step.conflicts and step.tree != tree:
            steps.append((await commit_tree(path, tree := step.tree, message), message))
    if rows and tree != await tree_of(path, combined):
        steps.append((combined, rows[-1].decode(errors="replace").partition(" ")[2]))
    return steps


async def roll_back(target: Target, commit: str, *, killed_after: float | None) -> None:
    """Puts back the files that a landing has changed, if git stopped before it moved the branch.

    `killed_after` is when git began, if it was killed. Only then can a lock be that git's.
    """
    if (top := target.checkout) is None:
        return
    if killed_after:
        await _remove_locks(top, target.ref, killed_after)
    root, paths = os.fsencode(top), await changed_paths(top, target.head, commit)
    old, as_before = await _matching(top, target.head, paths)
    _, as_merged = await _matching(top, commit, paths)
    files = [path for path in paths if in_the_way(root, path) == [path]]
    changed = set(files) - as_before
    written = {
        one for one in changed if one in as_merged or not os.lstat(root + b"/" + one).st_size
    }
    flagged = split_nul(await git("ls-files", "-z", "-t", cwd=top))
    removed = old.difference(files, (row[2:] for row in flagged if row.startswith(b"S ")))
    if not (written or removed):
        return
    if edited := sorted(changed - written):
        why = "Git stopped as it landed the merge, and these files have changed since"
        remedy = "See git status, and then merge again."
        raise ThreadlineError("overlap", f"{why}: {listed(edited)}. {remedy}")
    for path in written:
        os.unlink(os.path.join(root, path))
    named = ("--pathspec-from-file=-", "--pathspec-file-nul")
    reset = ("--literal-pathspecs", "reset", "--quiet", await tree_of(top, target.head), *named)
    await git(*reset, cwd=top, stdin=join_nul(paths), slow=True)
    restore = ("checkout-index", "--force", "--index", "-z", "--stdin")
    await git(*restore, cwd=top, stdin=join_nul(old & written | removed), slow=True)


async def _remove_locks(top: str, ref: str, began_at: float) -> None:
    for name in ("index", "HEAD", "ORIG_HEAD", ref):
        lock = Path(top, await git_text("rev-parse", "--git-path", f"{name}.lock", cwd=top))
        with suppress(FileNotFoundError):
            if -1 < lock.stat().st_mtime - began_at < LOCK_WINDOW:
                lock.unlink()


async def _matching(
    top: str, commit: str | None, paths: Iterable[bytes]
) -> tuple[set[bytes], set[bytes]]:
    """Which of the paths the commit has, and which of those are the same on disk."""
    with directory() as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}

        async def run(*args: str) -> set[bytes]:
            settings = [*SCRATCH_SETTINGS, *config_args("core.sparseCheckout=false")]
            return set(split_nul(await git(*settings, *args, cwd=top, env=env, slow=True)))

        await run("read-tree", await tree_of(top, commit))
        await run("update-index", "-q", "--refresh")
        held = (await run("ls-files", "-z")).intersection(paths)
        return held, held - await run("diff-files", "-z", "--name-only")
