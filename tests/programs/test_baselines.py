"""The snapshots that runs begin with, in the simulation, with real git."""

from tests.simulation.machine import SimulatedSession
from threadline.changes.snapshots import Snapshots


def test_no_snapshot_is_taken_for_a_run_that_ended_while_it_was_in_line(world, monkeypatch):
    taken, take = [], Snapshots._take
    monkeypatch.setattr(SimulatedSession, "gated", True)
    monkeypatch.setattr(Snapshots, "_take", lambda *given: taken.append(1) or take(*given))
    world.configure("[changes]\nenabled = true")
    lock = world.app.router._snapshots.of(str(world.folder)).lock
    world.loop.run_until_complete(lock.acquire())  # As another thread's slow snapshot would.
    for gate in "abc":
        message = world.hold(f"MK-{gate}", gate=gate)
        world.model.release(gate)
        world.final(message)
    world.hold("MK-d")
    lock.release()
    thread = world.client.show("demo")["id"]
    world.until(lambda: world.stored.states.work(thread).span.base)
    assert len(taken) == 1
