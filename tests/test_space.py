"""An answer is stored once, and what is deleted goes back to the file system."""

import random
import sqlite3
from contextlib import closing

import pytest

from tests.rows import add_thread, message
from threadline.features.a2a.store import A2AStore
from threadline.features.memory.store import MemoryStore
from threadline.store.schema import migrations, open_database
from threadline_cli import views

ANSWER = " ".join(f"word{number}" for number in range(5000))


def size(world):
    return sum(world.home.joinpath(f"threadline.db{end}").stat().st_size for end in ("", "-wal"))


def stored_replies(world):
    return world.db.value("SELECT sum(length(reply)) FROM messages") // len(ANSWER)


@pytest.fixture
def batch(world):
    """The receipts of ten messages that have shared a turn."""
    world.hold("MK-first")
    world.model.prompter = lambda request: f"[[say {ANSWER}]]"
    messages = [world.send(f"MK-{number}") for number in range(10)]
    world.model.release("gate")
    return list(map(world.final, messages))


def test_a_shared_answer_is_stored_once_and_every_reader_has_it(world, batch):
    assert ([one["reply"] for one in batch], stored_replies(world)) == ([ANSWER] * 10, 1)
    last = world.stored.messages.get(batch[-1]["id"])
    readers = [
        *A2AStore(world.db).chain(last.id),
        *MemoryStore(world.db).answered_in(last.thread, last.turn),
        world.stored.questions.last_read_from_owner(last.thread),
    ]
    assert {one.reply for one in readers} == {ANSWER}
    assert [one["name"] for one in world.client.threads(search="word4999")] == ["demo"]


def test_a_fork_stores_it_once_more_and_outlives_its_source(world, batch):
    world.client.fork("demo", name="copy")
    assert stored_replies(world) == 2
    world.client.delete("demo")
    assert [one["reply"] for one in world.client.show("copy")["messages"][1:]] == [ANSWER] * 10


def test_show_prints_it_once(world, batch, capsys):
    world.client.fork("demo", name="copy")
    for thread in ("demo", "copy"):
        views._print_conversation(shown := world.client.show(thread), [])
        printed = capsys.readouterr().out
        assert printed.count(ANSWER) == 1 and "seen: MK-first" in printed
        assert printed.count(f"the same answer as {shown['messages'][-1]['id']}") == 9


@pytest.mark.parametrize("thread", ["demo", "copy"])
def test_a_new_session_is_told_it_once(world, batch, thread):
    world.client.fork("demo", name="copy")
    world.client.reset(thread)
    world.final(world.client.send(thread, "MK-next")["id"])
    assert world.last.markers == [
        "MK-first",
        "MK-first",
        *(f"MK-{n}" for n in [*range(10), "next"]),
    ]
    assert world.last.inputs.count(ANSWER) == 1


def add_large_thread(store):
    dice = random.Random(1)
    with store.transaction():
        add_thread(store, "large")
        for number in range(100):
            text = " ".join(dice.randbytes(6).hex() for _ in range(1000))
            store.messages.add(message(id=str(number), thread="large", state="answered", text=text))


@pytest.mark.parametrize("crashes", [False, True])
def test_deleting_a_thread_gives_its_space_back(world, crashes):
    world.ask("MK-kept")
    empty = world.home.joinpath("threadline.db").stat().st_size
    add_large_thread(world.stored)
    (files := world.home / "files/large").mkdir(parents=True)
    assert size(world) > empty + 2_000_000
    if crashes:
        world.app.router.delete(world.stored.threads.get("large"))
        world.kill_daemon()
        world.client.start_daemon()
    else:
        world.client.delete("large")
    world.until(lambda: size(world) < empty + 50_000 and not files.exists(), seconds=2)
    assert [one["name"] for one in world.client.threads(search="kept")] == ["demo"]
    world.db.run("INSERT INTO message_words (message_words, rank) VALUES ('integrity-check', 1)")


def test_space_goes_back_in_small_steps_and_never_waits_for_a_reader(world):
    add_large_thread(store := world.stored)
    store.threads.delete("large")
    assert len([*store.space.merge_search_index()]) > 0
    with closing(sqlite3.connect(world.home / "threadline.db")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM threads").fetchall()
        world.db.run("PRAGMA busy_timeout = 999999999")
        assert 3 < len([*store.space.shrink()]) < 30
        assert not store.space.empty_log()
    assert world.db.value("PRAGMA busy_timeout") == 999999999


def test_deleted_text_leaves_the_log_once_a_reader_has_gone(world):
    world.ask("zebra")
    with closing(sqlite3.connect(world.home / "threadline.db")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM threads").fetchall()
        world.client.delete("demo")
        world.advance(5)
    world.advance(10)
    assert b"zebra" not in (world.home / "threadline.db-wal").read_bytes()


def test_deleting_a_thread_removes_its_earlier_sessions_but_not_its_sources(world, monkeypatch):
    forgotten = set()
    harness = world.app.router.harnesses["claude"]
    monkeypatch.setattr(harness, "forget", lambda entry: forgotten.add(entry.session_id))
    sessions = set()
    for _ in range(2):
        sessions.add(world.ask("MK-a")["session_id"])
        world.client.reset("demo")
    world.client.fork("demo", name="copy")
    world.client.delete("copy")
    assert not forgotten & sessions
    world.client.delete("demo")
    assert forgotten >= sessions


def test_the_log_does_not_stay_as_long_as_its_largest_commit(tmp_path):
    with closing(open_database(tmp_path / "db", migrations())) as db:
        for value in ("x" * 20_000_000, "y", "z"):
            db.execute("INSERT INTO settings VALUES (?, ?)", [value[0], value])
        assert (tmp_path / "db-wal").stat().st_size < 10_000_000
