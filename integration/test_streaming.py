"""A turn as it comes: in a pipe, on a terminal, in Python and over A2A."""

import asyncio
import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import takewhile

import pytest

from integration import codex
from integration.a2a_kit import Holder, message, serve, story
from integration.replies import Reply, tool_call
from integration.sandbox import THREADLINE
from integration.turn_kit import Shell
from integration.world import script
from threadline.client import AsyncClient, NotFoundError, WaitTimeout

HALVES = "[[say First half, {{pause gate}}second half]]"


def until_text(updates, text):
    """Reads updates up to the delta that ends with the text."""
    return [
        *takewhile(lambda one: not (one["type"] == "delta" and one["text"].endswith(text)), updates)
    ]


def data_version(world):
    with closing(sqlite3.connect(world.home / "threadline.db")) as db:
        return db.execute(
            "SELECT max(seq), (SELECT group_concat(work) FROM resume_entries) FROM events"
        ).fetchone()


@pytest.mark.parametrize("kind", ["headless", "codex"])
def test_a_pipe_gets_each_piece_as_it_is_written_and_through_a_restart(world, kind):
    shell = Shell(world, kind)
    text = shell.run("echo MK-out; exit 3") + HALVES
    with world.start(THREADLINE, "send", "bot", text, "--stream", "--json") as sending:
        updates = map(json.loads, sending.stdout)
        before = until_text(updates, "half, ")
        world.kill_daemon()
        world.model.release("gate")
        *after, last = updates
    assert [one["type"] for one in before if one["type"] != "receipt"] == ["tool", "tool_result"]
    assert next(one for one in before if one["type"] == "tool_result")["exit_code"] == 3
    shown = [(one["type"], one["text"]) for one in after if one["type"] != "receipt"]
    assert shown == [("delta", "second half"), ("text", "First half, second half")]
    assert (last["type"], last["reply"], sending.returncode) == (
        "receipt",
        "First half, second half",
        0,
    )


def test_without_json_a_stream_is_text_and_a_plain_wait_is_the_answer_alone(world):
    shell = Shell(world, "headless")
    world.model.script = [
        Reply(["Testing.", tool_call("Bash", command="exit 2")]),
        Reply(["It fails."]),
    ]
    lines = world.cli("send", "bot", "Test", "--stream").stdout.splitlines()
    assert (lines[:2], lines[-1], lines.count("It fails.")) == (
        ["Testing.", "● Bash exit 2"],
        "It fails.",
        1,
    )
    assert world.cli("send", "bot", shell.run("true") + "[[say Fine]]", "--wait").stdout == "Fine\n"


def test_a_terminal_shows_the_turn_and_then_the_answer_once(world):
    Shell(world, "headless")
    terminal = world.shell()
    first = Reply(["Testing.", tool_call("Bash", command="echo broken; exit 2")])
    world.model.script = [first, Reply(["First half,\n\x1b[2J{{pause gate}}second half"])]
    terminal.enter("threadline send bot Test --wait")
    terminal.shows("First half,")
    assert (
        "│ Testing.\n● Bash echo broken; exit 2\n" in terminal.text()
        and "exit 2 · " in terminal.text()
    )
    world.model.release("gate")
    terminal.shows("answered · spawn")
    assert (
        terminal.text().count("First half,\nsecond half\n")
        == terminal.text().count("First half")
        == 1
    )
    assert "Testing." in terminal.text()


@pytest.mark.parametrize("kind", ["headless", "codex"])
def test_text_that_a_retry_replaces_is_withdrawn(world, kind):
    world.agent(kind, env={"CLAUDE_CODE_MAX_RETRIES": "2"})
    if kind == "codex":
        codex.configure(world, retries=2)
    world.model.script = [Reply(["Use md5{{pause gate}}{{break}}"]), Reply(["Take bcrypt"])]
    updates = world.client.stream(world.send("Which?"))
    until_text(updates, "Use md5")
    world.model.release("gate")
    *rest, last = updates
    shown = [(one["type"], one["text"]) for one in rest if one["type"] in ("withdraw", "delta")]
    assert (
        shown == [("withdraw", "Use md5"), ("delta", "Take bcrypt")]
        and last["reply"] == "Take bcrypt"
    )


def test_deltas_write_nothing_and_a_reader_that_stalls_holds_up_nobody(world):
    world.agent("command")
    piece = {"type": "text", "text": "x" * 500_000}
    steps = [{"type": "confirm"}, {"wait": "../go"}, piece, {"type": "text", "text": "end"}]
    sent = world.send(script(*steps, {"wait": "../done"}, {"type": "answer", "text": "Done"}))
    world.reaches(sent, "delivered")
    with socket.socket(socket.AF_UNIX) as stalled:
        stalled.connect(str(world.home / "daemon.sock"))
        stalled.sendall(f"GET /v1/messages/{sent}/wait?stream=true HTTP/1.0\r\n\r\n".encode())
        stalled.recv(1)
        before = data_version(world)[0]
        (world.root / "go").touch()
        until_text(updates := world.client.stream(sent), "end")
        assert data_version(world)[0] == before and "xxxx" not in data_version(world)[1]
        (world.root / "done").touch()
        assert [*updates][-1]["reply"] == "Done"


def test_an_a2a_stream_gets_the_answer_as_it_is_written_and_no_steps(world):
    world.agent("headless")
    serve(world)
    looks = tool_call("Read", file_path=str(world.folder / "MK-path"))
    world.model.script = [Reply(["Hmm.{{pause one}}", looks]), Reply(["First, {{pause two}}then"])]
    told = []
    with Holder(world).stream("SendStreamingMessage", message=message("Go")) as updates:
        for update in updates:
            assert "MK-path" not in str(update)
            told += story([update])
            if gate := {"answer: Hmm.": "one", "answer: First, ": "two"}.get(told[-1]):
                world.model.release(gate)
    chunks = [
        one.removeprefix("answer: ")
        for one in told
        if one not in ("SUBMITTED", "WORKING", "answer: then")
    ]
    assert chunks == ["Hmm.", "", "First, ", "First, then", "COMPLETED"]


def test_the_asyncio_client_sends_streams_waits_and_cancels(world):
    world.agent("headless")
    client = AsyncClient(world.home)

    async def converse():
        sent, texts = (await client.send("bot", HALVES, thread="demo"))["id"], []
        async for update in client.stream(sent):
            if update["type"] == "delta":
                texts.append(update["text"])
                world.model.release("gate")
        assert texts == ["First half, ", "second half"]
        held = (await client.send("demo", "MK-a [[hold other]]"))["id"]
        with pytest.raises(WaitTimeout):
            await client.wait(held, timeout=0)
        waiting = asyncio.create_task(client.wait(held))
        await asyncio.to_thread(world.reaches, held, "delivered")
        waiting.cancel()
        await asyncio.wait([waiting])  # The model never answers, so only the cancel can end this.
        assert waiting.cancelled() and (await client.receipt(held))["state"] == "delivered"
        waiting = asyncio.create_task(client.wait(held))
        await asyncio.to_thread(world.kill_daemon)
        assert [one["id"] for one in await client.cancel_turn("demo")] == [held]
        assert (await waiting)["state"] == (await client.cancel(held))["state"] == "cancelled"
        with pytest.raises(NotFoundError):
            await client.wait("m-0000")

    with ThreadPoolExecutor(1) as pool:  # Playwright may have a loop running in this thread.
        pool.submit(asyncio.run, converse()).result()


def test_a_session_on_screen_streams_whole_texts(world):
    shell = Shell(world, "inbox")
    *updates, last = world.client.stream(world.send(shell.run("true") + "[[say All done]]"))
    kinds = [one["type"] for one in updates if one["type"] not in ("receipt", "delta")]
    deltas = [one["text"] for one in updates if one["type"] == "delta"]
    assert kinds == ["tool", "tool_result", "text"]
    assert deltas == [last["reply"]] == ["All done"]
