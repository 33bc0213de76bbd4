"""Calls to a real tmux server that doesn't answer, is still starting, or has lost its socket."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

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


@pytest.fixture
def wait_for_restore(world, monkeypatch):
    """A shell command that ends once another caller is waiting to restore the socket."""
    gate = world.root / "gate"

    def open_gate(seconds):
        gate.touch()
        time.sleep(seconds)

    monkeypatch.setattr(server, "time", mock.Mock(monotonic=time.monotonic, sleep=open_gate))
    return f"until [ -e {gate} ]; do sleep 0.02; done"


def test_a_server_that_is_still_starting_is_not_told_to_make_its_socket_again(
    world, wait_for_restore
):
    socket, late = world.root / "tmux.sock", world.root / "late.sock"
    tmux = (world.bin / "tmux").readlink()  # A server is found only if its name has "tmux".
    # The client stays, and its server has no socket, as in the first moments of a start.
    slow = f'{tmux} "$@" && mv {socket} {late} && {wait_for_restore} && ln {late} {socket}'
    world.wrap("tmux", f'[ "$1" = -V ] || {{ {slow}; }}')
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(run, str(socket), "new-session", "-d", "cat")
        until(lambda: late.exists() or starting.done())
        asyncio.run(server.restore_socket(str(socket)))
        starting.result()
    assert socket.samefile(late)


def test_a_socket_that_is_deleted_under_a_running_client_comes_back(world, wait_for_restore):
    socket = world.root / "tmux.sock"
    run(str(socket), "new-session", "-d", "-s", "first", "cat")
    with ThreadPoolExecutor() as pool:
        pool.submit(run, str(socket), "run-shell", f"rm {socket}; {wait_for_restore}")
        until(lambda: not socket.exists())
        run(str(socket), "new-session", "-d", "-s", "second", "cat")
    assert run(str(socket), "list-sessions", "-F", "#{session_name}") == ["first", "second"]
