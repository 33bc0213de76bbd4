"""Makes and removes threads' worktrees, for their workers."""

import asyncio
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote_from_bytes

from threadline.changes import combining, landing, undo, worktree_state, worktrees
from threadline.changes.git import GitError, git
from threadline.changes.segments import split
from threadline.changes.snapshot_cache import SnapshotCache
from threadline.core import inbox
from threadline.core.errors import ThreadlineError
from threadline.core.folder_work import KeptWorktree
from threadline.core.models import Thread, Worktree, WorktreeStart, new_id
from threadline.core.text import listed
from threadline.home import Home
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.landing import projects
from threadline.store.database import Clock
from threadline.store.store import Store


@dataclass
class Worktrees:
    """Every step here is safe to take again after a crash."""

    _home: Home
    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _snapshots: SnapshotCache

    async def make(self, controller: ThreadController, umask: int) -> None:
        thread, worktree = controller.thread, controller.thread.worktree
        assert worktree
        start = worktree.start or WorktreeStart()
        target = worktree.target or await landing.branch_of(worktree.source)
        head = await combining.resolve(start.folder or worktree.source, "HEAD")
        first = await worktrees.create(worktree)
        try:
            first = await self._restore_files(worktree, start, umask) or first
            uncommitted = await combining.changed_paths(worktree.path, head, first)
            os.makedirs(thread.profile.folder, exist_ok=True)
            paths = set(map(quote_from_bytes, uncommitted))
            trusted = worktree.trusted and projects.is_trusted(self._store, thread, worktree, paths)
            inside = os.path.relpath(thread.profile.folder, worktree.path)
            inherited = []
            if start.base and start.folder:
                whole = await combining.difference(worktree.path, start.base, first, inside)
                parts = await split(whole) if whole.diff.files else []
                inherited = await self._store.changes.prepare(thread.id, parts)
            work = (
                await combining.changed_paths(worktree.path, start.base, first)
                if start.base
                else []
            )
            port = projects.free_port(self._store, self._config())
        except ThreadlineError:
            await worktrees.remove(worktree, worktree.root)
            raise
        base = start.base or first
        with controller.commit():
            made = {"branch": worktree.branch, "base": base, "first": base, "target": target}
            controller.change_worktree(**made, port=port, trusted=trusted, setup_due=trusted)
            controller.change_worktree(start=None, outcome=None)
            controller.change_folder(creating=False, creation_error=None)
            if inherited:  # A fork's merge lands this too.
                self._store.changes.save(thread.id, inherited)
            if work:  # It is a fork, or has been restored.
                self._store.inbox.put_only(inbox.of_unmerged(thread, work))
            if worktree.outcome and not start.commit:
                controller.tell("Your folder is a new worktree of the project as it is now.")

    async def _restore_files(
        self, worktree: Worktree, start: WorktreeStart, umask: int
    ) -> str | None:
        """Gives a fork the files of an earlier moment, and returns the commit of them."""
        if start.discarded and (aside := self.set_aside_in(start.discarded)).exists():
            copy = shutil.copytree
            await asyncio.to_thread(copy, aside, worktree.path, symlinks=True, dirs_exist_ok=True)
        if not (start.folder and start.snapshot):
            return None
        snapshots = self._snapshots.of(start.folder)
        try:
            now = await snapshots.take(self._config().changes)
            if now is None:
                raise GitError("there is no snapshot")
            ends = await snapshots.between(start.snapshot, now)
        except (GitError, OSError):
            why = "The copies of the files from that time have been dropped. Leave out --at."
            raise ThreadlineError("too_old", why) from None
        await undo.bring_back(snapshots, ends, os.path.realpath(worktree.path), umask)
        if start.base:  # Later commits may hold others' work, whose absence isn't the fork's doing.
            await git("reset", "--quiet", "--soft", start.base, "--", cwd=worktree.path)
        return await worktrees.commit(worktree, "The files as they were at the fork")

    async def keep_commit(self, kept: KeptWorktree, commit: str) -> KeptWorktree:
        """Gives the commit a ref. Returns a record for the caller to store."""
        saved = kept.model_copy(update={"id": new_id("d", 6), "saved": commit, "at": self._clock()})
        await git("update-ref", saved.ref, commit, cwd=kept.worktree.root)
        return saved

    def sharers(self, worktree: Worktree) -> list[Thread]:
        """The other threads that still work in the worktree itself."""
        found = self._store.threads.within(worktree.path)
        return [one for one in found if not (one.worktree or one.archived)]

    async def reason_to_keep(self, controller: ThreadController, landed: str | None) -> str | None:
        """Why a merged worktree must stay. `landed` is the commit that it should be the same as."""
        thread, launch = controller.thread, controller.work.launch
        assert thread.worktree
        if sharers := self.sharers(thread.worktree):
            return f"Thread {sharers[0].label} works in it."
        if launch and launch.interactive and not thread.profile.interactive:
            return "Its session is open on screen."
        if files := await worktree_state.uncommittable(thread.worktree):
            return f"It has files that can't be committed: {listed(files)}."
        if landed and (files := await worktree_state.changed_since(thread.worktree, landed)):
            return f"Files changed in it during the merge: {listed(files)}."
        return None

    async def remove(self, controller: ThreadController) -> None:
        worktree, removal = controller.thread.worktree, controller.work.folder.removal
        assert worktree and removal
        await self.remove_from_disk(worktree, removal.discarded)
        with controller.commit():
            self.reassign_sources(worktree)
            controller.change_worktree(**dict(worktree.planned_again(removal.outcome)))
            controller.change_folder(removal=None, uncommitted=False)
            self._store.inbox.settle(controller.thread.id, ["unmerged"])

    async def remove_from_disk(self, worktree: Worktree, discarded: str | None = None) -> None:
        """For a discard, first sets aside the files that its commit couldn't take."""
        with suppress(ThreadlineError):  # After a crash, half of the worktree may be gone.
            for name in await worktree_state.uncommittable(worktree) if discarded else ():
                place = self.set_aside_in(discarded or "") / os.fsdecode(name)
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(Path(worktree.path, os.fsdecode(name)), place)
        with suppress(GitError):  # The repository itself may be gone.
            await worktrees.remove(worktree, worktree.root)

    async def drop_saved(self, source: str, discarded: str, ref: str) -> None:
        await asyncio.to_thread(shutil.rmtree, self.set_aside_in(discarded), ignore_errors=True)
        with suppress(GitError):
            await git("update-ref", "-d", ref, cwd=source)

    def set_aside_in(self, discarded: str) -> Path:
        return Path(self._home.join("discarded", discarded))

    def reassign_sources(self, worktree: Worktree) -> None:
        """The worktrees that were made from this one take over its source, to be merged there."""
        top = projects.root_of(worktree.root)

        def moved(own: Worktree | None) -> bool:
            if not (own and Path(own.source).is_relative_to(worktree.path)):
                return False
            own.source = str(top / Path(own.source).relative_to(worktree.path))
            own.source_root, own.target = str(top), own.base and worktree.target
            return True

        for thread in self._store.threads.within(worktree.path):
            if moved(thread.worktree):
                self._store.threads.change(thread.id, worktree=thread.worktree)
        for kept in self._store.worktrees.kept():
            if moved(kept.worktree):
                self._store.worktrees.keep(kept)
