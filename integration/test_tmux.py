"""Calls to a real tmux server that doesn't answer, or is still starting."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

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


def test_a_server_that_is_still_starting_is_not_told_to_make_its_socket_again(world):
    socket, gate = world.root / "tmux.sock", world.root / "gate"
    os.mkfifo(gate)
    # The client stays, and its server has no socket, as in the first moments of a start.
    slow = f'tmux.real "$@" && mv {socket} {socket}.late && cat {gate} && mv {socket}.late {socket}'
    (world.bin / "tmux").rename(world.bin / "tmux.real")
    (world.bin / "tmux").write_text(f'#!/bin/sh\n[ "$1" = -V ] || {{ {slow}; }}\n')
    (world.bin / "tmux").chmod(0o755)
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(run, str(socket), "new-session", "-d", "cat")
        with gate.open("w"):
            asyncio.run(server.restore_socket(str(socket)))
            assert not socket.exists()
        starting.result()
    assert socket.is_socket()
