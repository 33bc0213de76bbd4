"""A request that is repeated after its answer was lost acts once, and reports no false error."""

import json
import sqlite3
from contextlib import closing, contextmanager
from unittest import mock

import pytest

from integration.relays import Relay
from integration.sandbox import until
from integration.test_memory import PORT, enable, remembers
from integration.world import script
from threadline.client import NotFoundError
from threadline.transport import Unreachable

ANSWERED = script({"type": "answer", "text": "done"})


@contextmanager
def losing_answers(world, meanwhile=lambda: None):
    """The daemon handles each request of the client, and the first answer to each is lost."""
    transport, lost = world.client._transport, []
    ask = transport.call_once

    def ask_and_lose(method, path, *arguments, **options):
        answer = ask(method, path, *arguments, **options)
        if method == "GET" or (lost and lost.pop()):
            return answer
        with mock.patch.object(transport, "call_once", ask):
            meanwhile()
        lost.append(path)
        raise Unreachable

    with mock.patch.object(transport, "call_once", ask_and_lose):
        yield


def test_a_budget_is_raised_once_though_the_daemon_dies_before_it_answers(world):
    world.configure("[limits]\ntree_usd = 5")
    world.agent("command")
    world.ask(ANSWERED)
    with losing_answers(world, world.kill_daemon):
        assert world.client.continue_thread("demo", budget=10)["raised_usd"] == {"tree": 15}
    assert world.client.continue_thread("demo", budget=1)["raised_usd"] == {"tree": 16}


def test_a_repeated_stop_spares_the_turn_that_has_begun_since(world):
    world.agent("command")
    first = world.hold("MK-a")
    second = world.send("MK-b [[hold gate]]")
    with losing_answers(world, lambda: world.reaches(second, "delivered")):
        world.client.stop("demo")
    world.model.release("gate")
    assert [world.final(one)["state"] for one in (first, second)] == ["cancelled", "answered"]


def test_a_repeated_reset_spares_the_new_session(world):
    world.agent("command")
    world.ask(ANSWERED)
    first = world.hold("MK-a")
    second = world.send("MK-b [[hold gate]]")
    with losing_answers(world, lambda: world.reaches(second, "delivered")):
        world.client.reset("demo")
    world.model.release("gate")
    old, new = world.final(first), world.final(second)
    assert (old["state"], new["state"]) == ("cancelled", "answered")
    assert new["history_rebuilt"] and new["session_id"] != old["session_id"]


def test_what_was_removed_is_not_reported_as_missing(world):
    world.git("init", "-q")
    world.git("commit", "-q", "--allow-empty", "-m", "start")
    world.agent("command")
    client = world.client
    sent = client.send("bot", "[[hold gate]]", thread="demo", worktree=True)
    review, worktree = client.review("demo"), client.show("demo")["worktree"]
    with losing_answers(world):
        assert client.cancel_review("demo")["id"] == review["id"]
        assert client.cancel(sent["id"])["state"] == "cancelled"
        client.set_title("demo", "Once")
        assert client.archive("demo")["archived"]
    client.set_title("demo", "The end")
    kinds = []
    for event in client.watch("demo", after=0):
        if event["data"].get("title") == "The end":
            break
        kinds.append(event["kind"])
    with losing_answers(world):
        deleted = client.delete("demo")
        assert client.remove_agent("bot")["name"] == "bot"
    assert (kinds.count("title"), kinds.count("archived")) == (1, 1)
    assert (deleted["name"], deleted["worktree"]) == ("demo", None)
    assert worktree["branch"] not in world.git("branch")
    with pytest.raises(NotFoundError):
        client.delete("demo")


def test_a_session_that_was_opened_with_arguments_is_not_refused_as_open_already(
    world, monkeypatch
):
    monkeypatch.chdir(world.folder)
    with losing_answers(world):
        opened = world.client.claude("mine", ["--model", "opus"])
    assert opened["thread"]["session"]["interactive"]


def test_a_peer_is_joined_unshared_and_revoked_with_no_false_error(world, bob):
    relay, client = Relay(world), world.client
    bob.client.use_relay(relay.url)
    code = bob.client.invite("alice")["code"]
    client.add_agent("api", world.folder)
    with losing_answers(world):
        assert client.join(code, "bob")["state"] == "active"
        client.share("bob", ["api"])
        assert client.unshare("bob", ["api"])["shares"] == {}
        client.invite("carol", ["api"])
        assert [peer["name"] for peer in client.peers()] == ["bob", "carol"]
        assert client.revoke_peer("carol")["state"] == "revoked"


def test_a_forgotten_fact_is_not_reported_as_missing(world):
    enable(world, "capture = false", kind="headless")
    world.ask(remembers(**PORT))
    with losing_answers(world):
        assert world.client.forget(PORT["path"], folder=world.folder) == PORT | {"content": ""}
    assert PORT["content"] not in stored_results(world)
    with pytest.raises(NotFoundError):
        world.client.forget(PORT["path"], folder=world.folder)


def stored_results(world):
    with closing(sqlite3.connect(world.home / "threadline.db")) as database:
        return "".join(result for (result,) in database.execute("SELECT result FROM requests"))


def test_a_deleted_threads_title_is_not_kept_and_its_request_expires_by_itself(world):
    world.agent("command")
    world.ask(f"PRIVATE {ANSWERED}")
    assert "PRIVATE" in world.client.delete("demo")["title"]
    assert "demo" in stored_results(world) and "PRIVATE" not in stored_results(world)
    world.client.stop_daemon()
    with closing(sqlite3.connect(world.home / "threadline.db")) as database, database:
        database.execute("UPDATE requests SET at = at - 3601")
    world.client.start_daemon()
    until(lambda: not stored_results(world), "the request to expire")


def test_a_key_serves_for_one_request_only(world):
    world.agent("command")

    def post(path, body):
        head = f"POST /v1/{path} HTTP/1.0\r\nIdempotency-Key: k\r\nContent-Length: {len(body)}"
        with world.client._transport._connection() as connection:
            connection.sendall(f"{head}\r\n\r\n{body}".encode())
            return json.loads(connection.makefile().read().splitlines()[-1])

    message = json.dumps({"target": "bot", "text": ANSWERED, "thread": "demo"})
    assert post("messages", message)["id"] == post("messages", message)["id"]
    assert "raised_usd" in post("threads/demo/continue", '{"budget": 1}')
    assert post("threads/demo/continue", '{"budget": 2}')["error"]["code"] == "id_conflict"
