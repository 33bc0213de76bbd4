"""A full disk under a worktree, in the simulation, with real git."""

from integration.landing_kit import start
from tests.programs.test_landing_kills import project  # noqa: F401 - a fixture
from threadline.changes import worktrees
from threadline.changes.git import GitError


def test_messages_wait_while_there_is_no_room_for_their_worktree(world, monkeypatch):
    async def create(worktree):
        raise GitError("fatal: could not create leading directories: No space left on device")

    world.errors_expected = True
    with monkeypatch.context() as full:
        full.setattr(worktrees, "create", create)
        message = start(world, "MK-a")
        assert "No space left" in world.waits_on(message, "fault")["waiting_on"]["message"]
    assert world.final(message)["reply"] == "seen: MK-a"
