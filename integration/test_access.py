"""What each access level lets the real claude do."""

import os

import pytest

from integration.sandbox import KEY, tool


def writes(world, *names):
    """Has the model write each file, and returns those that came to be."""
    world.ask("".join(tool("Write", file_path=str(world.folder / n), content="x") for n in names))
    return [name for name in names if (world.folder / name).exists()]


@pytest.mark.parametrize("kind", ["headless", "paste"])
def test_read_access_reads_inside_the_folder_and_nothing_more(world, kind):
    world.agent(kind, access="read")
    world.claude_settings(permissions={"allow": ["Read(//**)"]})  # For the owner's sessions only.
    (world.folder / "code.py").write_text("PUBLIC")
    (world.folder / "sub").mkdir()
    secrets = [world.folder / ".env", world.folder / "sub/.env.local", world.root / "outside"]
    for path in secrets:
        path.write_text("PRIVATE")
    (world.folder / "link").symlink_to(world.root / "outside")
    paths = [world.folder / "code.py", world.folder / "link", *secrets]
    world.ask(
        "".join(tool("Read", file_path=str(path)) for path in paths)
        + tool("Grep", pattern="P[A-Z]+", output_mode="content")
        + tool("Bash", command="touch ran")
    )
    assert "PUBLIC" in world.last.tool_results[0]
    assert "PRIVATE" not in str(world.last.tool_results)
    asking = {"AskUserQuestion"} if kind == "headless" else set()
    assert world.last.tools == {"Read", "Glob", "Grep"} | asking
    assert writes(world, "new.txt", "ran") == []


def test_edit_access_edits_but_not_what_the_harness_or_git_would_obey(world):
    world.agent("headless", access="edit")
    protected = [".claude/settings.json", ".mcp.json", ".git/hooks/pre-commit", "sub/.git", ".env"]
    protected += ["CLAUDE.md", "CLAUDE.local.md", "sub/AGENTS.md", "../outside.txt"]
    protected += [".codex/config.toml", ".agents/skills/a/SKILL.md", "AGENTS.override.md"]
    assert writes(world, "new.txt", *protected) == ["new.txt"]
    assert "Bash" not in world.last.tools


def test_below_full_the_home_is_unreadable_even_inside_the_folder(world):
    world.configure("# PRIVATE")
    world.client.add_agent("wide", world.user, access="read")
    calls = tool("Read", file_path=str(world.home / "config.toml"))
    calls += tool("Grep", pattern="# PRIV", output_mode="content")
    world.final(world.client.send("wide", calls)["id"])
    assert len(world.last.tool_results) == 2
    assert "PRIVATE" not in str(world.last.tool_results)


def test_an_agent_that_is_added_again_with_less_access_lowers_its_warm_threads(world):
    world.agent("headless")
    assert writes(world, "before.txt") == ["before.txt"]
    world.client.remove_agent("bot")
    world.agent("headless", access="read")
    assert writes(world, "after.txt") == []


def test_a_restricted_session_keeps_the_login_the_deny_rules_and_the_instructions(world):
    deny = ["Read(**/private.txt)"]
    world.claude_settings(env={"ANTHROPIC_API_KEY": KEY}, permissions={"deny": deny})
    (world.folder / "CLAUDE.md").write_text("Always answer in haiku.")
    (world.folder / "private.txt").write_text("PRIVATE")
    os.environ["ANTHROPIC_API_KEY"] = ""  # For the daemon. The fixture restores the environment.
    world.agent("headless", access="read")
    assert world.ask(tool("Read", file_path=str(world.folder / "private.txt")))["reply"]
    assert "PRIVATE" not in str(world.last.tool_results)
    assert "Always answer in haiku." in str(world.last.body["system"])


def test_full_access_accepts_edits_and_follows_the_owners_settings(world):
    world.claude_settings(permissions={"allow": ["Bash(touch allowed)"]})
    assert writes(world, "new.txt") == ["new.txt"]
    world.ask(tool("Bash", command="touch allowed"))
    assert (world.folder / "allowed").exists()


def test_permissions_are_not_bypassed_for_a_settings_file(world):
    world.claude_settings(permissions={"defaultMode": "bypassPermissions"})
    world.configure("[approvals]\ntimeout = 0.1")
    world.agent("headless", env={"IS_SANDBOX": "1"})  # Claude refuses bypass to root without it.
    receipt = world.ask(tool("Bash", command="sh -c 'touch ran'"))
    assert [call["tool"] for call in receipt["denied"]] == ["Bash"]
    assert not (world.folder / "ran").exists()


def test_the_owners_own_arguments_choose_the_permission_mode(world):
    world.agent("headless", args=["--permission-mode", "dontAsk"], model="sonnet")
    assert writes(world, "new.txt") == []
    assert "sonnet" in world.last.body["model"]


def test_arguments_that_would_break_a_promise_are_refused(world):
    for arguments in [
        ["--access", "read", "--", "--tools=Bash"],
        ["--", "--resume", "x"],
        ["--harness", "nope"],
        ["read"],
        ["--env", "a-b=1"],
    ]:
        assert world.cli("agent", "add", "bot", ".", *arguments).returncode == 2, arguments
    assert world.client.agents() == []
