"""A transcript is read off the event loop, and no part of it again and again."""

import json
import random
from unittest import mock

import pytest

from integration.sandbox import call
from tests.counting import calls_of, calls_on_the_loop
from tests.simulation.machine import SimulatedHarness
from threadline.core.work import ResumeEntry
from threadline.harness import rows
from threadline.harness.acp.record import Record
from threadline.harness.claude import mentions, run_record, transcripts
from threadline.harness.claude.hook_events import HookCursor
from threadline.harness.codex import rollouts

ONE, OTHER = "1" * 12, "2" * 12
READERS = ("remembered", "transcript", "rival", "fork_point")


def prompt(input_id):
    return {"type": "user", "message": {"content": f"<threadline-{input_id} from=x>"}}


def said(text):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}}


def append(path, *added, end="\n"):
    with path.open("a") as file:
        file.write("\n".join(map(json.dumps, added)) + end)


def test_a_resume_and_a_fork_read_no_transcript_on_the_loop(world):
    world.ask("MK-a")
    world.client.stop("demo")
    with calls_on_the_loop(world, SimulatedHarness, *READERS) as on_the_loop:
        world.client.fork("demo")
        world.machine.rivals[world.session()["id"]] = 4321
        world.waits_on(message := world.send("MK-b"), "session_in_use")
        assert on_the_loop == []
        world.machine.rivals.clear()
        assert world.final(message)["route"] == "resume"
    assert set(on_the_loop) <= {"rival"}  # Beside a process of ours, that is a quick look.


def test_the_proof_that_a_wait_has_shown_an_answer_is_not_looked_for_on_the_loop(world):
    world.agent(name="b")
    world.agent()
    with calls_on_the_loop(world, SimulatedHarness, "remembered") as on_the_loop:
        world.ask(call("send", to="b", text="MK-q", wait=True))
        world.quiet()
    assert on_the_loop == [] and world.messages("demo", "answer") == []


def test_a_reset_while_the_transcript_is_read_keeps_the_old_session_from_being_resumed(world):
    old = world.ask("MK-a")
    world.client.stop("demo")

    def reset_meanwhile(*_):
        world.app.router.reset(world.stored.threads.get("demo"))
        return set()

    with mock.patch.object(SimulatedHarness, "remembered", reset_meanwhile):
        assert world.ask("MK-b")["session_id"] != old["session_id"]


def test_the_search_for_an_input_goes_through_each_part_once(tmp_path):
    append(path := tmp_path / "transcript", prompt(ONE), *[said("x" * 1000)] * 200)
    with mock.patch.object(mentions, "_MENTION", wraps=mentions._MENTION) as pattern:
        for _ in range(10):
            assert transcripts.offset_of(str(path), OTHER) is None
        offset = path.stat().st_size
        append(path, prompt(OTHER), end="")
        assert transcripts.offset_of(str(path), OTHER) == offset
        append(path)
        assert transcripts.input_ids(str(path)) == {ONE, OTHER}
    assert offset < sum(one.args[2] for one in pattern.finditer.call_args_list) < 2 * offset


@pytest.mark.parametrize("more", [0, 9], ids=["shorter", "longer"])
def test_a_transcript_that_was_written_anew_is_searched_anew(tmp_path, more):
    append(path := tmp_path / "transcript", prompt(ONE), said("x"))
    assert transcripts.input_ids(str(path)) == {ONE}
    path.write_text("")
    append(path, prompt(OTHER), *[said("y")] * more)
    assert transcripts.input_ids(str(path)) == {OTHER}


def test_a_turn_on_screen_has_each_of_its_rows_parsed_once(tmp_path):
    append(path := tmp_path / "transcript", prompt(ONE))
    cursor = HookCursor(transcript=str(path), input_id=ONE)
    with calls_of(run_record, "parse_one") as parse:
        for _ in range(20):
            append(path, said("x"))
            cursor.record().answer.add("The caller's own change.")
    assert parse.call_count == 21 and cursor.record().answer.text == "x" * 20


def test_reading_backwards_finds_what_reading_forwards_does(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_BYTES", 64)
    dice = random.Random(1)
    added = [{dice.choice(["hit", "no"]): "x" * dice.choice([0, 9, 60, 300])} for _ in range(200)]
    append(path := tmp_path / "rows", *added, end="")
    found = list(rows.backwards(path, "hit"))
    assert [row for _, row in reversed(found)] == [row for row in added if "hit" in row]
    assert all(next(rows.read(path, offset)) == row for offset, row in found)
    assert list(rows.backwards(path, "hit", found[9][0])) == found[10:]
    assert rows.find(path, "hit") == found[-1][0] + 2


def test_an_acp_record_is_not_read_whole_to_know_that_it_has_inputs(tmp_path):
    record = Record(tmp_path / "record")
    record.add(input="a")
    record.add(lost=["a"], launch=None)
    assert not record.has_inputs()
    for number in range(100):
        record.add(input=str(number))
    with calls_of(rows, "parse_one") as parse:
        assert record.has_inputs() and parse.call_count == 1


def test_the_holder_of_a_codex_session_is_looked_for_among_all_processes_once(
    tmp_path, monkeypatch
):
    (lock := tmp_path.resolve() / "thread-writer-locks/s.lock").parent.mkdir()
    lock.touch()
    holder = mock.Mock(pid=7, **{"name.return_value": "codex"})
    others = [mock.Mock(**{"name.return_value": "sh"}) for _ in range(3)]
    monkeypatch.setattr(rollouts.fcntl, "flock", mock.Mock(side_effect=BlockingIOError))
    monkeypatch.setattr(rollouts, "all_processes", lambda: iter([*others, holder]))
    monkeypatch.setattr(rollouts, "open_paths", lambda _: [str(lock)])
    monkeypatch.setattr(rollouts, "_holders", rollouts._holders.copy())
    entry = ResumeEntry(session_id="s", config_dir=str(tmp_path))
    assert [rollouts.writer(entry), rollouts.writer(entry)] == [7, 7]
    assert others[0].name.call_count == 1
