"""Models in and out of rows, in transactions, with a journal that can be waited on."""

import asyncio
import json
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from threadline.core.errors import ThreadlineError
from threadline.store.schema import explain, migrations, open_database

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

# In any table, so a column that is read into a model mustn't share a name here by chance.
_JSON_COLUMNS = {
    *("profile", "error", "cost", "denied", "input", "rules", "worktree", "changes", "diff"),
    *("remote", "waiting_on", "trust", "offers", "artifacts", "parts", "metadata"),
    *("scope", "anchor", "placed", "data"),
    *("corrections", "anomalies", "watched", "site", "writing", "writes"),
}


class JournalEntry(BaseModel):
    seq: int
    at: float
    thread: str
    message: str | None
    kind: str
    data: dict[str, Any]


class Tables:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = open_database(path, migrations())
        self._group: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._touched: set[str] = set()
        self._rollback_hooks: list[Callable[[], None]] = []
        self._waiters: dict[str | None, asyncio.Event] = {}

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """On disk when the outermost block ends. Never await inside one."""
        if self._db.in_transaction:
            yield
            return
        self.run("BEGIN")
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            self._db.rollback()
            self._rolled_back()
            raise
        finally:
            self._rollback_hooks = []
            touched, self._touched = self._touched, set()
        for thread in (*touched, None) if touched else ():
            self.wake(thread)

    def on_rollback(self, hook: Callable[[], None]) -> None:
        """Calls the hook if the present changes are undone, by however distant a transaction."""
        self._rollback_hooks.append(hook)

    def _rolled_back(self, first_hook: int = 0) -> None:
        for hook in dict.fromkeys(self._rollback_hooks[first_hook:]):
            hook()

    async def together(self, change: Callable[[], T]) -> T:
        """A transaction that shares its sync with those that are asked for at the same moment."""
        if not self._group:
            asyncio.get_running_loop().call_soon(self._commit_group)
        done: asyncio.Future[T] = asyncio.Future()
        self._group.append((change, done))
        return await done

    def _commit_group(self) -> None:
        group = [(change, done) for change, done in self._group if not done.cancelled()]
        self._group, results = [], []
        try:
            with self.transaction():
                for change, done in group:
                    self.run("SAVEPOINT one")
                    first_hook = len(self._rollback_hooks)
                    try:
                        results.append((done, change()))
                    except Exception as error:
                        done.set_exception(error)
                        self.run("ROLLBACK TO one")
                        self._rolled_back(first_hook)
                    self.run("RELEASE one")
        except ThreadlineError as error:
            for done in (done for _, done in group if not done.done()):
                done.set_exception(error)
        else:
            for done, result in results:
                done.set_result(result)

    def run(self, sql: str, *values: object) -> list[sqlite3.Row]:
        return list(self.rows(sql, *values))

    def rows(self, sql: str, *values: object) -> Iterator[sqlite3.Row]:
        try:
            yield from self._db.execute(sql, values)
        except sqlite3.Error as error:
            problem = explain(error, self.path)
            if problem.code == "database_damaged":
                self._db.execute("PRAGMA query_only = ON")  # More writes would bury what is left.
            raise problem from error

    def select(self, model: type[M], sql: str, *values: object) -> Iterator[M]:
        for row in self.rows(sql, *values):
            fields = dict(zip(row.keys(), row, strict=True))
            for name in _JSON_COLUMNS & fields.keys():
                fields[name] = fields[name] and json.loads(fields[name])
            yield model.model_validate(fields)

    def first(self, model: type[M], sql: str, *values: object) -> M | None:
        return next(self.select(model, f"{sql} LIMIT 1", *values), None)

    def insert(self, table: str, model: BaseModel) -> None:
        fields = {name: value for name, value in model if name != "seq"}
        marks = ", ".join("?" * len(fields))
        self.run(f"INSERT INTO {table} ({', '.join(fields)}) VALUES ({marks})", *_cells(fields))

    def update(self, table: str, row_id: str, fields: Mapping[str, object]) -> None:
        columns = ", ".join(f"{name} = ?" for name in fields)
        self.run(f"UPDATE {table} SET {columns} WHERE id = ?", *_cells(fields), row_id)

    def record(self, thread: str, kind: str, message: str | None = None, **data: object) -> None:
        """Adds to the journal."""
        with self.transaction():
            self.run(
                "INSERT INTO events (at, thread, message, kind, data) VALUES (?, ?, ?, ?, ?)",
                *(time.time(), thread, message, kind, to_json(data).decode()),
            )
            self.touch(thread)

    def touch(self, thread: str) -> None:
        """Wakes those who wait on the thread, when the transaction commits."""
        self._touched.add(thread)

    def next_change(self, thread: str | None) -> asyncio.Event:
        """Set at the next commit that touches the thread, or any thread. Take it before reading."""
        return self._waiters.setdefault(thread, asyncio.Event())

    def wake(self, thread: str | None) -> None:
        if waiter := self._waiters.pop(thread, None):
            waiter.set()

    def wake_all(self) -> None:
        while self._waiters:
            self._waiters.popitem()[1].set()

    def journal_end(self) -> int:
        return int(self.run("SELECT coalesce(max(seq), 0) FROM events")[0][0])

    def journal_count(self) -> int:
        """The last place that it has given out, even if that entry is deleted."""
        rows = self.run("SELECT seq FROM sqlite_sequence WHERE name = 'events'")
        return rows[0][0] if rows else 0

    def skip_journal_to(self, count: int) -> None:
        self.run("DELETE FROM sqlite_sequence WHERE name = 'events'")
        self.run("INSERT INTO sqlite_sequence VALUES ('events', ?)", count)

    def position(self, follower: str) -> int | None:
        rows = self.run("SELECT seq FROM followers WHERE name = ?", follower)
        return rows[0][0] if rows else None

    def save_position(self, follower: str, seq: int | None) -> None:
        if seq is None:
            self.run("DELETE FROM followers WHERE name = ?", follower)
        else:
            self.run("REPLACE INTO followers VALUES (?, ?)", follower, seq)

    def latest_event(self, thread: str) -> JournalEntry | None:
        sql = "SELECT * FROM events WHERE thread = ? ORDER BY seq DESC"
        return self.first(JournalEntry, sql, thread)

    def journal(self, after: int, thread: str | None) -> list[JournalEntry]:
        where, values = ("AND thread = ?", [thread]) if thread else ("", [])
        sql = f"SELECT * FROM events WHERE seq > ? {where} ORDER BY seq LIMIT 500"
        return list(self.select(JournalEntry, sql, after, *values))


def _cells(fields: Mapping[str, object]) -> list[object]:
    return [
        to_json(value).decode() if name in _JSON_COLUMNS and value is not None else value
        for name, value in fields.items()
    ]
