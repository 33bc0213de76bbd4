"""Three-way merges of commits, in a scratch folder. No checkout, index or ref is touched."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from threadline.changes.diffs import FORMAT, MAX_PATCH, parse
from threadline.changes.git import config_args, git, git_text, join_nul, split_nul
from threadline.changes.status import SCRATCH_SETTINGS
from threadline.core.changes import Diff, DiffSegment
from threadline.system.scratch import directory

OURS, THEIRS = "this thread", "the target branch"
_MARKER = re.compile(rb"(?m)^(<{7,} %s|>{7,} %s)" % (OURS.encode(), THEIRS.encode()))
_FALLBACK_USER = {"name": "Threadline", "email": "threadline@localhost"}
_SETTINGS = [*SCRATCH_SETTINGS, *config_args("core.sparseCheckout=false", "rerere.enabled=false")]


@dataclass(frozen=True)
class Combined:
    tree: str  # A file with a conflict is in it as git would leave it on disk.
    conflicts: dict[str, bool]  # Each path, and whether the file has conflict markers.


def has_markers(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and bool(_MARKER.search(path.read_bytes()))


async def paths_with_markers(worktree: str, base: str, tip: str) -> list[str]:
    search = ("diff-tree", "-r", "-z", "--name-only", f"-G^<<<<<<<+ {OURS}|^>>>>>>>+ {THEIRS}")
    found = map(os.fsdecode, split_nul(await git(*search, base, tip, cwd=worktree, slow=True)))
    return [_shown(name) for name in found if has_markers(Path(worktree, name))]


async def resolve(repository: str, name: str) -> str | None:
    return await git_text("rev-parse", "--quiet", "--verify", name, cwd=repository) or None


async def tree_of(repository: str, commit: str | None) -> str:
    """No commit stands for the empty tree, as on a branch that has no commit yet."""
    command = ("rev-parse", f"{commit}^{{tree}}") if commit else ("mktree",)
    return await git_text(*command, cwd=repository)


async def is_ancestor(repository: str, commit: str, of: str | None) -> bool:
    return bool(of) and not await git_text("rev-list", "-1", commit, f"^{of}", "--", cwd=repository)


async def commit_tree(repository: str, tree: str, message: str, *parents: str | None) -> str:
    """Makes a commit of Threadline's own: unsigned, and with no hooks."""
    overrides = ["i18n.commitEncoding=UTF-8"]
    for key, value in _FALLBACK_USER.items():
        if not await git_text("config", f"user.{key}", cwd=repository):
            overrides.append(f"user.{key}={value}")
    named = [word for parent in dict.fromkeys(parents) if parent for word in ("-p", parent)]
    command = (*config_args(*overrides), "commit-tree", "--no-gpg-sign", tree, *named)
    return (await git(*command, cwd=repository, stdin=message.encode())).decode().strip()


async def changed_paths(repository: str, old: str | None, new: str) -> list[bytes]:
    trees = await tree_of(repository, old), new
    return split_nul(await git("diff-tree", "-r", "-z", "--name-only", *trees, cwd=repository))


async def difference(repository: str, old: str | None, new: str, folder: str = ".") -> DiffSegment:
    """The files are named from `folder`, which is relative to the repository's root."""
    command = ("diff-tree", "-r", *FORMAT, await tree_of(repository, old), new)
    output = await git(*command, cwd=repository, limit=MAX_PATCH, slow=True)
    files, patch = await parse(output, os.fsencode(f"{folder}/"))
    return DiffSegment(diff=Diff(files=files), patch=patch)


async def combine_work(repository: str, base: str, tip: str, head: str | None) -> Combined:
    """Puts what a thread did between `base` and `tip` on top of `head`."""
    shared = head and await git_text("merge-base", tip, head, cwd=repository)
    if shared and not await is_ancestor(repository, shared, base):
        # The agent has taken in newer commits of the branch, and those aren't its own work.
        older = await git_text("merge-base", base, shared, cwd=repository) or None
        with_newer = await combine(repository, older, base, shared)
        base = shared if with_newer.conflicts else with_newer.tree
    return await combine(repository, base, tip, head)


async def combine(repository: str, base: str | None, ours: str, theirs: str | None) -> Combined:
    """Takes commits or trees. `git merge-tree` would do this, but only from git 2.40 on."""
    old, mine, other = [await tree_of(repository, one) for one in (base, ours, theirs)]
    if old in (mine, other) or mine == other:
        return Combined(other if old == mine else mine, {})
    commits = [await commit_tree(repository, tree, "Scratch") for tree in (old, mine, other)]
    git_dir = await git_text("rev-parse", "--absolute-git-dir", cwd=repository)
    with directory() as scratch:
        (files := Path(scratch, "files")).mkdir()  # Git writes only the files that it merges.
        env = {
            "GIT_DIR": git_dir,
            "GIT_WORK_TREE": str(files),
            "GIT_INDEX_FILE": f"{scratch}/index",
        }
        env |= {f"GITHEAD_{commits[1]}": OURS, f"GITHEAD_{commits[2]}": THEIRS}

        async def run(*args: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
            return await git(
                *_SETTINGS, *args, cwd=str(files), env=env, stdin=stdin, ok_statuses=ok, slow=True
            )

        await run("read-tree", mine)
        rules = split_nul(await run("ls-files", "-z", "--", ":(glob)**/.gitattributes"))
        await run("checkout-index", "-z", "--stdin", stdin=join_nul(rules))
        await run("update-index", "-z", "--stdin", stdin=join_nul(rules))
        await run("merge-recursive", commits[0], "--", *commits[1:], ok=(0, 1))
        rows = split_nul(await run("ls-files", "-z", "--unmerged"))
        paths = list(dict.fromkeys(row.partition(b"\t")[2] for row in rows))
        if paths:
            await run("update-index", "-z", "--index-info", stdin=take_our_side(rows))
            # Git also sets a file aside under a new name, as when a folder has taken its place.
            aside = split_nul(await run("ls-files", "-z", "--others"))
            paths += [path for path in aside if path not in paths]
            written = [path for path in paths if _is_file(files / os.fsdecode(path))]
            await run(
                "update-index", "-z", "--add", "--replace", "--stdin", stdin=join_nul(written)
            )
        tree = (await run("write-tree", "--missing-ok")).decode().strip()
        names = map(os.fsdecode, paths)
        return Combined(tree, {_shown(name): has_markers(files / name) for name in names})


def take_our_side(unmerged: list[bytes]) -> bytes:
    """Turns the rows of `ls-files --unmerged` into input for `update-index --index-info`."""
    rows = sorted(unmerged, key=lambda row: b" 2\t" in row)
    resolved = [re.sub(rb" \d\t", b" 0\t", row, count=1) for row in rows]
    removed = [b"0" + row[row.index(b" ") :] for row in resolved]
    return join_nul(removed + resolved)


def _is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _shown(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
