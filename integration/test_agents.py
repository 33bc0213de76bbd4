"""One agent asks another: by tool, or from its shell."""

import json
import socket
import urllib.error
import urllib.request

import pytest

from integration import codex
from integration.sandbox import THREADLINE, call, tool, until
from integration.world import script


@pytest.fixture
def b(world):
    """A thread to ask. Other threads still get claude."""
    world.agent("command", name="helper")
    world.ask("MK-b", "b")
    world.default = None


def test_every_session_has_a_few_short_tools_and_an_answer_that_they_gave_comes_once(world, kind):
    # A pasted-into session has less than full access, which a command agent can't be held to.
    world.agent("headless" if kind == "paste" else "command", name="api")
    world.default = "bot"
    ask = call("send", to="api", text="[[say MK-answer]]", wait=True)
    world.ask(call("list_agents") + call("read_thread") + ask)
    ours = [one for one in world.last.body["tools"] if one["name"].startswith("mcp__threadline")]
    texts = [(one["name"], one["description"], one["input_schema"]) for one in ours]
    assert len(ours) == (6 if kind == "paste" else 7) and len(json.dumps(texts)) < 2550
    listed, read, answer = world.last.tool_results
    assert f"agent api: {world.folder}" in listed and "You are thread demo" in read
    assert "MK-answer" in answer
    world.ask("later")
    assert "MK-answer" not in world.last.inputs.replace("say MK-answer", "")
    assert world.client.show("demo")["message_count"] == 2


def test_a_restart_that_cuts_a_wait_short_turns_the_answer_into_a_message(world, b):
    message = world.send(call("send", to="b", text="[[hold gate]][[say late]]", wait=True), "a")
    world.waits_on(message, "answer")
    world.kill_daemon()
    assert world.final(message)["state"] == "answered"
    world.model.release("gate")
    world.model_gets(">\nlate\n<")
    world.ask(call("list_agents"), "a")
    assert "thread b" in world.last.tool_results[-1], "its tools work with the new daemon"


def shell(world, *commands):
    world.agent("headless", name="sh", args=["--allowedTools", "Bash"])
    world.ask("Go\n" + "".join(tool("Bash", command=f"{one} 2>&1; true") for one in commands), "a")
    return world.turns("a")[-1].tool_results[-len(commands) :]


def test_a_send_from_a_sessions_shell_is_that_sessions(world, b):
    (waited,) = shell(world, "threadline send b '[[say MK-one]]' --wait")
    assert "MK-one" in waited and world.messages("b", "request")[-1]["sender_name"] == "a"
    shell(world, "threadline send b MK-note --no-reply", "threadline send b '[[say MK-two]]'")
    world.quiet()
    assert [answer["text"] for answer in world.messages("a", "answer")] == ["MK-two"]


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_an_answer_that_a_command_kept_from_the_model_still_comes_as_a_message(world, b, harness):
    if harness == "codex":
        world.agent("codex", args=["-c", "sandbox_mode=danger-full-access"])
    else:
        world.agent("headless", args=["--allowedTools", "Bash"])
    long = "\n".join(f"line {number} of many" for number in range(9000))
    cases = {"shown": "", "json": "--json", "hidden": ">/dev/null", "cut": "| head -1", "long": ""}
    text = "Go\n"
    for name, rest in cases.items():
        answer = f"{name} é\n{long if name == 'long' else 'the end'}"
        (world.folder / name).write_text(script({"type": "answer", "text": answer}))
        command = f"threadline send b -f {name} --wait {rest}"
        on_codex = codex.run(command, yield_time_ms=30_000)
        text += on_codex if harness == "codex" else tool("Bash", command=command)
    world.ask(text, "a")
    world.quiet()
    answers = world.messages("a", "answer")
    assert [m["text"].split()[0] for m in answers] == ["hidden", "cut", "long"]
    assert long in world.turns("a")[-1].inputs


def test_a_session_that_opens_after_access_was_lowered_has_the_lower_access(world):
    world.agent("headless")
    held = world.hold("MK-a")
    before = world.client.show("demo")["updated_at"]
    with world.start(THREADLINE, "attach", "demo", "--detach") as attach:
        until(lambda: world.client.show("demo")["updated_at"] != before, "attach to be pending")
        world.client.remove_agent("bot")
        world.agent("headless", access="read")
        assert attach.wait(90) == 0
    world.model.release("gate")
    world.final(held)
    world.ask("MK-b")
    assert world.session()["interactive"]
    assert not {"Bash", "Write"} & {one["name"] for one in world.last.body["tools"]}


def test_a_session_cannot_use_what_is_the_owners_or_another_threads(world, b):
    refused = {
        "threadline send . x": "owner_only",
        "threadline daemon stop": "owner_only",
        "threadline watch": "owner_only",
        "threadline approve a-12345": "owner_only",
        "env -u THREADLINE_LAUNCH threadline approve a-12345": "owner_only",
        "threadline show b": "not_allowed",
    }
    *errors, listed = shell(world, *(f"{c} --json" for c in [*refused, "threadline threads"]))
    assert [json.loads(error)["error"]["code"] for error in errors] == list(refused.values())
    assert [thread["name"] for thread in json.loads(listed)] == ["a"]


def test_a_session_cannot_raise_its_access_by_asking_or_by_a_retry(world, b):
    world.agent("headless")
    world.ask(call("send", to="b", text="MK-allowed", wait=True), "a")
    world.client.remove_agent("bot")
    world.agent("headless", access="read")
    world.ask(call("send", to="b", text="MK-refused"), "a")
    assert "not_allowed" in world.last.tool_results[-1]
    allowed = world.messages("b", "request")[-1]
    assert allowed["text"] == "MK-allowed"
    assert world.json("retry", allowed["id"])["error"]["code"] == "not_allowed"


def test_a_token_opens_one_sessions_tools_and_ends_with_its_process(world):
    world.ask("MK-b", "b")
    server = json.loads(next(world.home.glob("run/*/mcp.json")).read_text())["mcpServers"]
    url, headers = server["threadline"]["url"], server["threadline"]["headers"]
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read_thread"}}
    usual = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def post(more):
        request = urllib.request.Request(url, json.dumps(body).encode(), usual | more)
        try:
            return urllib.request.urlopen(request).read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code

    assert "You are thread b" in post(headers)
    assert post({}) == post({"Authorization": "Bearer x"}) == 403
    world.client.stop("b")
    assert post(headers) == 403


def test_a_warm_session_gets_its_tools_back_when_the_port_was_taken(world):
    world.ask("MK-b", "b")
    world.client.stop_daemon()
    with socket.create_server(("127.0.0.1", int((world.home / "port").read_text()))):
        world.ask(call("read_thread"), "b")
    assert "You are thread b" in world.last.tool_results[-1]


def test_a_wait_ends_at_its_limit_and_the_answer_is_held_at_the_hop_limit(world, b):
    world.configure("[limits]\nhops = 1\nwait = 0.1")
    world.ask(call("send", to="b", text="[[hold gate]]", wait=True, timeout=1e9), "a")
    assert "will come as a message" in world.turns("a")[-1].tool_results[-1]
    world.model.release("gate")
    assert [thread["name"] for thread in world.paused("hop_limit")] == ["a"]


def test_at_a_cost_limit_a_thread_pauses_until_it_is_given_more(world):
    each = world.ask("first")["cost"]["usd"]
    for limit, whose in [("tree_usd", "Its tree"), ("day_usd", "Today")]:
        spent = world.client.show("demo")["cost"]["usd"]
        world.configure(f"[limits]\n{limit} = {each / 2}")
        message = world.send("more")
        assert limit in world.waits_on(message, "cost_limit")["waiting_on"]["message"]
        said = world.cli("continue", "demo", "--budget", "1").stdout
        assert said == f"Thread demo goes on. {whose} may now cost ${1 + spent:.2f} in all.\n"
        assert world.final(message)["state"] == "answered"
    assert world.cli("continue", "demo").stdout == "Thread demo wasn't paused.\n"


def test_tokens_are_counted_where_no_price_is_reported(world):
    world.configure("[limits]\ntree_usd = 0.1\nusd_per_million_tokens = 1000")
    world.agent("inbox")
    assert world.ask("100 tokens in and 10 out")["cost"]["usd"] is None
    assert "$0.15 (estimated)" in world.cli("usage").stdout
    assert "$0.15" in world.waits_on(world.send("more"), "cost_limit")["waiting_on"]["message"]
