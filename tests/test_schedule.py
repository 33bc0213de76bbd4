"""Messages that wait for other messages (`--after`) or for a time (`--at`)."""

import itertools

import pytest

from integration.children import child, children, results
from integration.sandbox import call, tool
from integration.turn_kit import QUESTION
from tests.refusals import refusal

FAILS = "[[fail 404]]"


def later(world, seconds):
    return world.loop.unix_time() + seconds


def times_read(world, marker):
    return sum(marker in request.turn for request in world.model.requests)


def test_a_follower_waits_for_every_message_and_is_given_their_answers(world):
    first = world.hold("[[say red]]", "a")
    second = world.hold("[[say blue]]", "b", gate="second")
    follower = world.send("MK-c", "c", after=[first, second[:8], first])
    assert world.client.receipt(follower)["after"] == [first, second]
    world.model.release("gate")
    world.final(first)
    world.client.delete("a")
    assert second in world.waits_on(follower, "after")["waiting_on"]["message"]
    assert (world.status("c"), world.client.show("c")["activity"]) == ("scheduled", "waiting")
    world.model.release("second")
    assert world.final(follower)["state"] == "answered"
    for name, earlier, answer in (("a", first, "red"), ("b", second, "blue")):
        envelope = f'from="thread {name}" re="{earlier}" for="{follower}">\n{answer}\n'
        assert envelope in world.last.turn


def test_a_deferred_message_holds_up_no_other_and_takes_its_place_when_it_runs(world):
    timed = world.send("MK-timed", at=later(world, 600))
    assert world.ask("MK-now")["reply"] == "seen: MK-now"
    world.advance(598)
    assert world.waiting_code(timed) == "at"
    world.advance(3)
    assert world.client.receipt(timed)["reply"] == "seen: MK-now MK-timed"
    assert [one["text"] for one in world.client.show("demo")["messages"]] == ["MK-now", "MK-timed"]
    assert [one["name"] for one in world.client.threads(search="MK-timed")] == ["demo"]


def test_a_message_with_both_waits_for_both(world):
    both = world.send("MK-b", "b", after=[world.hold("MK-a")], at=later(world, 60))
    world.model.release("gate")
    world.waits_on(both, "at")
    assert world.final(both)["reply"] == "seen: MK-a MK-b"


@pytest.mark.parametrize("end", ["fail", "cancel"])
def test_a_failure_ends_its_followers_at_once_and_none_runs(world, end):
    other, first = world.hold("MK-other", "other", gate="other"), world.hold("MK-a", "a")
    second = world.send("MK-b", "b", after=[other, first], at=later(world, 86400))
    third = world.send("MK-c", "c", after=[second])
    if end == "fail":
        world.configure("[turns]\ntime_limit = 1")
        world.client.continue_thread("a")
    else:
        world.client.cancel(first)
    why = world.final(first)["error"]["message"]
    for follower in (second, third):
        receipt = world.final(follower)
        assert (receipt["state"], receipt["error"]["code"]) == ("failed", "dependency_failed")
        assert receipt["error"]["message"].endswith(why)
    assert times_read(world, "MK-b") == times_read(world, "MK-c") == 0


def test_following_a_message_that_has_ended_acts_at_once(world):
    good, bad = world.ask("MK-a", "a")["id"], world.ask(FAILS, "b")["id"]
    assert world.client.send("a", "MK-c", after=[bad])["state"] == "failed"
    assert world.final(world.send("MK-d", "d", after=[good]))["reply"] == "seen: MK-a MK-d"
    assert refusal(world.send, "x", "e", after=["m-0000"]).code == "unknown_message"
    assert "e" not in {thread["name"] for thread in world.client.threads()}


def test_a_question_is_no_answer_so_the_follower_gets_the_answer_after_it(world):
    follower = world.send("MK-b", "b", after=[world.send(QUESTION, "a")])
    world.advance(60)
    assert "asked a question" in world.waits_on(follower, "after")["waiting_on"]["message"]
    world.send("[[say bcrypt it is]]", "a")
    world.final(follower)
    assert "bcrypt it is" in world.last.turn and "Which hash?" not in world.last.turn


def test_a_follower_of_a_childs_task_gets_the_childs_result(world):
    world.ask("Go\n" + child("[[hold gate]]" + child("[[say deep]]")))
    [task] = world.messages(children(world)[0]["id"], "task")
    follower = world.send("MK-b", "b", after=[task["id"]])
    world.model.release("gate")
    world.final(follower)
    assert "is complete, after 2 messages" in world.model_gets("MK-b").turn


def test_a_retry_follows_the_retry_of_what_failed(world):
    first = world.send("MK-a [[fail 404 1]]", "a")
    follower = world.send("MK-b", "b", after=[first])
    world.final(follower)
    assert f"{first}, which didn't succeed" in refusal(world.client.retry, follower).message
    world.model.script = ["fixed"]
    again = world.client.retry(first)["id"]
    receipt = world.final(world.client.retry(follower)["id"])
    assert (receipt["state"], receipt["after"], world.inbox()) == ("answered", [again], [])


@pytest.mark.parametrize("by", ["message", "thread", "stop"])
def test_a_deferred_message_can_be_cancelled(world, by):
    timed = world.send("MK-a", at=later(world, 60))
    assert refusal(world.client.delete, "demo").code == "thread_busy"
    if by == "stop":
        world.client.stop("demo", cancel_queued=True)
    else:
        world.client.cancel(timed) if by == "message" else world.client.cancel_turn("demo")
    world.advance(120)
    assert (world.client.receipt(timed)["state"], world.model.requests) == ("cancelled", [])


def test_a_message_that_fell_due_during_a_sleep_runs_once_on_waking(world, monkeypatch):
    timed = world.send("MK-a", at=later(world, 8 * 3600))
    # The wall clock moves on, and timers don't.
    monkeypatch.setattr("tests.simulation.loop.START", world.loop.unix_time() + 10 * 3600)
    world.advance(6)
    assert world.client.receipt(timed)["state"] == "answered"
    world.advance(9 * 3600)
    assert times_read(world, "MK-a") == 1


def test_a_timed_interrupt_stops_the_turn_that_is_running_then(world):
    running = world.hold("MK-a")
    stopper = world.client.send("demo", "MK-b", interrupt=True, at=later(world, 60))["id"]
    world.advance(50)
    assert world.client.receipt(running)["state"] == "delivered"
    world.model.script = ["stopped"]
    assert world.final(stopper)["state"] == "answered"
    assert world.final(running)["error"]["code"] == "interrupted"


def test_a_follower_runs_once_wherever_the_daemon_is_killed(world):
    for count in itertools.count(1, 3):
        first = world.hold(f"MK-a{count}x", f"a{count}", gate=f"g{count}")
        follower = world.send(f"MK-b{count}x", f"b{count}", after=[first])
        (daemon := world.daemon).statements_left = count
        world.model.release(f"g{count}")
        assert world.final(follower)["reply"] == f"seen: MK-a{count}x MK-b{count}x"
        assert times_read(world, f"MK-b{count}x") == 1
        if daemon.alive:
            break


def test_an_agent_wakes_itself_until_the_hop_limit(world):
    world.configure("[limits]\nhops = 3")
    world.model.prompter = lambda request: call("send", to="demo", text="MK-again", at="20m")
    world.ask("Poll")
    assert world.status() == "scheduled"
    world.advance(4 * 3600)
    shown = world.client.show("demo")
    assert [one["state"] for one in shown["messages"]] == ["answered"] * 4 + ["queued"]
    assert world.inbox() == [("limit", "demo")]


def test_a_wake_up_waits_at_the_cost_limit(world):
    world.configure("[limits]\ntree_usd = 0.005")
    world.ask(call("send", to="demo", text="MK-again", at="20m"))
    world.paused("cost_limit")
    assert len(world.model.requests) == 2


def test_a_child_that_will_wake_itself_gives_its_result_after_that(world):
    wake = call("send", to="kid", text="[[say the build is green]]", at="10m")
    world.ask("Go\n" + child(wake, name="kid"))
    world.advance(300)
    assert world.messages("demo", "result") == []
    assert results(world, 1)[0].endswith("the build is green")


def test_a_session_can_follow_only_what_it_sent(world):
    private = world.ask("MK-private", "other")["id"]
    world.ask(call("send", to="demo", text="x", after=[private]))
    assert "not_allowed" in world.last.tool_results[-1]


def test_a_session_that_has_lost_its_access_meanwhile_sends_nothing(world):
    world.ask("hello", "other")
    world.agent()
    world.ask(call("send", to="other", text="MK-late", at="1h"))
    world.client.remove_agent("bot")
    world.agent(access="read")
    late = world.client.show("other")["messages"][-1]["id"]
    assert world.final(late)["error"]["code"] == "not_allowed"


def test_a_wait_for_a_follower_of_ones_own_thread_is_refused(world):
    world.ask("hello", "other")
    world.hold("MK-a")
    session = world.client_in("demo")
    own = session.send("demo", "later")["id"]
    follower = session.send("other", "x", after=[own])["id"]
    assert refusal(session.wait, follower).code == "wait_cycle"


def test_deferred_messages_count_toward_the_queues_limit(world):
    world.configure("[threads]\nmax_queued = 1")
    world.send("MK-a", at=later(world, 60))
    assert refusal(world.send, "MK-b", at=later(world, 60)).code == "queue_full"


@pytest.mark.parametrize("way", ["dismiss", "archive"])
def test_a_follower_fails_if_the_question_that_it_waits_for_is_dropped(world, way):
    follower = world.send("MK-b", "b", after=[world.ask(QUESTION, "a")["id"]])
    getattr(world.client, way)("a")
    assert "dropped unanswered" in world.client.receipt(follower)["error"]["message"]


def test_a_follower_can_be_retried_after_the_answer_to_a_question_was(world):
    follower = world.send("MK-b", "b", after=[world.ask(QUESTION, "a")["id"]])
    world.advance(1)
    answer = world.ask("[[fail 404 1]]", "a")["id"]
    assert world.final(follower)["state"] == "failed"
    world.client.retry(answer)
    assert world.final(world.client.retry(follower)["id"])["state"] == "answered"


def test_a_sessions_follower_gets_no_reply_that_was_for_the_owner(world):
    world.ask("hello", "other")
    world.ask("hello")
    session = world.client_in("demo")
    follower = session.send("demo", "x", after=[session.send("other", QUESTION)["id"]])["id"]
    world.advance(1)
    world.ask("[[say SECRET]]", "other")
    assert world.final(follower)["error"]["code"] == "dependency_failed"
    assert "SECRET" not in world.turns("demo")[-1].inputs


def test_deferring_gives_no_right_to_steer(world):
    world.ask("hello")
    world.hold("MK-a", "other")
    world.send("MK-owner", "other")
    jumper = world.client_in("demo").send("other", "MK-jump", interrupt=True, at=later(world, 1))
    world.advance(5)
    world.model.release("gate")
    assert world.final(jumper["id"])["reply"] == "seen: MK-a MK-owner MK-jump"


def test_deferred_messages_neither_answer_a_childs_question_nor_hold_its_result(world):
    status = call("send", to="kid", text="Status?", at="5m")
    world.ask("Go\n" + child(QUESTION, name="kid") + status)
    [task] = world.messages("kid", "task")
    world.ask(call("send", to="kid", text="MK-next", after=[task["id"]]))
    world.advance(600)
    assert world.messages("demo", "result") == []
    world.ask(call("send", to="kid", text="[[say bcrypt it is]]"))
    assert "bcrypt it is" in results(world, 1)[0]
    world.model_gets("MK-next")


def test_a_follower_is_told_of_a_call_that_timed_out(world):
    first = world.send(tool("Bash", command="make test"), "a")
    world.final(world.send("MK-b", "b", after=[first]))
    assert 'in time: "Bash make test"' in world.last.turn


def test_what_a_cancelled_child_had_scheduled_never_runs(world):
    world.ask("hello", "other")
    timed = call("send", to="other", text="MK-late", at="1h")
    world.ask("Go\n" + child(timed, name="kid"))
    world.ask(call("cancel", id="kid"))
    world.advance(7200)
    assert times_read(world, ">\nMK-late") == 0


def test_a_follower_says_what_it_waits_for_wherever_the_daemon_dies_in_accepting_it(world):
    first = world.hold("MK-a")
    for count in itertools.count(1):
        (daemon := world.daemon).statements_left = count
        assert world.waits_on(world.send("MK-b", f"b{count}", after=[first]), "after")
        if daemon.alive:
            break
