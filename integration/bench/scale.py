"""A home with 100,000 threads and a million messages, beside one with a tenth of that."""

import random
import sqlite3
import time
from contextlib import closing
from itertools import accumulate

from integration.bench.kit import Row, in_turn, sandbox, timed
from integration.world import World

WORDS = [f"{first}{number}x" for first in "abcdefghijklmnopqrst" for number in range(1000)]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # As in a language.
SEARCHES = {
    "the commonest word": WORDS[0],
    "a rare word": WORDS[-1],
    "two words": "a0x a500x",
    "the start of 11 words": "a10",
}


def fill(world, threads):
    """With copies of a real thread and its message. The older nine tenths are archived."""
    world.cli("daemon", "start")
    world.agent("command")
    world.cli("send", "bot", "hello", "--thread", "demo", "--wait", check=True)
    world.cli("daemon", "stop")
    dice, now = random.Random(1), time.time()

    def words(count):
        return " ".join(dice.choices(WORDS, cum_weights=WEIGHTS, k=count))

    def copy(table, changes):
        columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})") if row[1] != "seq"]
        first = db.execute(f"SELECT {', '.join(columns)} FROM {table}").fetchone()
        model, marks = dict(zip(columns, first, strict=True)), ", ".join(f":{c}" for c in columns)
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"
        db.executemany(sql, (model | changed for changed in changes))

    ids = [f"t-{dice.getrandbits(48):012x}" for _ in range(threads)]
    about = (
        {"id": one, "name": None, "root": one, "title": words(6), "updated_at": now - threads + n}
        | {"archived": n < 0.9 * threads}
        for n, one in enumerate(ids)
    )
    said = (
        {"id": f"m-{dice.getrandbits(64):016x}", "thread": one, "key": f"{one}{n}"}
        | {"text": words(10), "reply": words(20)}
        for one in ids
        for n in range(10)
    )
    with closing(sqlite3.connect(world.home / "threadline.db")) as db, db:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
        copy("threads", about)
        stopped = {"live": 0, "entry": "{}", "work": "{}"}
        copy("resume_entries", ({"thread": one, **stopped} for one in ids))
        [trigger] = db.execute("SELECT sql FROM sqlite_schema WHERE name = 'message_added'")
        db.execute("DROP TRIGGER message_added")  # Indexing them all at once is far quicker.
        copy("messages", said)
        db.execute("INSERT INTO message_words (message_words) VALUES ('rebuild')")
        db.execute(*trigger)
        for kind in ("queued", "sent", "delivered", "answered"):
            event = "SELECT updated_at, thread, id, ?, '{}' FROM messages WHERE seq > 1"
            db.execute(f"INSERT INTO events (at, thread, message, kind, data) {event}", [kind])
    return ids[-1]


def large_home():
    with sandbox() as large, closing(World()) as small:
        shown = {large: fill(large, 100_000), small: fill(small, 10_000)}

        def compare(name, rounds, measure):
            ours, tenth = in_turn(rounds, lambda _: measure(large), lambda _: measure(small))
            return Row(f"{name}, a million messages", ours, "a tenth of that", tenth, times=1.5)

        def start(world):
            world.cli("daemon", "stop")
            return timed(world.cli, "daemon", "start", check=True)

        yield compare("Daemon start", 10, start)
        for world in shown:
            world.hold("MK-first")
        yield compare("Send", 100, lambda world: timed(world.send, "hello"))
        yield compare("`threads`", 30, lambda world: timed(world.client.threads))
        yield compare("`show`", 100, lambda world: timed(world.client.show, shown[world]))
        for name, words in SEARCHES.items():
            [took] = in_turn(20, lambda _, words=words: timed(large.client.threads, search=words))
            yield Row(f"Search for {name}, a million messages", took, under=100)
