"""Runs the queries that can take long, such as a search, away from the event loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing
from threading import Event
from typing import TypeVar

from threadline.core.errors import ThreadlineError
from threadline.store.database import Database
from threadline.store.schema import explain
from threadline.store.threads import ThreadStore

T = TypeVar("T")

MAX_READERS = 2  # More would take the threads that launches and snapshots need.
_CHECK_EVERY = 1_000_000  # Of SQLite's instructions. That is some tens of milliseconds.


class _ReadOnly(Database):
    """A connection of one thread's own, which sees one moment's committed state."""

    def __init__(self, main: Database, abandoned: Event) -> None:
        self.path, self.now = main.path, main.now
        try:
            uri = f"{main.path.as_uri()}?mode=ro"
            self._db = sqlite3.connect(uri, uri=True, isolation_level=None)
        except sqlite3.Error as error:
            raise explain(error, main.path) from error
        self._db.row_factory = sqlite3.Row
        self._db.set_progress_handler(abandoned.is_set, _CHECK_EVERY)


class Reader:
    """SQLite works without the interpreter's lock, so these queries hold up nothing else."""

    def __init__(self, db: Database) -> None:
        self._db, self._slots = db, asyncio.Semaphore(MAX_READERS)

    async def threads(self, query: Callable[[ThreadStore], T]) -> T:
        """Calls `query` in a thread. Cancelling the call stops the query."""
        abandoned = Event()

        def read() -> T:
            with closing(_ReadOnly(self._db, abandoned)) as db:
                db.run("PRAGMA temp_store = MEMORY")
                db.run("BEGIN")
                return query(ThreadStore(db))

        try:
            async with self._slots:
                return await asyncio.to_thread(read)
        except ThreadlineError as error:
            if error.code == "database_damaged":  # As if the main connection had found that.
                self._db.run("PRAGMA query_only = ON")
            raise
        finally:
            abandoned.set()
