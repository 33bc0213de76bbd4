"""When a session's process is kept, closed or waited for, and what a new session is told."""

import pytest

from integration.sandbox import tool


def test_a_history_that_must_be_cut_keeps_the_newest(world):
    world.configure("[threads]\nhistory_limit = 3000")
    for word in ("oldest", "middle", "newest"):
        world.ask(f"{word} {'x' * 1000} {word}")
    world.client.stop("demo")
    world.lose_sessions()
    world.ask("go")
    assert "oldest x" not in world.last.turn
    assert f"newest {'x' * 1000} newest" in world.last.turn
    assert "left out" in world.last.turn


@pytest.mark.parametrize("warm", [False, True])
def test_a_session_that_another_process_runs_is_waited_for(world, warm):
    session = world.ask("MK-a")["session_id"]
    if not warm:
        world.client.stop("demo")
    world.machine.rivals[session] = 4321
    message = world.send("MK-b")
    world.advance(60)
    receipt = world.client.receipt(message)
    assert (receipt["state"], receipt["waiting_on"]["code"]) == ("queued", "session_in_use")
    assert "4321" in receipt["waiting_on"]["message"]
    assert not world.session()["alive"]
    world.machine.rivals.clear()
    assert world.final(message)["reply"] == "seen: MK-a MK-b"


def test_an_idle_session_is_closed_and_later_resumed(world):
    world.ask("MK-a")
    world.advance(10 * 60 - 1)
    assert world.session()["alive"]
    world.advance(2)
    assert not world.session()["alive"]
    assert world.ask("MK-b")["route"] == "resume"


def test_a_session_with_a_background_task_is_not_idle(world):
    world.ask(tool("Background", description="tests"))
    world.advance(3600)
    assert world.client.show("demo")["activity"] == "background"
    world.model.release("tests")
    world.model_gets("has ended")
    world.until(lambda: not world.session()["alive"])


def test_past_the_cap_threads_take_turns_and_say_so(world):
    world.configure("[sessions]\nmax_warm = 1")
    world.hold("MK-a1", thread="a")
    receipt = world.client.send(str(world.folder), "MK-b1", thread="b")
    assert receipt["waiting_on"]["code"] == "capacity"
    sent = [receipt["id"], world.send("MK-c1", "c"), world.send("MK-a2", "a")]
    assert world.warm_threads() == {"a"}
    world.model.release("gate")
    assert [world.final(message)["state"] for message in sent] == ["answered"] * 3
    assert [r.markers[-1] for r in world.model.requests] == ["MK-a1", "MK-b1", "MK-c1", "MK-a2"]
    assert world.warm_threads() == {"a"}


def test_the_longest_idle_session_makes_room(world):
    world.configure("[sessions]\nmax_warm = 2")
    for thread in ("a", "b", "a", "c"):
        world.ask("hello", thread)
    assert world.warm_threads() == {"a", "c"}
