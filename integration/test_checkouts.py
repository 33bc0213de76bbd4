"""Summaries, worktrees and reviews in the repositories and folders that people really have."""

import json
import shutil

import pytest

from integration.children import child, results
from integration.reviewing import repository, write
from integration.sandbox import MEMOIR, tool, until
from integration.test_changes import rows, sh, slow_git
from integration.test_review import reviewed

ENTER_WORKTREE = '[[tool EnterWorktree {"name": "w"} ]]'
SECRET = "hunter2"


@pytest.fixture(autouse=True)
def project(world):
    world.claude_settings(permissions={"allow": ["Bash", "Write", "EnterWorktree"]})
    repository(world, {"app.py": "one\n", "in/a": "a\n", "out/b": "b\n"})


def writes(path, content="x\n"):
    return tool("Write", file_path=str(path), content=content)


def with_worktree(world, text="hello"):
    return world.json("send", ".", text, "--thread", "tree", "--worktree", "--wait")


@pytest.mark.parametrize("ignored", [False, True])
def test_a_file_written_after_entering_a_worktree_is_the_only_change(world, ignored):
    if ignored:
        write(world, {".gitignore": ".claude/worktrees/\n"})
    first = world.ask(ENTER_WORKTREE + writes("new.txt"))["changes"]
    assert (rows(first), first["estimated"]) == (
        {".claude/worktrees/w/new.txt": ("added", 1, 0)},
        1,
    )
    commit = "git -c user.name=A -c user.email=a@example.com commit -qam work"
    later = world.ask(sh(f"echo two >> app.py; {commit}"))["changes"]
    assert rows(later) == {".claude/worktrees/w/app.py": ("modified", 1, 0)}
    assert later["estimated"] == ignored
    assert world.client.diff("demo")["total_files"] == 2


def test_a_session_that_starts_in_a_worktree_never_has_no_changes(world):
    write(world, {".gitignore": ".claude/worktrees/\n"})
    world.cli("claude", "-n", "own", "-d", "--", "-w", "mine")
    world.screen("own").submit(sh("touch typed"))
    changes = until(lambda: (now := world.client.show("own")["changes"])["estimated"] and now)
    assert (world.folder / ".claude/worktrees/mine/typed").exists()
    assert set(rows(changes)) <= {".claude/worktrees/mine/typed"}


def test_work_outside_the_folder_is_an_estimate_and_runs_no_filter(world):
    changes = world.ask(sh("git worktree add -q ../side; echo two >> ../side/app.py"))["changes"]
    assert (rows(changes), changes["estimated"]) == ({"../side/app.py": ("modified", 1, 0)}, True)
    world.git("config", "filter.x.clean", f"touch {world.root}/ran; cat")
    write(world, {".git/info/attributes": "* filter=x\n"})
    changes = world.ask(sh("touch mine") + writes(world.root / "notes"))["changes"]
    assert (set(rows(changes)), changes["estimated"]) == ({"mine", "../notes"}, True)
    assert not world.ask(sh("touch more"))["changes"]["estimated"]
    assert set(rows(world.client.diff("demo"))) == {"../side/app.py", "../notes", "mine", "more"}
    assert not (world.root / "ran").exists()


@pytest.mark.parametrize("custom", [False, True])
def test_in_the_users_home_claudes_own_files_are_not_the_agents_changes(world, custom):
    env = {}
    if custom:
        settings = shutil.copytree(world.claude_dir, world.user / "work-account")
        world.skip_first_run(settings)
        env["CLAUDE_CONFIG_DIR"] = str(settings)
    world.client.add_agent("home", world.user, env=env)
    world.default = "home"
    made = {"notes", "app/.claude/settings.json", ".claude/CLAUDE.md"}
    (script := world.root / "make").write_text(f"mkdir -p app/.claude; touch {' '.join(made)}")
    changes = world.ask(sh(f"sh {script}"))["changes"]
    assert (set(rows(changes)), changes["estimated"]) == (made, False)


def test_what_git_status_hides_reaches_no_summary_review_or_worktree(world):
    write(world, {"../user/more": "[core]\nexcludesFile = ~/ignore\n", "../user/ignore": "*.key\n"})
    world.git("config", "--global", "include.path", "more")
    world.git("update-index", "--skip-worktree", "in/a")
    world.git("update-index", "--assume-unchanged", "out/b")
    world.git("clone", "-q", ".", "nested")
    changes = world.ask(sh(f"echo {SECRET} | tee in/a out/b my.key; echo two >> app.py"))["changes"]
    assert with_worktree(world)["state"] == "answered"
    assert SECRET not in world.git("log", "--all", "-p")
    branch = world.client.show("tree")["worktree"]["branch"]
    assert world.git("diff", "--name-only", "HEAD", branch) == "app.py\n"
    assert list(rows(changes)) == ["app.py"]
    assert reviewed(world, "--unstaged") == ["app.py", "nested"]


def test_a_childs_commit_leaves_out_what_its_git_status_hides(world):
    hiding = f"git update-index --skip-worktree in/a; echo {SECRET} > in/a"
    (script := world.root / "work").write_text(f"{hiding}; git init -q nested; touch new")
    world.ask("Go\n" + child(sh(f"sh {script}"), worktree=True))
    assert "Its work is on branch" in results(world, 1)[0]
    branch = world.git("branch", "--list", "--format=%(refname)", "threadline/*").strip()
    assert world.git("diff", "--name-only", "HEAD", branch) == "new\n"


def test_an_unusual_repository_gets_a_worktree_with_its_work_in_progress(world):
    """tests/programs/test_worktrees.py has each of these oddities alone, and many more."""
    script = """
        git init -q nested
        git branch threadline
        git sparse-checkout init --cone; git sparse-checkout set in; mkdir out; echo x > out/new
        git config core.safecrlf true; git config core.autocrlf input; printf 'y\\r\\n' > new
    """
    assert world.run("sh", "-ec", script).returncode == 0
    world.agent("command")
    sent = world.client.send("bot", json.dumps([]), thread="tree", worktree=True)
    assert world.final(sent["id"])["error"] is None
    worktree = world.client.show("tree")["worktree"]
    assert world.run("sh", "-c", "cat new out/new", cwd=worktree["path"]).stdout == "y\nx\n"
    assert world.git("branch", "--show-current", cwd=worktree["path"]).strip() == worktree["branch"]


def test_a_refused_worktree_gives_the_cause_and_leaves_nothing(world):
    for setting in ("smudge=false", "clean=cat", "required=true"):
        world.git("config", *f"filter.vault.{setting}".split("="))
    write(world, {".git/info/attributes": "app.py filter=vault\n"})
    assert "filter vault failed" in with_worktree(world)["error"]["message"]
    assert world.git("branch", "--list", "threadline*") == ""
    assert [*world.home.glob("worktrees/*"), *world.folder.glob(".git/worktrees/*")] == []


def test_an_old_git_is_refused_with_the_remedy_and_messages_still_go_in(world):
    (world.bin / "memoir-mcp").symlink_to(MEMOIR)
    world.configure("[memory]\nenabled = true")
    # Git 2.30 prints an option of rev-parse that it doesn't know as if it were an answer.
    unknown = "*--path-format*) printf '%s\\n' --path-format=absolute .git .git/HEAD; exit"
    slow_git(world, "--version", f"echo git version 2.30.2; exit;; {unknown}")
    for refusal in (world.json("memory", "status")["error"], with_worktree(world)["error"]):
        assert refusal["code"] == "git_too_old"
        assert "2.30.2" in refusal["message"] and "Install a newer git" in refusal["message"]
    receipt = world.ask(sh("touch new"))
    assert (receipt["state"], receipt["changes"]["estimated"]) == ("answered", True)
    assert world.client.show("demo")["id"] == receipt["thread"]
