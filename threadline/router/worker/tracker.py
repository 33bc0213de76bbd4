"""Follows what one thread changes: a snapshot before a run's first tool, and one at its end."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from threadline.changes import linked
from threadline.changes.diffs import render
from threadline.changes.snapshots import decoded
from threadline.changes.state import StatePlaces
from threadline.core.changes import Diff, Ends, FileChange, Snapshot, Span, by_file, follow
from threadline.core.errors import ThreadlineError
from threadline.core.events import Confirmed, Ended, Event, ToolDone, ToolUsed
from threadline.core.models import new_id
from threadline.harness.base import Files
from threadline.harness.registry import environment_for
from threadline.router.controller import ThreadController
from threadline.store.changes import DiffSegment

PATIENCE = 10  # Seconds that a message waits for a snapshot.
COARSE = 2  # Seconds by which a file system may round a time down.


@dataclass
class Update:
    """What a batch of events does to the thread's changes. It is stored in their commit."""

    span: Span | None
    segments: list[DiffSegment] = field(default_factory=list)
    touched: dict[str, object] | None = None  # For the journal: the span that closed, alone.


class Tracker:
    def __init__(self, controller: ThreadController) -> None:
        self.controller, self.hub = controller, controller.hub
        self._baselines: dict[str, asyncio.Task[None]] = {}

    async def prepare(self, events: list[Event], files: Files, *, over: bool) -> Update:
        """`over` means that the process is gone."""
        span = self.controller.entry.span
        span, closed = span and span.model_copy(), []
        for event in events:
            if span and isinstance(event, Confirmed) and event.handoff == span.ahead_of:
                continue
            if span and isinstance(event, Ended | Confirmed):
                closed.append(span)
                span = None
            if isinstance(event, Confirmed) or (isinstance(event, ToolUsed) and event.writes):
                span = span or self._new_span()
            if span and not span.read_only and isinstance(event, ToolUsed) and event.writes:
                span.tools = True
                self._guess(span, event.edit)
            if span and span.tools and isinstance(event, ToolDone):
                _claim(files.gate, "late")  # With hooks off, nothing held the tool back.
        if span and over:
            closed.append(span)
            span = None
        if not closed:
            return Update(span)
        files.gate.unlink(missing_ok=True)
        update = Update(span)
        end = await self._close(update, closed, files)
        if span and span.tools:  # Its tools may have passed the old gate, so it starts from there.
            span.base, span.settled = end, True
            _claim(files.gate, "ready")
        return update

    def apply(self, update: Update) -> None:
        controller, span = self.controller, update.span
        if update.segments:
            controller.store.save_segments(controller.thread.id, update.segments)
        if update.touched:
            controller.store.record(controller.thread.id, "touched", None, **update.touched)
        controller.entry.span = span
        for other in self._neighbours() if span else ():
            assert span and other.entry.span
            span.overlap |= other.entry.span.tools
            if span.tools and not other.entry.span.overlap:
                with other.commit():
                    other.entry.span.overlap = True

    def tend(self, files: Files) -> None:
        """Starts the snapshot that an open span still lacks."""
        span = self.controller.entry.span
        if span and not span.settled and span.id not in self._baselines:
            self._baselines[span.id] = asyncio.create_task(self._baseline(span, files))

    async def get_ahead_of(self, handoff: str) -> bool:
        """Takes the first snapshot for a session that has no gate. False if it has it already."""
        if (span := self.controller.entry.span) and span.ahead_of == handoff:
            return False
        span = self._new_span()
        span.ahead_of, span.settled, span.tools = handoff, True, not span.read_only
        if span.tools:
            with suppress(TimeoutError):  # It goes on, so that the next one is quick.
                span.base = await asyncio.wait_for(asyncio.shield(self._snapshot()), PATIENCE)
        with self.controller.commit():
            self.apply(Update(span))
        return True

    async def so_far(self) -> list[DiffSegment]:
        """The thread's changes, with those of the running turn. Nothing is stored."""
        span, thread = self.controller.entry.span, self.controller.thread.id
        stored = self.hub.store.segments(thread, None, patches=True)
        if not (span and span.tools):
            return stored
        segment, _ = await self._measure(span)
        latest = await self._extend(stored[-1] if stored else None, segment)
        return [*(one for one in stored if one.seq != latest.seq), latest]

    async def _touched(self, span: Span, diff: Diff, end: Snapshot | None) -> dict[str, object]:
        snapshots = self.hub.snapshot_cache.of(self.controller.thread.profile.folder)
        named, unseen = [guess.path for guess in span.guesses], []
        with suppress(ThreadlineError, OSError):  # Those that git ignores, and so snapshots too.
            held = await snapshots.holds(end, named) if end and named else named
            unseen = [guess for guess in span.guesses if guess.path not in held]
        since = span.base.at if span.base else span.at - 1  # It is known a moment late.
        return {
            "diff": diff,
            "named": named,
            "unseen": unseen,
            "top": snapshots.top,
            "since": since,
        }

    def _new_span(self) -> Span:
        turn = self.controller.entry.turn
        return Span(
            id=new_id("s"),
            at=time.time(),
            turn=turn.id if turn and turn.handoff else None,
            read_only=self.controller.thread.profile.access == "read",
        )

    @property
    def _confined(self) -> bool:
        """Whether the session can't leave its folder, so that nothing outside is its work."""
        return self.controller.thread.profile.access != "full"

    def _state_places(self) -> StatePlaces:
        env, own = environment_for(self.controller.thread.profile), self.controller.entry.config_dir
        return StatePlaces.of(self.hub.home.path, env, *([own] if own else []))

    def _guess(self, span: Span, edit: FileChange | None) -> None:
        """Notes what a tool call would change."""
        if edit is None or "\0" in edit.path:
            return
        folder = self.controller.thread.profile.folder
        named = Path(os.path.normpath(os.path.join(folder, edit.path)))
        real = Path(os.path.realpath(os.path.join(folder, edit.path)))
        if self._state_places().within("/", folder).hides(bytes(real.relative_to("/"))):
            return
        inside = real.is_relative_to(folder)
        path = named if inside and named.is_relative_to(folder) else real
        guess = edit.model_copy(update={"path": self._shown(path)})
        if inside:
            span.guesses = by_file([*span.guesses, guess])
        elif not self._confined:
            span.outside = by_file([*span.outside, guess])

    def _shown(self, path: str | Path) -> str:
        relative = os.path.relpath(path, self.controller.thread.profile.folder)
        return os.fsencode(relative).decode(errors="backslashreplace")

    def _borne_out(self, guess: FileChange, base: Snapshot | None = None) -> bool:
        """A call that was refused, or that failed, leaves its file as it was."""
        launch = self.controller.entry.launch
        assert launch
        try:
            written = Path(self.controller.thread.profile.folder, guess.path).stat().st_mtime
        except (OSError, ValueError):
            return guess.status == "deleted"
        # Never since the span's start, which a daemon that was away learns of late.
        return written > (base.at if base else launch.at) - COARSE

    def _neighbours(self) -> list[ThreadController]:
        """The other threads that are at work in this folder, or in one above or below it."""
        mine, found = Path(self.controller.thread.profile.folder), []
        for other in self.hub.pool.controllers():
            theirs = Path(other.thread.profile.folder)
            nested = mine.is_relative_to(theirs) or theirs.is_relative_to(mine)
            apart = self.controller.thread.worktree or other.thread.worktree
            if (
                other is not self.controller
                and other.entry.span
                and (mine == theirs or (nested and not apart))
            ):
                found.append(other)
        return found

    async def _snapshot(self) -> Snapshot | None:
        if not self.hub.config.changes.enabled:
            return None
        snapshots = self.hub.snapshot_cache.of(self.controller.thread.profile.folder)
        snapshots.leave_out(self._state_places())
        return await snapshots.take(self.hub.config.changes)

    async def _baseline(self, wanted: Span, files: Files) -> None:
        base = None if wanted.read_only else await self._snapshot()
        del self._baselines[wanted.id]
        if (span := self.controller.entry.span) and span.id == wanted.id:
            with suppress(ThreadlineError), self.controller.commit():
                span.base, span.settled = base if _claim(files.gate, "ready") else None, True

    async def _close(self, update: Update, closed: list[Span], files: Files) -> Snapshot | None:
        """Several spans close at once only after the daemon was away, and can't be told apart."""
        base, used = closed[0].base, [span for span in closed if span.tools]
        if not used:
            return base
        span = used[0].model_copy(update={"base": base})
        span.guesses = by_file(guess for one in used for guess in one.guesses)
        span.outside = by_file(guess for one in used for guess in one.outside)
        ended_at = files.spool.stat().st_mtime if files.spool.exists() else time.time()
        segment, end = await self._measure(span)
        diff, mixed = segment.diff, bool(update.span and update.span.tools)
        diff.estimated |= mixed or len(used) > 1 or self._changed_since(diff.ends, ended_at + 1)
        if self.hub.witnessed(self.controller.thread.id):
            update.touched = await self._touched(span, diff, end)
        if not (diff.files or diff.estimated):
            return end
        segments = update.segments
        for turn in {None, span.turn}:  # Once for the thread, and once for its turn.
            earlier = self.hub.store.segments(self.controller.thread.id, turn, last=True)
            segments.append(await self._extend(next(iter(earlier), None), segment))
            segments[-1].turn = turn
        return end

    async def _measure(self, span: Span) -> tuple[DiffSegment, Snapshot | None]:
        snapshots = self.hub.snapshot_cache.of(self.controller.thread.profile.folder)
        guesses = filter(self._borne_out, [*span.guesses, *span.outside])
        diff, patch = Diff(files=[*guesses], estimated=True), b""
        if span.base and (end := await self._snapshot()):
            with suppress(ThreadlineError, OSError):  # The store was started over meanwhile.
                ends = await snapshots.between(span.base, end)
                old = snapshots.only_seem_changed(ends, span.base, end)
                diff, patch = await render(
                    snapshots, {k: v for k, v in ends.items() if k not in old}
                )
                # One that was also edited can't be told from a new one.
                freed = (
                    f.deletions for f in diff.files if os.path.basename(f.path) == ".gitignore"
                )
                diff.estimated = bool(old) or (any(freed) and len(diff.files) > 1)
                await self._add_elsewhere(diff, span, span.base, end)
        else:
            end = None
        diff.overlap = span.overlap
        return DiffSegment(diff=diff, patch=patch), end

    async def _add_elsewhere(self, diff: Diff, span: Span, base: Snapshot, end: Snapshot) -> None:
        """Adds an estimate of what the run changed where the snapshots don't reach."""
        found = {guess.path: guess for guess in span.outside if self._borne_out(guess, base)}
        try:
            async with asyncio.timeout(PATIENCE):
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
        _, earlier = self.hub.store.changes(self.controller.thread.id, None)
        named = [file.path for file in (*span.guesses, *span.outside, *earlier)]
        others = [other for other in self.hub.pool.controllers() if other is not self.controller]
        taken = [Path(other.thread.profile.folder) for other in others]
        for name in end.worktrees.keys() - (set(base.covered) & set(end.covered)):
            worktree = Path(decoded(name))
            shown = f"{self._shown(worktree)}/"
            is_named = any(path.startswith(shown) for path in named)
            of_a_thread = worktree.is_relative_to(self.hub.home.path) or any(
                folder.is_relative_to(worktree) for folder in taken
            )
            if is_named or not of_a_thread:
                is_new = name not in base.worktrees
                yield str(worktree), base.worktrees.get(name, ""), is_named or is_new

    async def _extend(self, last: DiffSegment | None, new: DiffSegment) -> DiffSegment:
        """One that replaces the last with the net change; failing that, one that follows it."""
        diffs = [one.diff for one in (last, new) if one]
        guessed = any(diff.beyond_ends or (diff.files and not diff.ends) for diff in diffs)
        if last and not guessed and (ends := follow(last.diff.ends, new.diff.ends)) is not None:
            with suppress(ThreadlineError, OSError):
                snapshots = self.hub.snapshot_cache.of(self.controller.thread.profile.folder)
                diff, patch = await render(snapshots, ends)
                diff.estimated = last.diff.estimated or new.diff.estimated
                diff.overlap = last.diff.overlap or new.diff.overlap
                return DiffSegment(seq=last.seq, diff=diff, patch=patch)
        return new.model_copy()

    def _changed_since(self, ends: Ends, moment: float) -> bool:
        """If a daemon comes late to a turn's end, someone else may have been quicker."""
        snapshots = self.hub.snapshot_cache.of(self.controller.thread.profile.folder)
        found = map(snapshots.stat, ends if time.time() > moment else ())
        return any(one and one.st_mtime > moment for one in found)


def _claim(gate: Path, word: str) -> bool:
    """Lets the tools through. False if one has gone already."""
    try:
        gate.symlink_to(word)
    except OSError:
        return False
    return True
