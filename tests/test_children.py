"""When a child thread starts and ends, and what its parent is told."""

from integration.children import child, children, results
from integration.sandbox import call, tool
from tests.refusals import refusal


def test_a_child_completes_with_the_turn_that_took_in_its_last_result(world):
    world.model.prompter = lambda r: "[[say final]]" if "\n\nMK-slow\n" in r.turn else ""
    grandchildren = child("[[say MK-quick]]") + child("[[hold gate]][[say MK-slow]]")
    world.ask("Go\n" + child(grandchildren + "[[say started them]]"))
    (middle,) = children(world)
    results(world, 1, middle["id"])
    world.advance(60)
    assert world.client.show(middle["id"])["state"] == "active"
    world.model.release("gate")
    (result,) = results(world, 1)
    assert "after 3 messages" in result and result.endswith("\n\nfinal")


def test_a_child_that_runs_out_of_time_flows_back(world):
    world.configure("[turns]\ntime_limit = 100")
    world.ask("Go\n" + child("[[hold gate]]"))
    world.advance(90)
    assert world.messages("demo", "result") == []
    assert "stopped at its limit" in results(world, 1)[0]


def test_a_cancelled_child_does_not_go_on_with_a_result_that_waits_for_it(world):
    world.ask("Go\n" + child(child("[[say deep]]") + tool("Bash", command="never approved")))
    (middle,) = children(world)
    assert middle["queued"] and middle["children"]
    world.client.cancel(middle["messages"][0]["id"])
    assert "ended as cancelled" in results(world, 1)[0]
    assert not any("\n\ndeep\n" in request.turn for request in world.model.requests)


def refused_a_wait(world):
    return any("wait_cycle" in str(request.tool_results) for request in world.model.requests)


def test_waiting_for_a_child_whose_place_is_held_by_one_that_needs_you_is_refused(world):
    world.configure("[limits]\nchildren = 1")
    world.ask("Go\n" + child(call("send", to="demo", text="Which?")) + child("second", wait=True))
    assert refused_a_wait(world)
    assert len(results(world, 2)) == 2


def test_a_parent_that_waits_for_a_child_that_needs_it_is_released(world):
    world.ask("Go\n" + child(call("send", to="demo", text="[[say blue]]"), wait=True))
    assert refused_a_wait(world)
    assert "after 2 messages" in results(world, 1)[0]


def test_a_result_is_no_hop(world):
    world.configure("[limits]\nhops = 1")
    world.ask("Go\n" + child("[[say done]]"))
    assert results(world, 1)[0].endswith("done")


def test_children_past_the_limit_wait_for_a_place_or_for_the_owner(world):
    world.configure("[limits]\nchildren = 1")
    world.ask("Go\n" + "".join(child(f"MK-{n} [[hold gate]]") for n in range(3)))
    world.kill_daemon()
    _, second, third = (one["messages"][0]["id"] for one in children(world))
    world.waits_on(second, "child_limit")
    world.client.continue_thread(world.waits_on(third, "child_limit")["thread"])
    assert [world.client.receipt(one)["state"] for one in (second, third)] == [
        "queued",
        "delivered",
    ]
    world.model.release("gate")
    assert len(results(world, 3)) == 3


def test_abandon_sends_nothing_and_releases_whoever_waits(world):
    message = world.send("Go\n" + child(child("MK-deep [[hold gate]]", wait=True), wait=True))
    world.model_gets("MK-deep [[")
    (middle,) = children(world)
    assert refusal(world.client.delete, "demo").code == "thread_busy"
    assert world.client.abandon(middle["id"])["state"] == "abandoned"
    world.final(message)
    assert "was abandoned" in world.turns("demo")[-1].tool_results[-1]
    assert children(world, middle["id"])[0]["state"] == "abandoned"
    world.ask("later")
    assert world.client.show("demo")["message_count"] == 2


def test_a_promoted_child_keeps_its_history_and_still_answers_its_parent(world):
    world.ask("Go\n" + child("MK-a [[hold gate]]"))
    thread = children(world)[0]["id"]
    assert world.client.promote(thread)["parent"] is None
    world.model.release("gate")
    assert 'kind="answer"' in world.model_gets(">\nseen: MK-a\n").turn
    assert world.final(world.client.send(thread, "MK-b")["id"])["reply"] == "seen: MK-a MK-b"
    assert world.client.show("demo")["children"] == []
