import os
from contextlib import closing
from unittest import mock

import pytest

from integration.relays import Postgres
from integration.world import World


def check_log(world):
    log = world.home / "daemon.log"
    logged = log.read_text() if log.exists() else ""
    print(logged)  # Shown if the test fails.
    assert " ERROR " not in logged or getattr(world, "errors_expected", False)


@pytest.fixture
def world():
    world = World()
    try:
        with mock.patch.dict(os.environ, world.env, clear=True):
            yield world
        check_log(world)
    finally:
        world.close()


@pytest.fixture
def guests(world):
    """Makes other people's homes, each with a daemon and a model of its own."""
    made = []

    def make(**env):
        made.append(guest := World())
        guest.cli("daemon", "start", env=env)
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
def door(request, world):
    """Runs the test once for each way into an interactive session."""
    world.agent(request.param)
    return request.param
