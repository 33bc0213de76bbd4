"""The A2A server: tasks, parts, streams, cards, and who may do what."""

import base64
import json
import socket
from pathlib import Path

import httpx
import pytest

from integration.a2a_kit import Holder, answer, free_port, message, serve, state, story
from integration.sandbox import tool, until
from integration.world import script

CARD = "/.well-known/agent-card.json"
ASK = script({"type": "ask", "text": "Which one?"})
WAIT = script({"type": "confirm"}, {"wait": "../go"}, {"type": "answer", "text": "done"})


@pytest.fixture
def ci(world):
    """With a command agent, which starts quickly."""
    world.agent("command")
    serve(world)
    return Holder(world)


@pytest.fixture
def claude(world):
    world.agent("headless")
    serve(world)
    return lambda access: Holder(world, access=access)


def file(name, data):
    return {"raw": base64.b64encode(data).decode(), "filename": name}


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


# The server and its cards


def test_it_is_off_until_an_address_is_set_and_follows_the_setting(world):
    world.agent("command")
    made = world.cli("a2a", "token", "ci", "--agent", "bot", "--access", "full")
    assert made.stdout.startswith("tla_")
    assert "The server is off" in made.stderr
    serve(world)
    assert (
        f"bot is served at http://127.0.0.1:{world.port}/agents/bot"
        in world.cli("a2a", "list").stderr
    )
    holder = Holder(world)
    world.configure("")
    assert holder.refusal("SendMessage", message=message("MK-a")).reason == "AGENT_UNAVAILABLE"
    until(lambda: not listens(world.port))
    assert world.client.threads() == []


def test_a_taken_port_is_named_and_stops_nothing_else(world):
    world.agent("command")
    world.port = free_port()
    with socket.create_server(("127.0.0.1", world.port)):
        serve(world)
        assert world.client.a2a()["server"]["error"]["code"] == "cant_listen"
        assert "Address already in use" in world.cli("doctor").stdout
        assert world.ask("MK-a")["state"] == "answered"
    until(lambda: listens(world.port))


def test_only_shared_agents_have_cards_and_one_is_at_the_root(world, ci):
    world.agent("command", "web")
    world.agent("command", "secret")
    web, root = Holder(world, "other", "web"), f"http://127.0.0.1:{world.port}"
    card = httpx.get(root + CARD)
    assert (card.json()["name"], card.json()["url"]) == ("bot", ci.url)
    assert str(world.folder) not in card.text
    assert httpx.get(root + CARD, headers=web.headers).json()["name"] == "web"
    assert httpx.get(web.url + CARD).json()["name"] == "web"
    hidden, absent = (httpx.get(f"{root}/agents/{one}{CARD}") for one in ("secret", "nobody"))
    assert (hidden.status_code, hidden.text) == (404, absent.text)
    assert {"cache-control", "last-modified"} <= set(card.headers)
    assert (
        httpx.get(root + CARD, headers={"If-None-Match": card.headers["ETag"]}).status_code == 304
    )
    serve(world, 'root_agent = "Web"\nurl = "https://example.com/x/"')
    assert httpx.get(root + CARD).json()["url"] == "https://example.com/x/agents/web"


# Tasks


def test_a_context_is_a_thread_and_a_clients_own_is_kept(world, ci):
    first = ci.ask("MK-a")
    again = ci.ask("MK-b", contextId=first["contextId"])
    assert (answer(again), again["id"] != first["id"]) == ("seen: MK-a MK-b", True)
    assert ci.ask("MK-c", contextId="mine")["contextId"] == "mine"
    assert answer(ci.ask("MK-d", contextId="mine")) == "seen: MK-c MK-d"
    assert [one["unread"] for one in world.client.threads()] == [0, 0]


def test_a_deleted_context_is_not_started_afresh(world, ci):
    context = ci.ask("MK-a")["contextId"]
    world.client.delete(world.client.threads()[0]["id"])
    refused = ci.refusal("SendMessage", message=message("MK-b", contextId=context))
    assert "context is gone" in refused.message


def test_a_repeated_message_id_is_the_same_task_even_after_a_kill(world, ci):
    task = ci.start("MK-a [[hold gate]]", messageId="one")
    world.model_gets("MK-a")
    world.kill_daemon()
    world.model.release("gate")
    world.client.start_daemon()
    again = ci.ask("MK-a [[hold gate]]", messageId="one")
    assert (again["id"], answer(again), len(world.model.requests)) == (task["id"], "seen: MK-a", 1)
    for other in (message("Other"), message("MK-a [[hold gate]]", contextId="elsewhere")):
        assert ci.refusal("SendMessage", message=other | {"messageId": "one"}).code == -32602


def test_tasks_that_wait_together_each_get_their_own_answer(claude, world):
    holder = claude("read")
    holder.start("MK-a [[hold gate]]", contextId="c")
    tasks = [holder.start(f"[[say {n}]]", contextId="c") for n in range(2)]
    world.model.release("gate")
    assert [answer(holder.reaches(one, "COMPLETED")) for one in tasks] == ["0", "1"]


def test_the_changes_are_an_artifact(claude, world):
    task = claude("edit").ask(tool("Write", file_path=str(world.folder / "a.txt"), content="a\n"))
    assert [one["name"] for one in task["artifacts"]] == ["answer", "changes"]
    assert task["artifacts"][1]["parts"][0]["data"]["diffs"][0]["path"] == "a.txt"


def test_a_question_keeps_the_task_open_for_its_reply(ci):
    task = ci.ask(ASK)
    assert (state(task), task["status"]["message"]["parts"]) == (
        "INPUT_REQUIRED",
        [{"text": "Which one?"}],
    )
    assert (
        ci.refusal("SendMessage", message=message("x", taskId=task["id"], contextId="other")).code
        == -32602
    )
    done = ci.ask("[[say That one]]", taskId=task["id"])
    assert (done["id"], done["contextId"], answer(done)) == (
        task["id"],
        task["contextId"],
        "That one",
    )
    assert [one["role"][5:] for one in done["history"]] == ["USER", "AGENT", "USER"]
    assert len(ci.call("GetTask", id=task["id"], historyLength=1)["history"]) == 1
    assert "history" not in ci.call("GetTask", id=task["id"], historyLength=0)
    assert ci.refusal("SendMessage", message=message("x", taskId=task["id"])).code == -32004


def test_a_program_may_answer_with_a_bare_message(ci):
    sent = message(script({"type": "answer", "text": "Hi", "direct": True}))
    assert ci.call("SendMessage", message=sent)["message"]["parts"] == [{"text": "Hi"}]


def test_a_failure_is_a_failed_task_that_quotes_nothing_of_this_machine(ci):
    task = ci.ask(script({"exit": 3}))
    assert (state(task), task["artifacts"]) == ("FAILED", [])
    assert task["status"]["message"]["metadata"] == {"code": "agent_exited"}
    assert "out of ideas" not in json.dumps(task)


def test_cancel_ends_a_running_or_asking_task_but_no_other(ci):
    running, asking, done = ci.reaches(ci.start(WAIT), "WORKING"), ci.ask(ASK), ci.ask("MK-a")
    for task in (running, asking):
        assert state(ci.call("CancelTask", id=task["id"])) == "CANCELED"
        assert state(ci.call("GetTask", id=task["id"])) == "CANCELED"
    assert ci.refusal("CancelTask", id=done["id"]).code == -32002


def test_tasks_are_listed_newest_first_in_pages(ci):
    tasks = [ci.ask(f"MK-{n}", contextId="c") for n in range(5)]
    asking, seen, token = ci.ask(ASK), [], ""
    while token or not seen:
        page = ci.http(
            "GET", "/tasks", params={"contextId": "c", "pageSize": 2, "pageToken": token}
        ).json()
        seen, token = seen + page["tasks"], page["nextPageToken"]
        assert page["totalSize"] == 5
    assert [one["id"] for one in seen] == [one["id"] for one in reversed(tasks)]
    assert not any("artifacts" in one for one in seen)
    for only in (
        {"status": "TASK_STATE_INPUT_REQUIRED"},
        {"statusTimestampAfter": asking["status"]["timestamp"]},
    ):
        assert [one["id"] for one in ci.call("ListTasks", **only)["tasks"]] == [asking["id"]]


# Parts


def test_parts_reach_claude_and_it_can_read_only_its_own_files(claude, world):
    holder, data = claude("read"), {"n": [1, None, "é"]}
    link = {"url": f"{world.model.url}/never"}
    holder.ask("Text  \r", {"data": data}, link, file("../../CLAUDE.md", b"MK-file"), contextId="a")
    *said, attached = world.last.turn.partition('">\nText')[2].split("\n")[:4]
    assert said == ["  \r", '{"n": [1, null, "é"]}', f"Attached link: {link['url']}"]
    path = Path(attached.removeprefix("Attached file: "))
    assert (path.parent.parent, path.name.endswith("-CLAUDE.md")) == (world.home / "files", True)
    holder.ask(tool("Read", file_path=str(path)), contextId="a")
    assert "MK-file" in world.last.tool_results[-1]
    for other in (path, world.home / "config.toml"):
        holder.ask(tool("Read", file_path=str(other)), contextId="b")
        assert not any(word in world.last.tool_results[-1] for word in ("MK-file", "listen"))


def test_a_program_gets_all_parts_and_its_files_go_back(ci):
    parts = [
        {"data": None},
        {"url": "https://example.com/a", "mediaType": "image/png"},
        file("a b", b"\xff"),
    ]
    got = json.loads(
        answer(ci.ask(script({"echo": True}), *parts, messageId="k", metadata={"a": 1}))
    )
    assert (got["key"], got["sender"], got["metadata"]) == ("k", "peer ci", {"a": 1})
    assert got["parts"][1:3] == [
        {"data": None},
        {"url": "https://example.com/a", "media_type": "image/png"},
    ]
    assert Path(got["parts"][3]["path"]).read_bytes() == b"\xff"
    task = ci.ask(script({"type": "artifact", "parts": [file("o", b"\xfe")]}, {"type": "answer"}))
    assert [one["parts"] for one in task["artifacts"]] == [[file("o", b"\xfe")]]


def test_files_are_rationed(world, ci):
    serve(world, "day_mb = 1")
    ci.ask("MK-a", file("a", bytes(600_000)))
    assert (
        "1 MB of files"
        in ci.refusal("SendMessage", message=message(file("b", bytes(600_001)))).message
    )
    also_not_text = message("\0", file("c", bytes(600_002)))
    assert "isn't UTF-8" in ci.refusal("SendMessage", message=also_not_text).message
    assert len([*world.home.glob("files/*/*")]) == 1


# Streams


def test_every_stream_tells_the_same_story(world, ci):
    steps = [
        *({"wait": "../go"}, {"type": "progress", "text": "half"}),
        {"type": "artifact", "name": "log", "text": "a\u2028", "last": False},
        {"type": "artifact", "name": "log", "text": "b", "append": True},
        {"type": "answer", "text": "done"},
    ]
    with ci.stream("SendStreamingMessage", message=message(script(*steps))) as first:
        task = next(first)["task"]
        with ci.stream("SubscribeToTask", id=task["id"]) as second:
            assert state(next(second)["task"]) == "SUBMITTED"
            (world.root / "go").touch()
            updates = list(first)
            assert list(second) == updates
    assert story(updates) == [
        "WORKING",
        "WORKING",
        "log: a\u2028",
        "log: b",
        "answer: done",
        "COMPLETED",
    ]
    assert [
        (one["artifactUpdate"]["append"], one["artifactUpdate"]["lastChunk"])
        for one in updates[2:4]
    ] == [(False, False), (True, True)]
    for verb in ("GET", "POST"):
        ended = ci.http(verb, f"/tasks/{task['id']}:subscribe")
        assert (ended.status_code, ended.json()["error"]["status"]) == (400, "FAILED_PRECONDITION")


def test_a_stream_has_only_its_own_task(world, ci):
    ci.start(WAIT, contextId="c")
    with ci.stream(
        "SendStreamingMessage", message=message("[[say mine]]", contextId="c")
    ) as updates:
        (world.root / "go").touch()
        assert story(updates) == ["SUBMITTED", "WORKING", "answer: mine", "COMPLETED"]


def test_0_3_is_answered_in_its_own_forms(ci):
    from a2a.compat.v0_3 import types

    del ci.headers["A2A-Version"]
    types.AgentCard.model_validate(ci.http("GET", CARD).json())
    made = {"type": "artifact", "parts": [file("o", b"o"), {"data": [1]}]}
    parts = [{"kind": "text", "text": script(made, {"type": "answer", "text": "Hi"})}]
    parts += [{"kind": "file", "file": {"bytes": "aGk=", "name": "a"}}]
    sent = {"kind": "message", "messageId": "1", "role": "user", "parts": parts}
    task = types.Task.model_validate(ci.call("message/send", message=sent))
    assert (task.status.state.value, task.artifacts[0].parts[0].root.file.name) == (
        "completed",
        "o",
    )
    with ci.stream("message/stream", message=sent | {"messageId": "2"}) as updates:
        kinds = [(one["kind"], one.get("final")) for one in updates]
    assert (kinds[0], kinds[-1]) == (("task", None), ("status-update", True))


# Trust


def test_no_token_no_entry(world, ci):
    body = {"message": message("MK-a")}
    for login in (None, "Bearer", "Bearer wrong", f"Basic {ci.token}", f"Bearer {ci.token}x"):
        headers = {"Authorization": login} if login else {}
        for path in ("", "/message:send"):
            refused = httpx.post(ci.url + path, json=body, headers=headers)
            assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert world.client.threads() == []
    assert not any(
        ci.token.encode() in one.read_bytes() for one in world.home.iterdir() if one.is_file()
    )


def test_a_client_knows_only_its_own_tasks_and_agents(world, ci):
    world.agent("command", "web")
    task, other = ci.ask(ASK, contextId="c", messageId="one"), Holder(world, "other")
    push = {"taskId": task["id"], "id": "x", "url": "http://127.0.0.1/"}
    for method in ("GetTask", "CancelTask", "SubscribeToTask", "ListTaskPushNotificationConfigs"):
        assert (
            other.refusal(method, id=task["id"]).message == other.refusal(method, id="m-0").message
        )
    for verb in ("Create", "Get", "Delete"):
        assert other.refusal(f"{verb}TaskPushNotificationConfig", **push).code == -32001
    assert other.refusal("SendMessage", message=message("x", taskId=task["id"])).code == -32001
    assert other.call("ListTasks")["totalSize"] == 0
    ci.ask("MK-a", contextId="c")
    assert answer(other.ask("MK-b", contextId="c", messageId="one")) == "seen: MK-b"
    refusals = []
    for agent in ("web", "nobody"):
        other.url = ci.url.replace("/bot", f"/{agent}")
        refusals.append(other.refusal("SendMessage", message=message("x")))
    assert {(one.reason, one.message) for one in refusals} == {
        ("PERMISSION_DENIED", "That isn't shared with you. You reach: bot.")
    }


def test_a_read_token_cannot_write(claude, world):
    claude("read").ask(tool("Write", file_path=str(world.folder / "a.txt"), content="a"))
    assert world.last.tools == {"Read", "Glob", "Grep", "AskUserQuestion"}
    assert [*world.folder.iterdir()] == []


def test_a_level_that_cannot_be_enforced_gets_no_token(world, ci):
    refused = world.json("a2a", "token", "reader", "--agent", "bot")
    assert refused["error"]["code"] == "unenforceable"


def test_a_new_token_keeps_the_threads_and_a_revocation_ends_all(world, ci):
    ci.ask("MK-a", contextId="c")
    renewed = Holder(world)
    assert ci.refusal("ListTasks").reason == "UNAUTHENTICATED"
    assert answer(renewed.ask("MK-b", contextId="c")) == "seen: MK-a MK-b"
    assert [(one["name"], one["via"]) for one in world.client.peers()] == [("ci", "a2a")]
    assert "A2A client" in world.cli("peers").stdout
    with renewed.stream("SendStreamingMessage", message=message(WAIT)) as updates:
        task = renewed.reaches(next(updates)["task"], "WORKING")
        world.cli("peer", "revoke", "ci")
        assert list(updates)[-1]["error"]["data"][0]["reason"] == "UNAUTHENTICATED"
    assert world.final(task["id"])["error"]["code"] == "unshared"


def test_a_clients_rate_and_cost_are_limited(world, ci):
    slow, poor = Holder(world, "slow", rate=1), Holder(world, "poor", day_usd=1)
    slow.ask("MK-a")
    poor.ask(script({"type": "answer", "usd": 1.5}))
    for holder in (slow, poor):
        assert (
            holder.http("POST", "/message:send", json={"message": message("x")}).status_code == 429
        )


def test_a_held_message_waits_for_the_owner(world, ci):
    held = Holder(world, "held", hold=True)
    first, second = held.start("MK-a"), held.start("MK-b")
    assert "approve" in first["status"]["message"]["parts"][0]["text"]
    assert world.model.requests == []
    yes, no = world.client.approvals()
    world.client.approve(yes["id"])
    world.client.deny(no["id"])
    assert answer(held.reaches(first, "COMPLETED")) == "seen: MK-a"
    assert held.reaches(second, "REJECTED")["artifacts"] == []
