"""`--harness acp`, on an agent that has the faults which the six known agents lack."""

import sys
from pathlib import Path

import pytest

from integration import acp
from threadline.client import ThreadlineError

AGENT = [sys.executable, str(Path(__file__).with_name("acp_agent.py"))]


def add(world, *lacks):
    world.agent("acp", harness="acp", args=[*AGENT, *lacks])


@pytest.mark.parametrize("fault", ["DIE-BEFORE", "DIE-AFTER", "FORGET", "REFUSE"])
def test_the_replay_settles_whether_a_message_got_in(world, fault):
    add(world)
    world.configure("[turns]\nretry_delay = '0.01s'")
    first, second = world.ask("MK-a"), world.ask(f"MK-b {fault}")
    assert (second["reply"], second["history_rebuilt"]) == ("seen: MK-a MK-b", False)
    assert second["session_id"] == first["session_id"] == "one"


def test_a_message_that_always_kills_the_agent_fails(world):
    add(world)
    assert world.ask("POISON")["error"]["code"] == "agent_exited"


def test_lines_that_break_the_protocol_or_come_late_cost_no_text(world):
    add(world)
    assert world.ask("MK-a ODD")["reply"] == "Do not seen: MK-a"


def test_an_agent_that_cannot_load_is_given_the_history(world):
    add(world, "no-load")
    world.ask("MK-a")
    world.client.stop("demo")
    assert world.ask("MK-b")["history_rebuilt"]


def test_deleting_a_thread_removes_the_records_of_its_earlier_sessions(world):
    add(world)
    for _ in range(3):  # This agent gives each session the same id.
        world.ask("hello")
        world.client.reset("demo")
    assert len([*world.home.glob("sessions/*/record.jsonl")]) == 3
    world.client.delete("demo")
    assert [*world.home.glob("sessions/*/*")] == []


def test_two_sessions_with_one_id_stay_apart(world):
    add(world)
    (other := world.root / "other").mkdir()
    world.client.add_agent("twin", other, harness="acp", args=AGENT)
    world.ask("MK-a")
    assert world.final(world.client.send("twin", "MK-x")["id"])["reply"] == "seen: MK-x"
    after = world.ask("MK-b")
    assert (after["route"], after["reply"]) == ("inject", "seen: MK-a MK-b")

    # In one folder, the agent gives the first thread's id to a new conversation.
    world.client.stop("demo")
    world.ask("MK-y", "second")
    after = world.ask("MK-c")
    assert after["history_rebuilt"] and "MK-y" not in after["reply"]


def test_a_mention_stays_text_and_the_tools_come_by_standard_input(world):
    add(world)
    (world.folder / "secret.txt").write_text("MK-secret")
    assert world.ask("MK-a @secret.txt")["reply"] == "seen: MK-a"
    assert "You are thread demo" in world.ask("WHO")["reply"]


def test_a_missing_login_makes_the_message_wait(world):
    add(world, "no-login")
    assert world.ask("MK-a")["reply"] == "seen: MK-a"
    events = world.client.watch("demo", after=0)
    waited = next(event for event in events if event["kind"] == "waiting")
    assert "log in" in str(waited)


def test_what_cannot_be_done_is_refused(world):
    def refusal(**options):
        with pytest.raises(ThreadlineError) as caught:
            world.client.add_agent("other", world.folder, **options)
        return caught.value.code

    assert refusal(harness="acp") == "bad_argument"
    assert refusal(harness="acp", args=["no-such-program"]) == "no_program"
    assert refusal(harness="gemini", access="read", args=["--yolo"]) == "unenforceable"
    for name in ("goose", "qwen", "kimi"):
        assert refusal(harness=name, access="edit") == "unenforceable"
    add(world)
    failed = world.final(world.send("Hello", model="unknown"))
    assert "didn't take the model unknown" in failed["error"]["message"]


def test_an_answer_that_goose_has_waited_for_comes_once(world):
    world.agent("goose")
    world.client.add_agent("other", world.folder)
    asks = acp.PROGRAMS["goose"].call("send", to="other", text="[[say Forty-two]]", wait=True)
    world.ask(asks)
    assert "Forty-two" in world.last.tool_results[-1]
    assert world.ask("MK-a")["state"] == "answered"
    assert world.messages("demo", "answer") == []


def test_doctor_lists_the_agents_that_it_finds(world):
    acp.install(world, "goose")
    checks = {one["name"]: one["message"] for one in world.json("doctor")["checks"]}
    assert checks["goose"] == f"1.50.0 at {world.bin / 'goose'}" and "gemini" not in checks
