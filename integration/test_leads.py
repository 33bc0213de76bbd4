"""A lead's tools on the real claude, and what they refuse."""

import httpx

from integration.a2a_kit import Holder, serve
from integration.children import child, children, results
from integration.landing_kit import writes
from integration.relays import Relay, pair
from integration.reviewing import repository
from integration.sandbox import call, until
from integration.world import script


def test_a_lead_starts_a_child_in_another_repository_and_reads_steers_and_ends_it(world):
    (other := world.root / "other").mkdir()
    world.git("init", "-q", cwd=other)
    world.cli("agent", "add", "docs", str(other), "--about", "Writes the manual")
    task = writes(other / "guide.md", "MK-guide\n")
    start = child(task, agent="docs", name="guide", model="haiku", check="test -s guide.md")
    world.ask("Go\n" + call("list_agents") + start + child("[[hold gate]]", name="slow"))
    assert "Writes the manual" in world.turns("demo")[1].tool_results[0]
    assert "passed" in results(world, 1)[0]
    asked = world.turns("guide")[0]
    assert "haiku" in asked.body["model"] and "use AskUserQuestion" in asked.turn

    world.model_gets("Task\n[[hold gate]]")
    steer = call("send", to="slow", text="MK-steer [[hold gate]]", steer="interrupt", no_reply=True)
    world.ask(call("read_thread", thread="guide", diff=True) + steer)
    assert "+MK-guide" in world.turns("demo")[-1].tool_results[-2]
    until(lambda: "MK-steer" in world.turns("slow")[-1].turn, "the child to be steered")
    world.ask(call("cancel", id="slow") + call("read_thread", thread="nobody"))
    assert "not_allowed" in world.turns("demo")[-1].tool_results[-1]
    assert [kid["status"] for kid in children(world)] == ["done", "abandoned"]
    mine = world.json("branch", "demo", "hello", "--agent", "docs", "--wait")["thread"]
    assert world.client.show(mine)["folder"] == str(other)


def test_a_card_has_the_agents_description_only_if_the_owner_chooses(world):
    world.agent("command", about="Knows the payments API")
    serve(world)
    Holder(world)
    for setting, shown in (("", False), ("publish_about = true", True)):
        card = httpx.get(serve(world, setting) + "/.well-known/agent-card.json")
        assert ("Knows the payments API" in card.text) == shown


def test_a_peers_lead_can_neither_merge_into_the_owners_checkout_nor_give_a_check(world, bob):
    repository(world)
    pair(world, bob, Relay(world).url, access="full", worktree=True)
    planting = child(writes("planted.py", "x"), agent="api", wait=True)
    bob.ask("Go\n" + child("x", check="true") + planting)
    assert "not_allowed" in world.last.tool_results[0]
    [kid] = (one for one in world.client.threads(archived=True) if one["parent"])
    bob.ask(call("merge", child=kid["id"]))
    assert "not_allowed" in world.last.tool_results[-1]
    assert not (world.folder / "planted.py").exists()


def test_a_leads_tools_give_it_no_more_than_it_has(world):
    world.claude_settings(permissions={"deny": ["Bash(touch *)"]})
    world.agent("command", name="other")
    private = world.ask("MK-private", "private")["id"]
    world.agent("headless")
    world.ask("hello")
    theirs = world.final(world.client.branch("demo", "hello")["id"])["thread"]
    for attempt in (
        child("x", check="true && touch ran"),
        call("merge", child=theirs, check="touch ran"),
        call("send", to="demo", text="x", after=[private]),
        call("read_thread", thread="private"),
        call("cancel", id=theirs),
    ):
        world.ask(attempt)
        assert "not_allowed" in world.turns("demo")[-1].tool_results[-1], attempt


def test_a_session_neither_reads_nor_cancels_what_the_owner_has_added(world):
    world.agent("command", name="helper")
    asks = script({"type": "confirm"}, {"type": "ask", "text": "Which?"})
    world.agent("headless")
    world.ask("Go\n" + child("[[hold gate]]", name="kid"))
    world.client.send("kid", "And this")
    world.ask(call("cancel", id="kid"))
    assert "not_allowed" in world.turns("demo")[-1].tool_results[-1]

    world.client.send("helper", "hello", thread="private")
    world.ask(call("send", to="private", text=asks, wait=True))
    asked = world.messages("private", "request")[-1]["id"]
    world.ask(call("send", to="demo", text="x", after=[asked]))
    world.client.send("private", "[[say SECRET]]")
    assert world.final(world.messages("demo", "notice")[0]["id"])["state"] == "failed"


def test_a_codex_child_asks_its_parent_as_it_was_told(world):
    world.agent("codex", name="coder")
    world.agent("headless")
    asks = call("send", to="demo", text="[[say MK-bcrypt]]")
    world.ask("Go\n" + child(asks, agent="coder", wait=True))
    assert "MK-bcrypt" in results(world, 1)[0]
    assert 'use send with to="demo"' in world.model_gets("To ask it something").turn
