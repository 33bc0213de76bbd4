"""The rules for `send --check`, in the simulation, with a real shell."""

import pytest

from integration.landing_kit import writes
from threadline.client import ThreadlineError


@pytest.fixture(autouse=True)
def agent(world):
    world.agent()


def checked(world, text, check="true", **options):
    text += writes("file", "x")
    return world.client.send("bot", text, thread="demo", check=check, **options)["id"]


def while_checking(world, check):
    world.machine.scripts.paused = True
    world.waits_on(message := checked(world, "MK-a", check), "check")
    return message


@pytest.mark.parametrize("retries", [0, 3])
def test_the_agent_tries_again_as_often_as_the_config_says(world, retries):
    world.configure(f"[checks]\nretries = {retries}")
    receipt = world.final(checked(world, "MK-a", "echo Not yet; false"))
    assert (receipt["state"], receipt["check"]["passed"]) == ("answered", False)
    assert world.last.inputs.count("failed the check") == retries
    assert world.last.markers == ["MK-a"]


def test_each_checked_message_has_a_turn_of_its_own(world):
    world.hold("MK-a")
    sent = [checked(world, "MK-b"), world.send("MK-c"), checked(world, "MK-d", "false")]
    world.model.release("gate")
    checks = [world.final(message)["check"] for message in sent]
    assert [check and check["passed"] for check in checks] == [True, None, False]
    world.ask("MK-e")
    assert "failed the check" not in world.last.turn


def test_a_message_that_joins_the_turn_is_answered_after_the_check(world):
    first = checked(world, "MK-a [[hold gate]]", "echo x >> runs")
    world.reaches(first, "delivered")
    joined = world.client.send("demo", "MK-b", now=True)["id"]
    world.model.release("gate")
    assert world.final(joined)["reply"] == world.final(first)["reply"] == "seen: MK-a MK-b"
    assert (world.folder / "runs").read_text() == "x\n"


def test_an_interrupt_ends_the_check_and_goes_in_next(world):
    first = while_checking(world, "false")
    receipt = world.final(world.client.send("demo", "MK-b", interrupt=True)["id"])
    assert (receipt["reply"], receipt["check"]) == ("seen: MK-a MK-b", None)
    assert world.final(first)["error"]["code"] == "interrupted"


def test_a_check_whose_agent_has_exited_resumes_it_with_the_output(world):
    message = while_checking(world, "test -e again || { touch again; echo Broken; false; }")
    world.kill(world.session()["pid"])
    world.machine.scripts.paused = False
    assert world.final(message)["check"]["passed"] is True
    assert (world.last.markers, "Broken" in world.last.turn) == (["MK-a"], True)


def test_an_answer_that_passes_its_check_still_has_to_fit_its_schema(world):
    receipt = world.final(checked(world, "[[say [1] ]]", schema={"type": "array"}))
    assert (receipt["data"], receipt["check"]["passed"]) == ([1], True)


def test_a_retry_has_the_check_again(world):
    world.model.outage = 404
    failed = world.final(checked(world, "MK-a"))
    world.model.outage = None
    assert world.final(world.client.retry(failed["id"])["id"])["check"]["passed"] is True


@pytest.mark.parametrize("options", [{"check": " "}, {"check": "a\0"}, {"now": True}])
def test_a_check_that_makes_no_sense_is_refused(world, options):
    with pytest.raises(ThreadlineError, match="check"):
        checked(world, "MK-a", **options)
    assert world.client.threads() == []


def test_a_session_below_full_cannot_give_a_check(world):
    world.agent(name="low", access="edit")
    world.ask("MK-a", "sender")
    with pytest.raises(ThreadlineError, match="Only a sender with full access"):
        world.client_in("sender").send("low", "MK-b", check="true")
