"""What the owner's config says of a worktree's project, and what its commands are given."""

import os
import socket
from pathlib import Path

from threadline.core.config import Config, Project
from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER, Thread, Worktree, WorktreeStart
from threadline.harness import checkouts
from threadline.store.store import Store


def root_of(folder: str | Path) -> Path:
    return checkouts.root(Path(folder)) or Path(folder)


def project_of(config: Config, thread: Thread) -> tuple[Project, str]:
    """The settings of the nearest folder at or above the thread's, and its copy in the worktree."""
    assert thread.worktree
    source, path = Path(thread.source), Path(thread.worktree.path)
    inside = Path(thread.profile.folder).relative_to(path)
    named = {Path(os.path.expanduser(key)).resolve(): one for key, one in config.projects.items()}
    for top in (root_of(thread.source), checkouts.main_root(source) or source):
        for folder in (top / inside, *(top / inside).parents):
            if folder in named:
                below = folder.relative_to(top) if folder.is_relative_to(top) else ""
                return named[folder], str(path / below)
    return Project(), str(path)


def variables(store: Store, config: Config, thread: Thread) -> dict[str, str]:
    """For whatever runs in a worktree, even a child that only shares its parent's."""
    holder = thread if thread.worktree else store.worktrees.holder(thread.profile.folder)
    if not (holder and holder.worktree and (port := holder.worktree.port)):
        return {}
    ports = f"{port}-{port + config.worktrees.ports - 1}"
    return {
        "THREADLINE_PORT": str(port),
        "THREADLINE_PORTS": ports,
        "THREADLINE_SOURCE": holder.source,
    }


def free_port(store: Store, config: Config) -> int:
    """The start of a range that no other worktree has, and on which nothing listens."""
    size, made = config.worktrees.ports, (one.worktree for one in store.worktrees.threads())
    taken = {port for one in made if one and one.port for port in range(one.port, one.port + size)}
    for first in range(config.worktrees.first_port, 65536 - size, size):
        ports = range(first, first + size)
        if taken.isdisjoint(ports) and all(map(_is_free, ports)):
            return first
    remedy = "Lower worktrees.first_port, or run: threadline worktrees --prune"
    raise ThreadlineError("no_ports", f"No range of ports is free. {remedy}")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def may_run_unasked(thread: Thread) -> bool:
    """Whether the project's commands may run on the worktree's files, and so on their code."""
    return bool(thread.worktree and thread.worktree.trusted and thread.access == "full")


def is_trusted(store: Store, thread: Thread, worktree: Worktree, uncommitted: set[str]) -> bool:
    """Whether a new worktree is free of what anyone below full access has chosen or written.

    `uncommitted` are the percent-encoded paths of the work in progress that it starts with.
    """
    opener = thread if thread.opener == thread.origin else store.threads.get(thread.opener)
    if thread.opener != OWNER and not (opener and opener.access == "full"):
        return False
    start = worktree.start or WorktreeStart()
    folder = Path(start.folder or worktree.source)
    holder = store.worktrees.holder(str(folder))
    if holder and not may_run_unasked(holder):
        return False
    for other in store.threads.within(str(root_of(folder))):
        if other.access == "edit" and not other.worktree:
            outlines = store.changes.outlines(other.id, None).values()
            written = {path for one in outlines for path in one.names}
            # A snapshot may hold work that has been undone since.
            unknown = start.snapshot or any(one.estimated for one in outlines)
            if uncommitted and (unknown or uncommitted & written):
                return False
    return True
