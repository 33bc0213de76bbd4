"""Calls to a real tmux server that doesn't answer."""

import asyncio
import signal

import psutil
import pytest

from integration.sandbox import until
from threadline.tmux import server


def run(socket, *command):
    return asyncio.run(server.run(socket, command))


def test_a_command_that_was_given_up_does_not_run_when_the_server_continues(world):
    socket = str(world.root / "a b.sock")
    [pid] = run(socket, "new-session", "-d", "-P", "-F", "#{pid}", "cat")
    tmux = psutil.Process(int(pid))
    tmux.send_signal(signal.SIGSTOP)
    until(lambda: tmux.status() == psutil.STATUS_STOPPED)
    with pytest.raises(server.TmuxError, match=f"kill -CONT {pid}"):
        run(socket, "set-buffer", "late")
    tmux.send_signal(signal.SIGCONT)
    run(socket, "set-buffer", "timely")
    assert run(socket, "list-buffers", "-F", "#{buffer_sample}") == ["timely"]


def test_a_tmux_that_hangs_for_another_reason_is_given_up(world, monkeypatch):
    socket = str(world.root / "tmux.sock")
    run(socket, "new-session", "-d", "cat")
    monkeypatch.setattr(server, "COMMAND_TIMEOUT", 0.1)
    with pytest.raises(server.TmuxError, match="didn't answer"):
        run(socket, "wait-for", "never")
