"""The limits at which a thread pauses until its owner lets it go on: hops and cost."""

import re

import pytest

from integration.sandbox import call
from tests.simulation.agent import COST


def test_two_agents_that_always_write_back_are_stopped_until_the_owner_says(world):
    def write_back(request):
        sender = re.search(r'from="thread (\w)"[^>]*message="[\w-]+">', request.turn)
        return call("send", to=sender[1], text="And you?") if sender else ""

    def highest_hop():
        messages = [m for thread in "ab" for m in world.client.show(thread)["messages"]]
        return max(m["hops"] for m in messages if m["state"] == "answered")

    world.ask("MK-b", "b")
    world.configure("[limits]\nhops = 6")
    world.model.prompter = write_back
    world.ask(call("send", to="b", text="Hello"), "a")
    (stuck, *_) = world.paused("hop_limit")
    assert highest_hop() == 6
    so_far = len(world.model.requests)
    world.kill_daemon()
    assert highest_hop() == 6
    world.advance(3600)
    assert len(world.model.requests) == so_far
    assert f"threadline continue {stuck['name']}" in stuck["waiting_on"]["message"]
    world.client.continue_thread(stuck["name"])
    assert len(world.model.requests) > so_far + 6


def test_answers_that_were_waited_for_count_as_hops(world):
    world.ask("MK-b", "b")
    world.configure("[limits]\nhops = 2")
    world.send("Go\n" + call("send", to="b", text="Again?", wait=True) * 2, "a")
    assert [thread["name"] for thread in world.paused("hop_limit")] == ["b"]


@pytest.mark.parametrize("budget", ["tree", "day"])
def test_at_a_cost_limit_a_thread_pauses_across_restarts_until_it_is_given_more(world, budget):
    world.ask("first")
    world.configure(f"[limits]\n{budget}_usd = {COST.usd * 1.5}")
    world.final(world.client.branch("demo", "its child spends the same budget")["id"])
    sent = [world.send("third"), world.send("elsewhere", "other")]
    world.kill_daemon()
    assert f"{budget}_usd" in world.waits_on(sent[0], "cost_limit")["waiting_on"]["message"]
    world.waits_on(sent[1], "cost_limit") if budget == "day" else world.final(sent[1])
    assert not any("third" in request.inputs for request in world.model.requests)
    raised = world.client.continue_thread("demo", budget=1)["raised_usd"]
    assert raised == {budget: pytest.approx(1 + 2 * COST.usd)}
    assert [world.final(message)["state"] for message in sent] == ["answered"] * 2
    again = world.client.continue_thread("demo")
    assert (again["waited_on"], again["raised_usd"]) == (None, {})


def test_more_for_today_is_not_more_for_the_tree(world):
    world.ask("first")
    world.configure(f"[limits]\nday_usd = {COST.usd * 0.5}\ntree_usd = {COST.usd * 1.5}")
    world.waits_on(second := world.send("second"), "cost_limit")
    world.client.continue_thread("demo", budget=1)
    assert world.final(second)["state"] == "answered"
    assert "tree_usd" in world.waits_on(world.send("third"), "cost_limit")["waiting_on"]["message"]
