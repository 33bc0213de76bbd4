"""Starts, orders, cancels and ends merges. A thread's own worker takes its merge through."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from threadline.changes import combining, landing
from threadline.changes.segments import split
from threadline.core import inbox
from threadline.core.changes import DiffSegment
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.folder_work import Merge, Target
from threadline.core.journal import MergeMoved
from threadline.core.models import OWNER, Thread, new_id
from threadline.core.next_action import MERGE_AHEAD
from threadline.home import Home
from threadline.router.accept import Intake
from threadline.router.config_file import ConfigFile
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.landing import merge_texts, projects
from threadline.router.permissions import Caller
from threadline.router.pool import WorkerPool
from threadline.router.replies import Replies
from threadline.router.send import Command, Send
from threadline.router.targets import find_thread
from threadline.store.database import Clock
from threadline.store.store import Store


class MergeRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    check: Command | None = None
    keep: bool = False
    squash: bool = True
    message: str | None = Field(None, min_length=1, max_length=20_000, pattern=r"^[^\x00]*$")
    into: str | None = None  # Where a remote thread's patch goes,
    cwd: str | None = None  # or else here.


@dataclass
class Merges:
    """Keeps to one merge at a time in each repository, and tells a parent its merge's outcome."""

    _home: Home
    _store: Store
    _config: ConfigFile
    _clock: Clock
    _pool: WorkerPool
    _controllers: Controllers
    _intake: Intake
    _replies: Replies
    _awaited: list[str] = field(default_factory=list)  # Merges whose outcome a wait will return.
    _taken: set[str] = field(default_factory=set)  # Repositories that a remote thread's merge has.

    async def plan(self, caller: Caller, thread: Thread, asked: MergeRequest) -> Merge:
        """Checks the request. Returns the latest merge if there is nothing new to do."""
        if caller.id != OWNER and (caller.id != thread.parent or caller.access != "full"):
            why = "Only the owner, or a parent with full access, can merge a thread."
            raise ThreadlineError("not_allowed", why)
        if (worktree := thread.worktree) is None:
            why = f"Thread {thread.label} has no worktree: its changes are in its folder already."
            remedy = f"To continue in a worktree: threadline fork {thread.label} --worktree"
            raise UsageError("no_worktree", f"{why} {remedy}")
        if caller.origin != OWNER and not thread.merges_into(caller.thread):
            why = "A session that works for a peer can merge only into its own folder."
            raise ThreadlineError("not_allowed", f"{why} The owner can merge this child.")
        if asked.into:
            why = (
                "--into goes with a peer's thread. This one lands on the branch that it came from."
            )
            raise UsageError("bad_usage", why)
        latest, is_coming = self.latest(thread.id), self._store.messages.under_way_count(thread.id)
        if latest and latest.is_open:
            return _joined(latest, caller, asked)
        if not (is_coming if thread.awaits_worktree else os.path.isdir(worktree.path)):
            if latest and latest.stage == "merged" and worktree.outcome == "merged":
                return latest
            why = f"Thread {thread.label} has no worktree now, and so nothing to merge."
            raise ThreadlineError("no_worktree", f"{why} See: threadline worktrees")
        self._config.reload()
        return Merge(
            id=new_id("g", 6),
            requester=caller.id,
            repository=await landing.repository_of(worktree.root),
            message=asked.message or thread.title or f"Merge thread {thread.label}",
            at=self._clock(),
            keep=asked.keep,
            squash=asked.squash,
            given_check=asked.check,
        )

    def start(self, thread: Thread, merge: Merge) -> str:
        with self._controllers.changing(thread.id) as controller:
            folder = controller.work.folder
            if folder.merge and folder.merge.id == merge.id:
                return merge.id
            if folder.busy:
                why = f"The worktree of {thread.label} is being changed. Try again."
                raise ThreadlineError("thread_busy", why)
            controller.change_folder(merge=merge)
            self._record(thread.id, merge)
            self._store.inbox.settle(thread.id, ["unmerged"])
        return merge.id

    def cancel(self, thread: Thread) -> None:
        work = self._store.states.work(thread.id)
        if (merge := work.folder.open_merge) is None:
            raise ThreadlineError("no_merge", f"Thread {thread.label} has no merge under way.")
        is_stuck = work.waiting_on and work.waiting_on.code == "fault"
        if merge.stage in ("syncing", "landing", "tidying") and not is_stuck:
            why = "The merge is writing files, and can't be cancelled just now."
            raise ThreadlineError("thread_busy", f"{why} See: threadline show {thread.label}")
        self.move(self._controllers.of(thread.id), merge.id, stage="cancelled")

    def latest(self, thread: str) -> Merge | None:
        return self._store.states.work(thread).folder.merge

    def move(self, controller: ThreadController, merge_id: str, **fields: object) -> None:
        """Changes the merge, unless it has been cancelled meanwhile."""
        thread, old = controller.thread, controller.work.folder.open_merge
        if not (old and old.id == merge_id):
            return
        with controller.commit():
            controller.change_folder(merge=(merge := old.model_copy(update=fields)))
            if merge.state != old.state:
                self._record(thread.id, merge)
                self._update_inbox(thread, merge)
            if not merge.is_open and merge.requester != OWNER and merge.id not in self._awaited:
                self._replies.post(
                    thread.id, merge.requester, "answer", self._outcome(thread, merge), []
                )
        if not merge.is_active:
            self._pool.wake_all()

    def ask_to_resolve(
        self, controller: ThreadController, merge: Merge, conflicts: dict[str, bool]
    ) -> None:
        """Sends the conflicts to the agent, as a message from whoever asked for the merge."""
        thread, asker = controller.thread, merge.requester
        assert thread.worktree
        caller = Caller(None if asker == OWNER else find_thread(self._store, asker))
        send = Send(
            target=thread.id, text=merge_texts.conflict_request(thread, conflicts), no_reply=True
        )
        with controller.commit():
            if (now := controller.work.folder.open_merge) and now.id == merge.id:
                asked = self._intake.accept(caller, send).id
                new = {"resolved": sorted({*merge.resolved, *conflicts}), "recommit": True}
                self.move(controller, merge.id, stage="resolving", asked=asked, **new)

    def check_no_other_is_at_work(self, thread: Thread) -> None:
        if other := self._controllers.writer_beside(thread):
            why = f"Thread {other.label} is at work in the same worktree."
            raise ThreadlineError("thread_busy", f"{why} Wait for it, and merge again.")

    async def changes_for_parent(
        self, thread: Thread, merge: Merge
    ) -> tuple[str, list[DiffSegment]] | None:
        """The thread's parent and what has changed in its folder, if the merge landed there."""
        parent, target = self._store.threads.get(thread.parent or ""), merge.target
        if not (parent and target and target.checkout and merge.commit):
            return None
        if projects.root_of(parent.profile.folder) != Path(target.checkout):
            return None
        folder = os.path.relpath(parent.profile.folder, target.checkout)
        changes = await combining.difference(target.checkout, target.head, merge.commit, folder)
        return parent.id, await split(changes)

    def add_changes(self, thread: str, changes: list[DiffSegment]) -> None:
        """A run that is being tracked finds the changes by itself, once it is told to look."""
        with self._controllers.changing(thread) as controller:
            if (span := controller.work.span) and span.base:
                controller.track(span.model_copy(update={"tools": True}))
            else:
                self._store.changes.save(thread, changes)

    def mark_overlap(self, thread: Thread, target: Target) -> None:
        """A run that sees the checkout counts the merged files as its own. Only a parent should."""
        for other in self._controllers:
            may_overlap = other.work.span and other.thread.id != thread.parent
            if may_overlap and target.checkout and self._sees(other.thread, Path(target.checkout)):
                other.mark_overlap()

    def _sees(self, thread: Thread, checkout: Path) -> bool:
        """A thread's snapshots have the repositories below its folder, but not our worktrees."""
        folder = thread.profile.folder
        is_below = checkout.is_relative_to(folder) and not checkout.is_relative_to(self._home.path)
        return is_below or projects.root_of(folder) == checkout

    def is_behind_another(self, controller: ThreadController) -> bool:
        """An older merge goes first if it waits only for the repository, and not for a turn."""
        if not (merge := controller.work.folder.open_merge) or merge.is_active:
            return False
        repository = merge.repository
        in_line = (
            one.work.folder.open_merge
            for one in self._controllers
            if one.work.waiting_on == MERGE_AHEAD
        )
        older = any(one and one.repository == repository and one.at < merge.at for one in in_line)
        return older or repository in self._taken or self._has_active_merge(repository)

    def are_awaited_by(self, thread: str) -> bool:
        merges = (one.work.folder.open_merge for one in self._controllers)
        return any(merge and merge.requester == thread for merge in merges)

    @asynccontextmanager
    async def taking(self, repository: str) -> AsyncIterator[None]:
        """Keeps other merges from starting in the repository, and waits for its active one."""
        while repository in self._taken:
            await self._store.next_change(None).wait()
        self._taken.add(repository)
        try:
            while self._has_active_merge(repository):
                await self._store.next_change(None).wait()
            yield
        finally:
            self._taken.remove(repository)
            self._pool.wake_all()
            self._store.notify(None)

    async def wait_as_parent(self, thread: Thread, merge_id: str) -> str:
        """Doesn't wait for the child's agent, which may need the parent's session slot."""

        def is_due() -> bool:
            work, now = self._store.states.work(thread.id), find_thread(self._store, thread.id)
            on_its_task = now.delegated and now.state == "active"
            return not work.folder.open_merge or bool(work.turn) or on_its_task

        self._awaited.append(merge_id)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._config().limits.wait):
                    await self._store.until(thread.id, is_due)
        finally:
            self._awaited.remove(merge_id)
        merge = self.latest(thread.id)
        assert merge
        return self._outcome(thread, merge)

    def _outcome(self, thread: Thread, merge: Merge) -> str:
        return merge_texts.outcome(thread, merge, self._store.threads.get(merge.requester))

    def _update_inbox(self, thread: Thread, merge: Merge) -> None:
        if merge.stage in ("failed", "cancelled"):
            self._store.inbox.put_only(inbox.of_unmerged(thread, failed=merge))
        elif merge.stage == "merged" and merge.requester == OWNER:
            self._store.inbox.settle_outcomes(thread.id)
        else:
            self._store.inbox.settle(thread.id, ["unmerged"])

    def _has_active_merge(self, repository: str) -> bool:
        merges = (one.work.folder.merge for one in self._controllers)
        return any(merge and merge.is_active and merge.repository == repository for merge in merges)

    def _record(self, thread: str, merge: Merge) -> None:
        branch, commit = merge.target and merge.target.branch, merge.landed_commit
        facts = {"state": merge.state, "branch": branch, "commit": commit, "error": merge.error}
        self._store.journal.record(thread, MergeMoved(id=merge.id, **facts))


def _joined(merge: Merge, caller: Caller, asked: MergeRequest) -> Merge:
    """A second request waits for the open merge, unless it asks for something else."""
    options = {
        "check": merge.given_check,
        **merge.model_dump(include={"keep", "squash", "message"}),
    }
    given = asked.model_dump(include=set(options), exclude_defaults=True)
    if caller.id not in (OWNER, merge.requester) or not given.items() <= options.items():
        why = "Another merge of the thread is under way, which wasn't asked for in this way."
        raise ThreadlineError("thread_busy", f"{why} Wait for it, or end it with --cancel.")
    return merge
