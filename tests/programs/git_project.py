"""A scratch git repository, with helpers to snapshot it, review it and give it a worktree."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

from threadline.changes import worktrees
from threadline.changes.diffs import render
from threadline.changes.snapshots import Snapshots
from threadline.core.config import Changes
from threadline.core.models import Worktree
from threadline.features.review import checkout
from threadline.features.review.models import Scope

SECRET = "hunter2"
COMMIT = "git add -A; git commit -qm more --allow-empty"


class Project:
    """A repository with one commit, and a user whose git configuration is the test's to write."""

    def __init__(self, root):
        self.root, self.folder, self.home = root, root / "project", root / "threadline"
        self.folder.mkdir()
        self.home.mkdir()
        self.worktree = Worktree(
            source=str(self.folder), path=f"{self.home}/worktrees/t-1", branch="threadline/t-1"
        )

    def init(self, options=""):
        self.sh(f"git init -q -b main {options}; mkdir in out; seq 9 | tee a in/b out/c; {COMMIT}")
        return self

    def sh(self, script, cwd=None):
        command = ["sh", "-ec", script]
        done = subprocess.run(command, cwd=cwd or self.folder, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr.decode()
        return os.fsdecode(done.stdout)

    def status(self):
        rows = self.sh("GIT_OPTIONAL_LOCKS=0 git status --porcelain -z -uall --no-renames")
        return {row[3:] for row in rows.split("\0")[:-1]}

    def git_files(self):
        """Objects aside: git itself adds some when it lists a sparse index."""
        paths = (path for path in (self.folder / ".git").rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in paths if "objects" not in path.parts}

    def measure(self, script):
        """The rows of the summary of what the script does, its patch, and what was set aside."""

        async def run():
            snapshots = Snapshots(self.home, str(self.folder))
            before = await snapshots.take(Changes())
            self.sh(script)
            untouched = self.git_files()
            after = await snapshots.take(Changes())
            ends = await snapshots.between(before, after)
            aside = await snapshots.spurious_changes(ends, before, after)
            diff, patch = await render(snapshots, {k: v for k, v in ends.items() if k not in aside})
            assert self.git_files() == untouched
            return {f.path: (f.status, f.additions, f.deletions) for f in diff.files}, patch, aside

        return asyncio.run(run())

    def create(self):
        """The paths in which a new worktree's first commit differs from HEAD."""
        base = asyncio.run(worktrees.create(self.worktree))
        assert self.sh("git rev-parse HEAD", cwd=self.worktree.path).strip() == base
        return set(self.sh(f"git diff-tree -r -z --name-only HEAD {base}").split("\0")[:-1])

    def review(self, **scope):
        files, patch = asyncio.run(
            checkout.changes(str(self.folder), Scope(**scope), str(self.home))
        )
        return {path for file in files for path in (file.path, file.old_path) if path}, patch

    def leftovers(self):
        branches = self.sh("git for-each-ref --format='%(refname)' | grep threadline || true")
        registered = list(self.folder.glob(".git/worktrees/*"))
        return [*branches.split(), *registered, *self.home.glob("worktrees/*")]


def scratch_project(monkeypatch):
    """The body of a fixture: yields a project that sees nothing of the real git settings."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
            monkeypatch.delenv(name)
        (root / "user/.config/git").mkdir(parents=True)
        (root / "user/.gitconfig").write_text(
            "[user]\nname = A\nemail = a@example.com\n[protocol]\nallow = always\n"
        )
        monkeypatch.setenv("HOME", str(root / "user"))
        monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(root / "system"))
        yield Project(root)
