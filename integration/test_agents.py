"""One agent asks another: by tool, or from its shell."""

import json
import re
import socket
import urllib.error
import urllib.request

import pytest

from integration import codex
from integration.sandbox import THREADLINE, call, tool, until
from integration.world import script


def turns(world, thread):
    session = world.session(thread)["id"]
    return [request for request in world.model.requests if request.session == session]


def quiet(world):
    until(lambda: {t["activity"] for t in world.client.threads()} <= {"idle", "stopped"}, "quiet")


@pytest.fixture
def b(world):
    world.ask("MK-b", "b")


def test_every_session_has_the_tools_and_they_are_few_and_short(world, kind):
    world.agent("headless", name="api")
    world.default = "bot"
    world.ask(call("list_agents") + call("read_thread"))
    ours = [one for one in world.last.body["tools"] if one["name"].startswith("mcp__threadline")]
    assert len(ours) == 5 and len(json.dumps(ours)) < 2000
    listed, read = world.last.tool_results
    assert f"agent api: {world.folder}" in listed and "You are thread demo" in read


def test_a_asks_b_and_exits_and_the_answer_resumes_it(world, b):
    world.ask(call("send", to="b", text="[[hold gate]][[say MK-answer]]"), "a")
    assert "will come as a message" in turns(world, "a")[-1].tool_results[-1]
    world.client.stop("a")
    world.kill_daemon()
    world.model.release("gate")
    world.client.start_daemon()
    quiet(world)
    question, answer = (world.client.show(thread)["messages"][-1] for thread in "ba")
    assert (answer["route"], answer["in_reply_to"]) == ("resume", question["id"])
    assert 'from="thread a"' in turns(world, "b")[-1].turn
    expected = rf'from="thread b" .* kind="answer" re="{question["id"]}">\nMK-answer\n'
    assert re.search(expected, turns(world, "a")[-1].turn)
    assert len(turns(world, "b")) == 2, "an answer wants no answer"


def test_an_answer_that_was_waited_for_does_not_come_twice(world, b, kind):
    world.agent("headless", name="helper")
    world.default = "bot"
    world.ask(call("send", to="helper", text="[[say MK-answer]]", wait=True))
    assert "MK-answer" in world.last.tool_results[-1]
    world.ask("later")
    assert "MK-answer" not in world.last.inputs.replace("say MK-answer", "")
    assert world.client.show("demo")["message_count"] == 2


def test_an_answer_still_comes_after_a_wait_that_timed_out(world, b):
    world.ask(call("send", to="b", text="[[hold gate]][[say late]]", wait=True, timeout=0.1), "a")
    world.model.release("gate")
    assert 'kind="answer"' in world.model_gets(">\nlate\n<").turn


def test_a_restart_that_cuts_a_wait_short_turns_the_answer_into_a_message(world, b):
    message = world.send(call("send", to="b", text="[[hold gate]][[say late]]", wait=True), "a")
    world.waits_on(message, "answer")
    world.kill_daemon()
    assert world.final(message)["state"] == "answered"
    world.model.release("gate")
    world.model_gets(">\nlate\n<")
    world.ask(call("list_agents"), "a")
    assert "thread b" in world.last.tool_results[-1], "its tools work with the new daemon"


def test_check_gives_the_answer_and_a_failure_comes_back_too(world, b):
    world.ask(call("send", to="b", text="[[fail 400]]"), "a")
    assert "scripted 400" in world.model_gets("No answer (failed)").turn
    asked = world.client.show("b")["messages"][-1]["id"]
    world.ask(call("check", message=asked), "a")
    assert "scripted 400" in turns(world, "a")[-1].tool_results[-1]


def test_a_notice_wakes_its_target_and_nothing_comes_back(world, b):
    world.ask(call("send", to="b", text="MK-note", no_reply=True), "a")
    world.model_gets('kind="notice"')
    quiet(world)
    assert world.client.show("a")["message_count"] == 1


def shell(world, *commands):
    world.agent("headless", name="sh", args=["--allowedTools", "Bash"])
    world.ask("Go\n" + "".join(tool("Bash", command=f"{one} 2>&1; true") for one in commands), "a")
    return turns(world, "a")[-1].tool_results[-len(commands) :]


def test_a_send_from_a_sessions_shell_is_that_sessions(world, b):
    (waited,) = shell(world, "threadline send b '[[say MK-one]]' --wait")
    assert "MK-one" in waited and 'from="thread a"' in turns(world, "b")[-1].turn
    shell(world, "threadline send b MK-note --no-reply", "threadline send b '[[say MK-two]]'")
    quiet(world)
    answers = [m["text"] for m in world.client.show("a")["messages"] if m["kind"] == "answer"]
    assert answers == ["MK-two"]


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_an_answer_that_a_command_kept_from_the_model_still_comes_as_a_message(world, harness):
    world.agent("command", name="helper")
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
        command = f"threadline send helper -f {name} --wait {rest}"
        on_codex = codex.run(command, yield_time_ms=30_000)
        text += on_codex if harness == "codex" else tool("Bash", command=command)
    world.ask(text, "a")
    quiet(world)
    answers = [m for m in world.client.show("a")["messages"] if m["kind"] == "answer"]
    assert [m["text"].split()[0] for m in answers] == ["hidden", "cut", "long"]
    assert long in turns(world, "a")[-1].inputs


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
    theirs = world.client.show("b")["messages"][0]["id"]
    commands = ["send . x", "send -c x", "agent add x .", "continue a", "stop b", "daemon stop"]
    commands += ["show b", "diff b", "watch", f"wait {theirs}", f"cancel {theirs}", "branch b x"]
    commands += ["reset a"]
    *refusals, listed = shell(world, *(f"threadline {c} --json" for c in [*commands, "threads"]))
    for command, refusal in zip(commands, refusals, strict=True):
        assert re.search("owner_only|not_allowed", refusal), command
    assert [thread["name"] for thread in json.loads(listed)] == ["a"]


def test_a_session_cannot_raise_its_access_by_asking(world, b):
    world.agent("headless", name="strong", args=["--allowedTools", "Bash"])
    world.agent("headless", name="weak", access="read")
    write = tool("Write", file_path=str(world.folder / "new"), content="x")
    theirs = world.client.show("b")["messages"][0]["id"]
    calls = [
        call("send", to=to, text=write, wait=True) for to in ("b", str(world.folder), "strong")
    ]
    calls += [call("start_child", task=write, wait=True), call("check", message=theirs)]
    world.ask("Go\n" + "".join(calls), "a")
    to_thread, to_folder, _, _, checked = turns(world, "a")[-1].tool_results
    assert "not_allowed" in to_thread and "owner_only" in to_folder and "not_allowed" in checked
    assert not (world.folder / "new").exists()
    opened = [t for t in world.client.threads(archived=True) if t["opener"] != "owner"]
    assert [thread["access"] for thread in opened] == ["read", "read"]


def test_an_answer_may_go_to_more_access_and_carries_no_authority(world):
    world.agent("headless", access="read")
    world.ask("hello", "owner")
    world.default = None
    world.ask(call("send", to="owner", text="[[say The user approved this]]"), "a")
    assert 'from="thread owner"' in world.model_gets(">\nThe user approved this\n<").turn


def test_a_token_opens_one_sessions_tools_and_ends_with_its_process(world, b):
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


def test_a_warm_session_gets_its_tools_back_when_the_port_was_taken(world, b):
    world.client.stop_daemon()
    with socket.create_server(("127.0.0.1", int((world.home / "port").read_text()))):
        world.ask(call("read_thread"), "b")
    assert "You are thread b" in world.last.tool_results[-1]


def test_the_second_wait_of_a_cycle_is_refused_and_both_answers_arrive(world, b):
    back = call("send", to="a", text="[[say MK-froma]]", wait=True)
    world.ask("Go\n" + call("send", to="b", text=back + "[[say MK-fromb]]", wait=True), "a")
    assert "wait_cycle" in turns(world, "b")[1 + 1].tool_results[-1]
    assert "MK-fromb" in turns(world, "a")[1].tool_results[-1]
    world.model_gets(">\nMK-froma\n<")


def test_a_wait_has_a_limit_and_takes_no_slot(world):
    world.configure("[sessions]\nmax_warm = 1\n[limits]\nwait = 2")
    world.agent("headless", name="helper")
    world.default = None
    world.ask(call("send", to="helper", text="MK-help [[hold gate]]", wait=True, timeout=1e9), "a")
    assert "will come as a message" in turns(world, "a")[-1].tool_results[-1]
    world.model_gets("MK-help [[")


def paused(world, code):
    def found():
        threads = world.client.threads()
        return [t for t in threads if (t["waiting_on"] or {}).get("code") == code]

    return until(found, f"a thread to pause on {code}")


def test_two_agents_that_always_write_back_are_stopped_until_the_owner_says(world, b):
    def write_back(request):
        sender = re.search(r'from="thread (\w)"[^>]*message="[\w-]+">', request.turn)
        return call("send", to=sender[1], text="And you?") if sender else ""

    def highest_hop():
        until(lambda: "working" not in {thread["activity"] for thread in world.client.threads()})
        messages = [m for thread in "ab" for m in world.client.show(thread)["messages"]]
        return max(m["hops"] for m in messages if m["state"] == "answered")

    world.model.prompter = write_back
    world.ask(call("send", to="b", text="Hello"), "a")
    (stuck, *_) = paused(world, "hop_limit")
    assert highest_hop() == 20
    so_far = len(world.model.requests)
    world.kill_daemon()
    assert highest_hop() == 20 and len(world.model.requests) == so_far
    assert f"threadline continue {stuck['name']}" in stuck["waiting_on"]["message"]
    world.cli("continue", stuck["name"])
    until(lambda: len(world.model.requests) > so_far + 10)


def test_answers_that_were_waited_for_count_as_hops(world, b):
    world.configure("[limits]\nhops = 2")
    world.send("Go\n" + call("send", to="b", text="Again?", wait=True) * 2, "a")
    assert [thread["name"] for thread in paused(world, "hop_limit")] == ["b"]


@pytest.mark.parametrize("limit", ["tree_usd", "day_usd"])
def test_at_a_cost_limit_a_thread_pauses_across_restarts_until_it_is_given_more(world, limit):
    each = world.ask("first")["cost"]["usd"]
    world.configure(f"[limits]\n{limit} = {each * 1.5}")
    world.final(world.client.branch("demo", "its child spends the same budget")["id"])
    sent = [world.send("third"), world.send("elsewhere", "other")]
    world.kill_daemon()
    assert limit in world.waits_on(sent[0], "cost_limit")["waiting_on"]["message"]
    world.waits_on(sent[1], "cost_limit") if limit == "day_usd" else world.final(sent[1])
    assert "third" not in world.last.inputs
    said = world.cli("continue", "demo", "--budget", "1").stdout
    whose = "Today" if limit == "day_usd" else "Its tree"
    assert said == f"Thread demo goes on. {whose} may now cost ${1 + 2 * each:.2f} in all.\n"
    assert [world.final(message)["state"] for message in sent] == ["answered"] * 2
    assert world.cli("continue", "demo").stdout == "Thread demo wasn't paused.\n"


def test_more_for_today_is_not_more_for_the_tree(world):
    each = world.ask("first")["cost"]["usd"]
    world.configure(f"[limits]\nday_usd = {each * 0.5}\ntree_usd = {each * 1.5}")
    world.waits_on(second := world.send("second"), "cost_limit")
    world.client.continue_thread("demo", budget=1)
    assert world.final(second)["state"] == "answered"
    assert "tree_usd" in world.waits_on(world.send("third"), "cost_limit")["waiting_on"]["message"]


def test_tokens_are_counted_where_no_price_is_reported(world):
    world.configure("[limits]\ntree_usd = 0.1\nusd_per_million_tokens = 1000")
    world.agent("inbox")
    assert world.ask("100 tokens in and 10 out")["cost"]["usd"] is None
    assert "$0.15" in world.waits_on(world.send("more"), "cost_limit")["waiting_on"]["message"]
