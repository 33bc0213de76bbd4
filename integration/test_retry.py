"""A message that is sent again keeps its sender, or is refused."""

import re
import urllib.request

from integration.relays import Relay, pair
from integration.sandbox import call, until


def messages(world, thread, kind):
    return [one for one in world.client.show(thread)["messages"] if one["kind"] == kind]


def answered(world, thread, kind, count):
    def found():
        done = [one for one in messages(world, thread, kind) if one["state"] == "answered"]
        return done if len(done) == count else None

    return until(found, f"{count} of kind {kind} in {thread}", seconds=40)


def test_a_peers_denied_message_cannot_be_retried_as_the_owners(world, bob):
    pair(world, bob, Relay(world).url, hold=True)
    bob.send("MK-denied")
    (held,) = until(world.client.approvals)
    world.client.deny(held["id"])
    refused = world.json("retry", held["message"])
    assert [one["sender_name"] for one in world.client.show(held["thread"])["messages"]] == ["bob"]
    assert refused["error"]["code"] == "not_retryable"
    page = urllib.request.urlopen(f"{world.client.ui()}threads/{held['thread']}").read().decode()
    assert "MK-denied" in page and "Retry" not in page


def test_a_retried_result_is_the_childs_and_a_retried_task_reports_to_the_parent(world):
    world.model.prompter = lambda request: "[[fail 400]]" if "\nThe task" in request.turn else ""
    world.ask("Go\n" + call("start_child", task="The task [[say MK-done]]"))
    (result,) = answered(world, "demo", "result", 1)
    assert "ended as failed" in result["text"]

    again = world.json("retry", result["id"], "--wait")
    assert re.search(rf'from="thread {result["sender"]}" .* kind="result"', world.last.turn)
    assert (again["in_reply_to"], again["hops"]) == (result["in_reply_to"], result["hops"])

    world.model.prompter = lambda request: ""
    task = world.json("retry", result["in_reply_to"], "--wait")
    assert (task["kind"], task["hops"]) == ("task", 1)
    last = answered(world, "demo", "result", 3)[-1]
    assert last["text"].endswith("MK-done") and last["in_reply_to"] == task["id"]


def test_a_threads_request_is_retried_with_that_threads_present_rights(world):
    world.ask("hello", "b")
    world.agent("headless")
    world.ask(call("send", to="b", text="[[say MK-answer]]"), "a")
    answered(world, "a", "answer", 1)
    request = world.client.show("b")["messages"][-1]

    world.client.retry(request["id"])
    again = world.client.show("b")["messages"][-1]
    assert (again["sender_name"], again["hops"]) == ("a", request["hops"])
    answered(world, "a", "answer", 2)

    world.client.remove_agent("bot")
    world.agent("headless", access="read")
    error = world.json("retry", request["id"])["error"]
    assert error["code"] == "not_allowed" and "from thread a" in error["message"]
    world.client.delete("a")
    assert world.json("retry", request["id"])["error"]["code"] == "not_retryable"
