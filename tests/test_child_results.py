"""A child's result is its last word: after its background work, and after any correction."""

import pytest

from integration.children import child, child_waits, children, results
from integration.sandbox import tool
from tests.simulation.agent import End
from threadline.router.worker import background
from threadline.system.activity import Activity

SUBAGENT = tool("Background", description="slow")
COMMAND = tool("Background", description="slow", is_command=True)


@pytest.mark.parametrize(
    ("work", "listening", "seconds"),
    [(SUBAGENT, False, 100), (COMMAND, False, 30), (COMMAND, True, 5)],
    ids=["subagent", "idle command", "server"],
)
def test_a_childs_wait_has_a_limit(world, monkeypatch, work, listening, seconds):
    monkeypatch.setattr(background, "activity_below", lambda *_: Activity(0, listening))
    world.configure("[turns]\ntime_limit = 100\nbackground_idle = 30")
    world.ask("Go\n" + child(work))
    child_waits(world)
    world.advance(seconds - 1)
    assert world.messages("demo", "result") == []
    world.advance(3)
    (result,) = world.messages("demo", "result")
    assert "unfinished work: “slow”" in result["text"]


def test_the_result_has_the_answer_to_the_owners_correction_and_says_so(world):
    world.ask("Go\n" + child("[[hold gate]][[say I used md5]]"))
    world.model_gets("Task\n[[hold")
    world.client.send(children(world)[0]["id"], "Use bcrypt [[say I switched]]")
    world.model.release("gate")
    (result,) = results(world, 1)
    assert "The owner stepped in" in result and result.endswith("\n\nI switched")
    assert "md5" not in result.rpartition("stepped in")[2]


def test_a_failed_childs_result_names_its_unfinished_work(world):
    world.ask("Go\n" + child(SUBAGENT + tool("Bash", command="never approved")))
    (one,) = children(world)
    assert any(agent.pending for agent in world.machine.living())
    world.client.cancel(one["messages"][0]["id"])
    (result,) = results(world, 1)
    assert "It ended with unfinished work: “slow”" in result, result


def test_a_failed_childs_result_names_no_work_that_has_ended(world):
    world.ask("Go\n" + child(SUBAGENT))
    child_waits(world)
    world.model.script += [End("transient"), End("api_error")]  # The follow-up run, then a turn.
    world.model.release("slow")
    (result,) = results(world, 1)
    assert "ended as failed" in result
    assert "unfinished work" not in result, result
