"""Help and messages that once misled their readers."""

import re
from unittest import mock

import pytest
from click.testing import CliRunner

from integration.sandbox import tool
from tests.refusals import refusal
from threadline.client import Client
from threadline.core.text import quoted
from threadline_cli.main import COMMANDS, cli


@pytest.fixture
def threadline(world):
    """Runs a command against the simulated daemon, and returns all that it prints."""

    def run(*arguments):
        with mock.patch("threadline.client.base.Transport", return_value=world.client._transport):
            done = CliRunner().invoke(cli, arguments, terminal_width=78, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    return run


def test_the_help_is_short_and_names_every_command_once_with_the_everyday_ones_first(
    world, threadline, monkeypatch
):
    monkeypatch.setenv("THREADLINE_HOME", str(world.home))
    world.configure("[audit]\nenabled = true\n[memory]\nenabled = true")
    text = threadline("--help")
    described, named = text.split("Everyday commands:\n")[1].split("More commands:\n")
    listed = re.findall(r"(?m)^  (\w+)  ", described)
    assert not re.search(r"(?m)^   |\.\.\.$", described), "a description is wrapped or cut"
    assert listed[0] == "send" and {"inbox", "review", "merge"} <= set(listed[:10])
    listed += ", ".join(re.findall(r"(?m)\w  +(\w.*)", named)).split(", ")
    assert sorted(listed) == sorted(COMMANDS) and len(text.splitlines()) <= 60


@pytest.mark.parametrize(("command", "other"), [("fork", "branch"), ("branch", "fork")])
def test_the_help_of_fork_and_of_branch_points_to_the_other(threadline, command, other):
    assert f"use threadline {other}." in " ".join(threadline(command, "--help").split())


@pytest.mark.parametrize("flag", ["--inviter", "--as"])
def test_join_takes_the_inviters_name_by_either_flag(threadline, flag):
    joined = {"name": "alice", "state": "active", "addresses": {}, "fingerprint": ""}
    with mock.patch.object(Client, "join", return_value=joined) as join:
        threadline("join", "CODE", flag, "alice")
    assert join.call_args.args == ("CODE", "alice")
    assert "--inviter, --as NAME  What to call the person who" in threadline("join", "--help")


def test_a_worktree_for_a_thread_that_exists_is_refused_with_the_reason_and_a_remedy(world):
    world.ask("hello", "wt")
    error = refusal(world.client.send, "wt", "more", worktree=True)
    assert error.message.startswith("Thread wt exists already")
    assert error.message.endswith("threadline fork wt --worktree")


def test_a_worktree_on_another_machine_is_refused_as_such(world):
    error = refusal(world.client.send, "http://127.0.0.1:1", "hello", worktree=True)
    assert error.message.startswith("--worktree works only on this machine")


def test_threads_shows_a_command_that_waits_for_approval_as_it_was_written(world, threadline):
    command = r"""grep "\d" 'my file'"""
    world.waits_on(world.send(tool("Bash", command=command)), "approval")
    assert f"asks to use “Bash {command}”." in threadline("threads")


def test_a_quoted_command_still_shows_its_invisible_characters():
    assert quoted("rm\u200b x", 80) == r"“rm\u200b x”"


def test_stop_and_archive_promise_an_mcp_client_no_next_message(world, threadline):
    world.client.call_tool("list_agents", {}, name="ide", folder=world.folder)
    assert threadline("stop", "ide").startswith(
        "ide is an MCP client, so Threadline has no process"
    )
    assert "only hides this MCP client" in threadline("archive", "ide")
    assert world.client.threads() == []
    assert not world.client.call_tool("list_agents", {}, name="ide", folder=world.folder)["failed"]
