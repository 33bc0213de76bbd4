"""Creating, committing and removing a thread's worktree, in many kinds of repository."""

import asyncio
import os

import pytest

from tests.programs.git_project import COMMIT, SECRET, scratch_project
from threadline.changes import git as git_module
from threadline.changes import worktree_state, worktrees
from threadline.core.errors import ThreadlineError


@pytest.fixture
def project(monkeypatch):
    yield from scratch_project(monkeypatch)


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
    assert project.worktree.branch == "threadline-t-1"
    assert asyncio.run(worktree_state.remove_if_merged(project.worktree))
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
    branch = project.worktree.branch
    asyncio.run(worktrees.commit(project.worktree, "Title"))
    assert project.sh(f"git diff --name-only HEAD {branch}") == "in/b\nnew\n"
    project.sh(f"git merge -q {branch}; rm -rf {project.worktree.path}/nested")
    assert not asyncio.run(
        worktree_state.remove_if_merged(project.worktree)
    )  # It has the only copy.
