"""Reads and writes one project's facts, and keeps its Memoir store on the right branch."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from threadline.changes.git import git
from threadline.core.errors import NotFoundError, ThreadlineError, did_you_mean
from threadline.core.text import one_line, well_formed
from threadline.features.memory import sites
from threadline.features.memory.memoir import PLAIN_GIT, Memoir, RefusedError
from threadline.features.memory.models import Fact, Facts, KnownFact, Site
from threadline.features.memory.store import MemoryStore
from threadline.router.service import Router

NO_LIMIT = 1_000_000


class BusyError(ThreadlineError):
    """The project's memory can't change branch yet."""

    def __init__(self, branch: str) -> None:
        why = f"Memory is in use on branch {branch}, so the switch is put off. Try again soon."
        super().__init__("memory_busy", why)


class ProjectMemory:
    """A Memoir store. It is on one branch at a time, and stays there while a caller holds it."""

    def __init__(self, router: Router, store: MemoryStore, path: str) -> None:
        self._router, self._store, self._path = router, store, path
        self.memoir = Memoir(router, path)
        self._branch, self._holders = "", 0
        self._released = asyncio.Event()
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def hold(self, site: Site, timeout: float | None) -> AsyncIterator[None]:
        """Holds the site's branch. Raises BusyError if another branch is held for too long."""
        try:
            async with asyncio.timeout(timeout):
                while self._holders and self._branch != site.branch:
                    self._released.clear()
                    await self._released.wait()
        except TimeoutError:
            raise BusyError(self._branch) from None
        self._branch, self._holders = site.branch, self._holders + 1
        try:
            yield
        finally:
            self._holders -= 1
            self._released.set()

    async def read(self, site: Site, *, wait: bool = True) -> Facts:
        async with self.hold(site, self._router.config.memory.patience if wait else 0), self._lock:
            return await self._read(site)

    async def remember(self, site: Site, fact: Fact, capture: str | None) -> str | None:
        """Stores the fact, and returns the path's earlier content."""
        async with self.hold(site, self._router.config.memory.patience), self._lock:
            old = (await self._read(site)).get(fact.path)
            if not old or old.content != fact.content:
                self._store.change_capture(capture or "", writing=fact)
                self._store.note_change(site, fact.path, fact.content)
                await self._write(fact)
                if not _contains(await self._read(site), fact):
                    raise RefusedError("Memoir took it, but doesn't give it back.")
            return old.content if old else None

    async def forget(self, site: Site, path: str) -> Fact:
        async with self.hold(site, self._router.config.memory.patience), self._lock:
            facts = await self._read(site)
            path = path if path in facts else path.lower()
            if path not in facts:  # Memoir would report a success.
                why = f"Branch {site.branch} has no fact at {one_line(path, 200)}."
                hint = did_you_mean(path, facts) or " List them with: threadline memory recall"
                raise NotFoundError("unknown_fact", why + hint)
            self._store.note_change(site, path, None)
            await self.memoir.call("forget", key=path)
            await self._read(site)
            return Fact(path=path, content=facts[path].content)

    async def take_over(self, site: Site, branch: str, capture: str) -> None:
        """Repeats on the site what was remembered and forgotten on a branch that it has merged."""
        for path, content in self._store.changes_on(self._path, branch).items():
            with suppress(NotFoundError, RefusedError):
                if content is None:
                    await self.forget(site, path)
                else:
                    await self.remember(site, Fact(path=path, content=content), capture)
        self._store.drop_changes(self._path, branch)

    async def cached(self, site: Site) -> Facts | None:
        """The facts as last read. For a new branch, the facts that it will inherit."""
        if (facts := self._store.facts(self._path, site.branch)) is not None:
            return facts
        for name, at in await sites.parent_branches(site, self._router.clock()):
            if (facts := self._store.facts(self._path, name)) is not None:
                late = {fact.path for fact in self._store.late_writes(self._path, name, at)}
                return {k: v for k, v in facts.items() if v.since < at + 1 or k in late}
        return None

    async def _write(self, fact: Fact) -> None:
        # With any other policy, Memoir may silently keep the old fact, or ask a model.
        await self.memoir.call("remember", **dict(fact), merge_policy="replace")

    async def _read(self, site: Site) -> Facts:
        await self._switch(site)
        found = await self.memoir.call("recall", query="", limit=NO_LIMIT, namespace="default")
        before, facts = self._store.facts(self._path, site.branch), {}
        read_at = self._router.clock()
        for row in found["memories"]:
            path, now = well_formed(row["key"]), KnownFact(well_formed(row["content"]), read_at)
            was = (before or {}).get(path)
            facts[path] = was if was and was.content == now.content else now
        with self._store.transaction():
            if facts != before:
                self._store.save_facts(site, facts)
            self._confirm_write(site, facts)
        if facts != before:
            self._router.wake_all()  # So that the screens' prepared notes are updated.
        return facts

    def _confirm_write(self, site: Site, facts: Facts) -> None:
        """A capture's write counts once it has been read back, whatever Memoir answered."""
        capture = self._store.next_capture(self._path)
        if capture and capture.site.branch == site.branch and (fact := capture.writing):
            writes = [*capture.writes, fact] if _contains(facts, fact) else capture.writes
            self._store.change_capture(capture.id, writing=None, writes=writes)

    async def _switch(self, site: Site) -> None:
        """Checks out the branch with git, as Memoir 0.2.9's checkout tool fails on every call."""
        head = Path(self._path, ".git/HEAD")
        if not head.exists():  # The store is new, or was removed to start afresh.
            await self.memoir.close()
            self._store.drop_facts(self._path)
        elif head.read_text("utf-8") == f"ref: refs/heads/{site.branch}\n":
            return
        await self.memoir.call("status")  # This makes a new store's first commit.
        listing = await self._git("for-each-ref", "--format=%(objectname)%(refname)", "refs/heads")
        tips = {name: tip for tip, name in re.findall(r"(\w+)refs/heads/(.*)", listing)}
        root = (await self._git("rev-list", "--max-parents=0", "HEAD", "--")).split()[-1]
        name = _branch_name(site.branch, tips)
        # Memoir makes its first branch by itself, so that one counts only once it has facts.
        if name in tips and (name, tips[name]) != (sites.TRUNK, root):
            await self._git("checkout", "--quiet", "--force", name, "--")
        else:
            await self._create_branch(site, tips, root)

    async def _create_branch(self, site: Site, tips: dict[str, str], root: str) -> None:
        """Starts the branch with the facts that its parent had when the git branch was made."""
        start, late, name = "", [], _branch_name(site.branch, tips)
        for parent, at in await sites.parent_branches(site, self._router.clock()):
            if tip := tips.get(_branch_name(parent, tips)):
                start = await self._git("rev-list", "-1", f"--min-age={int(at)}", tip, "--")
                late = self._store.late_writes(self._path, parent, at)
                break
        await self._git("checkout", "--quiet", "-fB", name, start or root, "--")
        for fact in late:
            await self._write(fact)

    async def _git(self, *args: str) -> str:
        # GIT_DIR keeps git from finding a repository that surrounds the store.
        env = {**PLAIN_GIT, "GIT_DIR": f"{self._path}/.git", "GIT_WORK_TREE": self._path}
        return (await git(*args, cwd=self._path, env=env)).decode().strip("\n")


def _contains(facts: Facts, fact: Fact) -> bool:
    return fact.path in facts and facts[fact.path].content == fact.content


def _branch_name(branch: str, have: dict[str, str]) -> str:
    """Avoids a clash with a deleted branch that the store keeps, as of fix with fix/login."""
    clash = any(one.startswith(f"{branch}/") or branch.startswith(f"{one}/") for one in have)
    return branch.replace("/", "+") + "+" if clash else branch
