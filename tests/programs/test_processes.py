"""Which process is which, and what clean-up may kill. Also run as if on macOS."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from integration.sandbox import is_running, until
from threadline.core.work import Process, ResumeEntry
from threadline.harness.base import Files
from threadline.harness.codex import rollouts
from threadline.router import launch_files
from threadline.system import process

LAUNCH = f"l-{os.getpid():016x}"  # Other copies of these tests may be running.
MARKED = {process.LAUNCH_VARIABLE: LAUNCH}
IDLE = "import time; time.sleep(60)"
STEPS = [3, -3, 3600, -3600]

# Starts a command, prints its pid and stays. An empty environment stands for a hidden one.
PARENT = """
import subprocess, time
print(subprocess.Popen({command}, **{options}).pid, flush=True)
time.sleep(60)
"""


class Programs:
    """Starts the test's processes, each in a Unix session of its own, and ends them after it."""

    def __init__(self):
        self._children, self._others = [], []

    def start(self, code=IDLE, *arguments, env=MARKED, program=sys.executable, **options):
        child = subprocess.Popen(
            [program, "-S", "-c", f"print(flush=True)\n{code}", *arguments],
            env=env,
            stdout=subprocess.PIPE,
            start_new_session=True,
            **options,
        )
        self._children.append(child)
        child.stdout.readline()
        return child

    def with_command(self, *, agent_env=MARKED, stderr=None, **options):
        """Returns an agent, and the pid of a command that it runs."""
        code = PARENT.format(command=[sys.executable, "-S", "-c", IDLE], options=options)
        agent = self.start(code, env=agent_env, stderr=stderr)
        self._others.append(command := psutil.Process(int(agent.stdout.readline())))
        return agent, command.pid

    def close(self):
        for running in (*self._others, *self._children):
            with suppress(psutil.NoSuchProcess):
                running.kill()
        for child in self._children:
            child.communicate()


@pytest.fixture
def programs():
    yield (started := Programs())
    started.close()


@pytest.fixture
def set_clock(monkeypatch):
    """Setting the clock moves the boot time, which is how psutil comes to know of it."""
    platform, booted = psutil._psplatform, psutil.boot_time()
    return lambda step: monkeypatch.setattr(platform, "boot_time", lambda: booted + step)


@pytest.fixture
def killed(monkeypatch):
    """The pids that were signalled, which shows at once that the others were spared."""
    pids, kill = [], os.kill
    monkeypatch.setattr(os, "kill", lambda pid, number: (pids.append(pid), kill(pid, number)))
    return pids


def crash(agent):
    agent.send_signal(9)
    agent.wait()


@pytest.mark.parametrize("step", STEPS)
def test_a_process_stays_itself_when_the_clock_is_set(programs, set_clock, step):
    pid, seen_at = programs.start().pid, time.time()
    known = process.identify(pid, seen_at)
    set_clock(step)
    assert process.is_alive(known)
    assert process.identify(pid, seen_at) == known


def test_a_process_that_started_later_is_not_the_one_that_was_seen(programs):
    pid = programs.start().pid
    assert process.identify(pid, time.time() - 60) is None
    known = process.identify(pid, time.time())
    assert not process.is_alive(known.model_copy(update={"started": known.started - 60}))


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_an_identity_that_the_first_release_stored_is_recognised(programs, set_clock, shift):
    child = psutil.Process(programs.start().pid)
    started = child.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)
    stored = Process.model_validate({"pid": child.pid, "started": started + shift})
    set_clock(3600)
    assert process.is_alive(stored)


def test_the_same_pid_and_uptime_after_a_reboot_is_another_process(programs):
    known = process.identify(programs.start().pid, time.time())
    earlier = known.model_copy(update={"boot": "an earlier boot"})
    assert process.is_alive(earlier) == (sys.platform != "linux")  # macOS doesn't count from boot.


@pytest.mark.parametrize(
    ("arguments", "env", "found"),
    [([], MARKED, True), ([f"/run/{LAUNCH}/launch.sh"], {}, True), ([], {"A": "b"}, False)],
)
def test_a_claim_from_before_the_clock_was_set_holds(programs, tmp_path, arguments, env, found):
    files = Files(tmp_path, LAUNCH)
    launch_files.make_files(files)
    claim = files.folder / "process"
    claim.symlink_to(f"{programs.start(IDLE, *arguments, env=env).pid} %0 /socket")
    os.utime(claim, (time.time() - 3600,) * 2, follow_symlinks=False)
    assert process.is_alive(launch_files.claimant(files)[0]) == found


def test_linuxs_start_ticks_outweigh_the_clock(programs):
    child = psutil.Process(programs.start().pid)
    ticks = round((child.create_time() - psutil.boot_time()) * os.sysconf("SC_CLK_TCK"))
    same = process.identify(child.pid, time.time() - 3600, ticks=str(ticks))
    other = process.identify(child.pid, time.time(), ticks=str(ticks - 1))
    assert (bool(same), bool(other)) == (sys.platform == "linux", sys.platform != "linux")


def test_a_child_that_seems_older_than_its_parent_is_still_its_child(programs, monkeypatch):
    def after_setting_the_clock_back(self, monotonic=False):
        return create_time(self, monotonic) - (3600 if self.pid == command else 0)

    agent, command = programs.with_command()
    create_time = psutil._psplatform.Process.create_time
    monkeypatch.setattr(psutil._psplatform.Process, "create_time", after_setting_the_clock_back)
    assert process.descends_from(command, agent.pid)
    assert process.find_by_launch(LAUNCH).pid == agent.pid
    asyncio.run(process.terminate(process.find_by_launch(LAUNCH), with_children=True))
    until(lambda: not is_running(command), "the child to be killed", seconds=20)


def test_an_agent_that_was_taken_for_dead_is_not_killed(programs, killed):
    agent, _ = programs.with_command()
    process.reap(agent.pid, LAUNCH, time.time() - 60)
    assert killed == []


@pytest.mark.parametrize("step", STEPS)
def test_a_server_from_an_earlier_turn_survives_a_change_of_the_clock(
    programs, set_clock, killed, step
):
    agent, _ = programs.with_command(start_new_session=True)
    crash(agent)
    killed.clear()
    set_clock(step)
    process.reap(agent.pid, LAUNCH, time.time() + 4 + step)  # The turn began 4 s after the server.
    assert killed == []


def test_only_this_launchs_commands_are_reaped(programs, killed):
    agent, command = programs.with_command(start_new_session=True)
    for env in ({}, {"A": "b"}, {process.LAUNCH_VARIABLE: "l-another"}):
        programs.with_command(agent_env=env, env={})
    crash(agent)
    killed.clear()
    process.reap(agent.pid, LAUNCH, time.time() - 60)
    assert killed == [command]


def test_a_hidden_child_of_a_marked_command_is_reaped(programs, killed):
    command, hidden = programs.with_command(env={}, start_new_session=True)
    crash(agent := programs.start())
    killed.clear()
    process.reap(agent.pid, LAUNCH, time.time() - 60)
    assert set(killed) == {command.pid, hidden}


@pytest.mark.parametrize(
    ("name", "reaped"), [(LAUNCH, True), ("a stranger's", False)], ids=["ours", "other"]
)
def test_a_hidden_process_in_the_agents_group_needs_proof(programs, tmp_path, killed, name, reaped):
    with (tmp_path / name).open("w") as errors:
        agent, command = programs.with_command(env={}, stderr=errors)
    crash(agent)
    process.reap(agent.pid, LAUNCH, None)
    assert (command in killed) == reaped


def test_a_hidden_command_in_a_session_of_its_own_is_remembered_and_reaped(programs):
    async def run():
        stop = process.on_exit(agent.pid, lambda: None)
        until(lambda: process.tracker.agent_of(psutil.Process(command)))
        crash(agent)
        process.reap(agent.pid, LAUNCH, time.time() - 60)
        stop()
        until(lambda: not is_running(command))

    agent, command = programs.with_command(agent_env={}, env={}, start_new_session=True)
    asyncio.run(run())


def test_a_hidden_command_belongs_to_the_agent_that_it_descends_from(programs):
    agent, command = programs.with_command(agent_env={}, env={})
    agents = {LAUNCH: process.identify(agent.pid, time.time())}
    assert process.launch_of(command, agents) == LAUNCH
    assert process.launch_of(programs.start(env={}).pid, agents) is None


def test_a_system_error_from_psutil_stops_nothing(programs, monkeypatch, tmp_path):
    def fail(_):
        raise SystemError("returned a result with an exception set")

    # psutil completes so long a name from the arguments.
    (codex := tmp_path / "codex-aarch64-apple-darwin").symlink_to(sys.executable)
    programs.start(program=codex)
    (lock := tmp_path / "thread-writer-locks/s.lock").parent.mkdir()
    (holder := tmp_path / "codex").symlink_to(sys.executable)
    hold = f"import fcntl; fcntl.flock(file := open({str(lock)!r}, 'w'), 2); print(flush=True)"
    writer = programs.start(f"{hold}; {IDLE}", program=holder)
    writer.stdout.readline()
    crash(agent := programs.start())
    monkeypatch.setattr(psutil.Process, "environ", fail)
    monkeypatch.setattr(psutil.Process, "cmdline", fail)
    process.reap(agent.pid, LAUNCH, time.time() - 60)
    process.reap_orphans(agent.pid, LAUNCH, {"codex"})
    assert process.find_by_launch(LAUNCH) is None
    assert rollouts.writer(ResumeEntry(session_id="s", config_dir=str(tmp_path))) == writer.pid
