"""The cap on an agent's threads at work."""

import pytest

from integration.children import child, children, results
from integration.sandbox import tool


def started(world):
    return list(dict.fromkeys(one for request in world.model.requests for one in request.markers))


def queue(world, count):
    return [world.send(f"MK-{n} [[hold g{n}]]", f"t{n}") for n in range(count)]


@pytest.mark.parametrize("killed", [False, True])
def test_threads_start_in_the_order_sent_as_places_come_free(world, killed):
    world.agent(max_running=2)
    sent = queue(world, 6)
    assert [world.waiting_code(one) for one in sent] == [None] * 2 + ["max_running"] * 4
    assert (world.status("t5"), world.inbox()) == ("waiting", [])
    began = world.loop.time()
    for done, number in enumerate([1, 2, 0, 4], 1):
        if killed:
            world.kill_daemon()
        world.model.release(f"g{number}")
        world.final(sent[number])
        assert started(world) == [f"MK-{n}" for n in range(2 + done)]
    assert world.loop.time() - began < 1, "no thread waited for a timer"


def test_a_threads_next_turn_goes_behind_what_was_sent_earlier(world):
    world.agent(max_running=1)
    queue(world, 2)
    again = world.send("MK-again", "t0")
    world.model.release("g0")
    world.waits_on(again, "max_running")
    assert started(world) == ["MK-0", "MK-1"]


def test_a_follower_keeps_its_place_from_when_it_was_sent(world):
    world.agent(max_running=1)
    first = world.hold("MK-a", "a")
    world.send("MK-b", "b", after=[first])
    world.advance(1)
    last = world.send("MK-c", "c")
    world.model.release("gate")
    world.final(last)
    assert started(world) == ["MK-a", "MK-b", "MK-c"]


def test_a_thread_that_waits_for_an_approval_still_counts(world):
    world.agent(max_running=1)
    world.waits_on(world.send(tool("Bash", command="make"), "a"), "approval")
    second = world.send("MK-b", "b")
    world.advance(600)
    assert world.waiting_code(second) == "max_running"
    world.client.approve(world.client.approvals()[0]["id"])
    assert world.final(second)["state"] == "answered"


def test_other_agents_are_not_held_and_a_cancelled_thread_leaves_the_line(world):
    world.agent(max_running=1)
    first, second, third = queue(world, 3)
    world.agent(name="other")
    assert world.ask("hello", "free")["state"] == "answered"
    for message in (second, first):
        world.client.cancel(message)
    assert world.client.receipt(third)["state"] == "delivered"


def test_a_thread_at_its_own_limit_lets_later_ones_by(world):
    world.configure("[limits]\ntree_usd = 0.005")
    world.agent(max_running=1)
    world.ask("hello", "spent")
    world.waits_on(world.send("more", "spent"), "cost_limit")
    assert world.ask("hello", "later")["state"] == "answered"


def test_adding_the_agent_again_changes_the_cap_at_once(world):
    world.agent(max_running=1)
    queue(world, 3)
    world.agent(max_running=2)
    assert started(world) == ["MK-0", "MK-1"]
    world.agent()
    assert started(world) == ["MK-0", "MK-1", "MK-2"]


def test_a_lead_that_waits_lends_its_place_to_its_child_and_to_nobody_else(world):
    world.agent(max_running=1)
    lead = world.hold("Go\n" + child("MK-child [[hold child]]", wait=True))
    other = world.send("MK-other", "other")
    world.model.release("gate")
    world.model_gets('kind="task"')
    assert world.waiting_code(other) == "max_running"
    began = world.loop.time()
    world.model.release("child")
    assert [world.final(one)["state"] for one in (lead, other)] == ["answered"] * 2
    assert world.loop.time() - began < 10


def test_a_lead_that_does_not_wait_gets_its_results(world):
    world.agent(max_running=1)
    world.ask("Go\n" + child("one") + child("two"))
    assert len(results(world, 2)) == 2


def test_waits_that_time_out_start_no_more_than_one_child(world):
    world.agent(max_running=1)
    world.ask("Go\n" + child("[[hold gate]]", wait=True, timeout=2) * 4)
    assert [kid["status"] for kid in children(world)] == ["working", *["waiting"] * 3]


def test_a_place_is_lent_to_the_sibling_that_an_awaited_child_is_behind(world):
    world.configure("[limits]\nchildren = 1")
    world.agent(max_running=1)
    world.ask("Go\n" + child("one") + child("two", wait=True))
    assert world.loop.time() < 10


def test_leads_that_wait_for_children_on_each_others_agents_both_go_on(world):
    leads = []
    for own, other in ("ab", "ba"):
        world.agent(name=own, max_running=1)
        leads.append(world.hold(f"Go {own}\n" + child("x", agent=other, wait=True), f"lead-{own}"))
    world.model.release("gate")
    assert [world.final(lead)["state"] for lead in leads] == ["answered"] * 2
    assert world.loop.time() < 10
