"""Undo and merge on random trees, each compared with what git itself does."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from integration.landing_kit import files_of
from tests.programs.git_project import COMMIT, scratch_project
from tests.programs.random_trees import RandomTree
from threadline.changes import combining, landing, undo, worktrees
from threadline.changes.snapshots import Snapshots
from threadline.core.config import Changes
from threadline.core.errors import ThreadlineError

SEEDS = range(int(os.environ.get("TREE_SEEDS", "25")))


@pytest.fixture
def project(monkeypatch):
    yield from scratch_project(monkeypatch)


def begin(project, seed):
    (tree := RandomTree(project.folder, seed)).fill(8)
    project.sh(f"git init -q -b main; {COMMIT}")
    return tree


def by_git(project, script):
    """The files that the script leaves in a copy of the repository, or None if git refuses."""
    project.sh("cp -Rp . ../copy")
    done = subprocess.run(["sh", "-ec", script], cwd=project.root / "copy", capture_output=True)
    return None if done.returncode else files_of(project.root / "copy")


@pytest.mark.parametrize("seed", SEEDS)
def test_an_undo_is_gits_revert_or_else_changes_nothing(project, seed):
    tree, snapshots = begin(project, seed), Snapshots(project.home, str(project.folder))

    async def take_back(ends):
        planned = await undo.plan(snapshots, [ends])
        await undo.apply(snapshots, planned, 0o022)
        return planned

    async def run():
        first, before = files_of(project.folder), await snapshots.take(Changes())
        tree.edit(4)
        turn, after = files_of(project.folder), await snapshots.take(Changes())
        ends = await snapshots.between(before, after)
        project.sh(COMMIT)
        tree.edit(seed % 4)  # By someone else.
        project.sh(COMMIT)
        now = files_of(project.folder)
        # An undo doesn't follow a file that has been renamed since.
        revert = "git revert --strategy recursive -X no-renames --no-commit HEAD^"
        wanted = first if now == turn else by_git(project, revert)
        try:
            done = await take_back(ends)
        except ThreadlineError as error:
            assert (error.code, wanted, files_of(project.folder)) == ("overlap", None, now)
            return
        assert files_of(project.folder) == wanted
        await take_back(done)
        assert files_of(project.folder) == now

    asyncio.run(run())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_merge_is_gits_own_and_leaves_uncommitted_work_alone(project, seed):
    tree, top, worktree = begin(project, seed), str(project.folder), project.worktree

    async def run():
        base = await worktrees.create(worktree)
        RandomTree(Path(worktree.path), -seed - 1).edit(3)
        await worktrees.commit(worktree, "Work")
        tree.edit(2)
        project.sh(COMMIT)
        clean, target = files_of(top), await landing.find_target(top, None)
        wanted = by_git(project, f"git merge {worktree.branch}")
        combined = await combining.combine_work(top, base, worktree.branch, target.head)
        assert bool(combined.conflicts) == (wanted is None)
        if wanted is None:
            return
        tree.edit(seed % 3)  # The user's uncommitted work.
        now = files_of(top)
        dirty, changed = differing(clean, now), differing(clean, wanted)
        paths = await combining.changed_paths(top, target.head, combined.tree)
        try:
            await landing.check_ready(top, target, paths)
        except ThreadlineError:
            assert any(nested(one, other) for one in dirty for other in changed)
            return
        commit = await combining.commit_tree(top, combined.tree, "Merged", target.head)
        subprocess.run(landing.land_command(target, commit), cwd=top, check=True)
        expected = wanted | {name: now.get(name) for name in dirty}
        assert files_of(top) == {name: file for name, file in expected.items() if file}
        assert not dirty & changed

    asyncio.run(run())


def differing(one, other):
    return {name for name in one | other if one.get(name) != other.get(name)}


def nested(one, other):
    return Path(one).is_relative_to(other) or Path(other).is_relative_to(one)
