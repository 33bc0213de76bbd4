"""Finds a folder's store and branch, and that branch's parents. Only reads the repository."""

import hashlib
import os
import re
from contextlib import suppress

from threadline.changes.git import GitError, git
from threadline.features.memory.models import Site
from threadline.router.service import Router

TRUNK = "main"  # Memoir's first branch, and that of a folder with no repository.


async def _git(folder: str, *args: str) -> str:
    """Git's output, or nothing if the command fails. Raises if git is too old, missing or hung."""
    with suppress(GitError):
        return (await git(*args, cwd=folder)).decode(errors="replace").removesuffix("\n")
    return ""


async def _branch(folder: str) -> str:
    if ref := await _git(folder, "symbolic-ref", "--quiet", "HEAD"):
        return ref.removeprefix("refs/heads/")
    return "detached-" + (await _git(folder, "rev-parse", "HEAD"))[:12]


async def locate(router: Router, folder: str, source: str | None = None) -> Site:
    """Finds the folder's site. All of a repository's folders and worktrees are one project."""
    project, branch = folder, TRUNK
    where = ("rev-parse", "--path-format=absolute", "--git-common-dir", "--git-path", "HEAD")
    common, _, head = (await _git(folder, *where)).partition("\n")
    # A repository of dotfiles may lie above projects that it ignores.
    if common and (os.path.exists(f"{folder}/.git") or not await _git(folder, "check-ignore", ".")):
        project, branch = os.path.realpath(common).removesuffix("/.git"), await _branch(folder)
    if head and os.path.exists(tables := f"{os.path.dirname(head)}/reftable/tables.list"):
        head = tables  # In a reftable repository the HEAD file never changes.
    stores = os.path.expanduser(router.config.memory.store) or router.home.join("memory")
    name = re.sub(r"[^\w-]", "", os.path.basename(project), flags=re.ASCII)[:40]
    store = os.path.join(stores, f"{name}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:8]}")
    return Site(
        project=project, store=store, branch=branch, folder=folder, head=head, source=source
    )


async def parent_branches(site: Site, now: float) -> list[tuple[str, float]]:
    """The branches that the site's may have come from, likeliest first, with the fork's time."""
    folder, ref, names = site.folder, f"refs/heads/{site.branch}", []
    log = await _git(folder, "reflog", "--date=unix", "--format=%gd %gs", ref, "--")
    made = re.search(r"@\{(\d+)\} (?:branch: Created from (\S+))?.*\Z", log)
    if site.source:
        names.append(await _branch(site.source))
    elif made and made[2] == "HEAD":
        moves = await _git(folder, "reflog", "--date=unix", "--format=%gd %gs", "HEAD", "--")
        moved = rf"(?m)@\{{(\d+)\}} checkout: moving from (\S+) to {re.escape(site.branch)}$"
        names += [name for at, name in re.findall(moved, moves) if int(at) >= int(made[1])][-1:]
    elif made and made[2]:
        names.append(re.sub(r"^(refs/heads/|(refs/remotes/)?origin/)", "", made[2]))
    default = await _git(folder, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
    names += [default.removeprefix("refs/remotes/origin/"), "main", "master"]
    own = "HEAD" if site.branch.startswith("detached-") else ref
    former = [(name, now) for name in re.findall(r"Branch: renamed refs/heads/(\S+) to", log)]
    return former + [
        (name, float(made[1]) if made else now)
        for name in dict.fromkeys(names)
        if name not in ("", site.branch)
        and await _git(folder, "merge-base", f"refs/heads/{name}", own)
    ]
