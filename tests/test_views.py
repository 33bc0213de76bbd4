"""What the daemon shows of stored state, and to whom."""

import asyncio
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from threadline.api import views
from threadline.api.routes.threads import Listing, threads
from threadline.api.tools import ListAgents
from threadline.core.models import Approval, Message, Profile, Remote, Thread
from threadline.core.work import ResumeEntry
from threadline.router.permissions import Caller
from threadline.store.store import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "db")) as opened, opened.transaction():
        yield opened


def add_thread(store, thread_id, access="full", **fields):
    times = {"created_at": time.time(), "updated_at": time.time()}
    fields = {"name": None, "agent": None, "root": thread_id, **times, **fields}
    thread = Thread(id=thread_id, profile=Profile(folder="/", access=access), **fields)
    store.add_thread(thread)
    return thread


def message(model=Message, **fields):
    usual = {"id": "m", "thread": "t", "sender": "owner", "text": "x"}
    return model(**{**usual, "created_at": 0, "updated_at": 0, **fields})


def test_a_new_stored_field_stays_private(store):
    class NewMessage(Message):
        secret: str = "private"

    class NewApproval(Approval):
        secret: str = "private"

    asked = {"request": "", "tool": "", "detail": "", "input": {"a": 1}, "rules": ["r"]}
    times = {"created_at": 0, "expires_at": 0}
    approval = views.approval(
        store, NewApproval(id="a", thread="t", message=None, **asked, **times)
    )
    receipt = views.receipt(store, message(NewMessage), add_thread(store, "t"), ResumeEntry())
    assert "secret" not in {*receipt, *approval}
    assert (approval["input"], approval["rules"]) == ({"a": 1}, ["r"])


REMOTE = {"remote": Remote(via="relay", peer="p", agent="api")}


@pytest.mark.parametrize(
    ("states", "fields", "status"),
    [
        ([], {}, "stopped"),
        (["failed"], {}, "failed"),
        (["failed", "answered"], {}, "stopped"),
        (["failed", "cancelled"], {}, "failed"),
        (["failed", "queued"], {}, "working"),
        (["answered", "rejected"], {}, "stopped"),
        (["answered", "rejected"], REMOTE, "failed"),
        (["expired"], REMOTE, "failed"),
        (["failed"], {"archived": True}, "archived"),
        (["failed"], {"archived": True, "state": "complete"}, "failed"),
        (["answered"], {"archived": True, "state": "complete"}, "complete"),
        (["answered"], {"state": "complete"}, "stopped"),
    ],
)
def test_a_threads_status(store, states, fields, status):
    thread = add_thread(store, "t", **fields)
    for number, state in enumerate(states):
        store.add_message(message(id=f"m{number}", state=state))
    assert views.summary(store, thread)["status"] == status


@pytest.fixture
def session(store):
    """A session with a few threads of its own, and then many of other people's."""
    caller = Caller(add_thread(store, "me", "read"))
    add_thread(store, "child", parent="me")
    add_thread(store, "grandchild", parent="child", opener="child")
    add_thread(store, "opened", "read", opener="me")
    for number in range(250):
        add_thread(store, f"t{number}", name=f"other{number}")
    return caller


def test_a_session_lists_its_own_threads_behind_any_number_of_others(store, session):
    call = SimpleNamespace(store=store, caller=session, query=lambda _: Listing())
    listed = [thread["id"] for thread in asyncio.run(threads(call))]
    assert sorted(listed) == ["child", "grandchild", "me", "opened"]


def test_list_agents_finds_a_reachable_thread_behind_any_number_of_others(store, session):
    assert (
        asyncio.run(ListAgents().run(SimpleNamespace(store=store), session)) == "thread opened: /"
    )


def test_what_was_always_allowed_holds_only_with_full_access(store):
    add_thread(store, "parent")
    add_thread(store, "lowered", "read", parent="parent")
    store.add_rules("parent", ["Read(//etc/**)"])
    store.add_rules("lowered", ["Read(//home/**)"])
    assert (store.rules("parent"), store.rules("lowered")) == (["Read(//etc/**)"], [])
