"""The upgrade that splits a resume entry keeps a turn at whatever point it had reached."""

import json
from contextlib import closing

import pytest

from threadline.core.models import Remote
from threadline.core.session_events import Ended
from threadline.store.database import Database
from threadline.store.schema import migrations, open_database
from threadline.store.store import Store

THREAD = {"id": "t", "name": None, "agent": None, "profile": '{"folder": "/", "access": "edit"}'}
THREAD |= {"title_source": "first_line"}
THREAD |= {"root": "t", "state": "active", "opener": "owner", "origin": "owner", "changes": "{}"}


@pytest.fixture
def upgraded(tmp_path):
    """Stores a thread and its entry under the released schema, and opens that database."""
    opened = []

    def upgrade(entry, **thread):
        with closing(open_database(tmp_path / "db", migrations()[:4])) as old:
            required = old.execute("SELECT * FROM pragma_table_info('threads') WHERE \"notnull\"")
            row = {one["name"]: 0 for one in required if one["dflt_value"] is None}
            row |= THREAD | thread
            marks = ", ".join(f":{name}" for name in row)
            old.execute(f"INSERT INTO threads ({', '.join(row)}) VALUES ({marks})", row)
            old.execute("INSERT INTO resume_entries VALUES ('t', 1, ?)", [json.dumps(entry)])
        opened.append(Database(tmp_path / "db", lambda: 0))
        return Store(opened[0]), opened[0]

    yield upgrade
    opened[0].close()


@pytest.mark.parametrize(
    ("handoff", "carrier", "heard", "confirmed", "states"),
    [
        (None, None, False, False, []),
        ("a", "a", False, False, ["messages sent"]),
        ("a", "a", True, True, ["messages confirmed"]),
        (None, "a", False, False, ["messages in_doubt"]),
        (None, "a", True, True, ["messages ended"]),
        ("b", "a", True, False, ["messages ended", "continue sent"]),
        ("b", "a", True, True, ["messages ended", "continue confirmed"]),
        (None, None, True, False, ["messages forgotten"]),
        ("b", "b", True, False, ["messages forgotten", "messages sent"]),
    ],
)
def test_a_turn_keeps_its_place(upgraded, handoff, carrier, heard, confirmed, states):
    old = {"handoff": handoff, "carrier": carrier, "heard": heard, "confirmed": confirmed}
    store, _ = upgraded({"turn": {"id": "u", "messages": ["m"], "crashes": 2, **old}})
    turn = store.states.work("t").turn
    assert [f"{one.kind} {one.state}" for one in turn.inputs] == states
    assert (turn.active_id, turn.messages_input and turn.messages_input.id) == (handoff, carrier)
    assert (turn.delivered, turn.messages, turn.crashes) == (heard, ["m"], 2)
    # The release didn't note whether a tool was used, so such a turn must never run again.
    assert turn.blames_session(Ended("a", "refused")) == (not heard)


def test_the_binding_and_the_work_are_both_kept(upgraded):
    launch = {"id": "l", "interactive": False, "at": 1, "route": None, "url": "u", "token": "k"}
    binding = {"session_id": "s", "used": True, "history_from": 3, "dropped": ["m"], "told": ["n"]}
    work = {"launch": launch | {"companions": ["audit"]}, "hops": 4, "took_in": "u", "turn": None}
    store, _ = upgraded(binding | work)
    entry, work = store.states.entry("t"), store.states.work("t")
    assert (entry.used, entry.history_from, entry.dropped) == (True, 3, ["m"])
    assert (entry.delivered_notes, store.states.thread_of_session("s").id) == (["n"], "t")
    assert (work.launch.token, work.launch.providers) == ("k", ["audit"])
    assert (work.hops, work.waited_in, store.states.unfinished()) == (4, "u", ["t"])


def test_a_remote_thread_keeps_its_address_its_access_and_its_task(upgraded):
    remote = {"via": "a2a", "peer": "p", "agent": "x"}
    task = {"context": "c", "task": "k", "message": "m", "seen": ["1"], "cancel": None}
    store, db = upgraded({"errand": task}, remote=json.dumps(remote))
    assert store.threads.get("t").location == Remote(**remote, access="edit")
    assert tuple(db.run("SELECT * FROM outbound_tasks")[0]) == ("t", "c", "k", "m", '["1"]', None)
