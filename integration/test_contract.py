"""What the router leans on in Claude Code. After an update, a failure here says what moved."""

import json
import re
import subprocess
import uuid

import pytest

from integration.sandbox import CLAUDE, until
from threadline.harness.claude import arguments, install, status_files


class Bare:
    """`claude -p` on pipes, with no Threadline."""

    def __init__(self, world, *arguments):
        stream = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        env = {"CLAUDE_CODE_EAGER_FLUSH": "1"}
        self.process = world.start(
            "claude", "-p", *stream, *arguments, env=env, stderr=subprocess.STDOUT
        )

    def send(self, text, key=None, **more):
        key = key or str(uuid.uuid4())
        line = {"type": "user", "uuid": key, "message": {"role": "user", "content": text}, **more}
        print(json.dumps(line), file=self.process.stdin, flush=True)
        return key

    def result(self):
        return next(x for x in map(json.loads, self.process.stdout) if x["type"] == "result")


@pytest.fixture
def session():
    return str(uuid.uuid4())


def test_the_tested_version_is_the_one_that_doctor_names(world):
    assert world.run(CLAUDE, "--version").stdout.startswith(f"{install.TESTED} ")


def test_a_uuid_is_taken_once_while_queued_while_running_and_after(world):
    claude = Bare(world)
    key = claude.send("MK-a [[hold gate]]")
    claude.send("MK-a", key)
    world.model_gets("MK-a")
    claude.send("MK-a", key)
    world.model.release("gate")
    assert claude.result()["user_message_uuids"] == [key]
    claude.send("MK-a", key)
    claude.send("MK-b")
    assert claude.result()["result"] == "seen: MK-a MK-b"


def test_only_client_composed_keeps_a_mention_inert(world):
    (world.folder / "secret").write_text("TOP SECRET")
    claude = Bare(world)
    claude.send("see @secret", client_composed=True)
    claude.result()
    assert "TOP SECRET" not in str(world.last.body)
    claude.send("see @secret")
    claude.result()
    assert "TOP SECRET" in str(world.last.body)


def test_with_eager_flush_the_transcript_has_an_answer_before_it_is_reported(world, session):
    claude = Bare(world, "--session-id", session)
    for text in ("MK-a", "MK-b", "MK-c"):
        claude.send(text)
        answer = claude.result()["result"]
        assert answer in next(world.claude_dir.glob(f"projects/*/{session}.jsonl")).read_text()


def test_an_api_error_is_reported_as_a_success_with_is_error(world):
    claude = Bare(world)
    claude.send("[[fail 429]]")
    result = claude.result()
    assert (result["subtype"], result["is_error"]) == ("success", True)


def test_a_running_session_publishes_its_id_and_status(world, session):
    claude = Bare(world, "--session-id", session)
    claude.send("[[hold gate]]")
    path = status_files.status_file(world.claude_dir, claude.process.pid)
    status = until(lambda: (now := status_files.read_status(path)) and now.occupied and now)
    assert status.session_id == session


def test_a_missing_session_is_refused_in_known_words(world, session):
    assert "No conversation found" in world.run("claude", "-p", "--resume", session, "x").stderr


def test_the_options_that_take_no_word_or_many_are_the_known_ones(world):
    listed = re.findall(
        r"^  (-[\w-]+(?:, -[\w-]+)?)( [<\[]\S+)?", world.run("claude", "-h").stdout, re.M
    )
    takes = {name: taken for names, taken in listed for name in names.split(", ")}
    assert {name for name, taken in takes.items() if not taken} == arguments.SWITCHES
    assert {name for name, taken in takes.items() if "..." in taken} == arguments.LISTS
