"""A headless agent that asks its sender a question."""

import pytest

from integration.a2a_kit import Holder, answer, serve, state
from integration.children import child, children, results
from integration.relays import Relay, pair
from integration.sandbox import call, until
from integration.turn_kit import QUESTION, until_queued_by_claude


@pytest.mark.parametrize(("access", "stopped"), [("full", False), ("edit", True), ("read", False)])
def test_a_question_ends_the_turn_and_the_next_message_answers_it(world, access, stopped):
    world.agent("headless", access=access)
    done = world.cli("send", "bot", f"MK-a {QUESTION}", "--thread", "demo", "--wait")
    assert done.returncode == 0 and "needs your input" in done.stderr
    assert all(word in done.stdout for word in ("Which hash?", "bcrypt", "Slow on purpose", "md5"))
    [asked] = world.client.show("demo")["messages"]
    assert (asked["needs_input"], asked["denied"], len(world.model.requests)) == (True, [], 1)
    assert world.client.approvals() == []
    if stopped:
        world.client.stop("demo")
    receipt = world.ask("MK-bcrypt")
    assert (receipt["reply"], receipt["needs_input"]) == ("seen: MK-a MK-bcrypt", False)


def test_a_question_survives_the_daemons_death(world):
    world.agent("headless")
    message = world.hold(f"MK-a {QUESTION}")
    world.kill_daemon()
    world.model.release("gate")
    assert world.final(message)["needs_input"]


def test_a_peer_and_an_a2a_client_get_the_question_and_answer_it(world, bob):
    serve(world)
    pair(world, bob, Relay(world).url)
    assert (asked := bob.ask(QUESTION))["needs_input"] and "Which hash?" in asked["reply"]
    assert bob.ask("MK-bcrypt")["reply"] == "seen: MK-bcrypt"
    client = Holder(world, agent="api", access="read")
    task = client.ask(QUESTION)
    assert state(task) == "INPUT_REQUIRED" and "Which hash?" in str(task["status"]["message"])
    assert answer(client.ask("MK-md5", taskId=task["id"])) == "seen: MK-md5"


@pytest.mark.parametrize("wait", [False, True])
def test_a_child_that_asks_goes_on_once_its_parent_has_answered(world, wait):
    world.agent("headless")
    world.ask("Go\n" + child(f"MK-task {QUESTION}", wait=wait))
    until(
        lambda: any(
            "asks:" in str(one.body) and "Which hash?" in str(one.body)
            for one in world.turns("demo")
        )
    )
    [asking] = world.paused("question")
    assert asking["state"] == "active" and not world.messages("demo", "result")
    world.ask(call("send", to=asking["id"], text="MK-bcrypt"))
    [result] = results(world, 1)
    assert "is complete" in result and "seen: MK-task MK-bcrypt" in result
    assert children(world)[0]["state"] == "complete"


def test_a_message_that_waits_to_join_is_told_that_the_question_was_not_rejected(world):
    world.agent("headless")
    asked = world.hold(f"MK-a {QUESTION}")
    later = world.client.send("demo", "MK-now", now=True)["id"]
    until_queued_by_claude(world, "MK-now")
    world.model.release("gate")
    assert world.final(asked)["needs_input"] and world.final(later)["state"] == "answered"
    assert "wasn't rejected" in world.last.turn and world.last.markers == ["MK-a", "MK-now"]


def test_a_message_from_before_a_childs_question_is_not_its_answer(world):
    world.agent("headless")
    world.ask("Go\n" + child(f"MK-task [[hold gate]] {QUESTION}"))
    world.model_gets('kind="task"')
    [asking] = children(world)
    earlier = world.client.send(asking["id"], "MK-also")["id"]
    world.model.release("gate")
    assert world.final(earlier)["state"] == "answered"
    assert [one["state"] for one in world.paused("question")] == ["active"]
    world.ask(call("send", to=asking["id"], text="MK-bcrypt", no_reply=True))
    [result] = results(world, 1)
    assert "MK-bcrypt" in result and "Which hash?" not in result
