import os
from unittest import mock

import pytest

from integration.world import World


@pytest.fixture
def world():
    world = World()
    try:
        with mock.patch.dict(os.environ, world.env, clear=True):
            yield world
        log = world.home / "daemon.log"
        logged = log.read_text() if log.exists() else ""
        print(logged)  # Shown if the test fails.
        assert " ERROR " not in logged or getattr(world, "errors_expected", False)
    finally:
        world.close()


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
