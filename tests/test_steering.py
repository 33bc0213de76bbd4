"""The rules for messages that join or interrupt a turn."""

import pytest

from integration.children import child, children, results
from integration.sandbox import call, tool
from threadline.client import ThreadlineError

READ = tool("Read", file_path="notes")


def steer(world, text, thread="demo", how="now", sender=None):
    return world.client_in(sender).send(thread, text, **{how: True})["id"]


def refusal(action):
    with pytest.raises(ThreadlineError) as raised:
        action()
    return raised.value.code


@pytest.mark.parametrize("how", ["now", "interrupt"])
def test_with_no_turn_running_it_is_an_ordinary_message(world, how):
    world.ask("MK-a")
    receipt = world.final(steer(world, "MK-b", how=how))
    assert (receipt["reply"], receipt["joined"]) == ("seen: MK-a MK-b", False)


def test_several_join_in_order_and_share_the_answer_and_the_cost(world):
    sent = [world.hold(f"MK-a {READ}"), steer(world, "MK-b"), steer(world, "MK-c")]
    world.model.release("gate")
    receipts = list(map(world.final, sent))
    assert {one["reply"] for one in receipts} == {"seen: MK-a MK-b MK-c"}
    assert [one["joined"] for one in receipts] == [False, True, True]
    assert sum(one["cost"]["input_tokens"] for one in receipts) == 100


@pytest.mark.parametrize("late", ["start", "drop"])
def test_one_that_comes_too_late_keeps_its_place_ahead_of_the_queue(world, late):
    world.machine.late_inputs = late
    first, later, correction = world.hold("MK-a"), world.send("MK-c"), steer(world, "MK-b")
    world.model.release("gate")
    assert [world.final(one)["reply"] for one in (first, later)] == [
        "seen: MK-a",
        "seen: MK-a MK-b MK-c",
    ]
    assert not world.final(correction)["joined"]


def test_an_interrupt_ends_a_back_off(world):
    world.configure("[turns]\nretry_delay = 200")
    world.model.outage = 529
    world.waits_on(first := world.send("MK-a"), "backoff")
    world.model.outage = None
    correction = steer(world, "MK-b", how="interrupt")
    assert world.client.receipt(first)["error"]["code"] == "interrupted"
    assert world.client.receipt(correction)["state"] == "answered"


def test_an_interrupt_takes_a_joining_message_back_and_sends_it_first(world):
    world.hold("MK-a")
    world.model.prompter = lambda request: "[[hold open]]"
    world.model.release("open")
    joining, stopping = steer(world, "MK-b"), steer(world, "MK-c", how="interrupt")
    assert world.final(joining)["reply"] == world.final(stopping)["reply"] == "seen: MK-a MK-b MK-c"


def test_stop_keeps_a_message_that_had_yet_to_join(world):
    first, correction = world.hold("MK-a"), steer(world, "MK-b")
    world.client.stop("demo")
    world.model.release("gate")
    assert world.final(first)["error"]["code"] == "stopped"
    assert world.final(correction)["reply"] == "seen: MK-a MK-b"


def test_cancelling_a_thread_cancels_all_of_its_turn_once(world):
    sent, later = [world.hold("MK-a"), steer(world, "MK-b")], world.send("MK-c")
    world.daemon.statements_left = 12  # The client then repeats its request.
    assert [(one["id"], one["state"]) for one in world.client.cancel_turn("demo")] == [
        (one, "cancelled") for one in sent
    ]
    world.model.release("gate")
    assert world.final(later)["reply"] == "seen: MK-a MK-c"


def test_a_session_steers_its_own_turn_and_its_childs_and_no_other(world):
    world.ask("Hello", "bob")
    world.ask("Hello", "eve")
    world.ask("Go\n" + child(f"MK-task [[hold gate]]{READ}"))
    [started] = children(world)
    world.client_in("bob").send("eve", f"MK-bob [[hold gate]]{READ}", no_reply=True)
    assert refusal(lambda: steer(world, "MK-x", started["id"], sender="bob")) == "not_allowed"
    assert refusal(lambda: steer(world, "MK-x", "eve", "interrupt", sender="demo")) == "not_allowed"
    assert refusal(lambda: world.client_in("eve").cancel_turn("eve")) == "not_allowed"
    own = steer(world, "MK-own", "eve", sender="bob")
    world.ask(call("send", to=started["id"], text="MK-fix", steer="now"))
    world.model.release("gate")
    assert world.final(own)["joined"]
    assert results(world, 1)[0].endswith("seen: MK-task MK-fix")


def test_a_parents_message_waits_for_the_turn_once_the_budget_is_spent(world):
    world.ask("Go\n" + child(f"MK-task [[hold gate]]{READ}"))
    [started] = children(world)
    world.model_gets("MK-task")
    world.until(lambda: world.client.show(started["id"])["messages"][0]["state"] == "delivered")
    world.configure("[limits]\ntree_usd = 0.005")
    late = steer(world, "MK-late", started["id"], sender="demo")
    assert world.client.receipt(late)["waiting_on"]["code"] == "turn"


def test_flags_that_cannot_go_together_are_refused(world):
    world.ask("Hello")
    assert refusal(lambda: world.client.send("demo", "Hi", now=True, interrupt=True)) == "bad_usage"
    assert refusal(lambda: world.client.send("demo", "Hi", now=True, schema={})) == "bad_usage"
