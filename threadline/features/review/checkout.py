"""Reads a git checkout's unstaged or staged changes, or those since a merge base. Never writes."""

import os
from pathlib import Path

from threadline.changes.diffs import FORMAT, MAX_PATCH, parse
from threadline.changes.git import GitError, config_args, git, git_text, join_nul, split_nul
from threadline.changes.listing import shows_untracked
from threadline.changes.state import StateFolders
from threadline.changes.status import SCRATCH_SETTINGS, copy_index, is_readable
from threadline.core.changes import FileChange
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.text import one_line
from threadline.features.review.models import Scope
from threadline.system.scratch import directory

# The output must be a plain patch, whatever the user's settings say.
_DIFF = (
    *("-c", "diff.suppressBlankEmpty=false", "-c", "diff.autoRefreshIndex=true"),
    *("--literal-pathspecs", "diff", *FORMAT, "-U3", "-O/dev/null", "--relative", "--no-color"),
    *("--no-ext-diff", "--no-textconv", "--submodule=short"),
)


async def diff_arguments(folder: str, scope: Scope) -> list[str]:
    """What git diff compares with. Raises if the folder has no repository, or no such base."""
    try:
        await git("rev-parse", "--show-toplevel", cwd=folder)
    except GitError as error:
        why = f"--{scope.source} needs a git repository in {one_line(folder, 200)}."
        raise UsageError("no_repository", f"{why} {error.message}") from None
    if scope.source != "base":
        return ["--cached"] if scope.source == "staged" else []
    try:
        base = await git("merge-base", "--end-of-options", scope.base or "", "HEAD", cwd=folder)
    except GitError:
        why = f"{one_line(scope.base or '', 100)!r} isn't a commit that shares history with HEAD."
        raise UsageError("bad_usage", f"{why} Give --base a branch, a tag or a commit.") from None
    return [base.decode().strip()]


async def changes(folder: str, scope: Scope, home: str) -> tuple[list[FileChange], bytes] | None:
    """The changed files, untracked ones too, and their patch. None if the patch is too large."""
    against = await diff_arguments(folder, scope)
    if await git("ls-files", "--unmerged", ":/", cwd=folder):
        raise ThreadlineError("git_failed", "Some files have merge conflicts. Resolve them first.")
    objects = Path(folder, await git_text("rev-parse", "--git-path", "objects", cwd=folder))
    # `git status` shows more of a submodule than `git diff` does, unless it is told otherwise.
    ignoring = await git_text("config", "diff.ignoreSubmodules", cwd=folder) or "none"
    with directory() as scratch:
        Path(scratch, "info").mkdir()
        Path(scratch, "info/alternates").write_bytes(os.fsencode(objects))
        env = await copy_index(folder, scratch) | {"GIT_OBJECT_DIRECTORY": scratch}
        # Save the index as a tree first: `git add` drops a file whose name a folder has taken.
        if scope.source == "unstaged":
            writing = (*SCRATCH_SETTINGS, "write-tree", "--missing-ok")
            against = [await git_text(*writing, cwd=folder, env=env)]
        if scope.source != "staged" and await shows_untracked(folder):
            await _mark_untracked(folder, env, home)
        chosen = (*SCRATCH_SETTINGS, *config_args(f"diff.ignoreSubmodules={ignoring}"))
        diff = (*chosen, *_DIFF, *against, "--", *scope.files)
        output = await git(*diff, cwd=folder, env=env, limit=MAX_PATCH, slow=True)
    return await parse(output) if len(output) < MAX_PATCH else None


async def _mark_untracked(folder: str, env: dict[str, str], home: str) -> None:
    """Enters untracked files in the scratch index, so that git diff shows them as added."""
    state = StateFolders.of(home, os.environ).within(folder, folder)
    listing = ("ls-files", "-z", "--others", "--exclude-standard")
    untracked = split_nul(await git(*listing, cwd=folder, env=env, slow=True))
    place = os.fsencode(folder)
    # git diff fails as a whole at a file that it can't read.
    unreadable = (path for path in untracked if not is_readable(os.path.join(place, path)))
    left_out = {*unreadable, *filter(state.hides, untracked)}
    if paths := [path for path in untracked if path not in left_out]:
        # Git matches each file against each name, so one name for all is much quicker.
        names = join_nul(paths if left_out else [b"."])
        adding = ("add", "--intent-to-add", "--ignore-errors", "--ignore-removal")
        listed = ("--pathspec-from-file=-", "--pathspec-file-nul")
        anywhere = config_args("core.sparseCheckout=false")  # To add files outside a sparse cone.
        command = (*SCRATCH_SETTINGS, *anywhere, "--literal-pathspecs", *adding, *listed)
        await git(*command, cwd=folder, env=env, stdin=names, ok_statuses=(0, 1), slow=True)
