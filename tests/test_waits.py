"""One agent asks another, and gets the answer once: from a wait, or later as a message."""

import re

import pytest

from integration.sandbox import call


@pytest.fixture(autouse=True)
def b(world):
    world.ask("MK-b", "b")


def last_result(world, thread):
    return world.turns(thread)[-1].tool_results[-1]


def test_a_asks_b_and_exits_and_the_answer_resumes_it(world):
    world.ask(call("send", to="b", text="[[hold gate]][[say MK-answer]]"), "a")
    assert "will come as a message" in last_result(world, "a")
    world.client.stop("a")
    world.kill_daemon()
    world.model.release("gate")
    world.quiet()
    question, answer = (world.client.show(thread)["messages"][-1] for thread in "ba")
    assert (answer["route"], answer["in_reply_to"]) == ("resume", question["id"])
    assert 'from="thread a"' in world.turns("b")[-1].turn
    expected = rf'from="thread b" .* kind="answer" re="{question["id"]}">\nMK-answer\n'
    assert re.search(expected, world.turns("a")[-1].turn)
    assert len(world.turns("b")) == 2, "an answer wants no answer"


def test_an_answer_that_was_waited_for_does_not_come_twice(world):
    world.ask(call("send", to="b", text="[[say MK-answer]]", wait=True), "a")
    assert "MK-answer" in last_result(world, "a")
    world.advance(3600)
    assert world.client.show("a")["message_count"] == 1


def test_an_answer_still_comes_after_a_wait_that_timed_out(world):
    ask = call("send", to="b", text="[[hold gate]][[say late]]", wait=True, timeout=30)
    message = world.send(ask, "a")
    world.advance(29)
    assert world.waiting_code(message) == "answer"
    world.advance(2)
    assert world.client.receipt(message)["state"] == "answered"
    world.model.release("gate")
    assert 'kind="answer"' in world.model_gets(">\nlate\n").turn


def test_a_wait_has_a_limit_and_takes_no_slot(world):
    world.configure("[sessions]\nmax_warm = 1\n[limits]\nwait = 100")
    ask = call("send", to="b", text="MK-help [[hold gate]]", wait=True, timeout=1e9)
    message = world.send(ask, "a")
    world.advance(99)
    assert "MK-help" in world.turns("b")[-1].turn and world.waiting_code(message) == "answer"
    world.advance(2)
    assert "will come as a message" in last_result(world, "a")


def test_the_second_wait_of_a_cycle_is_refused_and_both_answers_arrive(world):
    back = call("send", to="a", text="[[say MK-froma]]", wait=True)
    world.ask("Go\n" + call("send", to="b", text=back + "[[say MK-fromb]]", wait=True), "a")
    assert "wait_cycle" in world.turns("b")[2].tool_results[-1]
    assert "MK-fromb" in world.turns("a")[1].tool_results[-1]
    world.model_gets(">\nMK-froma\n")


def test_check_gives_the_answer_and_a_failure_comes_back_too(world):
    world.ask(call("send", to="b", text="[[fail 400]]"), "a")
    assert "scripted 400" in world.model_gets("No answer (failed)").turn
    asked = world.client.show("b")["messages"][-1]["id"]
    world.ask(call("check", message=asked), "a")
    assert "scripted 400" in last_result(world, "a")


def test_a_notice_wakes_its_target_and_nothing_comes_back(world):
    world.ask(call("send", to="b", text="MK-note", no_reply=True), "a")
    world.model_gets('kind="notice"')
    world.advance(3600)
    assert world.client.show("a")["message_count"] == 1
