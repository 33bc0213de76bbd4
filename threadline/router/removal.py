"""Archives and deletes threads."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from threadline.changes import worktree_state
from threadline.core.errors import ThreadlineError
from threadline.core.folder_work import KeptWorktree
from threadline.core.journal import Archived
from threadline.core.models import Thread, Worktree
from threadline.core.work import ResumeEntry
from threadline.harness.registry import Harnesses
from threadline.router.attachments import Attachments
from threadline.router.commands import Commands
from threadline.router.replies import Replies
from threadline.store.journal import OUTCOMES
from threadline.store.store import Store


class Leftovers(BaseModel):
    """What a deleted thread still has outside the database."""

    thread: str
    harness: str | None
    entry: ResumeEntry
    worktree: Worktree | None
    earlier_sessions: list[ResumeEntry] = []  # Those that it left, as at a reset.


@dataclass
class Removal:
    """Call `quiesce` before `archive` or `delete`, and `remove_leftovers` after `delete`."""

    _store: Store
    _harnesses: Harnesses
    _commands: Commands
    _replies: Replies
    _attachments: Attachments
    _removing: asyncio.Lock = field(default_factory=asyncio.Lock)  # The route and a job both do it.

    async def quiesce(
        self, thread: Thread, *, to_delete: bool = False, to_discard: bool = False
    ) -> None:
        """Returns with no process and no open message, even if a message came during the stop.

        A discard leaves the deferred messages, which will find a new worktree.
        """
        messages = self._store.messages
        unfinished = messages.under_way_count if to_discard else messages.open_count
        for child in self._store.threads.children(thread.id) if to_delete else ():
            if child.state in ("active", "completing"):
                why = f"Thread {thread.label} has an active child, {child.label}."
                raise ThreadlineError("thread_busy", f"{why} Finish, abandon or promote it first.")
        while not unfinished(thread.id):
            if (work := self._store.states.work(thread.id)).folder.busy:
                why = f"The files of {thread.label} are being merged or changed. Wait, or run:"
                raise ThreadlineError(
                    "thread_busy", f"{why} threadline merge {thread.label} --cancel"
                )
            if work.launch is None and not (work.folder.script or work.folder.uncommitted):
                return
            if work.launch is None:
                await self._store.next_change(thread.id).wait()
                continue
            self._commands.stop(thread)
            await self._commands.until_stopped(thread)
        raise ThreadlineError(
            "thread_busy",
            f"Thread {thread.label} has unfinished messages. Wait for them, or run: "
            f"threadline stop {thread.label} --cancel-queued",
        )

    def archive(self, thread: Thread) -> None:
        with self._store.transaction():
            self._store.threads.change(thread.id, archived=True)
            self._store.journal.record(thread.id, Archived())
            self._store.inbox.settle_outcomes(thread.id)

    def delete(self, thread: Thread) -> Leftovers:
        store = self._store
        left = Leftovers(
            thread=thread.id,
            harness=None if thread.remote else thread.profile.harness,
            entry=ResumeEntry(**dict(store.states.entry(thread.id).address)),
            worktree=thread.worktree,
        )
        if left.harness:
            left.earlier_sessions = [
                self._harnesses[left.harness].earlier_session(session, left.entry.config_dir)
                for session in store.messages.sessions(thread.id)
                if store.states.thread_of_session(session) is None
            ]
        with store.transaction():
            self._replies.release(store.questions.asked_of(thread.id))
            store.threads.delete(thread.id)
            store.space.add_deletion(thread.id, left.model_dump_json())
            store.touch(OUTCOMES)
            if thread.worktree and thread.worktree.base:
                store.worktrees.keep(KeptWorktree.of(thread))
        return left

    async def remove_files(self, left: Leftovers) -> None:
        """Safe to repeat. There may be many files, so the event loop goes on meanwhile."""
        async with self._removing:
            await asyncio.to_thread(self._remove_files, left)

    async def remove_leftovers(self, left: Leftovers) -> bool:
        """Returns whether a worktree stays, because it has unmerged work or is still in use."""
        await self.remove_files(left)
        stays = bool(left.worktree and left.worktree.base and Path(left.worktree.path).exists())
        if left.worktree and stays and not self._store.threads.within(left.worktree.path):
            stays = not await worktree_state.remove_if_merged(left.worktree)
        if not stays:
            self._store.worktrees.forget(left.thread)
        return stays

    def _remove_files(self, left: Leftovers) -> None:
        self._attachments.remove(left.thread)
        if left.harness:
            for entry in (left.entry, *left.earlier_sessions):
                self._harnesses[left.harness].forget(entry)
