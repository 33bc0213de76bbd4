"""The daemon on a simulated macOS, with real agents. See macos.py for what that can show."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from integration.forks import Forks
from integration.relays import Relay
from integration.sandbox import PROJECT, is_running, tool, until

SIMULATION = Path(__file__).with_name("macos.py")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulation is built on Linux")


class Mac:
    """A daemon that runs in the simulation, and the means to change what it sees."""

    def __init__(self, world):
        self._settings = world.root / "macos.json"
        self._settings.write_text("{}")
        os.environ["SIMULATED_MACOS"] = str(self._settings)
        world.client.start_daemon()
        self.daemon = psutil.Process(world.client.daemon_status()["pid"])

    def set(self, **settings):
        (draft := self._settings.with_suffix(".new")).write_text(json.dumps(settings))
        draft.replace(self._settings)


@pytest.fixture(scope="module")
def forks():
    """Every daemon of this file is forked from a process that runs in the simulation."""
    with closing(Forks(SIMULATION)) as server:
        yield server


@pytest.fixture
def mac(world):
    return Mac(world)


def answer(world, text, thread="demo"):
    return world.client.wait(world.send(text, thread), timeout=45)


def test_the_quick_tests_of_processes_and_files_pass_there_too(world):
    files = [
        "tests/programs/test_processes.py",
        "tests/programs/test_watcher.py",
        "tests/test_proxies.py",
    ]
    pytest_there = [
        sys.executable,
        "-P",
        SIMULATION,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
    ]
    world.env["HYPOTHESIS_NO_PLUGINS"] = "1"  # Trio's plugin would need a real kqueue.
    done = world.run(
        *pytest_there, *files, cwd=PROJECT, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_setting_the_clock_kills_no_agent_and_stops_none_from_starting(world, mac):
    world.agent("inbox")
    message, agent = world.hold("MK-a"), world.session()["pid"]
    mac.set(clock_step=3)
    assert world.session()["alive"]
    world.model.release("gate")
    assert world.final(message)["reply"] == "seen: MK-a"
    mac.set(clock_step=-3600)
    world.agent("command", name="other")
    assert answer(world, "MK-b", "later")["state"] == "answered"
    assert world.session()["pid"] == agent and is_running(agent)


def test_300_transcripts_cost_the_daemon_no_descriptors(world, mac):
    world.agent("inbox")
    answer(world, "MK-a")
    for number in range(300):
        world.transcript().with_name(f"{number}.jsonl").touch()
    world.hold("MK-b")

    def transcripts():
        return {file.path for file in mac.daemon.open_files() if file.path.endswith(".jsonl")}

    assert until(transcripts, "the transcript to be watched") == {str(world.transcript())}


def test_a_hidden_command_of_a_broken_turn_is_not_the_owner_and_is_reaped(world, mac):
    # The subshell loses its parent, and its command drops the mark. Only the session is left.
    refused = "env -u THREADLINE_LAUNCH threadline agent remove none --json | grep -q owner_only"
    command = f"( (until {refused}; do :; done; echo $$ >pid) & ); while :; do sleep 1; done"
    world.agent("headless", args=["--allowedTools", "Bash"])
    world.send(tool("Bash", command=command))
    path = world.folder / "pid"
    shell = int(until(lambda: path.exists() and path.read_text(), "the command to be refused", 30))
    world.model.stall = "gate"
    world.kill(world.session()["pid"])
    until(lambda: not is_running(shell), "the shell to be reaped", 30)


def test_a_system_error_from_psutil_makes_no_session_the_owner(world, mac):
    mac.set(system_error=True)
    world.agent("headless", args=["--allowedTools", "Bash"])
    answer(world, tool("Bash", command="threadline agent remove bot --json"))
    assert "owner_only" in world.last.tool_results[-1]


def test_the_forked_daemon_does_not_ask_the_system_for_proxies(world, mac):
    relay = Relay(world)
    world.client.use_relay(relay.url)
    relay.kill()
    assert is_running(mac.daemon.pid)
