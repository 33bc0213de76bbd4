"""The daemon's files are deleted, tmux hangs or a job fails: it recovers, and `doctor` notices."""

import json
import os
import shutil

import psutil
import pytest

from integration.sandbox import THREADLINE, is_running, stopped, until
from threadline.client import Client

PROMPTLY = 40  # Seconds. Far more than is needed, and less than a command waits for a daemon.


def finishes(world, *arguments):
    with world.start(THREADLINE, *arguments, "--json") as command:
        try:
            return json.loads(command.communicate(timeout=PROMPTLY)[0])
        finally:
            command.kill()


def doctor(world):
    report = finishes(world, "doctor")
    assert report["ok"] == all(check["status"] != "failed" for check in report["checks"])
    return {check["name"]: check for check in report["checks"]}


def test_a_deleted_socket_and_lock_come_back_and_no_second_daemon_starts(world):
    world.agent("command")
    pid = world.client.daemon_status()["pid"]
    (world.home / "daemon.sock").unlink()
    assert finishes(world, "send", "bot", "MK-a", "--wait")["reply"] == "seen: MK-a"
    with stopped(pid):  # So that the rival is the first to find both files gone.
        for name in ("daemon.sock", "daemon.lock"):
            (world.home / name).unlink()
        rival = world.start(THREADLINE, "daemon", "run")
        until((world.home / "daemon.lock").exists)
    assert "already runs" in rival.communicate(timeout=PROMPTLY)[1]
    until(lambda: (world.home / "daemon.lock").read_text().strip() == str(pid))
    (world.home / "daemon.sock").unlink()
    finishes(world, "daemon", "stop")
    until(lambda: not is_running(pid))


def test_a_swept_socket_folder_comes_back_with_the_same_tmux_server(world):
    client = Client(world.root / ("long" * 30))
    client.add_agent("bot", world.folder, interactive=True, access="edit")
    client.wait(client.send("bot", "MK-a", thread="demo")["id"])
    socket = client.show("demo")["session"]["tmux"]["socket"]
    try:
        shutil.rmtree(os.path.dirname(socket))
        until(lambda: os.path.exists(socket), "tmux.sock, for attach", seconds=PROMPTLY)
        receipt = client.wait(client.send("demo", "MK-b")["id"])
        assert (receipt["route"], receipt["reply"]) == ("inject", "seen: MK-a MK-b")
        client.stop_daemon()
    finally:
        shutil.rmtree(os.path.dirname(socket), ignore_errors=True)


def test_a_tmux_socket_that_was_deleted_while_no_daemon_ran_starts_no_second_server(world):
    world.agent("command")
    world.ask("hello", "first")
    world.client.stop_daemon()
    (world.home / "tmux.sock").unlink()
    world.ask("hello", "second")
    agents = (psutil.Process(world.session(name)["pid"]) for name in ("first", "second"))
    assert len({agent.ppid() for agent in agents}) == 1


@pytest.mark.parametrize("folder", ["spool", "run"])
def test_a_session_whose_files_are_deleted_is_resumed(world, folder):
    world.agent("command")
    world.ask("MK-a")
    shutil.rmtree(world.home / folder)
    message = world.send("MK-b")
    until(lambda: world.waiting_code(message) == "fault" or world.client.receipt(message)["reply"])
    assert world.client.receipt(message)["reply"] == "seen: MK-a MK-b"


def test_a_daemon_whose_home_is_deleted_stops_and_accepts_nothing_more(world):
    pid = world.client.start_daemon()["pid"]
    world.home.rename(world.root / "trash")
    until(lambda: not is_running(pid), seconds=PROMPTLY)
    assert not world.home.exists()


def test_no_command_hangs_on_a_stopped_tmux_server_and_doctor_names_it(world):
    world.agent("command")
    world.ask("MK-a")
    server = psutil.Process(world.session()["pid"]).ppid()
    with stopped(server):
        assert finishes(world, "stop", "demo")["session"]["pid"] is None
        assert f"kill -CONT {server}" in doctor(world)["delivery"]["message"]
        assert finishes(world, "daemon", "stop")["running"] is False
    assert world.ask("MK-b")["reply"] == "seen: MK-a MK-b"
    windows = world.run("tmux", "-S", world.home / "tmux.sock", "list-windows", "-a").stdout
    assert "demo" in windows and "doctor" not in windows


def test_doctor_names_a_daemon_that_is_stopped_by_a_signal(world):
    with stopped(pid := world.client.start_daemon()["pid"]):
        assert f"kill -CONT {pid}" in doctor(world)["daemon"]["message"]


def test_a_job_that_fails_is_restarted_and_doctor_shows_it(world):
    world.errors_expected = True
    (obstacle := world.home / "journal.stamp").mkdir(parents=True)
    world.client.start_daemon()
    until(lambda: "Is a directory" in (world.home / "daemon.log").read_text())
    obstacle.rmdir()
    until(obstacle.is_file, "the job to run again")
    jobs = doctor(world)["jobs"]
    assert jobs["status"] == "warning"
    assert '"journal mark" has failed' in jobs["message"] and "Is a directory" in jobs["message"]


def test_doctor_starts_the_daemon_runs_a_process_and_leaves_nothing_behind(world):
    checks = doctor(world)
    assert world.client.daemon_status()["running"]
    assert [checks[name]["status"] for name in ("delivery", "tools", "jobs")] == ["ok"] * 3
    assert world.model.requests == world.model.side_calls == world.client.threads() == []
    assert [*world.home.glob("run/*"), *world.home.glob("spool/*")] == []
    assert world.run("tmux", "-S", world.home / "tmux.sock", "list-sessions").stdout == ""
    assert int((world.home / "journal.mark").read_text()) == 0


@pytest.mark.parametrize(
    ("program", "cause"), [("tmux", "out of terminals"), ("mkfifo", "no pipes here")]
)
def test_doctor_notices_a_program_that_stops_delivery(world, program, cause):
    broken = f'[ "$1" = -V ] && echo "tmux 3.4" && exit; echo {cause} >&2; exit 1'
    world.add_script(program, broken)
    world.client.start_daemon()
    failed = [check for check in doctor(world).values() if check["status"] == "failed"]
    assert [(check["name"], cause in check["message"]) for check in failed] == [("delivery", True)]
    assert [*world.home.glob("run/*")] == []


def test_a_python_without_sqlite_is_named_by_doctor(world):
    (world.root / "sitecustomize.py").write_text("import sys; sys.modules['_sqlite3'] = None")
    [check] = world.json("doctor", env={"PYTHONPATH": str(world.root)})["checks"]
    assert (check["name"], check["status"]) == ("daemon", "failed")
    assert "_sqlite3" in check["message"]
