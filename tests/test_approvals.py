"""How long a request for permission lasts, who may answer it, and what `always` covers."""

import pytest

from integration.children import child
from integration.sandbox import tool
from tests.refusals import refusal

MAKE = tool("Bash", command="make")


def asked(world, text=MAKE, thread="demo"):
    message = world.send(text, thread)
    world.waits_on(message, "approval")
    return message, world.client.approvals()[-1]


def test_an_approval_is_for_one_use(world):
    message, approval = asked(world)
    assert world.machine.commands == []
    world.client.approve(approval["id"])
    assert world.final(message)["denied"] == [] and world.machine.commands == ["make"]
    assert refusal(world.client.deny, approval["id"]).code == "already_settled"
    assert asked(world)[1]["id"] != approval["id"]


def test_with_no_answer_it_is_denied_and_the_receipt_says_so(world):
    world.configure("[approvals]\ntimeout = 100")
    message, approval = asked(world)
    world.advance(99)
    assert world.client.approvals() == [approval]
    world.advance(10)
    (denial,) = world.client.receipt(message)["denied"]
    assert denial["reason"]["code"] == "approval_timeout"
    assert world.machine.commands == []


def test_always_covers_that_rule_in_that_thread_until_it_is_revoked(world):
    message, approval = asked(world)
    world.client.approve(approval["id"], always=True)
    world.final(message)
    world.ask(MAKE)
    world.client.stop("demo")
    world.ask(MAKE)
    assert world.machine.commands == ["make"] * 3
    for text, thread in [(tool("Bash", command="other"), "demo"), (MAKE, "elsewhere")]:
        world.client.cancel(asked(world, text, thread)[0])
    assert world.client.revoke("demo")["always_allowed"] == []
    asked(world)


def test_always_covers_a_threads_children(world):
    message, approval = asked(world, f"Go\n{MAKE}")
    world.client.approve(approval["id"], always=True)
    world.final(message)
    world.ask(child(MAKE, wait=True))
    assert world.machine.commands == ["make"] * 2


@pytest.mark.parametrize("end", ["cancel", "stop"])
def test_a_request_ends_with_its_turn(world, end):
    message, approval = asked(world)
    world.client.cancel(message) if end == "cancel" else world.client.stop("demo")
    assert world.final(message)["state"] == "cancelled"
    assert "withdrawn" in refusal(world.client.approve, approval["id"]).message
    assert world.client.show("demo")["waiting_on"] is None


def test_the_wait_takes_neither_a_slot_nor_the_turns_time(world):
    world.configure("[sessions]\nmax_warm = 1\n[turns]\ntime_limit = 60")
    message, approval = asked(world)
    assert world.ask("[[hold gate]]", "other")["error"]["code"] == "turn_timeout"
    world.client.approve(approval["id"])
    assert world.final(message)["state"] == "answered"


@pytest.mark.parametrize("thread", ["demo", "other"])
def test_a_session_cannot_approve(world, thread):
    world.ask("hello", "other")
    _, approval = asked(world)
    assert refusal(world.client_in(thread).approve, approval["id"]).code == "owner_only"
    assert world.client.approvals() == [approval]
