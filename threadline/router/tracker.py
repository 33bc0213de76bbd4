"""Follows what one thread changes: a snapshot before a run's first tool, and one at its end."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from threadline.changes.diffs import render
from threadline.core.changes import Diff, Ends, FileChange, Snapshot, Span, by_file, follow
from threadline.core.errors import ThreadlineError
from threadline.core.events import Confirmed, Ended, Event, ToolDone, ToolUsed
from threadline.core.models import new_id
from threadline.harness.base import Files
from threadline.router.ledger import Ledger
from threadline.store.changes import Stretch

PATIENCE = 10  # Seconds that a message waits for a snapshot.
COARSE = 2  # Seconds by which a file system may round a time down.


@dataclass
class Update:
    """What a batch of events does to the thread's changes. It is stored in their commit."""

    span: Span | None
    stretches: list[Stretch] = field(default_factory=list)
    touched: dict[str, object] | None = None  # For the journal: the span that closed, alone.


class Tracker:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.hub = ledger, ledger.hub
        self._baselines: dict[str, asyncio.Task[None]] = {}

    async def prepare(self, events: list[Event], files: Files, *, over: bool) -> Update:
        """`over` means that the process is gone."""
        span = self.ledger.entry.span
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
                span.tools, span.guesses = True, by_file([*span.guesses, *self._guess(event)])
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
        ledger, span = self.ledger, update.span
        if update.stretches:
            ledger.store.save_stretches(ledger.thread.id, update.stretches)
        if update.touched:
            ledger.store.record(ledger.thread.id, "touched", None, **update.touched)
        ledger.entry.span = span
        for other in self._neighbours() if span else ():
            assert span and other.entry.span
            span.overlap |= other.entry.span.tools
            if span.tools and not other.entry.span.overlap:
                with other.commit():
                    other.entry.span.overlap = True

    def tend(self, files: Files) -> None:
        """Starts the snapshot that an open span still lacks."""
        span = self.ledger.entry.span
        if span and not span.settled and span.id not in self._baselines:
            self._baselines[span.id] = asyncio.create_task(self._baseline(span, files))

    async def get_ahead_of(self, handoff: str) -> bool:
        """Takes the first snapshot for a session that has no gate. False if it has it already."""
        if (span := self.ledger.entry.span) and span.ahead_of == handoff:
            return False
        span = self._new_span()
        span.ahead_of, span.settled, span.tools = handoff, True, not span.read_only
        if span.tools:
            with suppress(TimeoutError):  # It goes on, so that the next one is quick.
                span.base = await asyncio.wait_for(asyncio.shield(self._snapshot()), PATIENCE)
        with self.ledger.commit():
            self.apply(Update(span))
        return True

    async def so_far(self) -> list[Stretch]:
        """The thread's changes, with those of the running turn. Nothing is stored."""
        span, thread = self.ledger.entry.span, self.ledger.thread.id
        stored = self.hub.store.stretches(thread, None, patches=True)
        if not (span and span.tools):
            return stored
        stretch, _ = await self._measure(span)
        latest = await self._extend(stored[-1] if stored else None, stretch)
        return [*(one for one in stored if one.seq != latest.seq), latest]

    async def _touched(self, span: Span, diff: Diff, end: Snapshot | None) -> dict[str, object]:
        snapshots = self.hub.shelf.of(self.ledger.thread.profile.folder)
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
        turn = self.ledger.entry.turn
        return Span(
            id=new_id("s"),
            at=time.time(),
            turn=turn.id if turn and turn.handoff else None,
            read_only=self.ledger.thread.profile.access == "read",
        )

    def _guess(self, event: ToolUsed) -> list[FileChange]:
        folder = Path(self.ledger.thread.profile.folder)
        if event.edit is None or not (path := folder / event.edit.path).is_relative_to(folder):
            return []
        return [event.edit.model_copy(update={"path": str(path.relative_to(folder))})]

    def _borne_out(self, guess: FileChange) -> bool:
        """A call that was refused, or that failed, leaves its file as it was."""
        launch = self.ledger.entry.launch
        assert launch
        try:
            written = Path(self.ledger.thread.profile.folder, guess.path).stat().st_mtime
        except (OSError, ValueError):
            return guess.status == "deleted"
        # Not since the span's start, which a daemon that was away learns of late.
        return written > launch.at - COARSE

    def _neighbours(self) -> list[Ledger]:
        """The other threads that are at work in this folder, or in one above or below it."""
        mine, found = Path(self.ledger.thread.profile.folder), []
        for other in self.hub.crew.ledgers():
            theirs = Path(other.thread.profile.folder)
            nested = mine.is_relative_to(theirs) or theirs.is_relative_to(mine)
            apart = self.ledger.thread.worktree or other.thread.worktree
            if (
                other is not self.ledger
                and other.entry.span
                and (mine == theirs or (nested and not apart))
            ):
                found.append(other)
        return found

    async def _snapshot(self) -> Snapshot | None:
        folder, config = self.ledger.thread.profile.folder, self.hub.config.changes
        return await self.hub.shelf.of(folder).take(config) if config.enabled else None

    async def _baseline(self, wanted: Span, files: Files) -> None:
        base = None if wanted.read_only else await self._snapshot()
        del self._baselines[wanted.id]
        if (span := self.ledger.entry.span) and span.id == wanted.id:
            with suppress(ThreadlineError), self.ledger.commit():
                span.base, span.settled = base if _claim(files.gate, "ready") else None, True

    async def _close(self, update: Update, closed: list[Span], files: Files) -> Snapshot | None:
        """Several spans close at once only after the daemon was away, and can't be told apart."""
        base, used = closed[0].base, [span for span in closed if span.tools]
        if not used:
            return base
        span = used[0].model_copy(update={"base": base})
        span.guesses = by_file(guess for one in used for guess in one.guesses)
        ended_at = files.spool.stat().st_mtime if files.spool.exists() else time.time()
        stretch, end = await self._measure(span)
        diff, mixed = stretch.diff, bool(update.span and update.span.tools)
        diff.estimated |= mixed or len(used) > 1 or self._changed_since(diff.ends, ended_at + 1)
        if self.hub.witnessed(self.ledger.thread.id):
            update.touched = await self._touched(span, diff, end)
        if not (diff.files or diff.estimated):
            return end
        stretches = update.stretches
        for turn in {None, span.turn}:  # Once for the thread, and once for its turn.
            earlier = self.hub.store.stretches(self.ledger.thread.id, turn, last=True)
            stretches.append(await self._extend(next(iter(earlier), None), stretch))
            stretches[-1].turn = turn
        return end

    async def _measure(self, span: Span) -> tuple[Stretch, Snapshot | None]:
        snapshots = self.hub.shelf.of(self.ledger.thread.profile.folder)
        diff, patch = Diff(files=[*filter(self._borne_out, span.guesses)], estimated=True), b""
        if span.base and (end := await self._snapshot()):
            with suppress(ThreadlineError, OSError):  # The store was started over meanwhile.
                ends = await snapshots.between(span.base, end)
                old = snapshots.unignored(ends, span.base.at)
                diff, patch = await render(
                    snapshots, {k: v for k, v in ends.items() if k not in old}
                )
                # One that was also edited can't be told from a new one.
                freed = (
                    f.deletions for f in diff.files if os.path.basename(f.path) == ".gitignore"
                )
                diff.estimated = bool(old) or (any(freed) and len(diff.files) > 1)
        else:
            end = None
        diff.overlap = span.overlap
        return Stretch(diff=diff, patch=patch), end

    async def _extend(self, last: Stretch | None, new: Stretch) -> Stretch:
        """One that replaces the last with the net change; failing that, one that follows it."""
        guessed = any(one.diff.files and not one.diff.ends for one in (last, new) if one)
        if last and not guessed and (ends := follow(last.diff.ends, new.diff.ends)) is not None:
            with suppress(ThreadlineError, OSError):
                snapshots = self.hub.shelf.of(self.ledger.thread.profile.folder)
                diff, patch = await render(snapshots, ends)
                diff.estimated = last.diff.estimated or new.diff.estimated
                diff.overlap = last.diff.overlap or new.diff.overlap
                return Stretch(seq=last.seq, diff=diff, patch=patch)
        return new.model_copy()

    def _changed_since(self, ends: Ends, moment: float) -> bool:
        """If a daemon comes late to a turn's end, someone else may have been quicker."""
        snapshots = self.hub.shelf.of(self.ledger.thread.profile.folder)
        found = map(snapshots.stat, ends if time.time() > moment else ())
        return any(one and one.st_mtime > moment for one in found)


def _claim(gate: Path, word: str) -> bool:
    """Lets the tools through. False if one has gone already."""
    try:
        gate.symlink_to(word)
    except OSError:
        return False
    return True
