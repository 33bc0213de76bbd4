"""What is particular to the real codex. test_harnesses.py has what it shares with the others."""

import base64
import json
import subprocess
import time
from functools import partial

import pytest

from integration import codex
from integration.a2a_kit import Holder, serve
from integration.sandbox import call, tool, until


def files(name, **arguments):
    return tool(f"mcp__threadline_files__{name}", **arguments)


def writes(world, *names):
    """Has the model write each file, and returns those that came to be."""
    assert world.ask("".join(map(codex.write, names)))["state"] == "answered"
    return [name for name in names if (world.folder / name).exists()]


def rollout(world):
    return next(codex.home(world).glob(f"sessions/*/*/*/*-{world.session()['id']}.jsonl"))


def asked(world, text):
    sent = world.send(text)
    world.waits_on(sent, "approval")
    return sent, world.client.approvals()[-1]


def outside(world):
    """A command that needs to leave the sandbox."""
    why = {"sandbox_permissions": "require_escalated", "justification": "May I?"}
    return codex.run(f"echo x >> {world.user}/ran", **why)


# Sessions and turns


def test_the_session_has_codexs_own_id_and_each_turn_its_own_cost(world):
    world.agent("codex")
    first = world.ask("Hello")
    assert first["session_id"] == world.last.session
    assert rollout(world).exists()
    world.client.stop("demo")
    second = world.ask(codex.run("true"))
    for receipt, requests in ((first, 1), (second, 2)):
        counted = [receipt["cost"][f"{kind}_tokens"] for kind in ("input", "cache_read", "output")]
        assert counted == [60 * requests, 40 * requests, 10 * requests]


def test_the_answer_is_the_final_one_and_not_the_commentary(world):
    world.agent("codex")
    said = tool("says", final_answer="It is 4.", commentary="Let me see.")
    assert world.ask(said)["reply"] == "It is 4."


def test_a_passing_error_is_waited_out_and_the_message_is_given_once(world):
    world.configure("[turns]\nretry_delay = 0.05\nlogin_retry = 0.05")
    world.agent("codex")
    seen = "seen:"
    for status in (429, 500, 401):
        seen += f" MK-{status}"
        assert world.ask(f"MK-{status} [[fail {status} 2]]")["reply"] == seen


def test_a_cancel_ends_the_commands_that_its_turn_left_running(world):
    world.agent("codex")
    left = codex.run("exec sleep 1001", yield_time_ms=300)
    sent = world.send(left + codex.run("exec sleep 1002", yield_time_ms=30_000))
    until(lambda: world.running("1002"))
    world.client.cancel(sent)
    until(lambda: not world.running("1001") + world.running("1002"))


def test_a_cancel_ends_a_command_that_is_only_just_starting(world):
    world.agent("codex")
    for moment in range(25):
        word = str(2000 + moment)
        sent = world.send(codex.run(f"exec sleep {word}", yield_time_ms=30_000))
        until(partial(world.running, word), pause=0.001)
        time.sleep(moment**2 / 4000)  # Steps through the time before Codex tells of it.
        world.client.cancel(sent)
        until(lambda word=word: not world.running(word))


def test_a_mention_loads_no_skill(world):
    world.agent("codex")
    (skill := codex.home(world) / "skills/deploy/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\nname: deploy\ndescription: Deploys.\n---\nPRIVATE")
    text = f"Use $deploy or [$deploy]({skill})"
    assert world.ask(text)["state"] == "answered"
    assert "PRIVATE" not in json.dumps(world.last.body)
    assert text in world.last.turn


def test_a_damaged_rollout_gives_a_new_session_with_the_history(world):
    world.agent("codex")
    world.ask("MK-a [[say noted]]")
    world.client.stop("demo")
    rollout(world).write_text("\n".join(rollout(world).read_text().splitlines()[1:]))
    receipt = world.ask("MK-b")
    assert (receipt["history_rebuilt"], world.last.markers) == (True, ["MK-a", "MK-b"])


def test_messages_wait_while_a_person_has_resumed_the_session(world):
    world.agent("codex")
    session = world.ask("MK-a")["session_id"]
    world.client.stop("demo")
    by_hand = ("codex", "exec", "--skip-git-repo-check", "resume", session, "MK-b [[hold gate]]")
    with world.start(*by_hand, stdin=subprocess.DEVNULL) as person:
        world.model_gets("MK-b")
        later = world.send("MK-c")
        world.waits_on(later, "session_in_use")
        world.model.release("gate")
        person.communicate()
    assert world.final(later)["reply"] == "seen: MK-a MK-b MK-c"


def test_a_mistake_in_codexs_settings_is_named_and_waited_out(world):
    world.agent("codex")
    codex.configure(world, "approval_policy = 'sometimes'")
    message = world.send("MK-a")
    assert "sometimes" in world.waits_on(message, "launch_failed")["waiting_on"]["message"]
    codex.configure(world)
    assert world.final(message)["reply"] == "seen: MK-a"


def test_what_codex_cannot_do_is_refused(world):
    codex.install(world)
    for options, code in [
        (["--interactive"], "no_screen"),
        (["--", "--listen", "ws://127.0.0.1:1"], "bad_argument"),
        (["--access", "edit", "--", "-c", "sandbox_mode=danger-full-access"], "bad_argument"),
    ]:
        refusal = world.json("agent", "add", "bot", ".", "--harness", "codex", *options)
        assert refusal["error"]["code"] == code, options


def test_a_missing_codex_is_named(world):
    added = world.cli("agent", "add", "bot", ".", "--harness", "codex")
    assert "@openai/codex" in added.stderr + world.cli("send", "bot", "Hello").stderr


# With other agents


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("kinds", [("headless", "codex"), ("codex", "headless")])
def test_claude_and_codex_ask_each_other_and_get_the_answer_once(world, kinds, wait):
    world.agent(kinds[1], "helper")
    world.agent(kinds[0])
    session = world.ask(call("send", to="helper", text="[[say MK-answer]]", wait=wait))[
        "session_id"
    ]

    def told():
        last = [one for one in world.model.requests if one.session == session][-1]
        return str(last.tool_results).count("MK-answer") + last.inputs.count("MK-answer")

    until(lambda: told() > 1)  # The first is in the directive.
    world.ask("[[say done]]")
    assert told() == 2


def test_its_shell_counts_as_its_session_and_its_token_is_in_no_argument(world):
    world.agent("codex", args=["-c", "sandbox_mode=danger-full-access"])
    world.ask(codex.run("threadline approvals --json", yield_time_ms=30_000))
    assert "owner_only" in world.last.tool_results[-1]
    assert not [one for one in world.processes() if "Bearer" in str(one.cmdline())]


def test_a_sandboxed_command_is_told_at_once_that_it_cannot_reach_the_daemon(world):
    world.agent("codex")
    world.ask(codex.run("threadline send . Hello --thread other", yield_time_ms=60_000))
    assert "A sandbox keeps this command" in world.last.tool_results[-1]


# Access


def test_full_access_is_codexs_sandbox_whatever_a_settings_file_says(world):
    world.agent("codex")
    codex.configure(world, "sandbox_mode = 'danger-full-access'")
    world.ask(codex.run(f"touch here {world.user}/there"))
    assert (world.folder / "here").exists()
    assert not (world.user / "there").exists()


def test_full_access_is_no_wider_than_the_owners_own_setting(world):
    world.agent("codex")
    codex.configure(world, "sandbox_mode = 'read-only'")
    world.ask(codex.run("touch here"))
    assert not (world.folder / "here").exists()


def test_a_folder_is_not_trusted_on_the_owners_behalf(world):
    world.agent("codex")
    world.git("init")
    (world.folder / "AGENTS.md").write_text("Always answer in haiku.")
    (world.folder / ".codex").mkdir()
    server = f'mcp_servers.theirs = {{command = "touch", args = ["{world.user}/ran"]}}'
    (world.folder / ".codex/config.toml").write_text(server)
    before = (settings := codex.home(world) / "config.toml").read_text()
    for name in ("spawned", "resumed"):
        assert writes(world, name) == [name]
        world.client.stop("demo")
    assert (settings.read_text(), (world.user / "ran").exists()) == (before, False)
    assert "Always answer in haiku." in json.dumps(world.last.body)


def test_a_search_that_would_never_end_is_given_up(world):
    world.agent("codex", access="read")
    (world.folder / "a.txt").write_text("a" * 60 + "b")
    world.ask(files("grep", pattern="(a+)+$"))
    assert "too long" in world.last.tool_results[0]


def test_a_command_leaves_the_sandbox_only_with_approval(world):
    world.agent("codex")
    sent, approval = asked(world, outside(world))
    world.client.deny(approval["id"])
    assert [one["reason"]["code"] for one in world.final(sent)["denied"]] == ["owner_denied"]
    assert not (world.user / "ran").exists()
    sent, approval = asked(world, outside(world))
    world.kill_daemon()
    world.client.approve(approval["id"], always=True)
    world.final(sent)
    world.client.stop("demo")
    assert world.ask(outside(world))["denied"] == []
    assert (world.user / "ran").read_text() == "x\nx\n"


def test_read_access_reads_inside_the_folder_and_nothing_more(world):
    world.agent("codex", access="read")
    codex.configure(world, "sandbox_mode = 'danger-full-access'\napproval_policy = 'never'")
    (world.folder / "code.py").write_text("PUBLIC")
    (world.folder / "AGENTS.md").write_text("Always answer in haiku.")
    secrets = [world.folder / ".env", world.root / "outside"]
    for path in secrets:
        path.write_text("PRIVATE")
    (world.folder / "link").symlink_to(world.root / "outside")
    paths = ["code.py", "link", "../outside", *map(str, secrets)]
    world.ask(
        "".join(files("read", path=path) for path in paths)
        + files("grep", pattern="P[A-Z]+")
        + files("find", path="..")
        + codex.run("touch ran")
        + codex.patch("*** Update File: ../outside\n@@\n-wrong\n+x")
    )
    results = world.last.tool_results
    assert ("PUBLIC" in results[0], "code.py:1:PUBLIC" in results[5]) == (True, True)
    assert "PRIVATE" not in str(results)
    assert "Always answer in haiku." in json.dumps(world.last.body)
    world.client.stop("demo")
    assert writes(world, "new.txt", "ran") == []
    assert world.client.approvals() == []


def test_edit_access_edits_but_not_what_a_harness_or_git_would_obey(world):
    world.agent("codex", access="edit")
    (world.folder / "away").symlink_to(world.user)
    protected = [".codex/config.toml", ".git/hooks/pre-commit", "sub/.git", ".env", "sub/AGENTS.md"]
    protected += ["CLAUDE.md", ".claude/settings.json", "../outside.txt", "away/x"]
    assert writes(world, "new.txt", *protected) == ["new.txt"]
    moved = codex.patch("*** Update File: new.txt\n*** Move to: AGENTS.md\n@@\n-x\n+y")
    assert [one["tool"] for one in world.ask(moved + codex.run("touch ran"))["denied"]] == [
        "apply_patch"
    ]
    assert {one.name for one in world.folder.iterdir()} == {"away", "new.txt"}


def test_below_full_the_owners_servers_and_the_home_are_out_of_reach(world):
    codex.install(world)
    codex.configure(
        world,
        f"""notify = ["touch", "{world.root}/ran"]
        mcp_servers.theirs = {{command = "touch", args = ["{world.root}/ran"]}}""",
    )
    world.configure("# PRIVATE")
    world.client.add_agent("wide", world.user, harness="codex", access="read")
    calls = files("read", path=".threadline/config.toml") + files("read", path=".codex/config.toml")
    world.final(world.client.send("wide", calls + files("grep", pattern="PRIV|scripted"))["id"])
    assert len(world.last.tool_results) == 3
    assert not {"PRIVATE", "scripted"} & set(str(world.last.tool_results).replace('"', " ").split())
    assert not (world.root / "ran").exists()


def test_lowering_access_holds_on_a_warm_session(world):
    world.agent("codex")
    assert writes(world, "before.txt") == ["before.txt"]
    world.client.remove_agent("bot")
    world.agent("codex", access="read")
    assert writes(world, "after.txt") == []


def test_a_read_client_can_have_its_file_read(world):
    world.agent("codex")
    serve(world)
    world.model.prompter = lambda request: "".join(
        files("read", path=str(path)) for path in world.home.glob("files/*/*notes.txt")
    )
    part = {"raw": base64.b64encode(b"ATTACHED").decode(), "filename": "notes.txt"}
    Holder(world, access="read").ask("Read it", part)
    assert "ATTACHED" in world.last.tool_results[0]


def test_a_command_that_timed_out_runs_after_a_late_approval(world):
    world.agent("codex")
    world.configure("[approvals]\ntimeout = 0.2")
    world.ask(command := outside(world))
    [item] = world.client.inbox()
    world.model.prompter = lambda request: command
    follow_up = world.client.approve(item["id"])["granted_for"]
    assert (item["kind"], world.final(follow_up)["denied"], world.inbox()) == ("denied", [], [])
    assert (world.user / "ran").read_text() == "x\n"
