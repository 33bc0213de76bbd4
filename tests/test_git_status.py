"""Snapshots, worktrees and reviews against the real `git status`, in many repository set-ups."""

import asyncio
import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest

from threadline.changes import git as git_module
from threadline.changes import worktrees
from threadline.changes.diffs import render
from threadline.changes.snapshots import Snapshots
from threadline.core.config import Changes
from threadline.core.errors import ThreadlineError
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
            aside = snapshots.only_seem_changed(ends, before, after)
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


@pytest.fixture
def project(monkeypatch):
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


def flagged(flag):
    setup = f"echo x > {flag}; git add {flag}; git commit -qm x; git update-index --{flag} {flag}"
    return setup, f"echo {SECRET} >> {flag}"


# The ways to name a file of patterns. The last of them that a repository uses wins.
EXCLUDES = {
    "xdg default": "cp ~/patterns ~/.config/git/ignore",
    "xdg config": "git config -f ~/.config/git/config core.excludesFile ~/patterns",
    "system": "git config --system core.excludesFile ~/patterns",
    "include": "git config -f ~/more core.excludesFile '~/patterns';"
    "git config --global include.path more",
    "includeIf": "git config -f ~/more core.excludesFile ~/patterns;"
    'git config --global "includeIf.gitdir:$PWD/.path" more',
    "onbranch": "git config -f ~/more core.excludesFile ~/patterns;"
    "git config --global includeIf.onbranch:main.path more",
    "repository": "git config core.excludesFile ../user/patterns",
    "worktree": "git config extensions.worktreeConfig true;"
    "git config --worktree core.excludesFile ~/patterns",
    "info": "cp ~/patterns .git/info/exclude",
    "variables": "",
}
# Each is a set-up that leaves the status clean, and then some work.
SETUPS = {
    "skip-worktree": flagged("skip-worktree"),
    "assume-unchanged": flagged("assume-unchanged"),
    "fileMode off": ("git config core.fileMode false", "chmod +x in/b"),
    "a mode": (f"seq 3 > run; {COMMIT}", "chmod +x run"),
    "ignoreCase": ("git config core.ignoreCase true", "seq 2 > LOUD.PRIVATE"),
    "autocrlf": (
        f"git config core.autocrlf true; printf 'a\\r\\n' > dos; {COMMIT}",
        "printf 'b\\r\\n' >> dos",
    ),
    "caches": ("git update-index --index-version 4 --untracked-cache; git status", ""),
    "tracked but ignored": (
        f"seq 2 > t.private; git add -f t.private; {COMMIT}",
        "seq 3 > t.private",
    ),
    "forced in": ("", "seq 4 > f.private; git add -f f.private"),
    "intent to add": ("", "seq 5 > later; git add -N later"),
    "staged": ("", "seq 6 > staged; git add staged; seq 7 > staged"),
    "deleted": (f"echo gone > gone; {COMMIT}", "rm gone"),
    "file to folder": (f"echo one > shape; {COMMIT}", "rm shape; mkdir shape; echo 2 > shape/x"),
    "folder to link": (f"mkdir d; echo d > d/b; {COMMIT}", "rm -r d; ln -s in d"),
    "odd names": ("", "echo 1 > ':(top)*'; echo 2 > 'é \"x'; echo 3 > 'new\nline'"),
    "filter": (
        "git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z';"
        f"echo '*.up filter=up' > .gitattributes; echo low > x.up; {COMMIT}",
        "echo lower >> x.up",
    ),
    "detached": ("git switch -q --detach", ""),
    "sparse": (
        "git sparse-checkout init --cone; git sparse-checkout set in d",
        "mkdir -p out; echo new > out/new",
    ),
    "split index": ("git config core.splitIndex true; git update-index --split-index", ""),
}


@pytest.mark.parametrize("excludes", EXCLUDES)
def test_snapshots_worktrees_and_reviews_see_what_git_status_sees(project, monkeypatch, excludes):
    chance = random.Random(excludes)
    chosen = [SETUPS[name] for name in SETUPS if chance.random() < 0.5]
    project.init(chance.choice(["", "--object-format=sha256"]))
    project.sh(f"echo '*.private' > ~/patterns; {EXCLUDES[excludes] or ':'}")
    if excludes == "variables":
        monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
        monkeypatch.setenv("GIT_CONFIG_KEY_0", "core.excludesFile")
        monkeypatch.setenv("GIT_CONFIG_VALUE_0", "~/patterns")
    project.sh("\n".join(setup for setup, _ in chosen))
    assert project.status() == set()

    work = "\n".join(["echo more >> a; echo x > in/x.private", *(work for _, work in chosen)])
    rows, patch, _ = project.measure(work)
    expected, untouched = project.status(), project.git_files()
    assert set(rows) == expected
    reviewed, reviewed_patch = project.review(source="base", base="HEAD")
    assert (reviewed, project.git_files()) == (expected, untouched)
    assert project.create() == expected
    assert untouched.items() <= project.git_files().items()
    # In a sparse checkout, git status itself disregards skip-worktree on a file that is there.
    for text in (patch.decode(), reviewed_patch.decode(), project.sh("git log --all -p")):
        assert (SECRET in text) == ("skip-worktree" in expected)
    for path in expected:
        assert Path(project.worktree.path, path).exists() == (project.folder / path).exists()


CONFLICT = (
    "git switch -qc other; echo x > a; git rm -q in/b; git commit -qam other; git switch -q main;"
    "echo y | tee a in/b; git commit -qam ours"
)
SUBMODULE = f"git clone -q . ../library; git submodule -q add ../library sub; {COMMIT}"
# What was done to the repository, and the paths that its worktree's first commit then changes.
AWKWARD = {
    "empty nested repository": ("git init -q nested; echo x > nested/file", set()),
    "nested clone": ("git clone -q . nested", set()),
    "file replaced by a clone": ("rm a; git clone -q . a", {"a"}),
    "safecrlf": (
        "git config core.safecrlf true; git config core.autocrlf input; printf 'x\\r\\n' > dos",
        {"dos"},
    ),
    "mid-merge": (f"{CONFLICT}; ! git merge other", {"a"}),
    "mid-rebase": (f"{CONFLICT}; ! git rebase other", {"a", "in/b"}),
    "dirty submodule": (f"{SUBMODULE}; echo x > sub/a; echo x > sub/new", set()),
    "submodule ahead": (f"{SUBMODULE}; cd sub; {COMMIT}; git config submodule.recurse 1", {"sub"}),
    "ignored submodule": (
        f"{SUBMODULE}; git config submodule.sub.ignore all; cd sub; {COMMIT}",
        set(),
    ),
    "conflict in an absent submodule": (
        'for n in 1 2 3; do echo "160000 $(echo $n | git hash-object --stdin) $n\tsub"; done'
        "| git update-index --index-info; mkdir sub",
        {"sub"},
    ),
    "untracked files hidden": (
        "git config status.showUntrackedFiles no; echo x | tee new a",
        {"a"},
    ),
    "no longer tracked": ("git rm -q --cached a; echo a > .git/info/exclude", {"a"}),
    "locked index": ("echo x > a; touch .git/index.lock", {"a"}),
    "pipe": ("rm a; mkfifo a pipe", set()),
    "failing hooks": (
        "git config hook.mine.command false; for h in post-checkout reference-transaction; do\n"
        "ln -s $(which false) .git/hooks/$h; git config --add hook.mine.event $h; done",
        set(),
    ),
    "signing and no identity": (
        "rm ~/.gitconfig; git config commit.gpgSign true; git config gpg.program false;"
        "git config user.useConfigOnly true; echo x > new",
        {"new"},
    ),
    "env files": ("mkdir .envs; echo x | tee .env in/.env.local .envs/kept", {".envs/kept"}),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_a_repository_that_git_can_work_in_gets_a_worktree(project, name):
    script, expected = AWKWARD[name]
    project.init().sh(script)
    status = project.status()
    assert project.create() == expected
    assert project.status() == status


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_work_outside_the_sparse_cone_is_counted_and_copied(project, index):
    project.init().sh(f"git sparse-checkout init --cone {index}; git sparse-checkout set in")
    assert project.measure("mkdir out; echo x > out/new")[0] == {"out/new": ("added", 1, 0)}
    assert project.review(source="unstaged")[0] == project.create() == {"out/new"}
    assert project.sh("cat out/new", cwd=project.worktree.path) == "x\n"


def test_a_repository_with_no_commit_gets_a_worktree(project):
    project.sh("git init -q; echo x > new")
    asyncio.run(worktrees.create(project.worktree))
    assert project.sh("git ls-files", cwd=project.worktree.path) == "new\n"


@pytest.mark.parametrize(
    "script",
    [
        "git worktree add -q ../source",
        "git clone -q --bare . ../bare; git -C ../bare worktree add -q ../source",
        f"{SUBMODULE}; ln -s project/sub ../source",
        "git clone -q --depth 1 file://$PWD ../source",
        "git config uploadpack.allowFilter true;"
        "git clone -q --filter=blob:none --sparse file://$PWD ../source",
        "git clone -q --separate-git-dir ../apart . ../source",
    ],
)
def test_any_kind_of_checkout_can_be_the_source(project, script):
    project.init().sh(script)
    project.folder = (project.root / "source").resolve()
    project.worktree.source = str(project.folder)
    assert project.measure("echo x > a")[0] == {"a": ("modified", 1, 9)}
    assert project.create() == {"a"}
    assert project.status() == {"a"}


def test_a_branch_named_threadline_gives_the_worktree_another_name(project):
    project.init().sh("git branch threadline")
    project.create()
    assert asyncio.run(worktrees.commit(project.worktree, "Title")) == "threadline-t-1"
    assert asyncio.run(worktrees.remove_if_merged(project.worktree))
    assert project.leftovers() == ["refs/heads/threadline"]


def test_a_file_that_cannot_be_read_is_passed_over(project):
    project.init().sh("echo x | tee a locked new; chmod 0 a locked")
    if root := os.getuid() == 0:  # Root can read anything.
        project.sh(f"chown -R 65534 {project.root}")
        os.setresuid(65534, 65534, 0)
    try:
        assert project.create() == {"new"}
        project.sh("chmod 644 a")
        assert project.review(source="unstaged")[0] == {"a", "new"}
    finally:
        if root:
            os.setresuid(0, 0, 0)


@pytest.mark.parametrize("side", ["clean", "smudge"])
@pytest.mark.parametrize(("program", "cause"), [("false", "filter"), ("sleep 99", "did nothing")])
def test_a_refusal_gives_the_cause_and_leaves_nothing(project, monkeypatch, side, program, cause):
    monkeypatch.setattr(git_module, "IDLE_TIMEOUT", 1)
    monkeypatch.setattr(git_module, "POLL_INTERVAL", 0.2)
    project.init().sh(
        "echo 'new filter=x' > .gitattributes; echo x > new; git config filter.x.required true;"
        "git config filter.x.clean cat; git config filter.x.smudge cat;"
        f"git config filter.x.{side} '{program}'"
    )
    with pytest.raises(ThreadlineError, match=cause):
        project.create()
    assert project.leftovers() == []


def test_a_second_try_after_a_crash_starts_over(project):
    project.init().create()
    project.sh("echo x > new; git worktree lock " + project.worktree.path)
    assert project.create() == {"new"}


def test_a_childs_commit_has_what_its_git_status_shows(project):
    project.init().sh("git config core.ignoreStat true; git config status.showUntrackedFiles no")
    project.create()
    work = f"git update-index --skip-worktree a; echo {SECRET} > a; echo x | tee in/b new"
    project.sh(f"{work}; git init -q nested", cwd=project.worktree.path)
    branch = asyncio.run(worktrees.commit(project.worktree, "Title"))
    assert project.sh(f"git diff --name-only HEAD {branch}") == "in/b\nnew\n"
    project.sh(f"git merge -q {branch}; rm -rf {project.worktree.path}/nested")
    assert not asyncio.run(worktrees.remove_if_merged(project.worktree))  # It has the only copy.


@pytest.mark.parametrize(
    ("setup", "counts"),
    [
        ("git config core.autocrlf input", (1, 1)),
        ("git config --global core.autocrlf true", (1, 1)),
        ("echo '* text=auto' > .git/info/attributes", (1, 1)),
        ("echo 'a text' > ~/.config/git/attributes", (1, 1)),
        ("git config core.autocrlf true; echo 'a -text' > .git/info/attributes", (9, 9)),
        (":", (9, 9)),
    ],
)
def test_line_ends_count_as_they_do_for_git_diff(project, setup, counts):
    project.init().sh(setup)
    rows, patch, _ = project.measure("printf '%s\\r\\n' 1 2 3 4 five 6 7 8 9 > a")
    assert project.sh("git diff --numstat").split()[:2] == [*map(str, counts)]
    assert rows == {"a": ("modified", *counts)}
    (project.root / "patch").write_bytes(patch)
    assert project.sh("git apply --reverse ../patch; git diff") == ""


def test_a_file_with_only_new_line_ends_is_listed_with_no_lines(project):
    project.init().sh("git config core.autocrlf true")
    assert project.measure("printf '%s\\r\\n' $(seq 9) > a")[:2] == ({"a": ("modified", 0, 0)}, b"")
    assert project.status() == {"a"}


@pytest.mark.parametrize(
    ("before", "work", "set_aside"),
    [
        ("echo x > notes", "echo notes > .git/info/exclude", set()),
        ("echo x > notes; echo notes > .git/info/exclude", ": > .git/info/exclude", {"notes"}),
        (":", "git update-index --assume-unchanged a", set()),
        (":", "git sparse-checkout init --cone; git sparse-checkout set in", set()),
        (
            "git sparse-checkout init --cone; git sparse-checkout set in",
            "git sparse-checkout disable",
            {"out/c"},
        ),
        (":", "git worktree add -q in/w", {"in/w/a", "in/w/in/b", "in/w/out/c"}),
        ("git worktree add -q w", "git worktree remove w", {"w/a", "w/in/b", "w/out/c"}),
    ],
)
def test_files_that_only_enter_or_leave_gits_view_are_no_changes(project, before, work, set_aside):
    project.init().sh(f"{before}; touch ../now")
    project.sh("until touch ../later && [ ../later -nt ../now ]; do :; done")
    assert project.measure(work) == ({}, b"", set_aside)


def test_a_moved_folder_is_a_rename_though_its_files_are_old(project):
    rows, _, _ = project.init().measure("mv in moved; echo x > .gitignore")
    assert rows == {"moved/b": ("renamed", 0, 0), ".gitignore": ("added", 1, 0)}


def test_a_nested_repository_is_seen_as_its_own_git_status_sees_it(project):
    project.init().sh(
        "git clone -q . nested; cd nested; git config core.fileMode false;"
        "git update-index --skip-worktree a; echo '*.private' > .git/info/exclude"
    )
    work = f"cd nested; echo {SECRET} | tee a x.private; chmod +x in/b ../in/b; echo x > new"
    assert set(project.measure(work)[0]) == {"in/b", "nested/new"}


def test_a_plain_folder_follows_the_users_excludes(project):
    project.sh(f"echo '*.private' > ~/patterns; {EXCLUDES['include']}")
    assert set(project.measure("touch a a.private")[0]) == {"a"}


@pytest.mark.parametrize("repository", [False, True])
def test_state_in_the_users_home_is_left_out_and_what_people_write_is_not(project, repository):
    project.folder = project.root / "user"
    project.worktree.source = str(project.folder)
    project.home = project.folder / ".threadline"
    project.worktree.path = f"{project.home}/worktrees/t-1"
    state = [
        "project/.claude/scheduled_tasks.lock",
        *(".claude.json", ".claude.json.backup", ".claude/.credentials.json", ".threadline/key"),
        *(".claude/projects/p/s.jsonl", ".claude/new-in-the-next-release/x", ".codex/auth.json"),
        *(".codex/skills/.system/x", ".cache/claude-cli-nodejs/log", ".local/state/claude/lock"),
    ]
    authored = {
        *(".claude/settings.json", ".claude/CLAUDE.md", ".claude/agents/a.md", ".claude.jsonc"),
        *(".codex/config.toml", "app/.claude/projects/x", "app/.claude.json", ".cache/other"),
    }
    project.sh(f"git init -q; {COMMIT}" if repository else ":")
    work = (
        f"for f in {' '.join([*state, *authored])}; do mkdir -p $(dirname $f); echo $f > $f; done"
    )
    assert set(project.measure(work)[0]) == authored
    if repository:
        assert project.review(source="unstaged")[0] == authored
        assert project.create() == authored
