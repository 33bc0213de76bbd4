"""Counts the inbox with no daemon. A status line runs this often, so it imports little."""

import os
import sqlite3
from contextlib import closing
from urllib.parse import quote

from threadline.core.errors import ThreadlineError

_UNDER_WAY = (
    "SELECT 1 FROM messages WHERE state IN ('held', 'queued', 'sent', 'delivered') AND NOT deferred"
)
_AWAITED = "SELECT 1 FROM messages WHERE awaited AND NOT deferred"
# Not listed: an item that its thread's parent may yet deal with, and unfinished work.
LISTED = f"""
    (parent IS NULL OR NOT (
        EXISTS ({_UNDER_WAY} AND thread = inbox.parent)
        OR EXISTS ({_AWAITED} AND sender = inbox.parent)
    ))
    AND (kind != 'unmerged' OR NOT (
        EXISTS ({_UNDER_WAY} AND thread = inbox.thread)
        OR EXISTS ({_AWAITED} AND sender = inbox.thread)
        OR EXISTS (
            SELECT 1 FROM inbox AS other
            WHERE other.thread = inbox.thread AND kind IN ('question', 'failed', 'check_failed')
        )
    ))
"""


def count(database: str) -> int:
    """0 for a home that has no database yet, or one that no daemon has upgraded yet."""
    if not os.path.exists(database):
        return 0
    try:
        uri = f"file:{quote(os.fsencode(database))}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as db:
            if not db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'inbox'").fetchall():
                return 0
            return int(db.execute(f"SELECT count(*) FROM inbox WHERE {LISTED}").fetchone()[0])
    except sqlite3.Error as error:
        why = f"Can't read {database}: {error}. See: threadline doctor"
        raise ThreadlineError("database_error", why) from None
