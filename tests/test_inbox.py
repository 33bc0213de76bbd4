"""What comes into the inbox, and what takes it out."""

import json

import pytest

from integration.children import child, children, results
from integration.replies import subscription_limit
from integration.sandbox import call, tool
from integration.turn_kit import QUESTION
from tests.refusals import refusal
from threadline.core.models import Approval

MAKE, FAILS = tool("Bash", command="make"), "[[fail 404]]"


def only_item(world):
    [item] = world.client.inbox()
    assert world.client.inbox_count() == 1
    return item


def timed_out(world, text=MAKE):
    world.configure("[approvals]\ntimeout = 10")
    world.ask(text)
    return only_item(world)


def test_an_answer_is_no_item(world):
    world.ask("hello")
    assert (world.inbox(), world.client.inbox_count(), world.status()) == ([], 0, "done")
    world.client.show("demo", mark_read=True)
    assert world.client.threads(unread=True) == []
    world.send("unread")
    assert [thread["name"] for thread in world.client.threads(unread=True)] == ["demo"]


def test_an_approval_is_listed_whole_until_it_is_answered(world):
    world.waits_on(message := world.send(MAKE), "approval")
    item = only_item(world)
    assert (item["kind"], item["message"], world.status()) == ("approval", message, "needs you")
    assert item["remedy"] == f"threadline approve {item['id']}"
    assert item["approval"]["input"] == {"command": "make"}
    world.client.approve(item["id"])
    assert (world.inbox(), world.status()) == ([], "done")


def test_a_turns_question_is_listed_once_until_the_owner_writes(world):
    world.hold("MK-a")
    world.send("MK-b")
    world.send(QUESTION)
    world.model.release("gate")
    world.quiet()
    item = only_item(world)
    assert (item["kind"], item["text"], world.status()) == ("question", "Which hash?", "needs you")
    world.client.show("demo", mark_read=True)
    world.ask(call("send", to="demo", text="Not the answer", wait=True), "other")
    assert only_item(world) == item
    world.hold("bcrypt", gate="second")
    assert world.inbox() == []


@pytest.mark.parametrize("way", ["retry", "write", "dismiss", "archive", "delete"])
def test_a_failure_is_listed_until_it_is_dealt_with(world, way):
    failed = world.ask("[[fail 404 1]]")
    item = only_item(world)
    assert (item["kind"], item["text"]) == ("failed", failed["error"]["message"])
    assert (item["remedy"], world.status()) == (f"threadline retry {failed['id']}", "failed")
    world.advance(1)
    if way == "write":
        world.ask("Another way")
    else:
        getattr(world.client, way)(failed["id"] if way in ("retry", "dismiss") else "demo")
    assert world.inbox() == []


def test_a_message_that_was_queued_before_a_failure_does_not_hide_it(world):
    world.configure("[turns]\ntime_limit = 60")
    world.hold("MK-a")
    second = world.send("MK-b")
    world.model.script = ["fine"]
    assert world.final(second)["state"] == "answered"
    assert (world.inbox(), world.status()) == ([("failed", "demo")], "failed")


def test_an_item_outlasts_the_archiving_of_its_idle_thread(world):
    world.client.send(str(world.folder), FAILS)
    world.advance(8 * 86400)
    assert world.client.threads() == [] and only_item(world)["kind"] == "failed"


def test_what_goes_back_to_an_agent_is_not_the_owners(world):
    world.ask("hello", "other")
    world.ask("Go\n" + child(FAILS) + call("send", to="other", text=FAILS))
    results(world, 1)
    assert world.inbox() == []


def test_a_childs_question_is_listed_once_its_parent_has_left_it(world):
    world.model.prompter = lambda request: "[[hold lead]]" if " asks:" in request.turn else ""
    world.ask("Go\n" + child(QUESTION, name="kid"))
    world.model_gets(" asks:")
    assert (world.inbox(), world.status("kid")) == ([], "waiting")
    world.model.release("lead")
    assert world.until(world.inbox) == [("question", "kid")]
    world.client.send("kid", "bcrypt")
    assert "is complete" in results(world, 1)[0] and world.inbox() == []


@pytest.mark.parametrize(
    ("trouble", "kind"), [("cost", "limit"), ("usage", "limit"), ("login", "stuck")]
)
def test_a_pause_is_listed_while_it_lasts(world, trouble, kind):
    world.configure("[limits]\ntree_usd = 0.005" if trouble == "cost" else "")
    world.ask("hello")
    limit = subscription_limit(world.loop.unix_time() + 3600)
    world.model.outage = {"usage": limit, "login": 401}.get(trouble)
    message = world.send("more")
    item = only_item(world)
    assert (item["kind"], item["message"]) == (kind, message)
    assert (item["remedy"], world.status()) == ("threadline continue demo", "needs you")
    world.kill_daemon()
    assert only_item(world) == item
    world.model.outage = None
    world.client.continue_thread("demo")
    assert (world.final(message)["state"], world.inbox()) == ("answered", [])


def test_a_dismissed_pause_stays_out_and_the_thread_stays_paused(world):
    world.configure("[limits]\ntree_usd = 0.005")
    world.ask("hello")
    message = world.send("more")
    assert [item["kind"] for item in world.client.dismiss("DEMO")] == ["limit"]
    world.kill_daemon()
    world.client.threads()
    world.advance(600)
    assert (world.inbox(), world.waiting_code(message)) == ([], "cost_limit")
    assert refusal(world.client.dismiss, "demo").code == "unknown_item"


def test_a_call_that_timed_out_can_be_approved_for_one_use(world):
    item = timed_out(world)
    assert (item["kind"], world.status()) == ("denied", "needs you")
    world.model.prompter = lambda request: tool("Bash", command="make", description="Again") * 2
    follow_up = world.client.approve(item["id"])["granted_for"]
    assert world.client.approve(item["id"])["granted_for"] is None, "it has been used"
    world.waits_on(follow_up, "approval")
    assert world.machine.commands == ["make"] and world.inbox() == [("approval", "demo")]
    assert world.client.show("demo")["message_count"] == 2


@pytest.mark.parametrize("other", ["call", "turn"])
def test_a_late_approval_covers_no_other(world, other):
    item = timed_out(world)
    if other == "call":
        world.model.prompter = lambda request: tool("Bash", command="make deploy")
    follow_up = world.client.approve(item["id"])["granted_for"]
    world.waits_on(follow_up if other == "call" else world.send(MAKE), "approval")
    assert world.machine.commands == []


def test_a_call_that_is_asked_for_again_is_one_item_and_runs_once(world):
    world.configure("[approvals]\ntimeout = 10")
    message = world.send(MAKE * 2)
    first = only_item(world)
    world.advance(12)
    assert only_item(world)["kind"] == "approval"
    world.client.approve(first["id"])
    world.final(message)
    assert (world.machine.commands, world.inbox()) == (["make"], [])
    assert world.client.show("demo")["message_count"] == 1


def test_a_late_denial_settles_the_item_and_its_note_reaches_the_agent(world):
    item = timed_out(world)
    world.client.deny(item["id"], "Use ninja")
    assert refusal(world.client.approve, item["id"]).code == "already_settled"
    world.ask("next")
    assert "Use ninja" in world.last.turn and world.inbox() == []


def test_a_late_approval_cannot_widen_access_that_was_lowered(world):
    world.agent()
    item = timed_out(world)
    world.client.remove_agent("bot")
    world.agent(access="read")
    assert refusal(world.client.approve, item["id"]).code == "not_allowed"


def test_the_inbox_is_the_owners(world):
    world.ask(FAILS)
    session = world.client_in("demo")
    for request in (session.inbox, session.usage, lambda: session.dismiss("demo")):
        assert refusal(request).code == "owner_only"


def test_the_notify_command_is_given_the_item(world):
    log = world.root / "log"
    command = f'{{ echo "$THREADLINE_EVENT|$THREADLINE_KIND|$THREADLINE_REMEDY"; cat; }} >> {log}'
    world.configure(f"[approvals]\ntimeout = 10\n[notify]\ncommand = '{command}'")
    for name, text in {"a": QUESTION, "b": FAILS, "c": MAKE}.items():
        world.ask(text, name)
    world.advance(60)
    lines, items = log.read_text().splitlines(), world.client.inbox()
    assert lines[::2] == [
        "answered|question|threadline send a ANSWER",
        f"failed|failed|{items[1]['remedy']}",
        f"approval|approval|{items[2]['remedy']}",
        f"denied|denied|{items[2]['remedy']}",
        "answered||",
    ]
    assert [json.loads(lines[at])["item"] for at in (1, 3, 7)] == items


def test_a_lead_waits_while_its_child_works(world):
    world.ask("Go\n" + child("[[hold gate]]"))
    assert (world.status(), children(world)[0]["status"]) == ("waiting", "working")
    world.model.release("gate")
    results(world, 1)
    assert (world.status(), children(world)[0]["status"]) == ("done", "done")


def test_retrying_one_failure_leaves_the_threads_others(world):
    first = world.ask("[[fail 404 1]]")["id"]
    follower = world.send("MK-b", after=[first])
    world.advance(1)
    world.final(world.client.retry(first)["id"])
    assert only_item(world)["message"] == follower


def test_each_turns_question_is_listed(world):
    world.hold(QUESTION)
    world.client.send("demo", QUESTION, schema={})
    world.model.release("gate")
    assert world.until(lambda: world.inbox()[1:]) == [("question", "demo")]


def test_neither_a_late_approval_nor_a_timed_message_answers_a_question(world):
    world.configure("[approvals]\ntimeout = 10")
    asked = world.ask(MAKE + QUESTION)["id"]
    follower = world.send("MK-b", "b", after=[asked])
    world.advance(1)
    world.client.approve(world.client.inbox()[0]["id"])
    world.final(world.send("Later", at=world.loop.unix_time() + 60))
    assert (world.inbox(), world.waiting_code(follower)) == ([("question", "demo")], "after")


def test_a_running_turn_that_repeats_a_call_uses_its_late_approval_and_nothing_runs_twice(world):
    world.configure("[approvals]\ntimeout = 10")
    message = world.send("Go\n" + MAKE + child("[[hold gate]]", wait=True) + MAKE)
    world.waits_on(message, "child")
    follow_up = world.client.approve(only_item(world)["id"])["granted_for"]
    world.model.release("gate")
    assert [world.final(one)["state"] for one in (message, follow_up)] == ["answered", "cancelled"]
    assert (world.machine.commands, world.inbox()) == (["make"], [])


@pytest.mark.parametrize(("name", "same"), [("Bash", True), ("mcp__issues__update", False)])
def test_only_a_shell_commands_description_may_differ(name, same):
    calls = ({"command": "x", "description": words} for words in ("Fix a typo", "Anything"))
    first, second = (Approval.model_construct(tool=name, input=call) for call in calls)
    assert first.is_same_call(second) == same


def test_a_leads_deferred_message_hides_no_question_of_its_child(world):
    notices = world.notices()
    world.ask("hello", "other")
    world.ask("Go\n" + child(QUESTION, name="kid") + call("send", to="other", text="x", at="3d"))
    assert world.until(world.inbox) == [("question", "kid")]
    world.ask("[[say forty two]]")
    world.advance(60)
    assert [text for kind, text in notices() if kind != "answered"] == ["kid question: Which hash?"]
    assert notices()[-1] == ("answered", "demo answered: forty two")
