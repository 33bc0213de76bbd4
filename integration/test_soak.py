"""Small soaks. Their memory isn't judged, since a daemon's caches fill for longer than they run."""

import json
import os
import subprocess
import sys

import pytest

from integration.sandbox import PROJECT, until
from integration.soak import report
from integration.soak.plan import Plan
from integration.soak.record import Record
from integration.soak.run import run

KINDS = ("headless", "inbox", "paste", "headless", "codex+")
PATH = os.environ["PATH"]  # The world has its own.


@pytest.mark.timeout(600)
def test_messages_to_real_agents_through_kills_api_errors_and_a_usage_limit(world):
    plan = Plan(KINDS, 150, 5, kills=12, senders=5, visit=30, max_warm=3, usage_limits=1)
    run(world, plan, record := Record(world.root / "record"))
    print(found := report.build(world, plan, record))
    assert not any(found["faults"].values())
    assert {"answered", "cancelled (interrupted)"} <= found["states"].keys()
    assert found["steering"].keys() == {"now", "interrupt"}
    assert all(found["kills"].values())
    assert found["sent --after"] and found["merges"]["merged"] and found["model's statuses"][429]


def test_a_soak_on_programs_goes_on_after_everything_is_killed(world):
    """The soak's own sandbox is this world's, so that no process outlives the test."""
    (folder := world.root / "soak").mkdir()
    (folder / "plan.jsonl").touch()
    (folder / "world").symlink_to(world.root)
    options = "--messages", "80", "--kills", "0"
    command = [sys.executable, "-m", "integration.soak", "programs", folder, *options]
    outside = {"cwd": PROJECT, "env": {"PATH": PATH}}
    with subprocess.Popen(command, **outside) as first:
        try:
            until(lambda: any(Record(folder).bursts), "the first burst to end")
        finally:
            first.kill()
    world.kill_everything()
    subprocess.run(command, **outside, timeout=150)
    found = json.loads((folder / "report.json").read_text())
    assert not any(found["faults"].values())
    assert (found["states"], found["restarts"]) == ({"answered": 80}, 1)
