"""Errors, limits, cancelling and what the receipt says."""

import os
import signal

import pytest

from integration.replies import Refusal
from integration.sandbox import hooks, is_running, tool, until


def test_a_refusal_fails_a_rate_limit_is_waited_out_and_a_lapsed_login_pauses(world, kind):
    world.configure("[turns]\nretry_delay = 0.05")
    world.model.outage = 400
    receipt = world.ask("hello")
    assert (receipt["state"], receipt["reply"]) == ("failed", None)
    assert "400" in receipt["error"]["message"]

    world.model.outage, before = None, len(world.model.requests)
    world.model.script = [Refusal(429), Refusal(529)]
    receipt = world.ask("MK-a")
    assert (receipt["state"], receipt["reply"]) == ("answered", "seen: MK-a")
    assert [request.markers for request in world.model.requests[before:]] == [["MK-a"]] * 3

    world.model.outage = 401
    first = world.send("MK-b")
    assert "threadline continue demo" in world.waits_on(first, "login")["waiting_on"]["message"]
    second = world.send("MK-c")
    assert world.waits_on(second, "login")["state"] == "queued"
    assert "MK-c" not in world.last.markers
    world.model.outage = None
    assert world.cli("continue", "demo").returncode == 0
    assert world.final(first)["reply"] == "seen: MK-a MK-b"
    assert world.final(second)["reply"] == "seen: MK-a MK-b MK-c"


def test_an_outage_that_outlasts_retry_for_fails_the_message(world):
    world.configure("[turns]\nretry_delay = 0.05\nretry_for = 0.2")
    receipt = world.ask("[[fail 500]]")
    assert (receipt["state"], receipt["error"]["code"]) == ("failed", "api_error")


def test_each_receipt_has_its_own_cost_across_a_resume(world):
    costs = [world.ask("a")["cost"], world.ask("b")["cost"]]
    world.client.stop("demo")
    costs.append(world.ask("c")["cost"])
    assert costs[0] == costs[1] == costs[2]
    assert (costs[0]["input_tokens"], costs[0]["output_tokens"]) == (100, 10)
    assert world.client.show("demo")["cost"]["usd"] == pytest.approx(3 * costs[0]["usd"])
    assert costs[0]["usd"] > 0


@pytest.mark.parametrize("kind", ["headless", "paste"])
def test_a_denied_tool_is_on_the_receipt(world, kind):
    world.agent(kind, access="read")
    (world.root / "outside.txt").write_text("private")
    receipt = world.ask(tool("Read", file_path=str(world.root / "outside.txt")))
    assert receipt["denied"] == [
        {"tool": "Read", "detail": str(world.root / "outside.txt"), "reason": None}
    ]
    assert receipt["cost"]["input_tokens"] == 200


def test_a_turn_past_its_time_limit_is_interrupted_and_fails(world):
    world.agent("command")
    world.ask("warm up")
    world.configure("[turns]\ntime_limit = 0.3")
    receipt = world.ask("[[hold gate]]")
    assert (receipt["state"], receipt["error"]["code"]) == ("failed", "turn_timeout")
    world.configure("")
    world.model.release("gate")
    assert world.ask("next")["route"] == "inject"


def test_an_agent_that_ignores_the_interrupt_is_ended(world):
    world.agent("command")
    message = world.hold("MK-a")
    pid = world.session()["pid"]
    # tmux would continue a stopped pane, so it is stopped first.
    tmux = int(world.screen().tmux("display-message", "-p", "#{pid}"))
    os.kill(tmux, signal.SIGSTOP)
    os.kill(pid, signal.SIGSTOP)
    with world.start("threadline", "cancel", message):
        until(lambda: not is_running(pid))
        os.kill(tmux, signal.SIGCONT)
    assert world.final(message)["state"] == "cancelled"


def test_cancel_interrupts_a_turn_and_its_other_messages_go_on_in_the_same_process(world, kind):
    world.hold("MK-first")
    pid = world.session()["pid"]
    doomed, kept = world.send("MK-a"), world.send("MK-b [[hold second]]")
    world.model.release("gate")
    world.model_gets("MK-b")
    world.reaches(kept, "delivered")
    receipt = world.client.cancel(doomed)
    assert (receipt["state"], receipt["reply"]) == ("cancelled", None)
    world.model.release("second")
    assert world.final(kept)["state"] == "answered"
    assert world.last.markers.count("MK-b") == 1

    assert world.client.cancel(world.hold("MK-c", gate="third"))["state"] == "cancelled"
    world.model.release("third")
    receipt = world.ask("MK-d")
    assert (receipt["state"], receipt["route"], world.session()["pid"]) == (
        "answered",
        "inject",
        pid,
    )


def test_retry_makes_a_new_message_and_an_answered_one_is_too_late_to_cancel(world):
    world.agent("command")
    world.model.outage = 400
    failed = world.ask("MK-a")
    world.model.outage = None
    again = world.json("retry", failed["id"], "--wait")
    assert (again["state"], again["retry_of"]) == ("answered", failed["id"])
    assert world.client.receipt(failed["id"])["state"] == "failed"
    done = world.cli("cancel", again["id"])
    assert (done.returncode, "already answered" in done.stdout) == (1, True)
    assert world.json("retry", world.hold("busy"))["error"]["code"] == "not_final"


def test_stop_cancels_the_turn_on_screen_and_keeps_the_queue(world):
    world.agent("inbox")
    running, queued = world.hold("MK-a"), world.send("MK-b")
    pid = world.session()["pid"]
    world.client.stop("demo")
    assert not is_running(pid)
    assert world.client.receipt(running)["error"]["code"] == "stopped"
    world.model.release("gate")
    assert world.final(queued)["state"] == "answered"


def test_stop_can_cancel_the_queue_too(world):
    world.agent("command")
    sent = [world.hold("MK-a"), world.send("MK-b")]
    assert world.json("stop", "demo", "--cancel-queued")["session"]["alive"] is False
    assert [world.client.receipt(message)["state"] for message in sent] == ["cancelled"] * 2


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_an_agent_that_cannot_start_fails_the_message_with_its_last_words(world, kind):
    world.agent(kind, name="broken", args=["--no-such-flag"])
    receipt = world.ask("hello")
    assert (receipt["state"], receipt["error"]["code"]) == ("failed", "agent_exited")
    assert "--no-such-flag" in receipt["error"]["message"]
    assert "Add the agent again" in receipt["error"]["message"]
    assert (world.home / "daemon.log").read_text().count(": spawn ") == 1, "no try can mend this"


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_a_message_that_the_users_hook_blocks_fails_with_the_hooks_reason(world, kind):
    refuse = "if grep -q SECRET; then echo no secrets >&2; exit 2; fi"
    world.claude_settings(hooks=hooks(UserPromptSubmit=refuse))
    world.agent(kind)
    receipt = world.ask("SECRET")
    assert (receipt["state"], receipt["reply"]) == ("failed", None)
    assert receipt["error"]["code"] == "blocked" and "no secrets" in receipt["error"]["message"]
    assert world.ask("fine")["state"] == "answered"
    assert "SECRET" not in world.last.inputs


def test_claudes_own_retries_show_on_the_receipt(world):
    world.agent("headless", env={"CLAUDE_CODE_MAX_RETRIES": "10"})
    world.model.outage = 529
    message = world.send("MK-a")
    assert "529" in world.waits_on(message, "backoff")["waiting_on"]["message"]
    world.model.outage = None
    assert world.final(message)["reply"] == "seen: MK-a"
    assert "cut short" not in world.last.inputs


def test_a_limit_that_the_agent_was_given_is_no_api_error(world):
    world.agent("headless", args=["--max-turns", "1"])
    assert world.ask(tool("Read", file_path="x") * 3)["error"]["code"] == "agent_limit"
