"""The launch script, run as a pane would run it."""

import os
import shutil
import subprocess

import pytest

from threadline.harness.base import Command, Files
from threadline.router import launch_files

PANE = {"TERM": "tmux", "TMUX": "/a,b/tmux.sock,1,0", "TMUX_PANE": "%3", "STALE": "1"}


@pytest.fixture
def files(tmp_path):
    launch_files.make_files(made := Files(tmp_path, "l-1"))
    return made


def launch(files, argv, env, folder="/"):
    command = launch_files.write_script(files, Command(argv, env), folder, 0o022, interactive=False)
    assert not any(value in word for value in env.values() if len(value) > 5 for word in command)
    return lambda: subprocess.run(command, env=PANE, stdin=subprocess.DEVNULL, timeout=60)


def test_the_environment_arrives_exactly(files):
    env = dict.fromkeys(("UID", "EUID", "PPID", "RANDOM", "LINENO", "_", "1st", "a-b"), "7")
    env |= {"IFS": "", "PS1": "$(false)", "é": "'\"\\\n $HOME", "RAW": os.fsdecode(b"\xff")}
    launch(files, [shutil.which("env"), "-0"], env | {"SHELLOPTS": "errexit"})()
    printed = os.fsdecode(files.spool.read_bytes()).strip("\n\0").split("\0")
    got = dict(line.split("=", 1) for line in printed)
    assert got.items() >= env.items()
    ours = {"TERM", "PWD", "NO_PROXY", "THREADLINE_HOME", "THREADLINE_LAUNCH"}
    assert got.keys() - env.keys() == ours


def test_a_launch_runs_once_and_says_where(files):
    run = launch(files, ["/bin/sh", "-c", "echo ran"], {})
    assert [run().returncode, run().returncode] == [0, 0]
    assert files.spool.read_text() == "\nran\n"
    pane = launch_files.claimant(files)[1]
    assert (pane.socket, pane.id) == ("/a,b/tmux.sock", "%3")


def test_a_launch_that_was_given_up_does_not_run(files):
    run = launch(files, ["/bin/sh", "-c", "echo ran"], {})
    assert launch_files.forfeit(files)
    assert (run().returncode, files.spool.read_text()) == (0, "")


def test_a_broken_pipe_ends_the_agents_commands(files):
    launch(files, ["/bin/sh", "-c", "kill -PIPE $$; echo ignored"], {})()
    assert files.spool.read_text() == "\n"


@pytest.mark.parametrize(("program", "folder"), [("/missing", "/"), ("/bin/sh", "/missing")])
def test_a_failure_is_one_line_that_quotes_no_variable(files, program, folder):
    assert launch(files, [program], {"KEY": "hunter2"}, folder)().returncode == 1
    assert files.errors.read_text() == "/missing: No such file or directory\n"
