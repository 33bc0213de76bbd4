"""Lists, discards, restores and prunes worktrees, those of deleted threads too."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from threadline.changes import combining, worktree_state, worktrees
from threadline.changes.git import git_text
from threadline.changes.worktree_state import WorktreeStatus
from threadline.core.changes import Diff
from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.folder_work import KeptWorktree, WorktreeRemoval
from threadline.core.journal import Discarded
from threadline.core.models import Thread, Worktree, WorktreeStart
from threadline.core.text import listed
from threadline.harness import checkouts
from threadline.home import Home
from threadline.router.config_file import CurrentConfig
from threadline.router.controllers import Controllers
from threadline.router.landing.worktrees import Worktrees
from threadline.router.targets import find_thread
from threadline.store.database import Clock
from threadline.store.store import Store


@dataclass
class Listed:
    """One row of the list of worktrees."""

    kept: KeptWorktree
    state: str
    size: int = 0
    deleted: bool = False
    expires_at: float | None = None
    removable: bool = False


@dataclass
class Discards:
    """A discard saves the work under a ref first. The thread's worker then removes the worktree."""

    _home: Home
    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _controllers: Controllers
    _worktrees: Worktrees

    async def all(self) -> list[Listed]:
        found = []
        for kept in self._known():
            deleted = self._store.threads.get(kept.thread) is None
            if kept.saved:
                found.append(Listed(kept, "discarded", 0, deleted, self.expiry_of(kept)))
                continue
            busy = self._is_busy(kept.thread)
            now = (
                WorktreeStatus("working") if busy else await worktree_state.status_of(kept.worktree)
            )
            size = await asyncio.to_thread(worktree_state.size_of, kept.worktree.path)
            found.append(Listed(kept, now.state, size, deleted, removable=now.removable))
        return found

    async def prune(self) -> list[Listed]:
        """Removes the worktrees that are merged, and returns them."""
        removed = []
        for row in (one for one in await self.all() if one.removable and one.state == "merged"):
            kept = row.kept
            if self._is_busy(kept.thread) or self._worktrees.sharers(kept.worktree):
                continue
            if row.deleted:
                await self.remove_orphan(kept)
            else:
                controller = self._controllers.of(kept.thread)
                if await self._worktrees.reason_to_keep(controller, None) or self._is_busy(
                    kept.thread
                ):
                    continue
                with self._controllers.changing(kept.thread) as controller:
                    controller.change_folder(removal=WorktreeRemoval(outcome="merged"))
                await self.until_done(kept.thread)
            removed.append(row)
        return removed

    def find(self, word: str) -> KeptWorktree:
        """A thread's worktree, or one that a deleted thread has left."""
        with suppress(NotFoundError):
            return self._of(find_thread(self._store, word))
        left = (one for one in self._known() if word.lower() in (one.thread, one.name))
        return next((one for one in left if not one.saved), None) or self._of(
            find_thread(self._store, word)
        )

    async def save(self, kept: KeptWorktree) -> tuple[KeptWorktree, Diff]:
        """Commits all of the work under a ref of its own. Returns the record, and what it holds."""
        worktree, source = kept.worktree, kept.worktree.root
        if sharers := self._worktrees.sharers(worktree):
            why = f"Thread {sharers[0].label} works in that worktree. Archive that thread first."
            raise ThreadlineError("thread_busy", why)
        if os.path.isdir(worktree.path):
            if found := await worktree_state.submodules_with_work(worktree):
                why = f"Work in a submodule can't be kept, and there is some in: {listed(found)}."
                raise ThreadlineError("not_exact", f"{why} Push it or delete it first.")
            await worktrees.commit(worktree, "Discarded work")
        branch = await combining.resolve(source, f"refs/heads/{worktree.branch}")
        commit = branch or worktree.base or await git_text("rev-parse", "HEAD", cwd=source)
        saved = await self._worktrees.keep_commit(kept, commit)
        base = worktree.base or await combining.resolve(source, "HEAD")
        return saved, (await combining.difference(source, base, commit)).diff

    def discard(self, saved: KeptWorktree) -> None:
        """Call this in a transaction, and then `until_discarded`."""
        self._store.worktrees.keep(saved)
        if self._store.threads.get(saved.thread) is None:
            return
        if self._is_busy(saved.thread) or self._store.states.work(saved.thread).launch:
            raise ThreadlineError("thread_busy", "The thread has been given new work. Try again.")
        with self._controllers.changing(saved.thread) as controller:
            removal = WorktreeRemoval(outcome="discarded", discarded=saved.id)
            _, latest = self._store.changes.last_turn(saved.thread) or ("", 0)
            controller.change_folder(removal=removal, merge=None, discarded_up_to=latest)
            controller.tell("The owner has discarded all your changes to the files.")
            self._store.changes.move(saved.thread, None, saved.id)
            self._store.journal.record(saved.thread, Discarded())
            self._store.inbox.settle_outcomes(saved.thread)

    async def until_discarded(self, saved: KeptWorktree) -> None:
        if self._store.threads.get(saved.thread):
            await self.until_done(saved.thread)
        else:
            await self.remove_orphan(saved, saved.id)

    async def remove_orphan(self, kept: KeptWorktree, discarded: str | None = None) -> None:
        await self._worktrees.remove_from_disk(kept.worktree, discarded)
        with self._store.transaction():
            self._worktrees.reassign_sources(kept.worktree)
            self._store.worktrees.forget(kept.thread)

    def restore(self, thread: Thread) -> KeptWorktree:
        """Brings the latest discarded work back. Call `until_restored` next."""
        saved = [one for one in self._store.worktrees.kept(thread.id) if one.saved]
        if not saved:
            why = f"No discarded work of {thread.label} is kept. See: threadline worktrees"
            raise NotFoundError("nothing_discarded", why)
        kept, old = saved[-1], saved[-1].worktree
        if not thread.awaits_worktree or self._is_busy(thread.id):
            why = f"Thread {thread.label} has a new worktree. Merge that first, or get the old work"
            raise ThreadlineError("thread_busy", f"{why} with: git branch NAME {kept.ref}")
        start = WorktreeStart(commit=kept.saved, discarded=kept.id, base=old.base)
        with self._controllers.changing(thread.id) as controller:
            before = old.model_dump(include={"target", "trusted", "conflicts"})
            before["trusted"] &= thread.access == "full"  # The setup would run on its own work.
            controller.change_worktree(start=start, **before)
            controller.change_folder(creating=True, creation_error=None, discarded_up_to=0)
            controller.tell("The owner has restored your discarded changes.")
            self._store.changes.move(thread.id, kept.id, None)
        return kept

    async def until_restored(self, kept: KeptWorktree) -> None:
        await self.until_done(kept.thread)
        if error := self._store.states.work(kept.thread).folder.creation_error:
            raise ThreadlineError(error.code, error.message)
        await self._forget(kept)

    async def until_done(self, thread: str) -> None:
        await self._store.until(thread, lambda: not self._store.states.work(thread).folder.busy)

    async def expire(self) -> None:
        while True:
            for kept in self._store.worktrees.kept():
                if kept.saved and self.expiry_of(kept) < self._clock():
                    await self._forget(kept)
            await asyncio.sleep(min(self._config().worktrees.keep_discarded, 3600))

    def expiry_of(self, kept: KeptWorktree) -> float:
        return kept.at + self._config().worktrees.keep_discarded

    async def _forget(self, kept: KeptWorktree) -> None:
        await self._worktrees.drop_saved(kept.worktree.root, kept.id, kept.ref)
        self._store.worktrees.forget(kept.id)

    def _is_busy(self, thread: str) -> bool:
        return self._controllers.is_busy(self._store, thread)

    def _of(self, thread: Thread) -> KeptWorktree:
        if thread.worktree is None:
            why = f"Thread {thread.label} has no worktree. To take back a turn: threadline undo"
            raise UsageError("no_worktree", f"{why} {thread.label}")
        if thread.awaits_worktree:
            why = f"Thread {thread.label} has no worktree now. See: threadline worktrees"
            raise ThreadlineError("no_worktree", why)
        return KeptWorktree.of(thread)

    def _known(self) -> list[KeptWorktree]:
        known = [*map(self._of, self._store.worktrees.threads()), *self._store.worktrees.kept()]
        paths = {one.worktree.path for one in known if not one.saved}
        # Release 0.1.0 kept no record of a deleted thread's worktree.
        for path in sorted(Path(self._home.join("worktrees")).glob("t-" + "[0-9a-f]" * 12)):
            if str(path) not in paths and self._store.threads.get(path.name) is None:
                source, branch = checkouts.main_root(path) or path, f"threadline/{path.name}"
                worktree = Worktree(source=str(source), path=str(path), branch=branch)
                known.append(
                    KeptWorktree(id=path.name, thread=path.name, name=None, worktree=worktree, at=0)
                )
        return known
