"""The daemon's life, its environment and its files."""

import base64
import json
import os
import socket
import stat
import subprocess
import sys
import zlib
from unittest import mock

import psutil
import pytest

from integration.sandbox import KEY, THREADLINE, is_running, tool, until
from threadline.client import Client, ThreadlineError


def test_ten_first_commands_at_once_start_one_daemon_and_lose_nothing(world):
    commands = [world.start(THREADLINE, "send", ".", f"MK-{n}", "-t", "demo") for n in range(10)]
    receipts = [world.final(command.communicate()[0].strip()) for command in commands]
    assert {receipt["state"] for receipt in receipts} == {"answered"}
    assert sorted(world.last.markers) == [f"MK-{n}" for n in range(10)]
    assert len(world.running("threadline.daemon")) == 1


def test_start_stop_and_status_are_safe_to_repeat(world):
    assert world.json("daemon", "status") == {"running": False, "pid": None}
    pid = world.json("daemon", "start")["pid"]
    assert world.json("daemon", "start")["pid"] == world.json("daemon", "status")["pid"] == pid
    assert world.json("daemon", "run")["error"]["code"] == "already_running"
    assert [world.cli("daemon", "stop").returncode for _ in range(2)] == [0, 0]
    assert world.json("daemon", "status")["running"] is False
    until(lambda: not world.processes())


def test_run_serves_in_the_foreground_until_a_signal(world):
    with world.start(THREADLINE, "daemon", "run") as daemon:
        assert "Listening" in daemon.stderr.readline()
        assert world.client.daemon_status()["pid"] == daemon.pid
        daemon.terminate()
    assert daemon.returncode == 0


def test_a_send_that_is_repeated_with_its_id_is_one_message(world):
    world.agent("command")
    send = ("send", "bot", "MK-a", "--id", "build-7")
    first = world.json(*send)
    again = world.json(*send, "--wait")
    assert (again["id"], again["reply"]) == (first["id"], "seen: MK-a")
    assert len(world.client.threads()) == len(world.model.requests) == 1
    assert world.json("send", "bot", "MK-b", "--id", "build-7")["error"]["code"] == "id_conflict"


def test_an_accepted_message_survives_an_immediate_kill(world, kind):
    pid = world.client.start_daemon()["pid"]
    message = world.send("MK-a")
    world.kill(pid)
    assert world.final(message)["reply"] == "seen: MK-a"
    assert len(world.model.requests) == 1


@pytest.mark.parametrize(
    ("kind", "how"),
    [("headless", "stop"), ("headless", "kill"), ("inbox", "kill"), ("paste", "stop")],
)
def test_agents_outlive_the_daemon_and_a_turn_that_ended_meanwhile_is_collected(world, kind, how):
    world.agent(kind)
    message = world.hold("MK-a")
    pid, transcript = world.session()["pid"], world.transcript()
    world.client.stop_daemon() if how == "stop" else world.kill_daemon()
    world.model.release("gate")
    until(lambda: "seen: MK-a" in transcript.read_text())
    assert world.final(message)["reply"] == "seen: MK-a"
    assert world.ask("MK-b")["route"] == "inject"
    assert world.session()["pid"] == pid
    assert len(world.model.requests) == 2


def test_a_wait_leaves_a_stopped_daemon_stopped_and_carries_on_when_it_is_back(world):
    world.agent("command")
    first, second = world.hold("MK-a"), world.send("MK-b")
    with world.start(THREADLINE, "wait", second) as waiting:
        assert "current turn" in waiting.stderr.readline()
        world.client.stop_daemon()
        assert "daemon was stopped" in waiting.stderr.readline()
        assert not world.client.daemon_status()["running"]
        world.model.release("gate")
        world.final(first)
        assert waiting.stdout.read() == "seen: MK-a MK-b\n"


def test_agents_get_the_users_environment_but_not_the_starting_shells(world):
    direnv = {"p": {"EDITOR": "vi"}, "n": {"EDITOR": "nano", "PROJECT_SECRET": "x"}}
    shell = {
        **direnv["n"],
        "DIRENV_DIFF": base64.urlsafe_b64encode(
            zlib.compress(json.dumps(direnv).encode())
        ).decode(),
        "VIRTUAL_ENV": "/venv",
        "PATH": f"/venv/bin:{world.env['PATH']}",
        "CLAUDECODE": "1",
        "CLAUDE_CODE_SESSION_ID": "theirs",
        "CLAUDE_CODE_MESSAGING_TOKEN": "theirs",
        "TMUX": "/nowhere,1,0",
    }
    kept = {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": "9000", "QUOTED": "it's $HOME\nand more"}
    world.cli("daemon", "start", env=shell | kept)
    world.agent("headless", env={"OWN": "1"})
    world.ask("hello")
    env = psutil.Process(world.session()["pid"]).environ()
    assert env.items() >= {**kept, "OWN": "1", "EDITOR": "vi", "PATH": world.env["PATH"]}.items()
    assert env.keys() & shell.keys() == {"EDITOR", "PATH"}


def test_a_launch_does_not_inherit_from_a_tmux_server_that_an_earlier_daemon_started(world):
    with mock.patch.dict(os.environ, STALE="1"):
        world.agent("command")
    world.ask("hello", "first")
    assert "STALE" in psutil.Process(world.session("first")["pid"]).environ()
    world.client.stop_daemon()
    world.ask("hello")
    assert "STALE" not in psutil.Process(world.session()["pid"]).environ()


def test_the_home_is_private_and_an_agents_files_are_not(world):
    world.cli("daemon", "start", umask=0o022)
    world.agent("command")
    world.ask(tool("Write", file_path=str(world.folder / "new.txt"), content="x"))
    for name in (".", "daemon.sock", "tmux.sock", "threadline.db", "daemon.log"):
        assert (world.home / name).stat().st_mode & 0o077 == 0, name
    assert stat.S_IMODE((world.folder / "new.txt").stat().st_mode) == 0o644


def test_a_home_too_long_for_a_socket_path_works(world):
    client = Client(world.root / ("long" * 30))
    assert client.wait(client.send(str(world.folder), "MK-a", thread="a")["id"])["reply"]
    sockets = os.path.dirname(client.show("a")["session"]["tmux"]["socket"])
    client.stop("a")
    client.stop_daemon()
    assert os.stat(sockets).st_mode & 0o077 == 0
    subprocess.run(["rm", "-r", sockets], check=True)


def test_the_log_rotates_and_holds_no_text_or_secret(world):
    (world.home / "daemon.log").write_text("old\n" * 300_000)
    world.agent("headless", env={"TOKEN": "hunter2"})
    world.ask("confidential [[say classified]]")
    world.client.threads(search="confidential")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(world.home / "daemon.sock"))
        connection.sendall(b"GET / HTTP/1.1\r\nconfidential nonsense\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    world.errors_expected = True
    logged = (world.home / "daemon.log").read_text()
    assert "spawn" in logged and (world.home / "daemon.log.1").exists()
    assert not any(word in logged for word in ("confidential", "classified", "hunter2", KEY))


def in_namespace(world, setup, prefix=""):
    """Starts the daemon in a user and mount namespace of its own, after a shell command."""
    if sys.platform != "linux" or world.run("unshare", "-Urm", "true").returncode:
        pytest.skip("needs Linux user namespaces")
    start = f"{setup} && {prefix} threadline daemon start --json"
    done = world.run("unshare", "-Urm", "sh", "-c", start)
    return json.loads(done.stdout)["pid"]


def test_messages_flow_when_inotify_watches_have_run_out(world):
    in_namespace(world, "echo 0 > /proc/sys/user/max_inotify_watches")
    assert [world.ask(text)["state"] for text in "ab"] == ["answered"] * 2
    assert "polling instead" in (world.home / "daemon.log").read_text()


def test_a_full_disk_refuses_the_message_and_loses_nothing(world):
    pid = in_namespace(world, f"mount -t tmpfs -o size=8m none {world.home}")
    inside = f"/proc/{pid}/root{world.home}"
    (world.home / "daemon.sock").symlink_to(f"{inside}/daemon.sock")
    world.ask("MK-a")
    world.run("sh", "-c", f"head -c 9000000 /dev/zero > {inside}/filler")
    with pytest.raises(ThreadlineError, match="disk is full") as refused:
        world.send("MK-refused " + "x" * 500_000)
    assert refused.value.code == "disk_full"
    os.unlink(f"{inside}/filler")
    assert world.ask("MK-b")["reply"] == "seen: MK-a MK-b"
    assert is_running(pid)
    world.errors_expected = True


def test_a_damaged_database_is_reported_and_left_as_it_is(world):
    world.client.start_daemon()
    world.client.stop_daemon()
    path = world.home / "threadline.db"
    data = path.read_bytes()
    path.write_bytes(damaged := data[:8192] + b"\xff" * 20_000 + data[28_192:])
    assert world.json("send", ".", "hello")["error"]["code"] == "database_damaged"
    assert "damaged" in world.cli("doctor").stdout
    assert path.read_bytes() == damaged


def test_an_idle_thread_is_archived_once_it_is_unpinned(world):
    world.configure("[threads]\narchive_after = 0.2")
    world.agent("command")
    pinned, plain = (world.ask("hello", thread=None)["thread"] for _ in range(2))
    world.cli("pin", pinned)
    for thread in (pinned, plain):
        world.client.stop(thread)
    until(lambda: world.client.show(plain)["state"] == "archived")
    assert [thread["id"] for thread in world.client.threads()] == [pinned]
    world.cli("unpin", pinned)
    until(lambda: world.client.show(pinned)["state"] == "archived")


def test_other_files_in_the_home_are_left_alone(world):
    theirs = world.home / "run/experiment/results.csv"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    world.client.start_daemon()
    assert theirs.exists()


def test_a_headless_agent_whose_database_is_gone_is_ended(world):
    world.agent("command")
    world.ask("hello")
    pid = world.session()["pid"]
    world.client.stop_daemon()
    for path in world.home.glob("threadline.db*"):
        path.unlink()
    world.client.start_daemon()
    until(lambda: not is_running(pid))
