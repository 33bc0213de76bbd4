"""What becomes of a turn after an API error, a crash, or too much time."""

import pytest

from integration.sandbox import tool
from threadline.core.next_action import INTERRUPT_TIMEOUT

HOUR = 3600


def test_a_rate_limit_is_waited_out_without_sending_the_text_again(world):
    receipt = world.ask("MK-a [[fail 429 2]]")
    assert (receipt["state"], receipt["reply"]) == ("answered", "seen: MK-a")
    assert [request.markers for request in world.model.requests] == [["MK-a"]] * 3


def test_overload_backs_off_and_says_so_until_the_owner_continues(world):
    world.configure("[turns]\nretry_delay = 300")
    world.model.outage = 529
    message = world.send("MK-a")
    receipt = world.waits_on(message, "backoff")
    assert (receipt["state"], receipt["reply"]) == ("delivered", None)
    assert "529" in receipt["waiting_on"]["message"]
    world.model.outage = None
    world.advance(290)
    assert len(world.model.requests) == 1
    world.client.continue_thread("demo")
    assert world.client.receipt(message)["reply"] == "seen: MK-a"


def test_an_outage_that_outlasts_retry_for_fails_the_message(world):
    world.configure("[turns]\nretry_for = '1h'")
    message = world.send("[[fail 500]]")
    world.advance(HOUR)
    assert world.waiting_code(message) == "backoff"
    world.advance(300)
    receipt = world.client.receipt(message)
    assert (receipt["state"], receipt["error"]["code"]) == ("failed", "api_error")


def test_a_turn_past_its_time_limit_is_interrupted_and_fails(world):
    world.configure("[turns]\ntime_limit = 60")
    message = world.hold("MK-a")
    world.advance(59)
    assert world.client.receipt(message)["state"] == "delivered"
    world.advance(2)
    receipt = world.client.receipt(message)
    assert (receipt["state"], receipt["error"]["code"]) == ("failed", "turn_timeout")
    world.model.release("gate")
    assert world.ask("next")["route"] == "inject"


def test_time_asleep_does_not_count_against_a_turn(world):
    world.configure("[turns]\ntime_limit = 10")
    message = world.hold("MK-a")
    world.loop.suspend(8 * HOUR)
    world.advance(1)
    world.model.release("gate")
    assert world.final(message)["state"] == "answered"


def test_an_agent_that_ignores_the_interrupt_is_ended_after_a_while(world):
    world.machine.agents_obey = False
    message, pid = world.hold("MK-a"), world.session()["pid"]
    asked_at = world.loop.time()
    assert world.client.cancel(message)["state"] == "cancelled"
    assert not world.is_running(pid)
    assert world.loop.time() - asked_at == pytest.approx(INTERRUPT_TIMEOUT, abs=1.5)


def test_after_three_more_tries_the_message_fails_and_the_next_goes_in(world):
    doomed, behind = world.hold("MK-a"), world.send("MK-b")
    for tries in range(1, 5):
        world.until(lambda tries=tries: len(world.model.requests) == tries)
        assert world.client.receipt(doomed)["state"] == "delivered"
        world.kill(world.session()["pid"])
    assert world.final(doomed)["error"]["code"] == "agent_exited"
    world.model.release("gate")
    assert world.final(behind)["reply"] == "seen: MK-a MK-b"


# The machine


@pytest.mark.parametrize("code", ["no_folder", "launch_failed"])
def test_queued_messages_wait_for_as_long_as_no_agent_can_start(world, code):
    world.hold("MK-a")
    queued, away = world.send("MK-b"), world.root / "away"
    if code == "no_folder":
        world.folder.rename(away)
    else:
        world.machine.launch_error = OSError("Too many processes")
    world.client.stop("demo")
    for _ in range(5):  # More often than a crash is forgiven.
        world.client.continue_thread("demo")
        world.advance(10)
        assert world.waits_on(queued, code)["state"] == "queued"
    world.folder.mkdir(exist_ok=True)
    world.machine.launch_error = None
    world.model.release("gate")
    assert world.final(queued)["state"] == "answered"


# The session


def refuse_poison(request):
    return 400 if "POISON" in str(request.body) else None


def test_a_history_that_the_api_refuses_costs_only_its_own_message(world):
    world.model.refuser = refuse_poison
    first = world.ask("MK-a [[say noted]]")
    assert world.ask("POISON")["error"]["code"] == "api_error"
    after = world.ask("MK-b")
    assert (after["state"], after["history_rebuilt"]) == ("answered", True)
    assert world.last.markers == ["MK-a", "MK-b"]
    assert after["session_id"] == world.session()["id"] != first["session_id"]
    assert world.ask("MK-c")["route"] == "inject"


def test_a_turn_that_has_used_a_tool_is_not_run_again_in_a_new_session(world):
    session = world.ask("MK-a")["session_id"]
    world.model.refuser = lambda request: 400 if request.tool_results else None
    assert world.ask(tool("Read", file_path="bad"))["state"] == "failed"
    assert {request.session for request in world.model.requests} == {session}
    assert world.ask("MK-b")["state"] == "answered"


def test_a_session_is_kept_if_a_new_one_is_refused_too(world):
    session = world.ask("MK-a")["session_id"]
    world.model.outage = 400
    assert world.ask("MK-b")["state"] == "failed"
    assert world.last.session != session
    world.model.outage = None
    after = world.ask("MK-c")
    assert (after["session_id"], after["history_rebuilt"]) == (session, False)


def test_reset_cancels_the_running_turn_and_gives_a_new_session_the_history(world):
    running, queued = world.hold("MK-a"), world.send("MK-b")
    session = world.session()["id"]
    world.client.reset("demo")
    world.model.release("gate")
    assert world.final(running)["state"] == "cancelled"
    after = world.final(queued)
    assert (after["route"], after["history_rebuilt"]) == ("spawn", True)
    assert after["session_id"] != session and world.last.markers == ["MK-a", "MK-b"]


def test_reset_moves_a_turn_that_waits(world):
    world.model.outage = 401
    world.waits_on(message := world.send("MK-a"), "login")
    session, world.model.outage = world.session()["id"], None
    world.client.reset("demo")
    assert world.final(message)["reply"] == "seen: MK-a"
    assert world.last.session != session
