"""The daemon is killed at one write after another, through a merge, a discard and an undo."""

import itertools
import subprocess

import pytest

from integration.landing_kit import files_of, start, states, worktree, writes


def sh(world, command):
    done = subprocess.run(["sh", "-ec", command], cwd=world.folder, capture_output=True, check=True)
    return done.stdout.decode()


@pytest.fixture(autouse=True)
def project(world):
    (world.root / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    sh(world, "git init -q -b main; echo a > a; git add a; git commit -qm first; echo mine >> a")
    world.agent()


def kills(world, every):
    """Yields names and counts of writes, until a round of the test ends before its kill."""
    for count in itertools.count(1, every):
        daemon = world.app and world.daemon
        yield f"t{count}", count
        if daemon.alive:
            return


def test_a_merge_lands_once(world):
    for count, (name, writes_left) in enumerate(kills(world, every=9), 2):
        world.final(start(world, writes(name, "x"), name))
        world.daemon.statements_left = writes_left
        merge = world.client.merge(name, check="true")
        assert (merge["state"], merge["commit"]) == ("merged", sh(world, "git rev-parse main")[:-1])
        assert sh(world, "git rev-list --count main; git status -s") == f"{count}\n M a\n"
        assert (sh(world, "git branch"), list(world.home.glob("worktrees/*"))) == ("* main\n", [])


def test_a_discard_and_its_restore_lose_nothing(world):
    world.final(start(world, writes("new", "x") + writes(".env", "x")))
    before = files_of(path := worktree(world))
    for _, writes_left in kills(world, every=2):
        world.daemon.statements_left = writes_left
        world.client.discard("demo")
        assert not path.exists()
        world.client.restore("demo")
        assert (files_of(path), states(world)) == (before, {"demo": "unmerged"})


def test_an_undo_happens_once(world):
    world.configure("[changes]\nenabled = true")
    before = files_of(world.folder)
    for name, writes_left in kills(world, every=1):
        world.ask(writes("a", name) + writes("new", name))
        world.daemon.statements_left = writes_left
        world.client.undo("demo")
        assert (files_of(world.folder), world.client.diff("demo")["total_files"]) == (before, 0)
