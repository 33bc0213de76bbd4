"""Child threads, their results and their worktrees."""

from pathlib import Path

import pytest

from integration.children import child, children, results
from integration.sandbox import call, tool, until


def write(name, content="one\ntwo\n"):
    return tool("Write", file_path=name, content=content)


def test_three_children_one_failing_give_three_results_through_a_kill_and_a_cap_of_2(world):
    world.configure("[sessions]\nmax_warm = 2")
    tasks = ["[[say MK-one]]", "[[hold gate]][[say MK-two]]", "[[fail 400]]"]
    world.ask("Go\n" + "".join(map(child, tasks)))
    world.model_gets("Task\n[[hold gate]]")
    world.kill_daemon()
    world.model.release("gate")
    assert len(results(world, 3)) == 3
    world.ask("anything more?")
    for outcome in ("\n\nMK-one\n", "\n\nMK-two\n", "scripted 400"):
        assert world.last.inputs.count(outcome) == 1
    assert [(c["state"], c["archived"]) for c in children(world)] == [("complete", True)] * 3
    assert not any(c["session"]["alive"] for c in children(world))


def test_a_child_has_its_own_session_the_parents_settings_and_a_note(world):
    world.agent("headless", access="edit", model="sonnet")
    parent = world.ask("Fix the login\nMK-secret [[say It is the cache]]")
    long = "x" * 150_000
    world.ask(child(write("new.txt") + f"[[say {long}]]"))
    (result,) = results(world, 1)
    (shown,) = children(world)
    request = next(r for r in world.model.requests if r.session == shown["session"]["id"])
    assert request.session != parent["session_id"] and request.markers == []
    assert "Fix the login" in request.turn and "It is the cache" in request.turn
    assert "sonnet" in request.body["model"] and "Bash" not in request.tools
    assert result.startswith(f"Child {shown['id']} is complete, after 1 message and ")
    assert '1 file +2 -0\n  added "new.txt" +2 -0\n' in result and result.endswith(long)
    assert shown["parent"] == parent["thread"]
    assert shown["id"] in world.cli("show", "demo").stdout
    assert f"└ {shown['id']}  done" in (tree := world.cli("threads", "--tree").stdout)
    assert "1 file +2 -0" in tree.splitlines()[2]


def test_a_result_that_was_waited_for_does_not_come_again(world):
    world.configure("[sessions]\nmax_warm = 1")
    world.ask("Go\n" + child(f"[[say {'long ' * 30_000}MK-end]]", wait=True))
    assert "is complete" in world.last.tool_results[-1] and "MK-end" in world.last.tool_results[-1]
    world.ask("later")
    assert world.client.show("demo")["message_count"] == 2


def test_a_child_past_the_limit_waits_and_a_wait_that_could_never_end_is_refused(world):
    world.configure("[limits]\nchildren = 1")
    world.ask("Go\n" + child(call("send", to="demo", text="Which?")) + child("second", wait=True))
    assert any("wait_cycle" in str(request.tool_results) for request in world.model.requests)


def test_depth_is_limited_with_a_named_error(world):
    world.configure("[limits]\ndepth = 2")
    world.agent("command")
    world.send("root")
    world.client.branch("demo", "one", name="one")
    world.client.branch("one", "two", name="two")
    assert world.json("branch", "two", "three")["error"]["code"] == "depth_limit"
    assert world.json("promote", "one")["parent"] is None
    assert world.json("branch", "two", "MK-three", "--wait")["reply"] == "seen: MK-three"
    assert world.json("abandon", "two")["state"] == "abandoned"


def test_a_persons_child_stays_active_until_finish_returns_its_last_answer(world):
    world.agent("command")
    world.ask("parent")
    assert (
        world.cli("branch", "demo", "[[say first]]", "--name", "kid", "--wait").stdout == "first\n"
    )
    running = world.client.send("kid", "[[hold gate]][[say  the last\n  word ]]")["id"]
    with world.start("threadline", "finish", "kid") as finishing:
        until(lambda: world.client.show("kid")["state"] == "completing")
        world.model.release("gate")
        finishing.communicate()
    assert finishing.returncode == world.cli("finish", "kid").returncode == 0
    (result,) = results(world, 1)
    assert result.endswith("\n\n" + world.client.receipt(running)["reply"])
    assert world.json("finish", "demo")["error"]["code"] == "not_a_child"


def test_finish_returns_what_the_child_last_said_on_screen(world):
    world.ask("parent")
    world.cli("branch", "demo", "first", "--name", "kid", "--wait")
    world.cli("attach", "kid", "--detach")
    world.screen("kid").submit("[[say typed answer]]")
    until(lambda: '"text":"typed answer"' in world.transcript("kid").read_text())
    world.client.finish("kid")
    assert results(world, 1)[0].endswith("\n\ntyped answer")


def test_a_child_of_a_persons_session_has_no_more_than_its_mode(world):
    world.cli("claude", "-n", "demo", "-d", "--", "--permission-mode", "acceptEdits")
    screen = world.screen()
    screen.submit("[[say ready]]")  # Keys that come while it starts may be lost.
    screen.shows("● ready")
    for mode in ("plan mode", "auto mode", "manual mode"):
        screen.press("BTab")
        screen.shows(mode)
    screen.submit(child(write("new.txt")))
    until(world.client.approvals)
    assert not (world.folder / "new.txt").exists()


@pytest.fixture
def repository(world):
    world.git("init", "-b", "main")
    (world.folder / "kept.txt").write_text("committed\n")
    world.git("add", ".")
    world.git("commit", "-m", "first")
    (world.folder / "kept.txt").write_text("dirty\n")
    (world.folder / "untracked.txt").write_text("new\n")


def test_children_in_worktrees_start_from_the_current_files_and_do_not_collide(world, repository):
    world.agent("headless", access="edit")
    before = world.git("status", "--porcelain")
    read = tool("Read", file_path="untracked.txt") + tool("Read", file_path="kept.txt")
    world.ask("Go\n" + "".join(child(read + write("kept.txt", n), worktree=True) for n in "ab"))
    told = "\n".join(results(world, 2))
    for shown, content in zip(children(world), "ab", strict=True):
        branch = shown["worktree"]["branch"]
        assert f"on branch {branch}" in told
        assert world.git("show", f"{branch}:kept.txt", f"{branch}~:kept.txt") == f"{content}dirty\n"
        assert [file["path"] for file in shown["changes"]["diffs"]] == ["kept.txt"]
    assert world.git("status", "--porcelain") == before


def test_a_worktree_goes_with_its_thread_only_once_its_work_is_merged(world, repository):
    def worked(name, text):
        world.final(world.client.send("bot", text, thread=name, worktree=True)["id"])
        return Path(world.client.show(name)["folder"])

    world.agent("command")
    (world.folder / ".env").write_text("SECRET")
    world.cli("send", "bot", "hello", "--thread", "wip", "--worktree", "--wait")
    only_copy = Path(world.client.show("wip")["folder"])
    assert "work stays" in world.cli("delete", "wip").stdout
    assert (only_copy / "untracked.txt").exists() and not (only_copy / ".env").exists()
    world.git("stash", "--include-untracked")
    unused, uncommitted = worked("unused", "hello"), worked("uncommitted", "hello")
    unmerged, merged = worked("unmerged", write("b")), worked("merged", write("c"))
    assert len(world.json("threads", "--here")) == 4
    (uncommitted / "by-hand").touch()
    world.git("merge", world.client.show("merged")["worktree"]["branch"])
    for name in ("unused", "uncommitted", "unmerged", "merged"):
        assert ("work stays" in world.cli("delete", name).stdout) == name.startswith(("unc", "unm"))
    assert [one.exists() for one in (unused, uncommitted, unmerged, merged)] == [0, 1, 1, 0]
    assert world.git("branch", "--list", "threadline/*").count("\n") == 3


def test_a_worktree_needs_a_repository(world):
    (world.folder / ".git").mkdir()
    assert world.json("send", ".", "x", "--worktree")["error"]["code"] == "no_repository"
    assert world.client.threads() == []
    world.git("init", cwd=world.root)
    (world.root / ".gitignore").write_text("*\n")
    assert "ignored" in world.json("send", ".", "x", "--worktree")["error"]["message"]
