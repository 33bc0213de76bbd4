"""A message that is sent again keeps its sender, or is refused."""

import re

from integration.children import results
from integration.sandbox import call
from tests.refusals import refusal


def retried(world, message):
    return world.final(world.client.retry(message)["id"])


def test_a_retried_result_is_the_childs_and_a_retried_task_reports_to_the_parent(world):
    world.model.prompter = lambda request: "[[fail 400]]" if "\nThe task" in request.turn else ""
    world.ask("Go\n" + call("start_child", task="The task [[say MK-done]]"))
    assert "ended as failed" in results(world, 1)[0]
    (result,) = world.messages("demo", "result")

    again = retried(world, result["id"])
    assert re.search(rf'from="thread {result["sender"]}" .* kind="result"', world.last.turn)
    assert (again["in_reply_to"], again["hops"]) == (result["in_reply_to"], result["hops"])

    world.model.prompter = lambda request: ""
    task = retried(world, result["in_reply_to"])
    assert (task["kind"], task["hops"]) == ("task", 1)
    _, _, last = results(world, 3)
    assert last.endswith("MK-done")
    assert world.messages("demo", "result")[-1]["in_reply_to"] == task["id"]


def test_a_threads_request_is_retried_with_that_threads_present_rights(world):
    world.ask("hello", "b")
    world.agent()
    world.ask(call("send", to="b", text="[[say MK-answer]]"), "a")
    request = world.client.show("b")["messages"][-1]

    world.client.retry(request["id"])
    again = world.client.show("b")["messages"][-1]
    assert (again["sender_name"], again["hops"]) == ("a", request["hops"])
    assert [answer["state"] for answer in world.messages("a", "answer")] == ["answered"] * 2

    world.client.remove_agent("bot")
    world.agent(access="read")
    error = refusal(world.client.retry, request["id"])
    assert error.code == "not_allowed" and "from thread a" in error.message
    world.client.delete("a")
    assert refusal(world.client.retry, request["id"]).code == "not_retryable"
