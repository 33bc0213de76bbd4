"""Recovering what an audit holds, and who may."""

import json
import re

from integration.auditing import ON, begin, trail
from integration.relays import Relay, pair
from integration.reviewing import idle_thread
from integration.sandbox import call


def test_recover_gives_the_last_actions_the_trail_the_index_or_the_corrections(world):
    first = begin(world, "First task")
    world.client.correct("demo", "Use tabs")
    world.client.end_audit("demo")
    assert world.json("audit", "correct", "demo", "x")["error"]["code"] == "unknown_audit"
    second = world.client.start_audit("demo", "Second task")
    for word in ("MK-a", "MK-b"):
        world.ask(f"{word} [[say ok]]")

    def recover(*arguments):
        return world.cli("audit", "recover", "demo", *arguments).stdout

    assert world.client.recover("demo")["records"] == trail(second)[-3:]
    assert "Second task" in recover() and "MK-b" in recover() and "MK-a" not in recover()
    assert "MK-a" in recover("FULL")
    assert "Use tabs" in recover(first["id"]) and "MK-b" not in recover(first["id"])
    assert re.findall(r"adhoc\w+", recover("--level", "0")) == [second["id"], first["id"]]
    assert recover("--level", "2") == '- "Use tabs" (owner)\n'
    world.ask("hello", "fresh")
    assert world.client.recover("fresh", level=2)["text"] == '- "Use tabs" (owner)'
    assert "Did you mean full?" in world.cli("audit", "recover", "demo", "ful").stderr


def test_an_agent_recovers_by_tool_and_unasked_when_its_transcript_is_lost(world):
    world.configure(ON)
    world.ask("hello")
    world.client.start_audit("demo", "Fix the timeout")
    world.ask("MK-a")
    world.ask(call("audit_recover"))
    assert "Fix the timeout" in world.last.tool_results[-1]
    world.ask("MK-b")
    assert "Its last actions" not in world.last.inputs
    world.client.stop("demo")
    world.transcript().unlink()
    assert world.ask("MK-c")["history_rebuilt"]
    assert "Its last actions" in world.model_gets("MK-c").turn


def test_a_session_reads_no_trail_that_is_above_its_access_or_not_its_peers(world, bob):
    world.configure(ON)
    idle_thread(world)
    private = world.client.start_audit("demo", "PRIVATE task")["id"]
    world.agent("headless", name="reader", access="read")
    world.ask("hello", "low")
    world.client.start_audit("low", "Look")
    world.ask(call("audit_recover", what=private), "low")
    assert "unknown_audit" in world.last.tool_results[-1]
    pair(world, bob, Relay(world).url, access="full")
    bob.ask("hello")
    [theirs] = [one["id"] for one in world.client.threads() if one["peer"]]
    world.client.start_audit(theirs, "Watch bob")
    bob.ask(call("audit_recover", what=private) + call("audit_recover", level=0))
    assert "Watch bob" in world.last.tool_results[-1]
    assert "PRIVATE" not in json.dumps(world.last.body)
