"""A worker whose change is rolled back neither spins nor holds up the daemon."""

import pytest

from integration.children import child, results
from threadline.core.errors import ThreadlineError


def test_a_refused_child_leaves_no_worker_behind(world):
    world.ask("Go\n" + child("x", worktree=True))  # The folder is no git repository.
    assert "no_repository" in world.last.tool_results[-1]
    world.advance(10)
    assert world.ask("MK-a")["reply"] == "seen: MK-a"  # The fixture fails on a logged error.


@pytest.mark.parametrize("answers", [True, False])
def test_a_full_disk_as_a_child_ends_is_tried_again_after_a_pause(world, answers):
    world.errors_expected = True
    world.configure("[turns]\ntime_limit = 100")
    world.ask("Go\n" + child("[[hold gate]]"))
    db, rows, tries = world.app._db, world.app._db.rows, []

    def full(sql, *values):
        if sql.startswith("UPDATE threads SET state") and len(tries) < 5:
            tries.append(world.loop.time())
            raise ThreadlineError("disk_full", "The disk is full.")
        return rows(sql, *values)

    db.rows = full
    if answers:
        world.model.release("gate")
    assert len(results(world, 1)) == 1
    assert tries[-1] - tries[0] >= 4
