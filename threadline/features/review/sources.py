"""Checks a review's scope, and freezes the changes that it covers."""

import os
import posixpath
from pathlib import PurePosixPath

from threadline.core.changes import Diff, DiffSegment
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import Thread
from threadline.core.text import one_line
from threadline.features.review import checkout
from threadline.features.review.models import Scope
from threadline.router.targets import check_local, find_folder
from threadline.store.store import Store
from threadline.system.pacing import Paced

MAX_PATCH = 5 * 1024 * 1024
MAX_FILES = 3000


async def check_scope(thread: Thread, scope: Scope) -> Scope:
    """Normalises the scope's paths, and refuses now what would otherwise fail after the turn."""
    if scope.source != "thread":
        check_local(thread)
    if (scope.source == "base") != (scope.base is not None) or "\0" in (scope.base or ""):
        raise UsageError("bad_usage", "Name a commit if the source is base, and only then.")
    folder = thread.label if thread.remote else find_folder(thread.present_folder)
    files = [_inside(thread, folder, path) for path in scope.files]
    if scope.source != "thread":
        await checkout.diff_arguments(folder, scope)
    return scope.model_copy(update={"files": files})


def _inside(thread: Thread, folder: str, path: str) -> str:
    tidy = posixpath.normpath(path)
    if posixpath.isabs(tidy) and "\0" not in path and not thread.remote:
        tidy = _relative(tidy, folder) or _relative(tidy, thread.source) or tidy
    if not path or "\0" in path or posixpath.isabs(tidy) or tidy.split("/")[0] == "..":
        why = f"{one_line(path, 200)!r} isn't a path inside {one_line(folder, 200)}."
        raise UsageError("bad_usage", f"{why} Give --files paths such as src/app.py,docs")
    return tidy


def _relative(path: str, folder: str) -> str | None:
    """Links that lead to the folder are followed. Those in it are files like any other."""
    file, real = PurePosixPath(path), os.path.realpath(folder)
    above = (one for one in [*reversed(file.parents), file] if os.path.realpath(one) == real)
    return next((str(file.relative_to(one)) for one in above), None)


async def freeze(store: Store, thread: Thread, scope: Scope, home: str) -> tuple[Diff, list[bytes]]:
    """Returns the changed files and each file's patch. The parts of a file come oldest first."""
    folder = "" if thread.remote else find_folder(thread.present_folder)
    if scope.source == "thread":
        segments = await store.changes.read(thread.id, None, patches=True)
    elif found := await checkout.changes(folder, scope, home):
        segments = [DiffSegment(diff=Diff(files=found[0]), patch=found[1])]
    else:
        raise _too_large("The patch is over 5 MiB.")
    files = [
        (file, patch)
        async for segment in Paced(segments)
        for file, patch in segment.by_file()
        if scope.covers(file.path) or scope.covers(file.old_path or file.path)
    ]
    for path in scope.files:
        changed = any(Scope(files=[path]).covers(f.old_path or f.path) for f, _ in files)
        if not (changed or (folder and os.path.lexists(os.path.join(folder, path)))):
            why = f"There is no {one_line(path, 200)} in {one_line(folder or thread.label, 200)}."
            raise UsageError("bad_usage", f"{why} Paths for --files start at that folder.")
    # A text file has counts but no patch if the stored patch had reached its size limit.
    cut = any(file.too_large and (file.additions or file.deletions) for file, _ in files)
    if cut or sum(len(patch) for _, patch in files) > MAX_PATCH:
        raise _too_large("The patch is over 5 MiB.")
    if len(files) > MAX_FILES:
        raise _too_large(f"Over {MAX_FILES:,} files have changed.")
    estimated = any(segment.diff.estimated for segment in segments)
    if estimated and not any(patch for _, patch in files):
        why = f"The changes of thread {thread.label} weren't tracked, so there is no patch."
        raise ThreadlineError("not_tracked", f"{why} Try --unstaged, --staged or --base REF.")
    overlap = any(segment.diff.overlap for segment in segments)
    diff = Diff(files=[file for file, _ in files], estimated=estimated, overlap=overlap)
    return diff, [patch for _, patch in files]


def folders_first(path: str) -> list[tuple[bool, str]]:
    """Sorts paths as the page's tree does."""
    *folders, name = path.split("/")
    return [*((False, folder) for folder in folders), (True, name)]


def _too_large(why: str) -> ThreadlineError:
    return ThreadlineError("diff_too_large", f"{why} Review a part of it, with --files F,G")
