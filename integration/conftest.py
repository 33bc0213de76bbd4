import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from integration import browser
from integration.commands import Commands
from integration.forks import Forks
from integration.relays import Postgres
from integration.sandbox import copy_project
from integration.world import World


def check_log(world):
    log = world.home / "daemon.log"
    logged = log.read_text() if log.exists() else ""
    print(logged)  # Shown if the test fails.
    assert " ERROR " not in logged or getattr(world, "errors_expected", False)


@pytest.fixture(scope="session")
def forks():
    with closing(Forks()) as server:
        yield server


@pytest.fixture(scope="session")
def commands():
    """What a world forks its commands and its relays from."""
    with closing(Commands()) as plain, closing(Commands("threadline.relay.server")) as relays:
        yield {"commands": plain, "relays": relays}


@pytest.fixture
def world(forks, commands):
    world = World(forks=forks, **commands)
    try:
        with mock.patch.dict(os.environ, world.env, clear=True):
            yield world
        check_log(world)
    finally:
        world.close()


@pytest.fixture
def guests(world, forks, commands):
    """Makes other people's homes, each with a daemon and a model of its own."""
    made = []

    def make(**env):
        made.append(guest := World(forks=forks, **commands))
        if env:  # Some variables are read as a module is imported.
            guest.cli("daemon", "start", env=env)
        with mock.patch.dict(os.environ, guest.env, clear=True):
            guest.client.start_daemon()
        return guest

    yield make
    for guest in made:
        guest.client.stop_daemon()  # One that its client restarted has the first world's HOME.
    try:
        for guest in made:
            check_log(guest)
    finally:
        for guest in made:
            guest.close()


@pytest.fixture
def bob(guests):
    return guests()


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["headless", "inbox", "paste"])
def kind(request, world):
    """Runs the test once for each way into a session."""
    world.agent(request.param)
    return request.param


@pytest.fixture(params=["inbox", "paste"])
def channel(request, world):
    """Runs the test once for each way into an interactive session."""
    world.agent(request.param)
    return request.param


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The command, from a wheel in a new virtualenv that borrows our dependencies."""
    root = tmp_path_factory.mktemp("install")
    source, venv = root / "source", root / "venv"
    copy_project(source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", source], check=True)
    shutil.rmtree(source)
    libraries = Path(pytest.__file__).parent.parent
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(str(libraries))
    return venv / "bin/threadline"


@pytest.fixture(scope="module")
def chromium():
    """Not for the whole session, since no other event loop can run beside Playwright's."""
    with browser.chromium() as running:
        yield running


@pytest.fixture
def tab(chromium, world):
    with closing(browser.Tab(chromium)) as opened:
        yield opened
        assert opened.problems == []
