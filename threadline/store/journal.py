"""The journal of events, and the one way to follow it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from functools import partial

from threadline.core.journal import JournalEntry, JournalEvent
from threadline.core.states import FINAL
from threadline.store.database import Database

log = logging.getLogger(__name__)

BATCH = 500
OUTCOMES = "outcomes"  # The subject that is touched when a deferred message may be able to go on.
RETRY_INTERVAL = 5
STEP_KINDS = ("text", "tool", "tool_result", "approval", "progress", "delivered")

_STEPS = f"events INDEXED BY events_of_steps WHERE thread = ?1 AND kind IN {STEP_KINDS}"
_NOTE_PRUNED = (
    "INSERT INTO pruned VALUES (?1, ?2, ?3)"
    " ON CONFLICT DO UPDATE SET seq = max(seq, ?2), at = max(at, ?3)"
)
# The condition of the index events_that_expire.
_EXPIRES = (
    "kind IN ('text', 'tool', 'typed_tool', 'tool_result') AND json_type(data, '$.turn') NOT NULL"
)


class Journal:
    """What has happened, in order. An event is written in the commit of the change itself."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def record(
        self, thread: str, event: JournalEvent, message: str | None = None, at: float | None = None
    ) -> None:
        data = event.model_dump_json(include=event.model_fields_set - {"kind"})
        sql = "INSERT INTO events (at, thread, message, kind, data) VALUES (?, ?, ?, ?, ?)"
        with self._db.transaction():
            self._db.run(sql, at or self._db.now(), thread, message, event.kind, data)
            self._db.touch(thread)

    def after(self, seq: int, thread: str | None) -> list[JournalEntry]:
        where, values = ("AND thread = ?", [thread]) if thread else ("", [])
        sql = f"SELECT * FROM events WHERE seq > ? {where} ORDER BY seq LIMIT {BATCH}"
        return self._db.select(JournalEntry, sql, seq, *values)

    def steps(self, thread: str, since: float) -> Iterator[JournalEntry]:
        sql = f"SELECT * FROM {_STEPS} AND at >= ?2 ORDER BY seq"
        return self._db.each(JournalEntry, sql, thread, since)

    def last_steps(self, thread: str, turn: str, since: float, most: int) -> list[JournalEntry]:
        """The newest entries for the steps of one turn, in order."""
        of_turn = "FROM messages INDEXED BY messages_by_turn WHERE thread = ?1 AND turn = ?2"
        # Without this bound, a turn with few steps would have the whole thread read.
        first = (
            f"SELECT min(seq) FROM {_STEPS} AND at >= max(?3, (SELECT min(created_at) {of_turn}))"
        )
        sql = (
            f"SELECT * FROM events INDEXED BY events_by_thread WHERE thread = ?1"
            f" AND seq >= ({first}) AND at >= ?3 AND kind IN {STEP_KINDS}"
            f" AND message IN (SELECT id {of_turn}) ORDER BY seq DESC LIMIT ?4"
        )
        return self._db.select(JournalEntry, sql, thread, turn, since, most)[::-1]

    def expire_steps(self, before: float) -> Iterator[None]:
        """Deletes the steps from before that time. Yields after each batch."""
        old = (
            "SELECT seq FROM events INDEXED BY events_that_expire"
            f" WHERE at < ? AND {_EXPIRES} AND seq <= ? LIMIT {BATCH}"
        )
        sql = f"DELETE FROM events WHERE seq IN ({old}) RETURNING 1"
        while self._db.run(sql, before, self._read_by_all()):
            yield

    def prune(self, before: float, needed: Iterable[str]) -> Iterator[None]:
        """Deletes the events from before that time. Yields after each batch.

        An event stays while its message is open, or it meets one of the `needed` conditions.
        """
        db, position = self._db, 0
        ages_from = db.value("SELECT value FROM settings WHERE name = 'journal_ages_from'")
        if float(ages_from or 0) >= before:
            return
        is_open = f"(SELECT state FROM messages WHERE id = events.message) NOT IN {tuple(FINAL)}"
        unneeded = " AND ".join(f"({condition}) IS NOT true" for condition in (is_open, *needed))
        oldest = f"SELECT seq, at FROM events WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT {BATCH}"
        sql = f"DELETE FROM events WHERE seq BETWEEN ? AND ? AND at < ? AND {unneeded}"
        while batch := db.run(oldest, position, self._read_by_all()):
            # An event from the future, as after a wrong clock, mustn't end the search.
            if all(before <= at <= db.now() for _, at in batch):
                return
            position = batch[-1]["seq"]
            with db.transaction():
                gone = db.run(f"{sql} RETURNING thread, seq, at", batch[0]["seq"], position, before)
                for event in gone:
                    db.run(_NOTE_PRUNED, *event)
            yield

    def is_pruned_after(self, seq: int, thread: str | None) -> bool:
        """Whether a reader who goes on from there would miss events, other than expired steps."""
        sql = "SELECT 1 FROM pruned WHERE seq > ?1 AND (?2 IS NULL OR thread = ?2) LIMIT 1"
        return bool(self._db.run(sql, seq, thread))

    def is_pruned_since(self, moment: float) -> bool:
        return bool(self._db.run("SELECT 1 FROM pruned WHERE at >= ? LIMIT 1", moment))

    def delivery_of(self, thread: str, message: str) -> int | None:
        """The `seq` at which the message was delivered."""
        which = "thread = ? AND message = ? AND kind = 'delivered'"
        sql = f"SELECT seq FROM events WHERE {which} ORDER BY seq DESC LIMIT 1"
        return next(iter(self._db.column(sql, thread, message)), None)

    def end(self) -> int:
        """The newest entry that is still there. Unlike `count`, this can go back."""
        return self._db.value("SELECT max(seq) FROM events") or 0

    def count(self) -> int:
        """The last `seq` that was given out, even if that entry has been deleted."""
        return self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'events'") or 0

    def skip_to(self, count: int) -> None:
        self._db.run("DELETE FROM sqlite_sequence WHERE name = 'events'")
        self._db.run("INSERT INTO sqlite_sequence VALUES ('events', ?)", count)

    def _read_by_all(self) -> int:
        """The `seq` up to which every named follower has read.

        A checkpoint may be far behind, since a follower needs none for events that had no effect.
        """
        saved, present = self._db.run("SELECT name, seq FROM followers"), self._db.read_up_to
        return min((max(seq, present.get(name, 0)) for name, seq in saved), default=self.count())


class Follower:
    """Reads the journal in order, in batches, from `after` or else from its present end.

    Checkpoints: a follower with a name goes on from its last checkpoint in the next daemon. Call
    `checkpoint` in the commit that stores a batch's effects, so that they happen once. From its
    first checkpoint on, no event is pruned before it has read it.

    Errors: if `run`'s handler raises, the error is logged, and after a pause the handler gets
    the batch again, without the entries up to the checkpoint.
    """

    def __init__(
        self, db: Database, name: str = "", *, thread: str | None = None, after: int | None = None
    ) -> None:
        self._db, self._journal, self._name, self._thread = db, Journal(db), name, thread
        self._saved: int | None = db.value("SELECT seq FROM followers WHERE name = ?", name)
        start = after if self._saved is None else self._saved
        self.position = self._journal.count() if start is None else start

    def checkpoint(self, seq: int) -> None:
        with self._db.transaction():
            self._db.on_rollback(partial(self._move, self.position, self._saved))
            self._db.run("REPLACE INTO followers VALUES (?, ?)", self._name, seq)
            self._move(seq, seq)

    def batches(self) -> Iterator[list[JournalEntry]]:
        """Yields the entries that are there now. A batch is passed when the next is asked for."""
        while entries := self._journal.after(self.position, self._thread):
            yield entries
            self._move(max(self.position, entries[-1].seq), self._saved)

    async def __aiter__(self) -> AsyncIterator[list[JournalEntry]]:
        """Yields new batches for ever, and an empty batch before each wait for a commit."""
        while True:
            changed = self._db.next_change(self._thread)
            for entries in self.batches():
                yield entries
            yield []
            await changed.wait()

    async def run(
        self,
        handle: Callable[[list[JournalEntry]], Awaitable[object]],
        enabled: Callable[[], object] = lambda: True,
    ) -> None:
        """Follows for ever. What happens while `enabled` returns false is skipped for good."""
        while True:
            try:
                while not enabled():
                    changed = self._db.next_change(self._thread)
                    self.skip()
                    await changed.wait()
                async for entries in self:
                    if not enabled():
                        break
                    if self._name and self._saved is None:
                        self.checkpoint(self.position)
                    await handle(entries)
            except Exception:
                log.exception("following the journal failed in %s", handle.__qualname__)
                await asyncio.sleep(RETRY_INTERVAL)

    def skip(self) -> None:
        """Moves to the end. Until its next checkpoint, no event is kept for this follower."""
        if self._saved is not None:
            self._db.run("DELETE FROM followers WHERE name = ?", self._name)
        self._move(self._journal.count(), None)

    def _move(self, position: int, saved: int | None) -> None:
        self.position, self._saved = position, saved
        if self._name:
            self._db.read_up_to[self._name] = position


class Queries:
    """The base of the stores. Each holds the SQL for one subject."""

    def __init__(self, db: Database) -> None:
        self._db, self._journal = db, Journal(db)
