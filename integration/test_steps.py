"""A turn's steps: what is recorded for each harness, and who is shown it."""

import json
import select

import pytest

from integration.replies import Reply, tool_call
from integration.sandbox import KEY, tool, until
from integration.turn_kit import Shell, brief
from integration.world import script

FAILING = "echo 3 tests failed; exit 2"


@pytest.mark.parametrize("kind", ["headless", "inbox", "codex"])
def test_a_failed_command_leaves_its_output_and_status_through_a_restart(world, kind):
    shell = Shell(world, kind)
    message = world.send(f"{shell.run(FAILING)}{shell.blocked('one')}[[say All done]]")
    shell.began("one")
    doing = until(lambda: "one.began" in str(one := world.client.threads()[0]["doing"]) and one)
    assert doing["since"] >= world.client.receipt(message)["created_at"]
    assert "DOING" in world.cli("threads").stdout
    world.kill_daemon()
    shell.release("one")
    receipt = world.final(message)
    failed, waited, said = world.json("show", "demo", "--steps")["steps"]
    assert FAILING in failed["text"] and "3 tests failed" in failed["output"]
    assert (failed["ok"], failed["exit_code"], waited["ok"], waited["exit_code"]) == (
        False,
        2,
        True,
        0,
    )
    assert 0 <= failed["seconds"] < 60 and said["text"] == "All done"
    assert {step["turn"] for step in (failed, waited, said)} == {receipt["turn"]}
    assert "└ exit 2" in world.cli("show", "demo", "--steps").stdout
    assert world.client.threads()[0]["doing"] is None


def test_the_text_between_tool_calls_is_kept_in_order(world, kind):
    (world.folder / "notes").write_text("MK-noted")
    reads = tool_call("Read", file_path=str(world.folder / "notes"))
    world.model.script = [Reply(["I'll look.", reads]), Reply(["Found it."])]
    assert world.ask("Look")["reply"] == "Found it."
    steps = world.client.steps("demo")
    assert brief(steps) == [("text", "I'll look."), ("tool", "Read"), ("text", "Found it.")]
    assert "MK-noted" in steps[1]["output"]


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_a_subagents_work_is_kept_below_its_call(world, kind):
    shell = Shell(world, kind)
    task = {"description": "Check", "prompt": f"{shell.run(FAILING)}[[say It fails]]"}
    receipt = world.ask(
        tool("Agent", **task, subagent_type="general-purpose", run_in_background=False)
    )

    def recorded():
        steps = world.client.steps("demo", message=receipt["id"])
        return steps if ("text", "It fails") in brief(steps) else None

    [start, *rest] = until(recorded, "the subagent's last step")
    below = [step for step in rest if step["parent"] == start["call"]]
    assert brief(below) == [("tool", "Bash"), ("text", "It fails")] and below[0]["exit_code"] == 2


def test_a_codex_subagents_work_is_kept_below_its_call(world):
    shell = Shell(world, "codex")
    own, task = world.ask("Hello")["session_id"], f"{shell.run(FAILING)}[[say It fails]]"
    world.model.prompter = lambda request: "" if request.session == own else task
    world.ask(
        tool("collaboration__spawn_agent", task_name="check", message="Check", fork_turns="none")
    )
    below = until(
        lambda: (found := [s for s in world.client.steps("demo") if s["parent"]])[1:] and found
    )
    assert below[0]["exit_code"] == 2 and below[1]["text"] == "It fails"
    assert below[0]["parent"] == world.client.steps("demo")[1]["call"]


def test_an_approval_is_a_step(world):
    world.agent("headless")
    message = world.send(tool("Bash", command=f"touch {world.user}/x"))
    world.client.deny(until(world.client.approvals)[0]["id"])
    world.final(message)
    called, asked, _ = world.client.steps("demo")
    assert (called["ok"], asked["kind"], asked["state"]) == (False, "approval", "denied")


def test_a_program_reports_its_own_steps_and_watch_follows_them(world):
    world.agent("command")
    world.ask(script({"type": "answer"}))
    lines = [{"type": "text", "text": "Testing."}, {"type": "tool", "name": "make", "text": "test"}]
    lines += [
        {"type": "result", "text": "\x1b[2Jbroken", "exit_code": 2},
        {"type": "answer", "text": "No"},
    ]
    with world.start("threadline", "watch", "demo") as watching:
        try:
            until(lambda: world.ask(script(*lines)) and has_output(watching), "watch to connect")
            line = next(line for line in watching.stdout if "tool_result" in line)
        finally:
            watching.kill()
    assert "make test · exit 2" in line and line.endswith(" broken\n") and "\x1b" not in line
    assert brief(world.client.steps("demo"))[:3] == [
        ("text", "Testing."),
        ("tool", "make"),
        ("text", "No"),
    ]


def has_output(process):
    return select.select([process.stdout], [], [], 0)[0]


def test_long_output_is_cut_in_the_middle_and_secrets_are_masked_before_they_are_stored(world):
    world.configure("[steps]\nmax_output = 1000")
    shell = Shell(world, "headless", env={"DEPLOY": "hunter2-hunter2"})
    world.ask(shell.run(f"echo $DEPLOY {KEY[:9]}'{KEY[9:]}'; seq 3000"))
    step = world.client.steps("demo")[0]
    assert step["cut"] and len(step["output"]) <= 1000 and "characters left out" in step["output"]
    assert step["output"].startswith("[secret] [secret]\n1\n") and step["output"].endswith("\n3000")
    world.client.stop_daemon()
    assert KEY.encode() not in b"".join(
        path.read_bytes() for path in world.home.glob("threadline.db*")
    )


def test_a_session_is_shown_no_steps(world):
    shell = Shell(world, "headless")
    world.ask(
        shell.run(
            "threadline show demo --steps --json > steps; threadline threads --json > threads"
        )
    )
    assert json.loads((world.folder / "steps").read_text())["error"]["code"] == "owner_only"
    assert json.loads((world.folder / "threads").read_text())[0]["doing"] is None


def test_what_follows_a_persons_typing_is_not_recorded(world):
    shell = Shell(world, "inbox")
    message = world.send(f"{shell.blocked('one')}{shell.run('echo MK-after')}")
    shell.began("one")
    (screen := world.screen()).submit("MK-private")
    until(lambda: "MK-private" in world.transcript().read_text(), "Claude to queue the typing")
    shell.release("one")
    assert world.final(message)["error"]["code"] == "taken_over"
    screen.submit(f"[[say MK-own]] {shell.run('echo MK-typed')}")
    until(lambda: any("MK-typed" in result for result in world.last.tool_results))
    world.ask("[[say Next]]")
    assert brief(steps := world.client.steps("demo")) == [("tool", "Bash"), ("text", "Next")]
    assert "MK-" not in str(steps)


def test_a_secret_is_masked_where_an_approvals_line_is_cut_through_it(world):
    secret = "Zq7hunter2hunter2abcdefghijklmnopqrstuvw"
    world.agent("headless", env={"MY_TOKEN": secret})
    world.send(tool("Bash", command=f"make {'x' * 160} {secret} more"))
    until(world.client.approvals)
    steps = world.client.steps("demo")
    assert [step["kind"] for step in steps] == ["tool", "approval"] and "hunter2" not in str(steps)


def test_steps_expire_and_the_reply_stays(world):
    world.configure('[steps]\nkeep = "1s"')
    message = world.ask(Shell(world, "headless").run("echo MK-out") + "[[say Done]]")["id"]
    assert "MK-out" in world.last.tool_results[0]
    until(lambda: not world.client.steps("demo"), "the steps to expire")
    assert world.client.receipt(message)["reply"] == "Done"
