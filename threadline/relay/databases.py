"""The relay's storage: SQLite or PostgreSQL, behind one small interface."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

from threadline.core.errors import ThreadlineError

log = logging.getLogger(__name__)

Run = Callable[..., Awaitable[Sequence[Any]]]  # SQL with $1, $2…, and the values.
Wake = Callable[[str | None], None]  # A mailbox, or None for all.
_Errors = tuple[type[Exception], ...]

_SCHEMA = [
    "CREATE TABLE IF NOT EXISTS mailboxes"
    " (key TEXT PRIMARY KEY, card {bytes} NOT NULL, signed_at BIGINT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS senders (mailbox TEXT, sender TEXT, PRIMARY KEY (mailbox, sender))",
    "CREATE TABLE IF NOT EXISTS mail (seq {serial} PRIMARY KEY, mailbox TEXT NOT NULL,"
    " sender TEXT NOT NULL, id TEXT NOT NULL, receipt TEXT NOT NULL, at BIGINT NOT NULL,"
    " size INTEGER NOT NULL, data {bytes} NOT NULL, UNIQUE (mailbox, sender, id))",
    "CREATE INDEX IF NOT EXISTS mail_in_order ON mail (mailbox, seq)",
    "CREATE INDEX IF NOT EXISTS mail_by_receipt ON mail (mailbox, receipt)",
]


class StoreDown(ThreadlineError):
    """The relay's database can't be used just now."""

    def __init__(self, error: BaseException) -> None:
        super().__init__("store_down", f"The relay's database fails: {error or type(error)}")


class Database(Protocol):
    """What the mailboxes need from a database."""

    def transaction(self, mailbox: str = "") -> AbstractAsyncContextManager[Run]:
        """Opens a transaction. Transactions that name the same mailbox run one at a time."""

    async def announce(self, run: Run, mailbox: str) -> None:
        """Wakes the mailbox's waiters on every relay, when the transaction commits."""

    async def close(self) -> None: ...


async def connect(url: str, wake: Wake) -> Database:
    database: Database
    if url.startswith(("postgresql://", "postgres://")):
        database, types = await Postgres.connect(url, wake), ("BYTEA", "BIGSERIAL")
    else:
        database, types = Sqlite(url.removeprefix("sqlite://"), wake), ("BLOB", "INTEGER")
    async with database.transaction("schema") as run:
        for statement in _SCHEMA:
            await run(statement.format(bytes=types[0], serial=types[1]))
    return database


class Sqlite:
    """Storage for a single relay. A transaction never suspends, so each runs alone.

    The transactions of requests that arrive together are savepoints, and share one commit.
    """

    def __init__(self, path: str, wake: Wake) -> None:
        if sqlite3.sqlite_version_info < (3, 35):  # Older versions have no RETURNING.
            found = sqlite3.sqlite_version
            why = f"A relay needs SQLite 3.35 or later, and this Python has {found}."
            raise ThreadlineError("sqlite_too_old", f"{why} Use a newer Python, or PostgreSQL.")
        self._wake = wake
        self._waiting: list[asyncio.Future[None]] = []  # For the open batch's commit.
        try:
            self._db = sqlite3.connect(path, isolation_level=None)
            # Senders keep their mail until its recipient confirms, so a commit needn't be synced.
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            raise StoreDown(error) from error

    @asynccontextmanager
    async def transaction(self, mailbox: str = "") -> AsyncIterator[Run]:
        loop = asyncio.get_running_loop()
        try:
            if not self._db.in_transaction:
                self._db.execute("BEGIN")
                loop.call_soon(self._commit)
            self._db.execute("SAVEPOINT one")
            try:
                yield self._run
            except BaseException:
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK TO one")
                raise
            self._db.execute("RELEASE one")
        except sqlite3.Error as error:
            self._fail(error)  # After some errors, SQLite has undone the whole batch.
            raise StoreDown(error) from error
        self._waiting.append(committed := loop.create_future())
        await committed

    async def announce(self, run: Run, mailbox: str) -> None:
        self._wake(mailbox)

    async def close(self) -> None:
        self._db.close()

    async def _run(self, sql: str, *values: object) -> Sequence[Any]:
        return self._db.execute(sql.replace("$", "?"), values).fetchall()

    def _commit(self) -> None:
        try:
            self._db.commit()
        except sqlite3.Error as error:
            self._fail(error)
        for committed in self._take_waiting():
            committed.set_result(None)

    def _fail(self, error: sqlite3.Error) -> None:
        for committed in self._take_waiting():
            committed.set_exception(StoreDown(error))
        self._db.rollback()

    def _take_waiting(self) -> list[asyncio.Future[None]]:
        waiting, self._waiting = self._waiting, []
        return [one for one in waiting if not one.cancelled()]


class Postgres:
    """Storage that several relays can share. They announce new mail with LISTEN and NOTIFY."""

    def __init__(self, url: str, pool: Any, wake: Wake, errors: _Errors) -> None:
        self._url, self._pool, self._wake, self._errors = url, pool, wake, errors
        self._listener = asyncio.create_task(self._listen())

    @classmethod
    async def connect(cls, url: str, wake: Wake) -> "Postgres":
        try:
            from asyncpg import InterfaceError, InternalClientError, PostgresError, create_pool
        except ImportError:
            why = "PostgreSQL needs an extra. In Threadline's folder, run:"
            how = "pipx install --force '.[postgres]' (in a virtualenv: pip install '.[postgres]')"
            raise ThreadlineError("no_postgres", f"{why} {how}") from None
        errors = (PostgresError, InterfaceError, InternalClientError, OSError)
        try:
            pool = await create_pool(url, min_size=1, timeout=5, command_timeout=30)
        except (*errors, ValueError) as error:
            raise StoreDown(error) from error
        return cls(url, pool, wake, errors)

    @asynccontextmanager
    async def transaction(self, mailbox: str = "") -> AsyncIterator[Run]:
        try:
            async with self._pool.acquire(timeout=10) as connection, connection.transaction():
                if mailbox:
                    await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", mailbox)
                yield connection.fetch
        except self._errors as error:
            raise StoreDown(error) from error

    async def announce(self, run: Run, mailbox: str) -> None:
        await run("SELECT pg_notify('threadline_mail', $1)", mailbox)

    async def close(self) -> None:
        self._listener.cancel()
        self._pool.terminate()

    async def _listen(self) -> None:
        import asyncpg

        failing = False
        while True:
            lost = asyncio.Event()
            try:
                connection = await asyncpg.connect(self._url, timeout=5)
                connection.add_termination_listener(lambda _, lost=lost: lost.set())
                await connection.add_listener("threadline_mail", lambda *args: self._wake(args[-1]))
                self._wake(None)  # Mail may have come while nobody listened.
                failing = False
                await lost.wait()
            except self._errors:
                if not failing:
                    log.warning("can't listen to PostgreSQL; trying again each second")
                failing = True
            await asyncio.sleep(1)  # Also after a connection that is cut off at once.
