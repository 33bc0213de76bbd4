"""Runs SQL: models in and out of rows, transactions, and notices of what a commit has changed."""

import asyncio
import json
import sqlite3
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin
from weakref import WeakValueDictionary

from pydantic import BaseModel
from pydantic_core import to_json

from threadline.core.errors import ThreadlineError
from threadline.core.peers import Peer
from threadline.store.schema import explain, migrations, open_database

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

Clock = Callable[[], float]  # Unix time.

_STORED_AS_JSON = (BaseModel, list, dict)
_STORED_AS_IS = {str, int, float, bool, bytes, type(None)}
_decode = json.JSONDecoder().raw_decode  # Twice as fast as json.loads on a short cell.


class Database:
    """The daemon's one connection. Only stores use it."""

    def __init__(self, path: Path, clock: Clock) -> None:
        self.path, self.now = path, clock
        self._db = open_database(path, migrations())
        self._group: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._touched: set[str] = set()
        self._rollback_hooks: list[Callable[[], None]] = []
        self._checked: set[Hashable] = set()
        # Weak, since a subject may never be touched again once its last waiter has left.
        self._waiters = WeakValueDictionary[str | None, asyncio.Event]()
        self.read_up_to: dict[str, int] = {}  # How far the journal's named followers are.
        self._peers: dict[Hashable, Peer] = {}
        self._db.create_function("forget_peers", 0, self._peers.clear)
        for change in ("INSERT", "UPDATE", "DELETE"):
            self.run(
                f"CREATE TEMP TRIGGER clear_on_{change} AFTER {change} ON peers"
                " BEGIN SELECT forget_peers(); END"
            )

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The changes are on disk when the outermost block ends. Never await inside one."""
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
            self._rollback_hooks, self._checked = [], set()
            touched, self._touched = self._touched, set()
        for thread in (*touched, None) if touched else ():
            self.notify(thread)

    def on_rollback(self, hook: Callable[[], None]) -> None:
        """Calls the hook if the present changes are undone, even by an outer transaction."""
        self._rollback_hooks.append(hook)

    def check_once(self, key: Hashable, check: Callable[[], object]) -> None:
        """Runs a check of something outside the database, unless this transaction has passed it."""
        if key not in self._checked:
            check()
            if self._db.in_transaction:
                self._checked.add(key)

    def _rolled_back(self, first_hook: int = 0) -> None:
        self._peers.clear()
        for hook in dict.fromkeys(self._rollback_hooks[first_hook:]):
            hook()

    async def together(self, change: Callable[[], T]) -> T:
        """Makes the change in a transaction that shares its sync with others of the same moment."""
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

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.rows(sql, *values)]

    def value(self, sql: str, *values: object) -> Any:
        """The first cell, or None if there is no row."""
        return next(iter(self.column(sql, *values)), None)

    def each(self, model: type[M], sql: str, *values: object) -> Iterator[M]:
        """Reads the rows one at a time, for a caller that may stop early."""
        json_fields = _json_fields(model)
        for row in self.rows(sql, *values):
            fields = dict(zip(row.keys(), row, strict=True))
            for name in json_fields:
                if cell := fields.get(name):
                    fields[name] = _decode(cell)[0]
            yield model.model_validate(fields)

    def select(self, model: type[M], sql: str, *values: object) -> list[M]:
        return list(self.each(model, sql, *values))

    def first(self, model: type[M], sql: str, *values: object) -> M | None:
        return next(self.each(model, f"{sql} LIMIT 1", *values), None)

    def cached_peer(self, condition: str, *values: object) -> Peer | None:
        """Each request of a peer needs its row several times. The caller mustn't change it."""
        key, sql = (condition, values), f"SELECT * FROM peers WHERE {condition}"
        if key not in self._peers and (found := self.first(Peer, sql, *values)):
            self._peers[key] = found
        return self._peers.get(key)

    def insert(self, table: str, model: BaseModel, *, replace: bool = False) -> None:
        fields = {name: value for name, value in vars(model).items() if name != "seq"}
        verb, marks = "REPLACE" if replace else "INSERT", ", ".join("?" * len(fields))
        self.run(f"{verb} INTO {table} ({', '.join(fields)}) VALUES ({marks})", *_cells(fields))

    def update(self, table: str, row_id: str, fields: Mapping[str, object]) -> None:
        columns = ", ".join(f"{name} = ?" for name in fields)
        self.run(f"UPDATE {table} SET {columns} WHERE id = ?", *_cells(fields), row_id)

    def touch(self, subject: str) -> None:
        """Wakes those who wait on the subject, such as a thread, when the transaction commits."""
        self._touched.add(subject)

    def next_change(self, subject: str | None) -> asyncio.Event:
        """Set at the next commit that touches the subject, or any. Take it before reading."""
        return self._waiters.setdefault(subject, asyncio.Event())

    def notify(self, subject: str | None) -> None:
        """Wakes those who wait on the subject now, for a change that isn't stored."""
        if waiter := self._waiters.pop(subject, None):
            waiter.set()

    def notify_all(self) -> None:
        while self._waiters:
            self._waiters.popitem()[1].set()


@cache
def _json_fields(model: type[BaseModel]) -> set[str]:
    def is_json(annotation: Any) -> bool:
        base = get_origin(annotation) or annotation
        named = isinstance(base, type) and issubclass(base, _STORED_AS_JSON)
        return named or any(map(is_json, get_args(annotation)))

    return {name for name, field in model.model_fields.items() if is_json(field.annotation)}


def _cells(fields: Mapping[str, object]) -> list[object]:
    return [one if type(one) in _STORED_AS_IS else _cell(one) for one in fields.values()]


def _cell(value: object) -> object:
    return to_json(value).decode() if isinstance(value, _STORED_AS_JSON) else value
