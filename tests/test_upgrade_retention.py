"""A released home gets totals, shares its answers, can shrink, and keeps its journal for now."""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from integration.keep_home import HOMES
from threadline.core.models import Cost
from threadline.store.database import Database
from threadline.store.store import Store

ANSWER = "A long answer. " * 10_000
YEAR = 365 * 86400


@pytest.fixture
def path(tmp_path):
    """The released database, in which one thread's messages have shared a turn."""
    path = shutil.copy(HOMES / "0.1.0/home/threadline.db", tmp_path / "db")
    with closing(sqlite3.connect(path)) as db, db:
        largest = "SELECT thread FROM messages GROUP BY 1 ORDER BY count(*) DESC LIMIT 1"
        db.execute(
            f"UPDATE messages SET turn = 'u', reply = ? WHERE thread = ({largest})", [ANSWER]
        )
    return path


@pytest.fixture
def db(path):
    with closing(Database(path, lambda: time.time() + YEAR)) as db:
        yield db


def test_a_turns_answer_is_stored_once_and_every_message_has_it(path):
    with closing(sqlite3.connect(path)) as old:
        replies = dict(old.execute("SELECT id, reply FROM messages"))
    with closing(Database(path, time.time)) as db:
        assert {one.id: one.reply for one in Store(db).messages.get_all(replies)} == replies
        stored = db.column("SELECT reply FROM messages")
        assert stored.count(ANSWER) == 1 < [*replies.values()].count(ANSWER)
        db.run("INSERT INTO message_words (message_words, rank) VALUES ('integrity-check', 1)")


def test_the_totals_are_those_of_the_messages(db):
    messages = Store(db).messages
    for thread in db.column("SELECT id FROM threads"):
        said = [*messages.oldest(thread), *messages.remarks(thread)]
        cost = sum((one.cost for one in said if one.cost), Cost())
        unread = sum(one.unread for one in said)
        assert messages.totals(thread) == (len(messages.oldest(thread)), unread, cost)


def test_the_old_journal_is_aged_from_the_upgrade(db):
    db.run("UPDATE events SET at = 1")
    db.run("DELETE FROM followers")
    journal, count = Store(db).journal, db.value("SELECT count(*) FROM events")
    list(journal.prune(time.time() - 86400, []))
    assert db.value("SELECT count(*) FROM events") == count
    list(journal.prune(time.time() + 86400, []))
    assert db.value("SELECT count(*) FROM events") < count


def test_the_file_shrinks(db, path):
    store, before = Store(db), path.stat().st_size
    for thread in db.column("SELECT id FROM threads"):
        store.threads.delete(thread)
    list(store.space.shrink())
    assert store.space.empty_log()
    assert path.stat().st_size < before - len(ANSWER) * 0.9
