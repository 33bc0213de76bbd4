"""An exit is noticed once, whatever the Python and the kernel offer."""

import asyncio
import errno
import os
import subprocess
import sys
import time
from unittest import mock

import psutil
import pytest

from integration.sandbox import until
from threadline.system import process


@pytest.fixture
def child():
    with subprocess.Popen(["sleep", "60"]) as running:
        yield running
        running.kill()


@pytest.fixture(params=["whole", "no pidfd_open", "no ctypes", "ENOSYS", "EPERM", "EMFILE"])
def python(request, monkeypatch):
    if request.param.startswith("no "):
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    if request.param == "no ctypes":
        monkeypatch.setitem(sys.modules, "ctypes", None)
    if number := getattr(errno, request.param, None):
        refuse = mock.Mock(side_effect=OSError(number, os.strerror(number)))
        monkeypatch.setattr(os, "pidfd_open", refuse, raising=False)


async def turns_of_the_loop():
    for _ in range(200):
        await asyncio.sleep(0)


def test_the_callback_comes_once_and_only_after_the_exit(python, child):
    async def run():
        exits = asyncio.Queue()
        descriptors = psutil.Process().num_fds()
        stop = process.on_exit(child.pid, lambda: exits.put_nowait(child.poll()))
        await turns_of_the_loop()
        assert exits.empty()
        child.kill()
        assert await asyncio.wait_for(exits.get(), 30) == -9
        await turns_of_the_loop()
        stop()
        assert exits.empty()
        until(lambda: psutil.Process().num_fds() <= descriptors, "its descriptor to be closed")

    asyncio.run(run())


def test_a_wait_ends_with_the_process_or_at_its_limit(python, child):
    async def run():
        known = process.identify(child.pid, time.time())
        assert not await process.wait_for_exit(known, 0.01)
        await process.terminate(known, with_children=True)
        assert child.poll() == -15

    asyncio.run(run())


def test_a_process_that_has_gone_already_is_reported(python, child):
    async def run():
        over = asyncio.Event()
        stop = process.on_exit(child.pid, over.set)
        await asyncio.wait_for(over.wait(), 30)
        stop()

    child.kill()
    child.wait()
    asyncio.run(run())


def test_a_failure_to_look_is_not_taken_for_an_exit(child, monkeypatch):
    async def run():
        over = asyncio.Event()
        stop = process.on_exit(child.pid, over.set)
        with mock.patch("psutil.Process.status", refuse):
            await turns_of_the_loop()
        assert not over.is_set()
        child.kill()
        await asyncio.wait_for(over.wait(), 30)
        stop()

    refuse = mock.Mock(side_effect=OSError(errno.EMFILE, "Too many open files"))
    monkeypatch.setattr(os, "pidfd_open", refuse, raising=False)
    asyncio.run(run())
