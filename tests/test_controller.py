"""A thread's state in memory never runs ahead of the disk."""

from contextlib import suppress

import pytest


@pytest.mark.parametrize("outer", ["transaction", "shared transaction"])
def test_an_outer_rollback_takes_back_what_the_controller_committed_inside_it(world, outer):
    message = world.hold("MK-a")
    router, store = world.app.router, world.app.store

    def stop_and_fail():
        router.stop(store.threads.get("demo"))
        raise LookupError

    with suppress(LookupError):
        if outer == "transaction":
            with store.transaction():
                stop_and_fail()
        else:
            world.loop.run_until_complete(store.together(stop_and_fail))
    world.advance(60)
    world.model.release("gate")
    assert world.final(message)["reply"] == "seen: MK-a"
