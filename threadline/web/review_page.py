"""Gathers what the review page shows, other than the lines of its files."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from threadline.core.changes import Diff, FileChange, summarise
from threadline.features.review.models import Review, ReviewFile
from threadline.features.review.sources import folders_first
from threadline.features.review.store import ReviewStore
from threadline.router.targets import find_thread
from threadline.system.pacing import Paced
from threadline.web.chunks import Chunk, chunk

INITIAL_LINES = 80  # The page fetches the files after this many changed lines on demand.


@dataclass
class File:
    index: int
    change: FileChange
    part: str  # Such as "part 1 of 2", if the file was changed in several steps.
    viewed: bool
    first: Chunk | None = None


@dataclass
class Folder:
    folders: dict[str, "Folder"] = field(default_factory=dict)
    files: list[File] = field(default_factory=list)


def shows_recent(store: ReviewStore, review: Review, asked: str | None) -> bool:
    """Whether the page has only the changes since the last round, and not the whole diff."""
    if (last := store.round(review.thread, review.since)) is None:
        return False
    # A round on another source may have left out changes that are older than itself.
    usual = (last.scope.source, last.scope.base) == (review.scope.source, review.scope.base)
    return asked == "recent" if asked else usual


async def listed(store: ReviewStore, review: Review, *, recent: bool) -> list[ReviewFile]:
    files = [one async for one in Paced(store.files(review.id))]
    if not recent:
        return files[: len(review.diff.files)]
    return sorted((one for one in files if one.recent), key=lambda f: folders_first(f.change.path))


def live_values(
    store: ReviewStore, review: Review, files: list[ReviewFile], *, recent: bool
) -> dict[str, Any]:
    """What can change while the page is open."""
    viewed, findings = store.viewed(review.thread), store.findings_with_unsaved(review.thread)
    return {
        "review": review,
        "thread": find_thread(store, review.thread),
        "recent": recent,
        "shown": {one.file for one in files},
        "viewed": [one.file for one in files if one.digest in viewed],
        "findings": findings,
        "counts": Counter(one.state for one in findings),
        "notes": store.notes(review.thread),
    }


async def page_values(store: ReviewStore, review: Review, *, recent: bool) -> dict[str, Any]:
    shown, marked = await listed(store, review, recent=recent), store.viewed(review.thread)
    files, tree = [], Folder()
    parts, seen = Counter(one.change.path for one in shown), Counter[str]()
    left = INITIAL_LINES
    async for one in Paced(shown):
        change = one.change
        seen[change.path] += 1
        part = f"part {seen[change.path]} of {parts[change.path]}" if parts[change.path] > 1 else ""
        files.append(file := File(one.file, change, part, one.digest in marked))
        if left > 0 and change.patch_size and not file.viewed:
            file.first = await chunk(store, review, one, 0)
            left -= change.additions + change.deletions + 10
        folder = tree
        for name in change.path.split("/")[:-1]:
            folder = folder.folders.setdefault(name, Folder())
        folder.files.append(file)
    return {
        **live_values(store, review, shown, recent=recent),
        "round": store.next_round(review.thread),
        "totals": summarise([Diff(files=[one.change for one in shown])])[0],
        "files": files,
        "tree": _tree_rows(_joined(tree)),
    }


def _tree_rows(folder: Folder) -> Iterator[str | File | None]:
    """A name opens a folder and None closes it. A macro would be rendered in one piece."""
    for name, inner in folder.folders.items():
        yield name
        yield from _tree_rows(inner)
        yield None
    yield from folder.files


def _joined(folder: Folder) -> Folder:
    """Joins each folder that holds nothing but one subfolder with that subfolder, as `a/b`."""
    joined = {}
    for name, inner in folder.folders.items():
        while len(inner.folders) == 1 and not inner.files:
            ((more, inner),) = inner.folders.items()
            name += f"/{more}"
        joined[name] = _joined(inner)
    return Folder(joined, folder.files)
