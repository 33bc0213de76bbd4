"""The reply is the whole answer, and a turn's ending comes from evidence."""

import os

import pytest

from integration import codex
from integration.replies import Refusal, Reply, tool_call
from integration.sandbox import hooks, tool, until
from integration.test_daemon import in_namespace

STOP = """echo '{"continue": false, "stopReason": "lint failed"}'"""


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_an_answer_in_pieces_comes_whole_and_without_the_narration(world, kind):
    world.agent(kind)
    world.configure("[turns]\nretry_delay = 0.05")
    narration = Reply(["Let me look.", tool_call("Read", file_path="x")])
    for script in (
        [Reply(["FIRST half, "], "max_tokens"), Reply(["SECOND half."])],
        [Reply(["FIRST half, "], cut=True), Reply(["SECOND half."])],
        [Reply(["FIRST half, "], error="overloaded_error"), Reply(["FIRST half, SECOND half."])],
        [narration, Reply(["FIRST half, ", "SECOND half."])],
    ):
        world.model.script = script
        assert world.ask("Go")["reply"] == "FIRST half, SECOND half."


def test_codexs_answer_in_pieces_comes_whole(world):
    world.agent("codex")
    codex.configure(world, retries=1)
    command = 'await tools.exec_command({cmd: "true", login: false})'
    for script, reply in (
        ([Reply(["FIRST, "], "max_tokens"), Reply(["SECOND."])], "FIRST, SECOND."),
        ([Reply(["FIRST, "], cut=True), Reply(["SECOND."])], "FIRST, SECOND."),
        ([Reply(["FIRST, "], cut=True), Reply(["FIRST, again."])], "FIRST, again."),
        ([Reply(["Hm.", tool_call("exec", code=command)]), Reply(["A.", "B."])], "A.\n\nB."),
    ):
        world.model.script = script
        assert world.ask("Go")["reply"] == reply


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_the_answer_that_a_stop_hook_turned_back_stays_in_the_reply(world, kind):
    world.claude_settings(
        hooks=hooks(Stop="mkdir once 2>/dev/null || exit 0; echo Lint >&2; exit 2")
    )
    world.agent(kind)
    fixing = Reply(["Fixing it.", tool_call("Read", file_path="x")])
    world.model.script = [Reply(["The findings."]), fixing, Reply(["Lint is clean."])]
    assert world.ask("Go")["reply"] == "The findings.\n\nLint is clean."


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_a_hook_that_stops_the_turn_fails_it_with_its_name_and_reason(world, kind):
    events = ("PreToolUse", "PostToolUse", "Stop")
    world.claude_settings(hooks=hooks(**{on: f"[ ! -e {on} ] || {STOP}" for on in events}))
    world.agent(kind)
    for event in events:
        (world.folder / event).touch()
        world.model.script = [Reply([tool_call("Bash", command="ls")]), Reply(["whole"])]
        receipt = world.ask("Go")
        if event == "Stop":  # The model had finished.
            assert receipt["reply"] == "whole"
        else:
            assert (receipt["state"], receipt["error"]["code"]) == ("failed", "stopped_by_hook")
            assert f"{event}:Bash stopped the turn: lint failed" in receipt["error"]["message"]
        (world.folder / event).unlink()


@pytest.mark.parametrize("kind", ["headless", "inbox", "codex"])
def test_an_answer_given_while_the_disk_was_full_comes_from_the_transcript(world, kind):
    world.errors_expected = True
    pid = in_namespace(world, f"mount -t tmpfs -o size=8m none {world.home}")
    inside = f"/proc/{pid}/root{world.home}"
    (world.home / "daemon.sock").symlink_to(f"{inside}/daemon.sock")
    with open(f"{inside}/config.toml", "w") as config:
        config.write("[titles]\nenabled = false")
    world.agent(kind)
    answer = "word " * 3000 + "end"
    world.model.prompter = lambda request: "" if "MK-b" in request.turn else f"[[say {answer}]]"
    message = world.hold("MK-a")
    world.run("sh", "-c", f"head -c 9000000 /dev/zero > {inside}/filler")
    world.model.release("gate")
    until(lambda: has_ended(world, kind), "the agent to end its turn")
    os.unlink(f"{inside}/filler")
    if kind != "headless":  # One case is enough to show that the worker looks again by itself.
        world.client.continue_thread("demo")
    assert world.final(message)["reply"] == answer
    assert world.ask("MK-b")["reply"] == "seen: MK-a MK-b"
    assert "ancelled" not in world.last.inputs and len(world.model.requests) == 2


def has_ended(world, kind):
    if kind == "codex":
        return "task_complete" in next(codex.home(world).glob("sessions/*/*/*/*")).read_text()
    return '"idle"' in next(world.claude_dir.glob("sessions/*.json")).read_text()


def test_a_turn_on_screen_none_of_whose_hooks_could_report_is_read_from_the_transcript(world):
    world.agent("inbox")
    world.ask("MK-a")
    script = next(world.home.glob("run/*/plugin/hook.sh"))
    script.write_text(script.read_text().replace('>>"$spool"', ">/dev/null"))
    assert world.ask("MK-b")["reply"] == "seen: MK-a MK-b"


def test_an_ending_that_left_no_evidence_is_called_unknown(world):
    world.agent("paste")
    message = world.hold("MK-a")
    screen = world.screen()
    world.client.stop_daemon()
    screen.press("Escape")
    until(lambda: "threadline" in screen.box())
    until(lambda: screen.press("C-u") or screen.box() == "")
    error = world.final(message)["error"]
    assert (error["code"], "unknown" in error["message"]) == ("no_answer", True)


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_what_the_agent_says_of_its_subagents_report_is_kept_whole(world, kind):
    world.agent(kind)
    task = tool("Agent", description="x", prompt="[[hold gate]]")
    assert world.ask(task + "[[say started]]")["reply"] == "started"
    world.model_gets("[[hold gate]]")
    world.model.script = [Reply(["FIRST, "], "max_tokens"), Reply(["SECOND."])]
    world.model.release("gate")
    remarks = until(lambda: world.client.show("demo")["remarks"])
    assert [remark["text"] for remark in remarks] == ["FIRST, SECOND."]


def test_what_the_agent_says_of_a_task_that_a_person_started_is_not_kept(world):
    world.agent("inbox", args=["--allowedTools", "Bash"])
    world.ask("MK-a")
    task = tool_call("Bash", command="until [ -e go ]; do sleep 0.05; done", run_in_background=True)
    world.model.script = [Reply([task]), Refusal(529)]  # So that no Stop hook lists the task.
    world.screen().submit("Mine")
    world.screen().shows("529")
    world.ask("MK-b")
    world.model.script = [Reply(["PRIVATE"])]
    (world.folder / "go").touch()
    world.screen().shows("PRIVATE")
    world.ask("MK-c")
    assert world.client.show("demo")["remarks"] == []
