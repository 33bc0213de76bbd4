"""Follows what one thread changes: a snapshot before a run's first tool, and one at its end."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from threadline.changes import linked
from threadline.changes.diffs import render
from threadline.changes.segments import netted, split
from threadline.changes.snapshot_cache import SnapshotCache
from threadline.changes.snapshots import Snapshots, decoded
from threadline.changes.state import StateFolders
from threadline.core.changes import (
    Checkpoint,
    Diff,
    DiffSegment,
    FileChange,
    FileVersions,
    Snapshot,
    Span,
    by_file,
)
from threadline.core.errors import ThreadlineError
from threadline.core.journal import FilesTouched
from threadline.core.models import new_id
from threadline.core.outlines import paths_of, to_rewrite
from threadline.core.session_events import Confirmed, Ended, Event, ToolDone, ToolUsed
from threadline.core.turn import Turn
from threadline.harness.base import Files
from threadline.harness.registry import Harnesses
from threadline.home import Home
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.extensions import Extensions
from threadline.store.changes import PreparedSegment
from threadline.store.database import Clock
from threadline.store.store import Store
from threadline.system.pacing import Paced

SNAPSHOT_TIMEOUT = 10  # A message waits no longer than this for a snapshot.
MTIME_RESOLUTION = 2  # Seconds by which a file system may round a time down.


@dataclass
class Update:
    """What a batch of events does to the thread's changes. It is stored in the events' commit."""

    span: Span | None
    segments: list[PreparedSegment] = field(default_factory=list)
    touched: FilesTouched | None = None
    snapshots: list[tuple[str | None, Snapshot]] = field(default_factory=list)  # For checkpoints.


@dataclass
class ChangeTracker:
    """Turns each run of one thread's agent into a change summary."""

    _controller: ThreadController
    _home: Home
    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _harnesses: Harnesses
    _controllers: Controllers
    _extensions: Extensions
    _cache: SnapshotCache
    _baselines: dict[str, asyncio.Task[None]] = field(default_factory=dict)

    @property
    def _folder(self) -> str:
        return self._controller.thread.profile.folder

    @property
    def _snapshots(self) -> Snapshots:
        return self._cache.of(self._folder)

    async def measure(self, events: list[Event], files: Files, *, exited: bool) -> Update:
        """Opens and closes spans as the events say, and finds what the closed spans changed."""
        span = self._controller.work.span
        span, closed = span and span.model_copy(), []
        turn = self._controller.work.running_turn
        joining = {one.id for one in turn.joining} if turn else set()
        for event in events:
            if (
                span
                and isinstance(event, Confirmed)
                and event.input_id in (span.ahead_of, *joining)
            ):
                continue
            if turn and joining and isinstance(event, Ended) and event.input_id == turn.active_id:
                turn = self._turn_after(turn, event)
            if span and isinstance(event, Ended | Confirmed):
                closed.append(span)
                span = None
            if isinstance(event, Confirmed) or (isinstance(event, ToolUsed) and event.writes):
                span = span or self._new_span(turn)
            if span and not span.read_only and isinstance(event, ToolUsed) and event.writes:
                span.tools = True
                self._guess(span, event.edit)
            if span and span.tools and isinstance(event, ToolDone) and event.writes:
                _claim(files.gate, "late")  # With hooks off, nothing held the tool back.
        if span and exited:
            closed.append(span)
            span = None
        if not closed:
            return Update(span)
        files.gate.unlink(missing_ok=True)
        update = Update(span)
        end = await self._close(update, closed, files)
        moments = [(None, closed[0].base), (closed[-1].turn, end if closed[-1].turn else None)]
        update.snapshots = [(turn, snapshot) for turn, snapshot in moments if snapshot]
        if span and span.tools:  # The new run's tools may have passed the old gate already.
            span.base, span.settled = end, True
            _claim(files.gate, "ready")
        return update

    def apply(self, update: Update) -> None:
        thread, span = self._controller.thread.id, update.span
        if update.segments:
            self._store.changes.save(thread, update.segments)
        for turn, snapshot in update.snapshots:
            base = self._controller.thread.worktree and self._controller.thread.worktree.base
            checkpoint = Checkpoint(thread=thread, turn=turn, snapshot=snapshot, base=base)
            self._store.changes.add_checkpoint(checkpoint)
        if update.touched:
            self._store.journal.record(thread, update.touched)
        for other, theirs in self._controllers.neighbours(self._controller.thread) if span else ():
            assert span
            span.overlap |= theirs.tools
            if span.tools:
                other.mark_overlap()
        self._controller.track(span)

    def start_baseline(self, files: Files) -> None:
        """Starts the snapshot that an open span still lacks."""
        span = self._controller.work.span
        if span and not span.settled and span.id not in self._baselines:
            self._baselines[span.id] = asyncio.create_task(self._baseline(span, files))

    async def snapshot_before_input(self) -> None:
        """Takes a run's first snapshot, for a session whose tools don't wait at the gate."""
        turn = self._controller.work.turn
        assert turn
        span = self._new_span(turn)
        span.ahead_of, span.settled, span.tools = turn.active_id, True, not span.read_only
        if span.tools:
            with suppress(TimeoutError):  # The snapshot goes on, so that the next one is quick.
                taking = asyncio.shield(self._snapshot())
                span.base = await asyncio.wait_for(taking, SNAPSHOT_TIMEOUT)
        with self._controller.commit():
            self.apply(Update(span))

    async def unsaved(self) -> list[DiffSegment]:
        """What the running turn would add to the thread's segments, or replace in them, by now."""
        span = self._controller.work.span
        if not (span and span.tools and span.settled):  # Until then, the tools wait at the gate.
            return []
        segment, _ = await self._measure(span, running=True)
        found = await self._extend(None, segment, await split(segment, self._snapshots.prefix))
        now = self._controller.work.span
        return found if now and now.id == span.id else []  # Or else it has been saved meanwhile.

    async def _touched(self, span: Span, diff: Diff, end: Snapshot | None) -> FilesTouched:
        named, unseen = [guess.path for guess in span.guesses], []
        with suppress(ThreadlineError, OSError):  # Snapshots lack the files that git ignores.
            held = await self._snapshots.contains(end, named) if end and named else named
            unseen = [guess for guess in span.guesses if guess.path not in held]
        since = span.base.at if span.base else span.at - 1  # A span's start is known a moment late.
        top = self._snapshots.top
        return FilesTouched(diff=diff, named=named, unseen=unseen, top=top, since=since)

    def _turn_after(self, turn: Turn, event: Ended) -> Turn | None:
        """The turn of the next run, which the agent starts by itself on a joining input."""
        copy = turn.model_copy(deep=True)
        copy.ended(event, self._clock(), self._config().turns)
        return copy.advance()

    def _new_span(self, turn: Turn | None) -> Span:
        read_only = self._controller.thread.profile.access == "read"
        turn_id = turn.id if turn else None
        return Span(id=new_id("s"), at=self._clock(), turn=turn_id, read_only=read_only)

    @property
    def _confined(self) -> bool:
        """Whether the session can't leave its folder, so that nothing outside is its work."""
        return self._controller.thread.profile.access != "full"

    def _state_folders(self) -> StateFolders:
        env = self._harnesses.environment(self._controller.thread.profile)
        own = self._controller.entry.config_dir
        return StateFolders.of(self._home.path, env, *([own] if own else []))

    def _guess(self, span: Span, edit: FileChange | None) -> None:
        """Notes what a tool call would change."""
        if edit is None or "\0" in edit.path:
            return
        folder = self._folder
        named = Path(os.path.normpath(os.path.join(folder, edit.path)))
        real = Path(os.path.realpath(os.path.join(folder, edit.path)))
        if self._state_folders().within("/", folder).hides(bytes(real.relative_to("/"))):
            return
        inside = real.is_relative_to(folder)
        path = named if inside and named.is_relative_to(folder) else real
        guess = edit.model_copy(update={"path": self._shown(path)})
        if inside:
            span.guesses = by_file([*span.guesses, guess])
        elif not self._confined:
            span.outside = by_file([*span.outside, guess])

    def _shown(self, path: str | Path) -> str:
        relative = os.path.relpath(path, self._folder)
        return os.fsencode(relative).decode(errors="backslashreplace")

    def _took_effect(self, guess: FileChange, base: Snapshot | None = None) -> bool:
        """Whether the tool call changed its file. A refused or failed call didn't."""
        launch = self._controller.launch
        try:
            written = Path(self._folder, guess.path).stat().st_mtime
        except (OSError, ValueError):
            return guess.status == "deleted"
        # Never since the span's start, which a daemon that was away learns of late.
        return written > (base.at if base else launch.at) - MTIME_RESOLUTION

    async def _snapshot(
        self, *, running: bool = False, wanted: Callable[[], object] = lambda: True
    ) -> Snapshot | None:
        if not self._config().changes.enabled:
            return None
        take = self._snapshots.peek if running else partial(self._snapshots.take, wanted=wanted)
        return await take(self._config().changes, self._state_folders)

    async def _baseline(self, wanted: Span, files: Files) -> None:
        def is_open() -> bool:
            return bool((span := self._controller.work.span) and span.id == wanted.id)

        # Runs can end faster than snapshots are taken. Theirs would then queue up without limit.
        base = None if wanted.read_only else await self._snapshot(wanted=is_open)
        del self._baselines[wanted.id]
        if (span := self._controller.work.span) and span.id == wanted.id:
            with suppress(ThreadlineError), self._controller.commit():
                base = base if _claim(files.gate, "ready") else None
                self._controller.track(span.model_copy(update={"base": base, "settled": True}))

    async def _close(self, update: Update, closed: list[Span], files: Files) -> Snapshot | None:
        """Several spans close at once only after the daemon was away, and can't be told apart."""
        base, used = closed[0].base, [span for span in closed if span.tools]
        if not used:
            return base
        span = used[0].model_copy(update={"base": base})
        span.guesses = by_file(guess for one in used for guess in one.guesses)
        span.outside = by_file(guess for one in used for guess in one.outside)
        ended_at = files.spool.stat().st_mtime if files.spool.exists() else self._clock()
        segment, end = await self._measure(span)
        diff, mixed = segment.diff, bool(update.span and update.span.tools)
        late = await self._changed_since(diff.ends, ended_at + 1)
        diff.estimated |= mixed or len(used) > 1 or late
        if self._extensions.want_details(self._controller.thread.id):
            update.touched = await self._touched(span, diff, end)
        if not (diff.files or diff.estimated):
            return end
        parts = await split(segment, self._snapshots.prefix)
        # Once for the thread, and once for its turn. A typed run is known by its span.
        segments = await self._extend(None, segment, parts)
        segments += await self._extend(span.turn or span.id, segment, parts)
        update.segments = await self._store.changes.prepare(self._controller.thread.id, segments)
        return end

    async def _measure(
        self, span: Span, *, running: bool = False
    ) -> tuple[DiffSegment, Snapshot | None]:
        guesses = filter(self._took_effect, [*span.guesses, *span.outside])
        diff, patch = Diff(files=[*guesses], estimated=True), b""
        if span.base and (end := await self._snapshot(running=running)):
            with suppress(ThreadlineError, OSError):  # The store was started over meanwhile.
                ends = await self._snapshots.between(span.base, end)
                old = await self._snapshots.spurious_changes(ends, span.base, end)
                diff, patch = await render(
                    self._snapshots, {k: v for k, v in ends.items() if k not in old}
                )
                # A file that is no longer ignored, and was also edited, looks like a new file.
                freed = (f.deletions for f in diff.files if f"/{f.path}".endswith("/.gitignore"))
                diff.estimated = bool(old) or (any(freed) and len(diff.files) > 1)
                await self._add_elsewhere(diff, span, span.base, end)
        else:
            end = None
        stored = self._controller.work.span  # It may have been marked during the snapshot.
        diff.overlap = span.overlap or bool(stored and stored.overlap)
        return DiffSegment(diff=diff, patch=patch), end

    async def _add_elsewhere(self, diff: Diff, span: Span, base: Snapshot, end: Snapshot) -> None:
        """Adds an estimate of what the run changed where the snapshots don't reach."""
        found = {guess.path: guess for guess in span.outside if self._took_effect(guess, base)}
        try:
            async with asyncio.timeout(SNAPSHOT_TIMEOUT):
                for worktree, commit, own in self._other_worktrees(span, base, end):
                    start = commit or await linked.first_commit(worktree)
                    written = await linked.written_since(worktree, start, base.at)
                    diff.estimated |= bool(written) or not commit
                    for path, file in written if own else ():
                        file.path = self._shown(path)
                        found[file.path] = file
        except (ThreadlineError, OSError):  # TimeoutError is one of these.
            diff.estimated = True
        if found:
            diff.files += found.values()
            diff.estimated = diff.beyond_ends = True

    def _other_worktrees(
        self, span: Span, base: Snapshot, end: Snapshot
    ) -> Iterator[tuple[str, str, bool]]:
        """The worktrees that the session may have worked in, and that the snapshots lack.

        Each comes with the commit that it was at, if it was there, and whether it is known to be
        the session's: made during the run, or named by this run's calls or an earlier summary.
        """
        if self._confined or base.worktrees is None or not end.worktrees:
            return
        earlier = paths_of(self._store.changes.outlines(self._controller.thread.id, None))
        named = [*(file.path for file in (*span.guesses, *span.outside)), *earlier]
        others = [one.thread for one in self._controllers if one is not self._controller]
        taken = [Path(other.profile.folder) for other in others]
        for name in end.worktrees.keys() - (set(base.covered) & set(end.covered)):
            worktree = Path(decoded(name))
            shown = f"{self._shown(worktree)}/"
            is_named = any(path.startswith(shown) for path in named)
            of_a_thread = worktree.is_relative_to(self._home.path) or any(
                folder.is_relative_to(worktree) for folder in taken
            )
            if is_named or not of_a_thread:
                is_new = name not in base.worktrees
                yield str(worktree), base.worktrees.get(name, ""), is_named or is_new

    async def _extend(
        self, turn: str | None, new: DiffSegment, parts: list[DiffSegment]
    ) -> list[DiffSegment]:
        """Segments that replace some of the turn's with the net change, or else follow them."""
        changes, thread = self._store.changes, self._controller.thread.id
        guessed = new.diff.beyond_ends or (new.diff.files and not new.diff.ends)
        seqs = [] if guessed else to_rewrite(changes.outlines(thread, turn), new.diff.ends)
        earlier = [one async for one in Paced(changes.numbered(seqs))]
        segments = await netted(self._snapshots, earlier, new.diff) or parts
        return [one.model_copy(update={"turn": turn}) for one in segments]

    async def _changed_since(self, ends: FileVersions, moment: float) -> bool:
        """Whether a file changed after the run's end, which a daemon may learn of late."""
        async for found in Paced(map(self._snapshots.stat, ends if self._clock() > moment else ())):
            if found and found.st_mtime > moment:
                return True
        return False


def _claim(gate: Path, word: str) -> bool:
    """Opens the gate for the agent's tools. False if a tool has gone through already."""
    try:
        gate.symlink_to(word)
    except OSError:
        return False
    return True
