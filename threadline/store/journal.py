"""The journal of events, and the one way to follow it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial

from threadline.core.journal import JournalEntry, JournalEvent
from threadline.store.database import Database

log = logging.getLogger(__name__)

BATCH = 500
OUTCOMES = "outcomes"  # The subject that is touched when a deferred message may be able to go on.
RETRY_INTERVAL = 5
STEP_KINDS = ("text", "tool", "tool_result", "approval", "progress", "delivered")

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
        which = f"thread = ? AND at >= ? AND kind IN {STEP_KINDS}"
        sql = f"SELECT * FROM events WHERE {which} ORDER BY seq"
        return self._db.each(JournalEntry, sql, thread, since)

    def last_steps(self, thread: str, turn: str, since: float, most: int) -> list[JournalEntry]:
        """The newest entries for the steps of one turn, in order."""
        of_turn = "message IN (SELECT id FROM messages WHERE thread = ?1 AND turn = ?2)"
        which = f"thread = ?1 AND at >= ?3 AND kind IN {STEP_KINDS} AND {of_turn}"
        sql = f"SELECT * FROM events WHERE {which} ORDER BY seq DESC LIMIT ?4"
        return self._db.select(JournalEntry, sql, thread, turn, since, most)[::-1]

    def expire_steps(self, before: float) -> bool:
        """Deletes one batch. Returns whether there may be more."""
        old = f"SELECT seq FROM events WHERE at < ? AND {_EXPIRES} LIMIT {BATCH}"
        return bool(self._db.run(f"DELETE FROM events WHERE seq IN ({old}) RETURNING 1", before))

    def delivery_of(self, thread: str, message: str) -> int | None:
        """The `seq` at which the message was delivered."""
        which = "thread = ? AND message = ? AND kind = 'delivered'"
        sql = f"SELECT seq FROM events WHERE {which} ORDER BY seq DESC LIMIT 1"
        return next(iter(self._db.column(sql, thread, message)), None)

    def end(self) -> int:
        return self._db.value("SELECT max(seq) FROM events") or 0

    def count(self) -> int:
        """The last `seq` that was given out, even if that entry has been deleted."""
        return self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'events'") or 0

    def skip_to(self, count: int) -> None:
        self._db.run("DELETE FROM sqlite_sequence WHERE name = 'events'")
        self._db.run("INSERT INTO sqlite_sequence VALUES ('events', ?)", count)


class Follower:
    """Reads the journal in order, in batches, from `after` or else from its present end.

    Checkpoints: a follower with a name goes on from its last checkpoint in the next daemon. Call
    `checkpoint` in the commit that stores a batch's effects, so that they happen once.

    Errors: if `run`'s handler raises, the error is logged, and after a pause the handler gets
    the batch again, without the entries up to the checkpoint.
    """

    def __init__(
        self, db: Database, name: str = "", *, thread: str | None = None, after: int | None = None
    ) -> None:
        self._db, self._journal, self._name, self._thread = db, Journal(db), name, thread
        self._saved: int | None = db.value("SELECT seq FROM followers WHERE name = ?", name)
        start = after if self._saved is None else self._saved
        self.position = self._journal.end() if start is None else start

    def checkpoint(self, seq: int) -> None:
        with self._db.transaction():
            self._db.on_rollback(partial(self._move, self.position, self._saved))
            self._db.run("REPLACE INTO followers VALUES (?, ?)", self._name, seq)
            self._move(seq, seq)

    def batches(self) -> Iterator[list[JournalEntry]]:
        """Yields the entries that are there now. A batch is passed when the next is asked for."""
        while entries := self._journal.after(self.position, self._thread):
            yield entries
            self.position = max(self.position, entries[-1].seq)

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
                    self._skip()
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

    def _skip(self) -> None:
        if self._saved is not None:
            self._db.run("DELETE FROM followers WHERE name = ?", self._name)
        self._move(self._journal.end(), None)

    def _move(self, position: int, saved: int | None) -> None:
        self.position, self._saved = position, saved


class Queries:
    """The base of the stores. Each holds the SQL for one subject."""

    def __init__(self, db: Database) -> None:
        self._db, self._journal = db, Journal(db)
