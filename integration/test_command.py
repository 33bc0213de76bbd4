"""The line protocol of command agents."""

import json
import re
import sys
from pathlib import Path

import pytest

from integration.sandbox import THREADLINE, call, until
from integration.world import script
from threadline.client import ThreadlineError

PAGE = Path(__file__).parent.parent / "docs/reference/command-agents.md"


@pytest.fixture(autouse=True)
def program(world):
    world.agent("command")


def test_the_example_in_the_manual_works(world):
    example = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.S)[1]
    (world.folder / "notes.py").write_text(example)
    world.cli("agent", "add", "notes", ".", "--harness", "command", "--", "python3", "notes.py")
    asked = world.cli("send", "notes", "note", "--thread", "list", "--wait")
    assert (asked.stdout, asked.returncode) == ("What shall I note?\n", 0)
    assert "The agent needs your input: threadline send list" in asked.stderr
    world.cli("send", "list", "Buy milk", "--wait")
    world.cli("stop", "list")
    assert world.cli("send", "list", "And tea", "--wait").stdout == "Buy milk\nAnd tea\n"


def test_it_gets_the_id_and_the_parts(world):
    text = script({"echo": True})
    receipt = world.final(world.client.send("bot", text, thread="demo", id="k")["id"])
    assert json.loads(receipt["reply"]) == {
        "type": "message",
        "id": receipt["id"],
        "key": "k",
        "thread": "demo",
        "sender": "owner",
        "kind": "request",
        "in_reply_to": None,
        "metadata": None,
        "text": text,
        "parts": [{"text": text}],
        "notes": "",
        "schema": None,
    }


def test_it_is_delivered_only_once_it_confirms_and_its_progress_shows(world):
    steps = [{"wait": "a"}, {"type": "progress", "text": "half way"}, {"wait": "b"}]
    message = world.send(script(*steps, {"type": "answer", "text": "done", "usd": 0.25}))
    world.waits_on(message, "confirmation")
    assert world.client.receipt(message)["state"] == "sent"
    (world.folder / "a").touch()
    events = world.client.watch("demo", after=0)
    assert next(one for one in events if one["kind"] == "progress")["data"] == {"text": "half way"}
    assert world.client.receipt(message)["state"] == "delivered"
    (world.folder / "b").touch()
    assert world.final(message)["cost"]["usd"] == 0.25


def test_artifacts_are_kept_and_shown(world):
    file = {"raw": "aGk=", "filename": "../../CLAUDE.md"}
    steps = [
        {"type": "artifact", "name": "log", "text": "one", "last": False},
        {"type": "artifact", "name": "log", "text": "two", "append": True},
        {"type": "artifact", "name": "out", "parts": [{"data": {"n": 1}}, file]},
        {"type": "answer", "text": "done"},
    ]
    log, out = (receipt := world.ask(script(*steps)))["artifacts"]
    assert log["parts"] == [{"text": "one"}, {"text": "two"}]
    path = Path(out["parts"][1]["path"])
    assert (path.read_text(), path.parent.parent) == ("hi", world.home / "files")
    waited = world.cli("wait", receipt["id"])
    assert waited.stdout == "done\n"
    assert str(path) in waited.stderr
    assert str(path) in world.cli("show", "demo").stdout
    world.client.delete("demo")
    assert not [*world.home.glob("files/*"), *world.home.glob("sessions/*")]


FAILURES = [
    ({"type": "fail", "text": "No such order"}, "agent_failed", "No such order"),
    ({"type": "answer", "txet": "x"}, "bad_output", "txet"),
    ({"type": "done"}, "bad_output", "type"),
    ({"type": "answer", "usd": -1}, "bad_output", "usd"),
    ({"type": "artifact", "parts": [{"path": "/etc/hostname"}]}, "bad_output", "parts"),
    ({"exit": 3}, "agent_exited", "out of ideas"),
]


def test_a_failure_names_its_cause_and_the_thread_goes_on(world):
    for line, code, said in FAILURES:
        error = world.ask(script(line))["error"]
        assert (error["code"], said in error["message"]) == (code, True), line
        assert world.ask("[[say fine]]")["reply"] == "fine", line


def test_stray_output_is_no_answer(world):
    other = json.dumps({"id": "m-0", "type": "answer", "text": "wrong"})
    steps = [{"print": "debug"}, {"print": other}, {"type": "answer", "text": "right"}]
    assert world.ask(script(*steps))["reply"] == "right"


def test_after_a_crash_a_confirmed_message_is_continued(world):
    message = world.send(script({"type": "confirm"}, {"wait": "a"}, {"echo": True}))
    world.reaches(message, "delivered")
    world.kill(world.session()["pid"])
    (world.folder / "a").touch()
    assert json.loads(world.final(message)["reply"])["type"] == "continue"


def test_a_new_daemon_does_not_repeat_an_unconfirmed_message(world):
    note = """echo "$line" >>got; case $line in *'"cancel"'*) exit;; esac"""
    (world.folder / "mute").write_text(f"#!/bin/sh\nwhile read -r line; do {note}; done\n")
    (world.folder / "mute").chmod(0o755)
    world.agent("command", "mute", args=["./mute"])
    message, got = world.send("once"), world.folder / "got"
    until(got.exists)
    world.kill_daemon()
    assert world.client.cancel(message)["state"] == "cancelled"
    assert got.read_text().count('"type": "message"') == 1


def test_a_program_may_exit_after_each_answer(world):
    once = "import json; m = json.loads(input()); print(json.dumps({'id': m['id'], 'type': 'answer', 'text': m['text']}))"  # noqa: E501
    world.agent("command", "once", args=[sys.executable, "-c", once])
    sent = [world.send(str(n)) for n in range(8)]
    assert [world.final(one)["reply"] for one in sent] == [str(n) for n in range(8)]


def test_what_cannot_run_is_refused_at_once(world):
    for options, code in [
        ({"access": "read"}, "unenforceable"),
        ({"access": "edit"}, "unenforceable"),
        ({"args": []}, "bad_argument"),
        ({"model": "big"}, "bad_argument"),
        ({"args": ["./missing"]}, "no_program"),
    ]:
        with pytest.raises(ThreadlineError) as refused:
            world.agent("command", "other", **options)
        assert refused.value.code == code, options


def test_it_has_no_screen(world):
    world.ask("Hello")
    with pytest.raises(ThreadlineError) as refused:
        world.client.attach("demo")
    assert refused.value.code == "no_screen"


def test_a_session_with_less_access_cannot_reach_it(world):
    world.agent("headless", "reader", access="read")
    world.ask(call("send", to="bot", text="MK-a", wait=True))
    assert [one["agent"] for one in world.client.threads()] == ["reader"]


def runs(world, code):
    (world.folder / "agent.py").write_text(f"import json, os, sys\n{code}")
    world.agent("command", "own", args=[sys.executable, "agent.py"])


def test_a_last_line_needs_no_line_end(world):
    runs(world, "json.dump({'id': json.loads(input())['id'], 'type': 'answer'}, sys.stdout)")
    assert world.ask("Deploy")["state"] == "answered"


def test_a_second_try_finds_the_folder_of_the_first(world):
    runs(
        world,
        """given, mark = json.loads(input()), os.environ["THREADLINE_SESSION_DIR"] + "/mark"
if os.path.exists(mark):
    print(json.dumps({"id": given["id"], "type": "answer", "text": given["type"]}))
open(mark, "w")""",
    )
    assert world.ask("Deploy")["reply"] == "message"


def test_a_program_hears_of_a_cancel_before_it_has_confirmed(world):
    runs(world, "for line in sys.stdin: print(line, file=open('../got', 'a'), flush=True)")
    message = world.send("Hello")
    until((world.root / "got").exists)
    with world.start(THREADLINE, "cancel", message) as cancel:
        until(lambda: '"cancel"' in (world.root / "got").read_text())
        cancel.kill()


def test_a_line_that_would_lose_something_is_refused(world):
    for line in [
        {"type": "answer", "parts": [{"text": "4"}]},
        {"type": "artifact", "text": "4", "parts": [{"text": "5"}]},
        {"type": "artifact", "name": "answer"},
        {"type": "artifact", "parts": [{"raw": "not base64!"}]},
    ]:
        assert world.ask(script(line, {"type": "answer"}))["error"]["code"] == "bad_output", line


def test_the_words_of_a_failure_are_kept(world):
    said = "line\n" * 100 + "The cause."
    assert world.ask(script({"type": "fail", "text": said}))["error"]["message"] == said


def test_a_token_for_one_command_does_not_reach_the_agents(world):
    world.client.stop_daemon()
    world.cli("daemon", "start", env={"THREADLINE_A2A_TOKEN": "PRIVATE"})
    answer = "{'id': json.loads(input())['id'], 'type': 'answer', 'text': str(os.environ)}"
    runs(world, f"print(json.dumps({answer}))")
    assert "PRIVATE" not in world.ask("Hello")["reply"]


def test_all_that_a_program_wrote_before_it_exited_is_read(world):
    kinds = ["progress"] * 600 + ["answer"]
    lines = "\n".join(json.dumps({"id": "ID", "type": kind, "text": "x"}) for kind in kinds)
    program = f"import json; print({lines!r}.replace('ID', json.loads(input())['id']))"
    world.agent("command", "brief", args=[sys.executable, "-c", program])
    assert world.ask("hello")["reply"] == "x"
