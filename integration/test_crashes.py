"""Kills of the daemon, the agent and tmux, and what is left on disk afterwards."""

from itertools import takewhile

import psutil
import pytest

from integration.sandbox import THREADLINE, hooks, is_running, until


def test_a_waiting_send_carries_on_when_the_daemon_is_killed(world):
    with world.start(THREADLINE, "send", ".", "MK-a [[hold gate]]", "--wait") as waiting:
        world.model_gets("MK-a")
        world.kill_daemon()
        world.model.release("gate")
        assert waiting.stdout.read() == "seen: MK-a\n"
    assert (waiting.returncode, len(world.model.requests)) == (0, 1)


@pytest.mark.parametrize("victim", ["agent", "tmux"])
def test_a_turn_goes_on_after_a_kill_without_its_text_being_sent_again(world, kind, victim):
    message = world.hold("MK-a")
    until(lambda: "MK-a" in world.transcript().read_text().partition('"type":"user"')[2])
    agent = world.session()["pid"]
    world.kill(agent if victim == "agent" else psutil.Process(agent).ppid())
    world.model_gets("cut short")
    world.model.release("gate")
    assert world.final(message)["reply"] == "seen: MK-a"
    assert not is_running(agent)
    assert len({request.session for request in world.model.requests}) == 1


@pytest.mark.parametrize(("kind", "size"), [("paste", 0), ("inbox", 1_000_000)])
def test_a_kill_between_the_line_and_its_attachment_does_not_lose_the_text(world, kind, size):
    world.agent(kind)
    world.ask("MK-a")
    transcript = world.transcript()
    message = world.send(f"MK-b [[hold gate]] {'x' * size}")
    world.model_gets("MK-b")
    until(lambda: "MK-b" in transcript.read_text())
    agent = world.session()["pid"]
    world.client.stop_daemon()
    world.kill(agent)
    rows = transcript.read_text().splitlines(keepends=True)
    transcript.write_text("".join(takewhile(lambda row: "MK-b" not in row, rows)))
    assert "See the attached" in transcript.read_text()
    world.model.release("gate")
    assert "MK-b" in world.final(message)["reply"]


def test_after_three_more_tries_the_message_fails_and_the_next_goes_in(world):
    doomed, behind = world.hold("MK-a"), world.send("MK-b")
    world.model.stall = "gate"
    for tries in range(1, 5):
        until(lambda tries=tries: len(world.model.requests) == tries)
        world.kill(world.session()["pid"])
    assert world.final(doomed)["error"]["code"] == "agent_exited"
    world.model.release("gate")
    assert world.final(behind)["reply"] == "seen: MK-a MK-b"


def test_a_screen_that_is_slow_to_die_with_tmux_is_not_taken_for_an_escape(world):
    patience = {"CLAUDE_CODE_SESSIONEND_HOOKS_TIMEOUT_MS": "9000"}
    world.claude_settings(hooks=hooks(SessionEnd="sleep 4"), env=patience)
    world.agent("inbox")
    message, agent = world.hold("MK-a"), world.session()["pid"]
    status = world.claude_dir / f"sessions/{agent}.json"
    idle = status.read_text().replace('"busy"', '"idle"')
    world.kill(psutil.Process(agent).ppid())
    until(lambda: not status.exists())
    status.write_text(idle)  # As it stands if the kill falls just before or after the work.
    until(lambda: not is_running(agent))
    world.model.release("gate")
    assert world.final(message)["reply"] == "seen: MK-a"


def test_an_api_error_whose_hook_comes_late_is_not_taken_for_an_escape(world):
    late = "case $all in *StopFailure*) sleep 3; esac"
    # The hook reads its event with `cat`.
    world.add_script("cat", f'all=$(/bin/cat "$@")\n{late}\nprintf %s "$all"')
    world.agent("inbox")
    assert world.ask("[[fail 400]]")["state"] == "failed"


def test_a_status_file_that_lags_is_not_taken_for_an_escape(world):
    world.agent("inbox")
    world.ask("MK-a")
    status = world.claude_dir / f"sessions/{world.session()['pid']}.json"
    idle = until(lambda: '"idle"' in (text := status.read_text()) and text)
    message = world.send("MK-b [[sleep 3]]")
    world.model_gets("MK-b")
    until(lambda: '"idle"' not in status.read_text())
    status.write_text(idle)
    assert world.final(message)["reply"] == "seen: MK-a MK-b"


def panes(world):
    return world.run("tmux", "-S", world.home / "tmux.sock", "list-panes", "-a").stdout


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_an_ended_session_leaves_no_files_no_pane_and_no_watch(world, kind):
    world.agent(kind)
    daemon = world.client.start_daemon()["pid"]
    world.ask("hello")
    assert list(world.home.glob("spool/*")) and panes(world)
    world.kill(world.session()["pid"])
    until(lambda: not [*world.home.glob("run/*"), *world.home.glob("spool/*"), *panes(world)])
    if psutil.LINUX:
        until(lambda: world.run("grep", "-r", "inotify wd", f"/proc/{daemon}/fdinfo").stdout == "")


def test_a_dead_pane_that_no_thread_knows_is_removed(world):
    world.agent("command")
    world.ask("hello")
    world.client.stop_daemon()
    world.run("tmux", "-S", world.home / "tmux.sock", "new-session", "-d", "false")
    until(lambda: "(dead)" in panes(world))
    world.client.start_daemon()
    until(lambda: "(dead)" not in panes(world))
    assert world.ask("again")["route"] == "inject"


def test_a_warm_sessions_output_file_does_not_grow_for_ever(world):
    first = world.ask("MK-a")
    with next(world.home.glob("spool/*")).open("a") as spool:
        spool.write(f'{{"type":"filler","text":"{"x" * 100_000}"}}\n' * 340)
    second = world.ask("MK-b")
    assert (second["reply"], second["session_id"]) == ("seen: MK-a MK-b", first["session_id"])
    assert sum(spool.stat().st_size for spool in world.home.glob("spool/*")) < 100_000
