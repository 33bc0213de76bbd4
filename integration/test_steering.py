"""Messages that join or interrupt a running turn, judged by what the model is sent."""

import pytest

from integration.a2a_kit import Holder, serve, state
from integration.children import child, children, results
from integration.relays import Relay, pair
from integration.sandbox import call, hooks, tool, until
from integration.turn_kit import Shell, story, until_queued_by_claude

STEERABLE = ["headless", "inbox", "codex"]


def steer(world, text, thread="demo", how="now"):
    return world.client.send(thread, text, **{how: True})["id"]


@pytest.mark.parametrize("killed", ["never", "before", "during", "after"])
@pytest.mark.parametrize("kind", STEERABLE)
def test_a_correction_arrives_once_between_two_tool_calls(world, kind, killed):
    shell = Shell(world, kind)
    first = world.send(f"MK-a {shell.blocked('one')}{shell.blocked('two')}")
    shell.began("one")
    until(lambda: world.client.steps("demo"), "the agent to report the call")
    later = world.send("MK-later")
    if killed == "before":
        world.kill_daemon()
    correction = steer(world, "MK-fix")
    if killed == "during":
        world.kill_daemon()  # About as the agent is given the message.
    until(lambda: world.client.receipt(correction)["state"] != "queued")
    if kind != "codex":
        until_queued_by_claude(world, "MK-fix")
    if killed == "during":
        world.kill_daemon()  # With the message at the agent, and a new daemon to offer it again.
        world.client.start_daemon()
    assert kind == "codex" or world.client.receipt(correction)["state"] == "sent"
    shell.release("one")
    shell.began("two")
    world.reaches(correction, "delivered")
    if killed == "after":
        world.kill_daemon()
        world.client.start_daemon()
    shell.release("two")
    one, two, three = map(world.final, (first, correction, later))
    assert story(world.last, "MK-a", "MK-fix", "MK-later") == [
        "MK-a",
        "tool",
        "MK-fix",
        "tool",
        "MK-later",
    ]
    assert (one["state"], one["joined"], two["state"], two["joined"]) == (
        "answered",
        False,
        "answered",
        True,
    )
    assert (one["reply"], one["turn"]) == (two["reply"], two["turn"]) and three["turn"] != one[
        "turn"
    ]
    kinds = [step["kind"] for step in world.client.steps("demo", message=correction)]
    assert kinds == ["tool", "message", "tool", "text"]


@pytest.mark.parametrize("taken", [False, True])
@pytest.mark.parametrize("kind", STEERABLE)
def test_a_correction_is_given_once_through_the_agents_death(world, kind, taken):
    shell = Shell(world, kind)
    first = world.send(f"MK-a {shell.blocked('one')}{shell.blocked('two')}")
    shell.began("one")
    correction = steer(world, "MK-fix")
    until(lambda: world.client.receipt(correction)["state"] != "queued")
    if taken:
        if kind != "codex":
            until_queued_by_claude(world, "MK-fix")
        shell.release("one")
        shell.began("two")
    world.kill(world.session()["pid"])
    shell.release("one")
    shell.release("two")
    assert {world.final(one)["state"] for one in (first, correction)} == {"answered"}
    assert [word for word in story(world.last, "MK-a", "MK-fix") if word != "tool"] == [
        "MK-a",
        "MK-fix",
    ]


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_a_correction_that_comes_too_late_goes_in_next_and_once(world, kind):
    world.agent(kind)
    first, later = world.hold("MK-a"), world.send("MK-later")
    correction = steer(world, "MK-fix")
    assert world.waits_on(correction, "boundary")["state"] == "sent"
    world.model.release("gate")
    one, two, three = map(world.final, (first, correction, later))
    assert (one["reply"], two["reply"], two["joined"]) == ("seen: MK-a", "seen: MK-a MK-fix", False)
    assert three["reply"] == "seen: MK-a MK-fix MK-later"
    assert len({one["turn"], two["turn"], three["turn"]}) == 3


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_a_correction_that_is_cancelled_in_time_never_arrives(world, kind):
    shell = Shell(world, kind)
    first = world.send(f"MK-a {shell.blocked('one')}")
    shell.began("one")
    world.waits_on(correction := steer(world, "MK-fix"), "boundary")
    assert world.client.cancel(correction)["state"] == "cancelled"
    shell.release("one")
    assert world.final(first)["state"] == "answered"
    assert world.ask("MK-b")["state"] == "answered"
    assert story(world.last, "MK-fix") == ["tool"]


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_a_hook_that_keeps_a_correction_out_fails_only_that_message(world, kind):
    shell = Shell(world, kind)
    refuse = "if grep -q MK-fix; then echo no fixes >&2; exit 2; fi"
    world.claude_settings(permissions={"allow": ["Bash"]}, hooks=hooks(UserPromptSubmit=refuse))
    first = world.send(f"MK-a {shell.blocked('one')}")
    shell.began("one")
    world.waits_on(correction := steer(world, "MK-fix"), "boundary")
    until_queued_by_claude(world, "MK-fix")
    shell.release("one")
    assert world.final(first)["state"] == "answered"
    error = world.final(correction)["error"]
    assert error["code"] == "blocked" and "no fixes" in error["message"]


@pytest.mark.parametrize("kind", ["paste", "command"])
def test_where_no_message_can_join_it_waits_and_says_so(world, kind):
    world.agent(kind)
    first, later = world.hold("MK-a"), world.send("MK-later")
    correction = steer(world, "MK-fix")
    assert world.waits_on(correction, "no_steering")["state"] == "queued"
    world.model.release("gate")
    assert world.final(first)["reply"] == "seen: MK-a"
    assert world.final(later)["reply"] == "seen: MK-a MK-fix MK-later"
    assert not world.final(correction)["joined"]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("kind", [*STEERABLE, "paste", "command"])
def test_an_interrupt_stops_the_turn_and_goes_in_ahead_of_the_queue(world, kind, killed):
    world.agent(kind)
    first, pid = world.hold("MK-a"), world.session()["pid"]
    world.model.prompter = lambda request: "[[hold open]]"  # The first message's gate stays shut.
    world.model.release("open")
    later = world.send("MK-later")
    correction = steer(world, "MK-fix", how="interrupt")
    if killed:
        world.kill_daemon()
    assert world.final(first)["error"]["code"] == "interrupted"
    assert [world.final(one)["state"] for one in (correction, later)] == ["answered"] * 2
    assert world.last.markers[-2:] == ["MK-fix", "MK-later"]
    assert len(world.last.markers) == len(set(world.last.markers))
    assert world.session()["pid"] == pid


def test_an_interrupted_child_keeps_its_task_and_its_parent_gets_the_corrected_result(world):
    shell = Shell(world, "headless")
    world.ask("Go\n" + child(f"MK-task {shell.blocked('one')}"))
    shell.began("one")
    [started] = children(world)
    correction = steer(world, "MK-fix", started["id"], "interrupt")
    [result] = results(world, 1)
    assert "is complete" in result and "seen: MK-task MK-fix" in result
    assert world.final(correction)["reply"] == "seen: MK-task MK-fix"


def test_a_parent_steers_a_turn_that_the_owner_began_in_its_child(world):
    shell = Shell(world, "headless")
    world.ask("Hello")
    first = world.client.branch("demo", f"MK-task {shell.blocked('one')}")["id"]
    shell.began("one")
    [started] = children(world)
    world.ask(call("send", to=started["id"], text="MK-fix", steer="now"))
    assert "not_allowed" not in world.last.tool_results[-1]
    until_queued_by_claude(world, "MK-fix", started["session"]["id"])
    shell.release("one")
    assert world.final(first)["reply"] == "seen: MK-task MK-fix"
    assert [one["joined"] for one in children(world)[0]["messages"]] == [False, True]


def test_cancel_takes_a_thread_and_leaves_its_queue(world):
    world.agent("command")
    first, later = world.hold("MK-a"), world.send("MK-later [[hold other]]")
    assert (shown := world.json("cancel", "demo"))["id"] == first and shown["state"] == "cancelled"
    world.model.release("other")
    assert world.final(later)["state"] == "answered"
    assert world.json("cancel", "demo")["error"]["code"] == "no_turn"
    assert world.json("cancel", "dmeo")["error"]["code"] == "unknown_message"


def test_a_session_cannot_steer_the_owners_turn(world):
    world.agent("headless")
    world.hold("MK-a")
    world.ask(call("send", to="demo", text="MK-fix", steer="interrupt"), "other")
    assert "not_allowed" in world.last.tool_results[-1]
    assert [one["state"] for one in world.client.show("demo")["messages"]] == ["delivered"]


def test_a_peer_steers_its_own_turn_and_gets_nothing_of_one_that_the_owner_steers(world, bob):
    pair(world, bob, Relay(world).url, access="edit")
    write = tool("Write", file_path=str(world.folder / "new.txt"), content="x")
    first = bob.send(f"MK-a [[hold one]]{write}")
    bob.reaches(first, "delivered")
    [theirs] = world.client.threads()
    correction = steer(bob, "MK-fix")
    until(lambda: world.client.show(theirs["id"])["messages"][-1]["state"] == "sent")
    until_queued_by_claude(world, "MK-fix")
    world.model.release("one")
    one, two = bob.final(first), bob.final(correction)
    assert (
        two["joined"]
        and one["reply"] == two["reply"]
        and story(world.last, "MK-fix") == ["tool", "MK-fix"]
    )

    second = bob.send(f"MK-b [[hold two]]{write.replace('new.txt', 'more.txt')}")
    bob.reaches(second, "delivered")
    world.waits_on(private := steer(world, "MK-private", theirs["id"]), "boundary")
    until_queued_by_claude(world, "MK-private")
    world.model.release("two")
    assert world.final(private)["joined"] and "MK-private" in world.last.inputs
    shut_out = bob.final(second)
    assert (shut_out["error"]["code"], shut_out["reply"], shut_out["changes"]) == (
        "taken_over",
        None,
        None,
    )

    world.client.send(theirs["id"], "MK-mine [[hold three]]")
    world.model_gets("MK-mine")
    assert bob.final(steer(bob, "MK-c", how="interrupt"))["error"]["code"] == "not_allowed"


def test_an_a2a_client_gets_nothing_of_a_turn_that_the_owner_steers(world):
    shell = Shell(world, "headless")
    serve(world)
    client = Holder(world)
    task = client.start(shell.blocked("one"))
    shell.began("one")
    world.waits_on(
        private := steer(world, "[[say MK-private]]", world.client.threads()[0]["id"]), "boundary"
    )
    until_queued_by_claude(world, "MK-private")
    shell.release("one")
    assert world.final(private)["reply"] == "MK-private"
    ended = client.call("GetTask", id=task["id"])
    assert (state(ended), ended["artifacts"]) == ("FAILED", []) and "MK-private" not in str(ended)


def test_a_program_that_dies_goes_on_with_its_own_message_before_one_that_waits(world):
    world.agent("command")
    first = world.hold("MK-a")
    world.waits_on(correction := steer(world, "MK-fix"), "no_steering")
    world.kill(world.session()["pid"])
    world.model.release("gate")
    one, two = world.final(first), world.final(correction)
    assert (one["reply"], two["joined"]) == ("seen: MK-a", False) and one["turn"] != two["turn"]


def test_cancel_goes_on_past_a_word_that_names_nothing(world):
    message = world.hold("MK-a")
    done = world.cli("cancel", "nope", message)
    assert done.returncode and "nope" in done.stderr
    assert world.final(message)["state"] == "cancelled"
