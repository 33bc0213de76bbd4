"""Sending to outside A2A agents: the official SDK's server, another Threadline, and bad ones."""

from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from integration.a2a_kit import Holder, SdkAgent, Target, free_port, serve
from integration.sandbox import call, tool
from integration.world import script
from threadline.client import ThreadlineError


@pytest.fixture
def sdk(request, world):
    with closing(SdkAgent(*getattr(request, "param", ()))) as agent:
        world.default = agent.url
        yield agent


@pytest.fixture
def fake(world):
    """Makes an agent that has a card, and answers each method as the test says."""

    def make(endpoint=None, **methods):
        target = stack.enter_context(Target())
        way = {
            "url": endpoint or target.url,
            "protocolBinding": "JSONRPC",
            "protocolVersion": "1.0",
        }

        def reply(request):
            if request.command == "GET":
                return 200, {}, {"name": "fake", "supportedInterfaces": [way]}
            return methods[request.body["method"]](request.body["params"])

        target.reply, world.default = reply, target.url
        return target

    with ExitStack() as stack:
        yield make


def result(value):
    return 200, {}, {"jsonrpc": "2.0", "id": 1, "result": value}


def task(state, **more):
    return {"id": "t1", "contextId": "c1", "status": {"state": f"TASK_STATE_{state}"}, **more}


def sends(target):
    return [one for one in target.requests if one.body and one.body["method"] == "SendMessage"]


WAYS = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")]


@pytest.mark.parametrize("sdk", WAYS, indirect=True)
def test_a_conversation_outlasts_a_restart(world, sdk):
    assert world.cli("send", sdk.url, "one", "--thread", "demo", "--wait").stdout == "heard: one\n"
    second = world.client.send("demo", "hold")["id"]
    world.reaches(second, "delivered")
    world.kill_daemon()
    sdk.gate.set()
    assert world.final(second)["reply"] == "heard: one hold"
    assert world.cli("send", "demo", "three", "--wait").stdout == "heard: one hold three\n"
    assert world.ask("four", "other")["reply"] == "heard: four"
    assert "heard: one hold three" in world.cli("show", "demo").stdout


@pytest.mark.parametrize("how", ["now", "interrupt"])
def test_a_message_that_cannot_steer_waits_and_says_so(world, sdk, how):
    world.reaches(first := world.send("hold"), "delivered")
    world.waits_on(second := world.client.send("demo", "fix", **{how: True})["id"], "no_steering")
    sdk.gate.set()
    assert world.final(first)["reply"] == "heard: hold"
    assert world.final(second)["reply"] == "heard: hold fix"


def test_a_question_is_answered_in_its_task(world, sdk):
    asked, done = world.ask("ask"), world.ask("that")
    assert (asked["reply"], asked["needs_input"]) == ("Which one?", True)
    assert (done["reply"], done["needs_input"]) == ("heard: ask that", False)


def test_what_a_task_said_before_our_reply_is_not_reported_again(world, fake):
    old, new = ({"artifactId": text, "parts": [{"text": text}]} for text in ("old", "new"))
    asking = task("INPUT_REQUIRED", artifacts=[old])
    later = iter([asking, task("COMPLETED", artifacts=[old, new])])
    target = fake(
        SendMessage=lambda params: result({"task": asking}),
        GetTask=lambda params: result(next(later)),
    )
    assert [world.ask(text)["reply"] for text in ("ask", "that")] == ["old", "new"]
    assert sends(target)[1].body["params"]["message"]["taskId"] == "t1"


def test_a_question_that_has_lapsed_there_loses_no_reply(world, sdk):
    world.ask("ask")
    sdk.close()
    message = world.send("late")
    world.waits_on(message, "a2a_unreachable")
    sdk.start()
    assert world.final(message)["reply"] == "heard: ask late"


def test_messages_files_and_failures_come_back_as_they_are(world, sdk):
    assert world.ask("say")["reply"] == "Said."
    receipt = world.ask("file")
    path = Path(receipt["artifacts"][0]["parts"][0]["path"])
    assert (receipt["reply"], path.read_text()) == ("heard: say file", "hi")
    assert path.parent.parent == world.home / "files"
    assert world.ask("fail")["error"] == {
        "code": "agent_failed",
        "message": "The task failed: Which one?",
    }


def test_messages_go_one_at_a_time_and_can_be_cancelled(world, sdk):
    first, second, third = (world.send(text) for text in ("hold", "never", "last"))
    world.reaches(first, "delivered")
    assert world.waiting_code(second) == "turn"
    assert [world.client.cancel(one)["state"] for one in (second, first)] == ["cancelled"] * 2
    assert world.final(third)["reply"] == "heard: hold last"


def test_a_task_that_never_ends_is_given_up(world, sdk):
    world.configure('[turns]\ntime_limit = "3s"')
    assert world.ask("hold")["error"]["code"] == "turn_timeout"


def test_a_session_reaches_only_what_the_owner_has_added(world, sdk):
    world.agent("headless")
    world.client.send(sdk.url, "mine", thread="theirs")
    for target in (sdk.url, "theirs"):
        world.ask(call("send", to=target, text="MK-no"))
        assert "hasn't added" in world.last.tool_results[-1]
    assert world.cli("a2a", "add", "Docs", f"{sdk.url}/").returncode == 0
    world.ask(call("list_agents") + call("send", to="docs", text="MK-yes"))
    assert "agent docs" in world.last.tool_results[-2]
    assert 'from="outside agent docs"' in world.model_gets("heard: MK-yes").turn
    assert [text for _, text in sdk.told] == ["mine", "MK-yes"]
    world.cli("a2a", "remove", "docs")
    assert world.client.a2a()["added"] == []


def test_a_session_that_works_for_a_client_reaches_none(world, sdk):
    world.agent("headless")
    world.client.add_a2a_agent("docs", sdk.url)
    serve(world)
    Holder(world).ask(call("send", to="docs", text="MK-a") + call("send", to=sdk.url, text="MK-a"))
    assert ["isn't shared" in one for one in world.last.tool_results] == [True, True]
    assert sdk.told == []


def test_another_threadline_takes_a_token_and_reports_its_changes(world, bob):
    bob.agent("command")
    serve(bob)
    holder = Holder(bob)
    world.default = holder.url
    assert "--token TOKEN" in world.ask("MK-a")["error"]["message"]
    world.cli("a2a", "add", "bobs", holder.url, env={"THREADLINE_A2A_TOKEN": holder.token})
    assert holder.token not in world.cli("a2a", "list", "--json").stdout
    assert world.ask(script({"type": "ask", "text": "Sure?"}))["needs_input"]
    receipt = world.ask(tool("Write", file_path="a.txt", content="a") + "[[say Done]]")
    assert (receipt["reply"], receipt["artifacts"][0]["name"]) == ("Done", "changes")
    assert holder.call("ListTasks")["totalSize"] == 1


def test_a_send_that_broke_off_is_looked_for_and_never_repeated(world, fake):
    done = task("COMPLETED", artifacts=[{"parts": [{"text": "fou"}, {"text": "nd"}]}])
    history = []
    target = fake(
        SendMessage=lambda params: (history.append(params["message"]),),
        ListTasks=lambda params: result({"tasks": [task("WORKING", history=history[:1])]}),
        GetTask=lambda params: result(done),
    )
    assert world.ask("kept")["reply"] == "found"
    assert world.ask("lost")["error"]["code"] == "outcome_unknown"
    assert len(sends(target)) == 2


def test_a_busy_agent_is_tried_again(world, fake):
    answers = iter([(429,), result({"message": {"parts": [{"text": "Now."}]}})])
    world.client.add_a2a_agent("busy", fake(SendMessage=lambda params: next(answers)).url)
    assert world.ask("MK-a")["reply"] == "Now."


def test_a_card_leads_to_another_host_only_once_the_owner_has_seen_it(world, fake):
    inner = fake(SendMessage=lambda params: result({"message": {"parts": [{"text": "Hi"}]}}))
    outer = fake(inner.url)
    assert "threadline a2a add" in world.ask("MK-a")["error"]["message"]
    assert inner.requests == []
    assert inner.url in world.cli("a2a", "add", "outer", outer.url).stdout
    assert world.ask("MK-a")["reply"] == "Hi"


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        ((200, {}, {"error": {"code": -32602, "message": "No \x1b[2J"}}), "rejected"),
        ((307, {"Location": "/elsewhere"}), "rejected"),
        ((200, {}, {"error": {"code": -32603, "message": "Oops"}}), "failed"),
        ((200, {}, "<html>"), "failed"),
        (result({"task": {"id": []}}), "failed"),
        (result({"message": {"parts": [{"text": "x" * 2**25}]}}), "failed"),
    ],
)
def test_a_bad_answer_is_no_answer(world, fake, answer, state):
    target = fake(SendMessage=lambda params: answer)
    receipt = world.ask("MK-a")
    assert (receipt["state"], receipt["reply"], len(sends(target))) == (state, None, 1)
    assert "\x1b" not in receipt["error"]["message"]


def test_a_mistyped_address_fails_at_once(world):
    done = world.cli("send", f"http://127.0.0.1:{free_port()}", "Hello", "--wait")
    assert (done.returncode, "can't be reached" in done.stderr) == (1, True)
    for url in ("http://", "http://me:secret@127.0.0.1", "http://127.0.0.1/?key=1"):
        with pytest.raises(ThreadlineError) as refused:
            world.client.send(url, "Hello")
        assert refused.value.code == "bad_usage"
    assert len(world.client.threads()) == 1


def test_no_password_from_netrc_goes_out_and_a_proxy_is_used(world, fake):
    (world.user / ".netrc").write_text("default login me password PRIVATE\n")
    remote = "http://agent.invalid"  # Only the proxy, which plays that agent, is contacted.
    proxy = fake(remote, SendMessage=lambda _: result({"task": task("COMPLETED")}))
    world.default = remote
    world.cli("daemon", "start", env={"http_proxy": proxy.url})
    assert world.ask("Hello")["state"] == "answered"
    assert {one.headers["Authorization"] for one in proxy.requests} == {None}
    assert all(one.path.startswith("http://") for one in proxy.requests)


def test_an_agent_on_loopback_is_not_reached_by_the_proxy(world, fake):
    proxy = fake(SendMessage=lambda _: result({"task": task("COMPLETED")}))
    agent = fake(SendMessage=lambda _: result({"task": task("COMPLETED")}))
    world.cli("daemon", "start", env={"http_proxy": proxy.url, "no_proxy": "example.com"})
    assert world.ask("Hello")["state"] == "answered"
    assert agent.requests and not proxy.requests


def text(name, said):
    return {"artifactId": name, "name": name, "parts": [{"text": said}]}


def test_no_text_artifact_is_lost(world, fake):
    tasks = [
        task("FAILED", artifacts=[text("log", "3 failed")]),
        task("COMPLETED", artifacts=[text("linux", "PASS"), text("mac", "PASS")]),
        task("COMPLETED", artifacts=[text("log", "LOG"), text("answer", "42")]),
    ]
    fake(SendMessage=lambda _: result({"task": tasks.pop(0)}))
    got = [world.ask("Test") for _ in range(3)]
    assert [(one["reply"], [a["name"] for a in one["artifacts"]]) for one in got] == [
        (None, ["log"]),
        ("linux:\nPASS\n\nmac:\nPASS", []),
        ("42", ["log"]),
    ]


def test_a_question_that_has_lapsed_does_not_block_the_thread(world, fake):
    refusal = 200, {}, {"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "Ended"}}
    asking = result({"task": task("INPUT_REQUIRED")})
    fake(SendMessage=lambda given: refusal if "taskId" in given["message"] else asking)
    assert [world.ask("Hello")["state"] for _ in range(2)] == ["answered"] * 2


def test_the_same_question_can_come_twice(world, fake):
    states = iter(["INPUT_REQUIRED", "WORKING", "INPUT_REQUIRED"])
    fake(
        SendMessage=lambda _: result({"task": task(next(states))}),
        GetTask=lambda _: result(task(next(states))),
    )
    assert [world.ask("1234")["needs_input"] for _ in range(2)] == [True, True]


def test_a_threadline_that_cannot_run_its_agent_leaves_no_doubt(world, bob):
    bob.agent("command")
    serve(bob)
    holder = Holder(bob)
    world.default = world.client.add_a2a_agent("bobs", holder.url, token=holder.token)["name"]
    bob.folder.rename(bob.root / "moved")
    receipt = world.ask("MK-a")
    assert (receipt["state"], "can't be run" in receipt["error"]["message"]) == ("rejected", True)


def test_a_forgotten_context_comes_with_the_way_out(world, bob):
    bob.agent("command")
    serve(bob)
    holder = Holder(bob)
    world.default = world.client.add_a2a_agent("bobs", holder.url, token=holder.token)["name"]
    world.ask("MK-a")
    bob.client.delete(bob.client.threads()[0]["id"])
    assert "start a new thread" in world.ask("MK-b")["error"]["message"]


def test_a_vast_answer_is_cut_for_the_agent_that_asked(world, fake):
    vast = task("COMPLETED", artifacts=[text("answer", "word " * 300_000)])
    world.client.add_a2a_agent("far", fake(SendMessage=lambda _: result({"task": vast})).url)
    world.agent("headless")
    world.ask(call("send", to="far", text="Hello"))
    world.model_gets("Cut here")
