"""Going back to a copy of the database, as docs/daemon.md says."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from integration.a2a_kit import Holder, SdkAgent, serve


def back_up(world):
    """Returns what restores it."""
    database, copy = world.home / "threadline.db", world.root / "copy.db"
    with closing(sqlite3.connect(database)) as live, closing(sqlite3.connect(copy)) as kept:
        live.backup(kept)

    def restore(afresh=False):
        world.client.stop_daemon()
        for file in world.home.glob("threadline.db*"):
            file.unlink()
        if not afresh:
            shutil.copy(copy, database)
        world.client.start_daemon()

    return restore


@pytest.mark.parametrize("session", ["warm", "stopped"])
def test_what_was_open_in_the_copy_does_not_run_again(world, session):
    world.agent("headless")
    running, queued = world.hold("MK-a"), world.send("MK-b")
    restore = back_up(world)
    world.model.release("gate")
    world.final(queued)
    if session == "stopped":
        world.client.stop("demo")
    restore()
    first, second = world.final(running), world.final(queued)
    assert (second["state"], second["error"]["code"]) == ("failed", "outcome_unknown")
    if session == "warm":  # Its output is still there.
        assert first["reply"] == "seen: MK-a"
    else:
        assert first["error"]["code"] == "outcome_unknown"
    assert len(world.model.requests) == 2

    message = world.hold("MK-c", gate="later")
    world.kill_daemon()  # The next one doesn't take it for restored again.
    world.model.release("later")
    assert world.final(message)["reply"] == "seen: MK-a MK-b MK-c"


def test_nor_after_a_fresh_start_in_between_nor_if_it_was_held_or_for_an_outside_agent(world):
    serve(world)
    world.agent("command")
    held = Holder(world, hold=True).start("MK-a")["id"]
    with closing(SdkAgent()) as outside:
        went, queued = (
            world.client.send(outside.url, t, thread="out")["id"] for t in ("hold", "b")
        )
        world.reaches(went, "delivered")
        restore = back_up(world)
        outside.gate.set()
        world.final(queued)
        restore(afresh=True)
        restore()
        assert world.final(went)["state"] == "answered"
        assert {world.final(one)["error"]["code"] for one in (held, queued)} == {"outcome_unknown"}
        assert len(outside.told) == 2 and world.client.approvals() == []
