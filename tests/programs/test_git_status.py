"""Snapshots, worktrees and reviews against the real `git status`, in many repository set-ups."""

import random
from pathlib import Path

import pytest

from tests.programs.git_project import COMMIT, SECRET, scratch_project


@pytest.fixture
def project(monkeypatch):
    yield from scratch_project(monkeypatch)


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
