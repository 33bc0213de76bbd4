"""What an agent streams costs in proportion to its length."""

import asyncio
import json
import os
import random
from unittest import mock

import pytest

from tests.counting import calls_of, database_traffic, pauses
from threadline.core.parts import Artifact, Part
from threadline.core.session_events import Ended, Produced, Wrote
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.features.a2a.client import AgentClient
from threadline.features.a2a.models import A2AAgent
from threadline.harness.base import Files
from threadline.harness.command import session as command
from threadline.harness.cursor import Cursor
from threadline.router.secrets import DraftMask, Scrubber

SECRET = "hunter2 hunter2"


def produce(world, text, name="log", append=True):
    [agent] = world.machine.living()
    agent._say(Produced(Artifact(id=name, name=name, parts=[Part(text=text)]), append, last=True))
    world.loop.settle()


def texts(receipt):
    return {one["id"]: [part["text"] for part in one["parts"]] for one in receipt["artifacts"]}


def test_a_late_chunk_costs_what_an_early_one_does_even_while_someone_waits(world):
    message, sizes = world.hold("MK-a"), []
    lines = world.daemon.request(None, "GET", f"/v1/messages/{message}/wait", None, None)

    async def wait():
        return [line async for line in lines]

    waiting = world.loop.create_task(wait())
    for _ in range(30):
        with database_traffic(world) as traffic:
            produce(world, "x" * 1000)
        sizes.append(traffic.size)
    assert sizes[-1] < 1.2 * sizes[17]
    world.model.release("gate")
    world.until(waiting.done)
    counts = [len(texts(line["receipt"]).get("log", ())) for line in waiting.result()]
    assert counts == [*range(17), 30]


def test_a_replaced_artifact_is_not_kept(world):
    message = world.hold("MK-a")
    for text, name in [("a", "log"), ("b", "out"), ("c", "log")]:
        produce(world, text, name, append=False)
    assert [*texts(world.client.receipt(message)).items()] == [("log", ["c"]), ("out", ["b"])]
    assert world.db.value("SELECT count(*) FROM artifact_chunks") == 2


def test_no_agent_starts_for_a_message_that_is_cancelled_while_the_transcript_is_read(world):
    def cancel(*_):
        world.app.router.stop(world.stored.threads.get("demo"), cancel_queued=True)
        return set()

    world.ask("MK-a")
    world.client.stop("demo")
    with mock.patch.object(type(world.app.router.harnesses["claude"]), "remembered", cancel):
        assert world.final(world.send("MK-b"))["state"] == "cancelled"
    world.advance(1)
    assert not world.machine.living()


@pytest.mark.parametrize("ending", ["answered", "cancelled"])
def test_chunks_are_on_the_receipt_during_the_turn_and_after_a_restart_and_its_end(world, ending):
    message, expected = world.hold("MK-a"), {"log": ["b", "c"], "out": ["d"]}
    for text, name, append in [("a", "log", True), ("d", "out", True), ("b", "log", False)]:
        produce(world, text, name, append)
    world.kill_daemon()
    produce(world, "c")
    assert texts(world.client.receipt(message)) == expected
    world.model.release("gate") if ending == "answered" else world.client.cancel(message)
    assert texts(world.final(message)) == expected
    assert world.db.run("SELECT * FROM artifact_chunks") == []


def test_a_draft_is_not_searched_for_secrets_from_its_start_again(world):
    world.hold("MK-a")
    [agent] = world.machine.living()
    with calls_of(Scrubber, "__call__") as scrub:
        for count in range(1, 51):
            agent.write("a word " * 500 * count)
            world.advance(0.1)
    assert 175_000 <= sum(len(call.args[1]) for call in scrub.call_args_list) < 3 * 175_000


def test_a_growing_draft_is_masked_as_if_it_had_come_whole(world):
    world.agent(env={"DEPLOY": SECRET})
    scrub, dice = world.app.router.scrubber, random.Random(1)
    scrub.learn()
    words = [SECRET, SECRET[:9], "sk-ant-" + "a" * 300, "tla_" + "b" * 43, "word", " ", "\n"]
    text, mask, length = "".join(dice.choices(words, k=200)), DraftMask(scrub), 0
    while (length := length + dice.randint(1, 40)) < len(text):
        assert mask(text[:length]) == scrub.unfinished(text[:length])
    world.agent(name="other", env={"DEPLOY": "wordword"})
    scrub.learn()
    assert "wordword" in text and mask(text) == scrub.unfinished(text)


class Program:
    """A command agent's spool, and the sessions that read it."""

    def __init__(self, folder):
        self.files = Files(folder, "l-1")
        self.files.spool.parent.mkdir()
        self.session = self.new_session({})

    def new_session(self, cursor):
        launch = Launch(id="l-1", interactive=False, at=0, route=None, url="", cursor=cursor)
        session = command.ProgramSession(WorkState(launch=launch), self.files, self.files.errors)
        session._input_id, session._message, session._confirmed = "input", "m-1", True
        return session

    def write(self, *lines):
        with self.files.spool.open("a") as spool:
            for line in lines:
                spool.write(line if isinstance(line, str) else json.dumps({"id": "m-1", **line}))
                spool.write("\n")

    def poll(self):
        return asyncio.run(self.session.poll(ResumeEntry(), WorkState(), alive=True))


def test_a_programs_draft_is_not_stored_and_a_new_daemon_has_it_whole(tmp_path):
    program, piece = Program(tmp_path), {"type": "text", "text": "a word "}
    program.write(piece, {"type": "tool"}, *[piece] * 1000, {"type": "progress"})
    program.poll()
    assert len(program.session.cursor.model_dump_json()) < 100
    program.session = program.new_session(program.session.cursor.model_dump())
    program.write(piece, {"type": "tool"})
    assert program.poll()[0] == Wrote("a word " * 1001)


def test_stray_output_is_not_parsed_and_lets_other_work_run(tmp_path):
    program = Program(tmp_path)
    escaped = '{"id": "m\\u002d1", "type": "answer", "text": "4"}'
    program.write(*['{"level": "debug"}'] * 50_000, escaped, "Bye")
    with calls_of(command, "parse_one") as parse, pauses() as paused:
        ended, printed = program.poll()
    assert (ended.text, printed.detail) == ("4", "Bye")
    assert parse.call_count < 1000 and paused.call_count > 50


def test_a_burst_of_chunks_is_read_in_several_commits(tmp_path):
    program, batches = Program(tmp_path), []
    program.write(*[{"type": "artifact", "text": "x", "append": True}] * 1000, {"type": "answer"})
    while not batches or program.session.behind:
        batches.append(program.poll())
    assert sum(map(len, batches)) == 1001 and max(map(len, batches)) == command.MAX_EVENTS
    assert isinstance([one for batch in batches for one in batch][-1], Ended)


def test_a_line_that_goes_on_and_on_is_not_read_from_its_start_again(tmp_path):
    cursor, spool = Cursor(), tmp_path / "spool"
    with spool.open("wb", buffering=0) as file, calls_of(os, "pread") as read:
        for _ in range(50):
            file.write(b"x" * 10_000)
            assert cursor.new_lines(spool) == []
        file.write(b"\nlast")
        assert cursor.new_lines(spool) == [b"x" * 500_000]
        assert 500_000 < sum(call.args[1] for call in read.call_args_list) < 3 * 500_000
        assert cursor.new_lines(spool, finished=True) == [b"last"]


def test_an_outside_agents_chunks_are_checked_only_once_its_task_has_ended():
    client = AgentClient(A2AAgent(name="", url="http://127.0.0.1"))
    client.interface = mock.Mock(protocol_binding="JSONRPC", protocol_version="1.0", tenant="")

    def artifacts(state):
        made = [{"artifactId": "a", "parts": [{"text": "x"}]}]
        task = {"id": "t", "status": {"state": state}, "artifacts": made}
        client._fetch = mock.AsyncMock(return_value=(200, json.dumps({"result": task}).encode()))
        return len(asyncio.run(client.poll("t")).artifacts)

    assert [artifacts("TASK_STATE_WORKING"), artifacts("TASK_STATE_COMPLETED")] == [0, 1]
