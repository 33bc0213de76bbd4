"""Takes back a turn's changes: plans that for the owner, and writes the files for the worker."""

from contextlib import suppress
from dataclasses import dataclass

from threadline.changes import undo
from threadline.changes.diffs import render
from threadline.changes.segments import split
from threadline.changes.snapshot_cache import SnapshotCache
from threadline.changes.snapshots import Snapshots
from threadline.core.changes import DiffSegment, FileVersions, describe, summarise
from threadline.core.errors import NotFoundError, ThreadlineError
from threadline.core.folder_work import Undo
from threadline.core.journal import Undone
from threadline.core.models import Reason, Thread, new_id
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.targets import find_folder, find_message_in
from threadline.store.store import Store
from threadline.system.pacing import Paced

PREFIX = "z"  # Of an undo's id.


@dataclass
class Undos:
    """The plan is stored before any file is written, so a new daemon finishes what was begun."""

    _store: Store
    _controllers: Controllers
    _cache: SnapshotCache

    async def plan(self, thread: Thread, word: str | None) -> Undo:
        """`word` names a message or an earlier undo. With none, the latest change is meant."""
        if thread.worktree and thread.awaits_worktree:
            why = f"Thread {thread.label} has no worktree now: it was {thread.worktree.outcome}."
            raise ThreadlineError("no_worktree", f"{why} Undo works only on a thread's own folder.")
        self._check_idle(thread)
        turn, name = self._turn_of(thread, word)
        segments = await self._store.changes.read(thread.id, turn)
        diffs = [segment.diff for segment in segments]
        if any(diff.estimated or diff.overlap for diff in diffs):
            estimated = any(diff.estimated for diff in diffs)
            cause = "an estimate" if estimated else "mixed with another thread's"
            why = f"The changes of {name} are {cause}, so nothing was undone."
            raise ThreadlineError("not_exact", f"{why} See: threadline diff {thread.label}")
        discarded = self._store.states.work(thread.id).folder.discarded_up_to
        if any((segment.seq or 0) <= discarded for segment in segments):
            raise ThreadlineError("nothing_to_undo", f"The changes of {name} were discarded.")
        periods = [diff.ends for diff in diffs]
        if not (diffs and (ends := await undo.plan(await self._snapshots(thread), periods))):
            why = "have been undone already" if diffs else "are none"
            raise ThreadlineError("nothing_to_undo", f"The changes of {name} {why}.")
        return Undo(id=new_id(PREFIX, 6), of=name, turn=turn, ends=ends)

    def start(self, thread: Thread, planned: Undo) -> str:
        self._check_idle(thread)
        with self._controllers.changing(thread.id) as controller:
            controller.change_folder(undo=planned)
        return planned.id

    async def until_done(self, thread: Thread, undo_id: str) -> Undo:
        def ended() -> Undo | None:
            folder = self._store.states.work(thread.id).folder
            return None if folder.undoing or folder.uncommitted else folder.undo

        await self._store.until(thread.id, ended)
        if not ((done := ended()) and done.id == undo_id):
            raise ThreadlineError("thread_busy", "Another undo has followed. See: threadline diff")
        if done.error:
            raise ThreadlineError(done.error.code, done.error.message)
        return done

    async def apply(self, controller: ThreadController, umask: int) -> None:
        thread, planned = controller.thread, controller.work.folder.undo
        assert planned and planned.ends
        done = planned.model_copy(update={"ends": None})
        try:
            snapshots = await self._snapshots(thread)
            diff, patch = await render(snapshots, planned.ends)
            await undo.apply(snapshots, planned.ends, umask)
        except ThreadlineError as error:
            done.error = Reason.of(error)
            with controller.commit():
                return controller.change_folder(undo=done)
        whole = await self._new_totals(snapshots, thread, planned)
        what = "an earlier undo" if planned.of.startswith(PREFIX) else f"your work on {planned.of}"
        own = await split(DiffSegment(turn=planned.id, diff=diff, patch=patch), snapshots.prefix)
        segments = await self._store.changes.prepare(thread.id, [*own, *whole])
        effect = describe(*summarise([diff]))
        with controller.commit():
            self._store.changes.save(thread.id, segments)
            self._store.journal.record(thread.id, Undone(id=planned.id, of=planned.of))
            controller.change_folder(undo=done)
            if thread.worktree:
                controller.change_folder(uncommitted=True, subject=f"Undo {planned.of}")
            controller.tell(f"The owner has undone {what}. That changed your files.\n{effect}")

    async def _new_totals(
        self, snapshots: Snapshots, thread: Thread, done: Undo
    ) -> list[DiffSegment]:
        """The whole thread's segments that change. A file that is as it began drops out of them."""
        assert done.ends
        taken: FileVersions = {}
        async for segment in Paced(self._store.changes.segments(thread.id, done.turn)):
            taken |= {k: (taken.get(k, v)[0], v[1]) for k, v in segment.diff.ends.items()}
        rest, changed = dict(done.ends), []
        async for segment in Paced(reversed(await self._store.changes.read(thread.id, None))):
            old = segment.diff
            moved = {
                name: (old.ends[name][0], new)
                for name in old.ends
                if name in rest
                # The first pair fits if someone else has edited the file since the turn.
                for last, new in (taken[name][::-1], rest[name])
                if last == old.ends[name][1]
            }
            if not moved or old.beyond_ends:
                continue
            ends = {name: pair for name, pair in (old.ends | moved).items() if pair[0] != pair[1]}
            with suppress(ThreadlineError):  # The store may have lost that segment's files.
                diff, patch = await render(snapshots, ends)
                diff.estimated, diff.overlap = old.estimated, old.overlap
                changed.append(DiffSegment(seq=segment.seq, diff=diff, patch=patch))
                for name in moved:
                    del rest[name]
        if rest:
            diff, patch = await render(snapshots, rest)
            changed += await split(DiffSegment(diff=diff, patch=patch), snapshots.prefix)
        return changed

    async def _snapshots(self, thread: Thread) -> Snapshots:
        snapshots = self._cache.of(thread.profile.folder)
        find_folder(thread.profile.folder)
        async with snapshots.lock:
            await snapshots.locate()
        return snapshots

    def _turn_of(self, thread: Thread, word: str | None) -> tuple[str, str]:
        """The id under which the changes are stored, and the name by which the owner knows them."""
        if word is None:
            if (last := self._store.changes.last_turn(thread.id)) is None:
                why = f"No turn of {thread.label} has changed files."
                raise ThreadlineError("nothing_to_undo", why)
            if (turn := last[0]).startswith(PREFIX):
                return turn, turn
            first = self._store.messages.first_of_turn(thread.id, turn)
            return turn, first.id if first else "the latest turn"
        if (word := word.lower()).startswith(f"{PREFIX}-"):
            if not self._store.changes.has(thread.id, word):
                raise NotFoundError("unknown_message", f"Thread {thread.label} has no such undo.")
            return word, word
        message = find_message_in(self._store, thread, word)
        return message.turn or "", message.id

    def _check_idle(self, thread: Thread) -> None:
        busy = self._controllers.is_busy(self._store, thread.id)
        if at_work := thread if busy else self._controllers.writer_beside(thread):
            why = f"Thread {at_work.label} is at work in the folder. Wait for it, or run:"
            raise ThreadlineError("thread_busy", f"{why} threadline cancel {at_work.label}")
