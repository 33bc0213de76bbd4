"""The product as users get it: from a wheel, and as the demo."""

import json
import plistlib
import shlex
import shutil
import sys
from pathlib import Path

import psutil

from integration.sandbox import KEY, PROJECT, until
from threadline.daemon.service import service_for
from threadline.home import Home


def test_the_readmes_first_lines_work_from_a_wheel_outside_the_checkout(installed, world):
    def threadline(*arguments):
        done = world.run(installed, *arguments, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    first = threadline("send", ".", "Remember the word teal", "--thread", "demo", "--wait")
    second = threadline("send", "demo", "Which word?", "--wait")
    threadline("stop", "demo")
    third = threadline("send", "demo", "And now?", "--wait")
    assert [r["route"] for r in (first, second, third)] == ["spawn", "inject", "resume"]
    assert third["reply"] == "The word is teal."
    threadline("agent", "add", "screen", ".", "--interactive")
    assert threadline("send", "screen", "MK-a", "--wait")["reply"] == "seen: MK-a"


def test_the_demo_shows_the_three_routes_and_says_that_the_model_is_scripted(world):
    done = world.run(sys.executable, "-m", "integration.demo", cwd=PROJECT)
    assert done.returncode == 0, done.stderr
    assert "The model is a script" in done.stdout
    assert "Routes: spawn, inject, resume. Sessions that the model saw: 1." in done.stdout
    assert "joined the turn" in done.stdout and "hashed with bcrypt" in done.stdout
    assert "is complete" in done.stdout and "1 file +1 -0" in done.stdout


def test_a_newer_command_replaces_an_older_daemon_and_no_turn_ends(installed, world):
    package = next(installed.parent.parent.glob("lib/*/site-packages/threadline/__init__.py"))
    package.write_text('__version__ = "99.0.0"')
    message, agent = world.hold("MK-a"), world.session()["pid"]
    with world.start("threadline", "wait", message) as waiting:
        assert world.run(installed, "threads").returncode == 0
        assert world.client.daemon_status()["version"] == "99.0.0"
        world.model.release("gate")
        assert waiting.stdout.read() == "seen: MK-a\n"
    assert world.ask("from the older client")["route"] == "inject"
    assert (world.session()["pid"], world.client.daemon_status()["version"]) == (agent, "99.0.0")


def test_a_daemon_whose_virtualenv_is_deleted_is_replaced_by_the_next_command(installed, world):
    assert world.run(installed, "threads").returncode == 0
    assert world.running("threadline.daemon") == [pid := world.client.daemon_status()["pid"]]
    assert psutil.Process(pid).cmdline()[0].startswith(str(installed.parent))
    shutil.rmtree(installed.parent.parent)
    assert world.cli("send", ".", "MK-a", "--timeout", "30").stdout == "seen: MK-a\n"
    assert world.client.daemon_status()["pid"] == pid


def test_the_service_finds_its_programs_and_its_restart_leaves_the_agents_running(world):
    """Runs what the installed file says, from a bare environment, as its manager would."""
    for manager in ("systemctl", "launchctl"):  # Or the test would reach the user's own.
        (world.bin / manager).symlink_to(shutil.which("false"))
    done = world.cli("daemon", "install", env={"CODEX_HOME": "/codex", "OPENAI_API_KEY": KEY})
    assert done.returncode == 1 and "couldn't be started" in done.stderr
    assert "ANTHROPIC_API_KEY" in done.stderr and "OPENAI_API_KEY" in done.stderr
    assert "/codex" in service_for(Home(), {}).path.read_text()
    path = Path(world.json("daemon", "install")["path"])
    assert KEY not in path.read_text()
    if sys.platform == "linux":
        unit = dict(line.split("=", 1) for line in path.read_text().splitlines() if "=" in line)
        assert unit["KillMode"] == "process"
        command, variables = shlex.split(unit["ExecStart"]), shlex.split(unit["Environment"])
    job = plistlib.loads(service_for(Home(), world.env, "darwin").content)
    assert job["AbandonProcessGroup"]
    if sys.platform == "darwin":
        command = job["ProgramArguments"]
        variables = map("=".join, job["EnvironmentVariables"].items())
    bare = ["env", "-i", f"HOME={world.user}", *variables, *command]
    world.agent("headless", env={k: v for k, v in world.env.items() if k != "PATH"})

    with world.start(*bare) as service:
        until(lambda: world.client.daemon_status()["pid"] == service.pid, "it to take over")
        message = world.hold("MK-a")
        agent = psutil.Process(world.session()["pid"])
        service.terminate()
    with world.start(*bare) as service:
        until(lambda: world.client.daemon_status()["pid"] == service.pid)
        world.model.release("gate")
        assert world.final(message)["reply"] == "seen: MK-a"
        service.terminate()
    assert (service.returncode, agent.is_running(), len(world.model.requests)) == (0, True, 1)

    pid = world.client.start_daemon()["pid"]
    world.configure("[limts]")
    for refused in (world.run(*bare), world.cli("daemon", "install")):
        assert "limts" in refused.stderr
    assert world.client.daemon_status()["pid"] == pid
    assert "threadline daemon install" in world.cli("daemon", "stop").stdout
    done = world.cli("daemon", "uninstall", "--json")
    assert json.loads(done.stdout)["removed"] and not path.exists()
    assert "couldn't be stopped" in done.stderr
