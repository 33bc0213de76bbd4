"""Opens the database: checks it, backs it up and upgrades it. It never replaces one."""

import logging
import os
import sqlite3
from contextlib import closing, suppress
from importlib import resources
from pathlib import Path

from threadline.core.errors import ThreadlineError

log = logging.getLogger(__name__)

# A full check reads every page. Above this size it is left to `doctor`, to keep start-up quick.
CHECKED_AT_START = 16 * 1024 * 1024
KEPT_OF_THE_LOG = 8 * 1024 * 1024  # Of the write-ahead log, after a large commit has stretched it.
OLDEST = (3, 37, 0)  # For STRICT tables.


def require_sqlite() -> str:
    """The version of Python's SQLite. Raises if it can't hold our schema."""
    version, needed = sqlite3.sqlite_version, ".".join(map(str, OLDEST[:2]))
    lacking = "is too old" if sqlite3.sqlite_version_info < OLDEST else _missing_feature()
    if lacking:
        raise ThreadlineError(
            "sqlite_too_old",
            f"This Python's SQLite {version} {lacking}. Threadline needs {needed} or later, with "
            "FTS5 and JSON. Install Threadline with a Python that has it, such as conda-forge's.",
        )
    return version


def _missing_feature() -> str | None:
    uses = {"FTS5": "CREATE VIRTUAL TABLE words USING fts5 (text)", "JSON": "SELECT json('1')"}
    with closing(sqlite3.connect(":memory:")) as db:
        for feature, statement in uses.items():
            try:
                db.execute(statement)
            except sqlite3.OperationalError:
                return f"was built without {feature}"
    return None


def migrations() -> list[str]:
    files = sorted(resources.files("threadline_upgrades").iterdir(), key=lambda file: file.name)
    return [file.read_text(encoding="utf-8") for file in files if file.name.endswith(".sql")]


def open_database(path: Path, scripts: list[str]) -> sqlite3.Connection:
    require_sqlite()
    try:
        if not path.exists():
            _create(path, scripts)
        version = inspect(path, len(scripts), thorough=path.stat().st_size < CHECKED_AT_START)
        db = sqlite3.connect(path, isolation_level=None)
        db.row_factory = sqlite3.Row
        # On macOS, only fullfsync reaches the disk itself.
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        )
        if version < len(scripts):
            _upgrade(db, path, version, scripts)
        _make_shrinkable(db)
        db.executescript("PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY")
        db.execute(f"PRAGMA journal_size_limit = {KEPT_OF_THE_LOG}")
        return db
    except sqlite3.Error as error:
        raise explain(error, path) from error


def inspect(path: Path, newest: int, *, thorough: bool) -> int:
    """The schema version of a sound database. Read-only, so that a damaged one stays as it is."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            version: int = db.execute("PRAGMA user_version").fetchone()[0]
            if version > newest:
                raise ThreadlineError(
                    "database_too_new",
                    f"{path} was written by a newer Threadline (schema {version}; this one "
                    f"knows {newest}). Upgrade Threadline.",
                )
            db.execute("SELECT count(*) FROM sqlite_schema").fetchone()
            if not version:
                raise _damaged(path, "it is empty or isn't Threadline's")
            if thorough and db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise _damaged(path, "it fails SQLite's integrity check")
            return version
    except sqlite3.Error as error:
        raise explain(error, path) from error


def explain(error: sqlite3.Error, path: Path) -> ThreadlineError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return _damaged(path, str(error))
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return ThreadlineError(
            "disk_full",
            f"Can't write {path}: the disk is full or failing. Free some space and try again.",
        )
    return ThreadlineError("database_error", f"Can't use {path}: {error}.")


def _damaged(path: Path, why: str) -> ThreadlineError:
    return ThreadlineError(
        "database_damaged",
        f"The database {path} is damaged ({why}) and was left as it is. "
        f"Move {path.name}* away. Then copy a backup to {path.name}, or start afresh.",
    )


def _create(path: Path, scripts: list[str]) -> None:
    if Path(f"{path}-wal").exists():
        raise _damaged(path, "only its -wal file is there")
    # Built aside, so that an empty file under the real name always means damage.
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    with closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        _apply(db, 0, scripts)
    draft.chmod(0o600)
    os.replace(draft, path)


def _upgrade(db: sqlite3.Connection, path: Path, version: int, scripts: list[str]) -> None:
    backup = path.with_name(f"backup-v{version}.db")
    draft = backup.with_suffix(".new")  # An earlier backup stays until this one is whole.
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(sqlite3.connect(draft)) as copy:
        db.backup(copy)
    os.replace(draft, backup)
    log.info("upgrading the database from schema %d to %d", version, len(scripts))
    try:
        _apply(db, version, scripts)
    except sqlite3.Error as error:
        db.close()  # Rolls back.
        log.warning("the upgrade failed, and was rolled back: %s", error)
        raise ThreadlineError(
            "upgrade_failed",
            f"Upgrading {path} failed ({error}) and was rolled back. The earlier Threadline "
            f"still opens it, and {backup} is a copy.",
        ) from error


def _make_shrinkable(db: sqlite3.Connection) -> None:
    """Rewrites a database of an earlier version once, so that free pages can be cut off it."""
    if db.execute("PRAGMA auto_vacuum").fetchone()[0]:
        return
    try:
        db.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    except sqlite3.OperationalError as error:  # As for lack of room. It is one transaction.
        log.warning("the database can't shrink until a later start has rewritten it: %s", error)
    with suppress(sqlite3.OperationalError):
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # The log has held a whole copy.


def _apply(db: sqlite3.Connection, version: int, scripts: list[str]) -> None:
    steps = "\n".join(scripts[version:])
    db.executescript(f"BEGIN;\n{steps}\nPRAGMA user_version = {len(scripts)};\nCOMMIT;")
