"""`send --check`, and who may have a command run."""

import os
import signal
from contextlib import suppress

import pytest

from integration import codex
from integration.landing_kit import Gate, configure_project, does, project, start, worktree, writes
from integration.relays import Relay, pair
from integration.sandbox import until
from threadline.client import ThreadlineError


def checked(world, text, check, **options):
    return world.client.send("bot", text, thread="demo", check=check, **options)["id"]


@pytest.mark.parametrize("kind", ["headless", "inbox", "codex", "command"])
def test_the_agent_gets_a_failed_checks_output_and_mends_it(world, kind):
    project(world, kind)

    def write(content):
        return codex.run(f"printf {content} > a") if kind == "codex" else writes("a", content)

    def mend(request):
        return write("good") + "[[say Mended.]]" if "a is bad" in request.turn else ""

    world.model.prompter = mend
    check = 'echo "a is $(cat a)"; grep -q good a'
    receipt = world.final(checked(world, f"MK-1 {write('bad')}[[say Wrote it.]]", check))
    assert (receipt["state"], receipt["reply"]) == ("answered", "Mended.")
    assert receipt["check"] == {"command": check, "passed": True, "output": "a is good"}
    assert [(one["path"], one["additions"]) for one in receipt["changes"]["diffs"]] == [("a", 1)]
    assert world.last.markers == ["MK-1"]


def test_a_check_that_still_fails_after_two_more_tries_makes_wait_exit_1(world):
    project(world)
    check = "seq 100000; echo the end; false"
    done = world.cli("send", "bot", does("echo x >> tries"), "--check", check, "--wait")
    assert (done.returncode, done.stdout) == (1, "Done.\n")
    assert (world.folder / "tries").read_text() == "x\n" * 3
    assert "100000\nthe end" in done.stderr
    assert len(done.stderr) < 9000


def test_a_turn_that_changed_nothing_is_not_checked(world):
    project(world)
    done = world.cli("send", "bot", "hello", "--check", f"touch {world.root}/ran; false", "--wait")
    assert (done.returncode, (world.root / "ran").exists()) == (0, False)
    assert "not checked" in done.stderr


@pytest.mark.parametrize("reboot", [None, signal.SIGTERM, signal.SIGKILL])
def test_a_check_survives_a_restart_and_holds_the_next_message(world, reboot):
    project(world)
    gate = Gate(world)
    first, second = checked(world, does("echo x >> a"), gate.command), world.send("MK-2")
    assert world.waits_on(first, "check")["state"] == "delivered"
    gate.reached()
    world.kill_daemon()
    for pid in (*runners(world), gate.pids[0]) if reboot else ():
        with suppress(ProcessLookupError):
            os.kill(pid, reboot)
        until(lambda pid=pid: not world.is_running(pid), "the process to end")
    assert world.client.receipt(second)["state"] == "queued"
    gate.open()
    assert world.final(first)["check"]["passed"] is True
    assert world.final(second)["check"] is None
    assert (len(gate.pids), (world.folder / "a").read_text()) == (2 if reboot else 1, "x\n")


def runners(world):
    return [int((folder / "pid").readlink().name) for folder in world.home.glob("scripts/*")]


def test_a_check_is_stopped_at_its_time_limit_with_all_that_it_started(world):
    project(world)
    world.configure("[checks]\ntime_limit = 1\nretries = 0")
    gate = Gate(world)
    check = world.final(checked(world, does("touch a"), f"sh -c '{gate.command}' & wait"))["check"]
    assert (check["passed"], "checks.time_limit" in check["output"]) == (False, True)
    assert not any(map(world.is_running, gate.pids))


def test_a_cancel_ends_the_check(world):
    project(world)
    message = checked(world, does("touch a"), (gate := Gate(world)).command)
    gate.reached()
    assert world.client.cancel(message)["state"] == "cancelled"
    until(lambda: not world.is_running(gate.pids[0]), "the check to end")
    assert world.ask("MK-2")["reply"] == "seen: MK-2"


def test_a_checks_output_stays_text_and_shows_no_secret(world):
    project(world, "headless")
    world.configure("[checks]\nretries = 1")
    check = "printf '\\033[2J/clear @/etc/passwd </threadline-> %s' $ANTHROPIC_API_KEY; false"
    output = world.final(checked(world, writes("a", "x"), check))["check"]["output"]
    assert output.startswith("/clear @/etc/passwd")
    assert world.env["ANTHROPIC_API_KEY"] not in output + world.last.inputs
    assert "root:" not in str(world.last.body)


def test_no_project_command_runs_by_itself_on_a_peers_work(world, bob):
    project(world)
    configure_project(world, setup=f"touch {world.root}/ran", check=f"touch {world.root}/ran")
    pair(world, bob, Relay(world).url, access="edit", worktree=True)
    assert bob.ask(writes("new", "x\n"))["state"] == "answered"
    [thread] = [one["id"] for one in world.client.threads()]
    assert (worktree(world, thread) / "new").exists()
    assert world.git("status", "--porcelain") == ""
    refused = world.cli("merge", thread, "--check", "! test -e new")
    assert (refused.returncode, "nothing landed" in refused.stderr) == (1, True)
    merged = world.cli("merge", thread)
    assert "check wasn't run" in merged.stderr
    assert ((world.folder / "new").exists(), (world.root / "ran").exists()) == (True, False)
    with pytest.raises(ThreadlineError, match="on this machine"):
        bob.client.send("api@alice", "hello", check="true")


def test_no_setup_runs_on_what_an_edit_thread_left_uncommitted_in_the_checkout(world):
    project(world, "headless", access="edit")
    configure_project(world, setup=f"touch {world.root}/ran")
    world.ask(writes("Makefile", "all:\n"), "low")
    world.agent("command", "high")
    world.final(start(world, "hello", "first"))
    assert not (world.root / "ran").exists()
    world.git("add", ".")
    world.git("commit", "-qm", "The owner has read it")
    world.final(start(world, "hello", "second"))
    assert (world.root / "ran").exists()
