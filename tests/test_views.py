"""What the daemon shows of stored state, and to whom."""

import pytest

from tests.rows import add_thread, message
from threadline.api import views
from threadline.api.tools import ListAgents
from threadline.core.models import Approval, Message, Reason, Remote
from threadline.core.work import WorkState
from threadline.router.permissions import Caller


@pytest.fixture
def store(world):
    return world.app.store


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
    receipt = views.receipt(store, message(NewMessage), add_thread(store, "t"), WorkState())
    assert "secret" not in {*receipt, *approval}
    assert (approval["input"], approval["rules"]) == ({"a": 1}, ["r"])


REMOTE = {"location": Remote(via="relay", peer="p", agent="api")}


@pytest.mark.parametrize(
    ("states", "fields", "status"),
    [
        ([], {}, "idle"),
        (["failed"], {}, "failed"),
        (["failed", "answered"], {}, "done"),
        (["failed", "cancelled"], {}, "failed"),
        (["cancelled"], {}, "cancelled"),
        (["failed", "queued"], {}, "working"),
        (["answered", "rejected"], {}, "done"),
        (["answered", "rejected"], REMOTE, "failed"),
        (["expired"], REMOTE, "failed"),
        (["failed"], {"archived": True}, "archived"),
        (["failed"], {"archived": True, "state": "complete"}, "failed"),
        (["answered"], {"archived": True, "state": "complete"}, "done"),
        (["cancelled"], {"archived": True, "state": "abandoned"}, "abandoned"),
    ],
)
def test_a_threads_status(world, store, states, fields, status):
    add_thread(store, "t", **fields)
    for number, state in enumerate(states):
        error = None if state in ("answered", "queued") else Reason(code=state, message="")
        store.messages.add(message(id=f"m{number}", state=state, error=error))
    store.threads.change("t", archived=fields.get("archived", False))
    assert world.client.show("t")["status"] == status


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


def test_a_session_lists_its_own_threads_behind_any_number_of_others(world, session):
    listed = [thread["id"] for thread in world.client_in("me").threads()]
    assert sorted(listed) == ["child", "grandchild", "me", "opened"]


def test_list_agents_finds_a_reachable_thread_behind_any_number_of_others(world, session):
    assert (
        world.loop.run_until_complete(ListAgents().run(world.app.router, session))
        == "thread opened: / · idle"
    )


def test_what_was_always_allowed_holds_only_with_full_access(store):
    add_thread(store, "parent")
    add_thread(store, "lowered", "read", parent="parent")
    store.approvals.add_rules("parent", ["Read(//etc/**)"])
    store.approvals.add_rules("lowered", ["Read(//home/**)"])
    assert (store.approvals.rules("parent"), store.approvals.rules("lowered")) == (
        ["Read(//etc/**)"],
        [],
    )
