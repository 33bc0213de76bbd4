import logging
import os
from contextlib import closing
from unittest import mock

import pytest

from tests.simulation.world import Simulation


@pytest.fixture
def world(caplog):
    with closing(Simulation()) as world:
        env = {"HOME": str(world.root), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        with mock.patch.dict(os.environ, env, clear=True):
            yield world
    errors = [one for one in caplog.get_records("call") if one.levelno >= logging.ERROR]
    assert not errors or getattr(world, "errors_expected", False)
