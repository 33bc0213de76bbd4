"""A git checkout's own changes: unstaged, staged, or since a merge base. It is only ever read."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from threadline.changes.diffs import FORMAT, MAX_PATCH, parse
from threadline.changes.git import GitError, git
from threadline.core.changes import FileChange
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.reviews import Scope
from threadline.core.text import one_line

# Whatever the user's settings say, it must be a plain patch.
_DIFF = (
    *("-c", "diff.suppressBlankEmpty=false", "-c", "diff.autoRefreshIndex=true"),
    *("--literal-pathspecs", "diff", *FORMAT, "-U3", "-O/dev/null", "--relative", "--no-color"),
    *("--no-ext-diff", "--no-textconv", "--submodule=short", "--ignore-submodules=none"),
)


async def compared_with(folder: str, scope: Scope) -> list[str]:
    """The arguments for git diff. It fails if the folder has no such changes to give."""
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


async def changes(folder: str, scope: Scope) -> tuple[list[FileChange], bytes] | None:
    """With the files that git doesn't track yet. None if there is too much to read."""
    against = await compared_with(folder, scope)
    if await git("ls-files", "--unmerged", ":/", cwd=folder):
        raise ThreadlineError("git_failed", "Some files have merge conflicts. Resolve them first.")
    places = await git("rev-parse", "--git-path", "index", "--git-path", "objects", cwd=folder)
    index, objects = (Path(folder, path) for path in places.decode().splitlines())
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "info").mkdir()
        Path(scratch, "info/alternates").write_text(str(objects))
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": scratch}
        env["GIT_OPTIONAL_LOCKS"] = "0"  # For the look inside each submodule.
        with suppress(FileNotFoundError):  # Nothing was ever added.
            shutil.copy2(index, env["GIT_INDEX_FILE"])
        unsplit = ("-c", "core.splitIndex=false")
        if scope.source == "unstaged":  # Adding evicts a file whose name a folder has taken.
            tree = await git(*unsplit, "write-tree", "--missing-ok", cwd=folder, env=env)
            against = [tree.decode().strip()]
        if scope.source != "staged":
            adding = ("add", "--intent-to-add", "--ignore-errors", "--ignore-removal", ".")
            await git(*unsplit, *adding, cwd=folder, env=env, okay=(0, 1))
        diff = (*unsplit, *_DIFF, *against, "--", *scope.files)
        output = await git(*diff, cwd=folder, env=env, limit=MAX_PATCH)
    return parse(output) if len(output) < MAX_PATCH else None
