"""`threadline fork`, on each harness."""

import json

import pytest

from integration import codex
from integration.landing_kit import (
    Gate,
    configure_project,
    does,
    files_of,
    project,
    sh,
    start,
    work,
    worktree,
    writes,
)
from integration.reviewing import write


@pytest.mark.parametrize("kind", ["headless", "inbox", "codex", "command"])
def test_a_fork_has_the_conversation_up_to_its_point_and_goes_its_own_way(world, kind):
    project(world, kind)
    call = codex.run("echo x > file") if kind == "codex" else writes("file", "x")
    first = world.ask(f"MK-1 {call}")
    world.ask("MK-2")
    whole = world.json("fork", "demo", "--name", "whole")
    part = world.json("fork", "demo", "--name", "part", "--at", first["id"])
    assert {whole["history"], part["history"]} == {"rebuilt" if kind == "command" else "forked"}
    assert world.ask("MK-3")["reply"] == "seen: MK-1 MK-2 MK-3"
    world.kill_daemon()
    for name, earlier in (("whole", {"MK-1", "MK-2"}), ("part", {"MK-1"})):
        receipt = world.final(world.client.send(name, "MK-4 [[say Yes.]]")["id"])
        assert (receipt["reply"], set(world.last.markers)) == ("Yes.", {*earlier, "MK-4"})
        assert receipt["history_rebuilt"] == (kind == "command")
        assert kind == "command" or world.last.tool_results
        assert receipt["session_id"] != first["session_id"]
        assert len(world.client.show(name)["messages"]) == len(earlier) + 1
    world.client.stop("part")
    resumed = world.final(world.client.send("part", "MK-5")["id"])
    assert (resumed["route"], resumed["history_rebuilt"]) == ("resume", False)
    assert set(world.last.markers) == {"MK-1", "MK-4", "MK-5"}
    assert world.ask("MK-6")["reply"] == "seen: MK-1 MK-2 MK-3 MK-6"


def test_a_fork_whose_source_is_deleted_gets_the_history_and_says_so(world):
    project(world, "headless")
    world.ask("MK-1")
    assert "copies the whole session" in world.cli("fork", "demo", "-n", "copy").stderr
    world.client.delete("demo")
    world.lose_sessions()
    receipt = world.final(world.client.send("copy", "MK-2")["id"])
    assert (receipt["history_rebuilt"], set(world.last.markers)) == (True, {"MK-1", "MK-2"})


def test_a_fork_during_a_turn_leaves_that_turn_out(world):
    project(world, "headless")
    world.ask("MK-1")
    running = world.hold("MK-2")
    assert world.json("fork", "demo", "--at", running)["error"]["code"] == "not_final"
    made = world.client.fork("demo", worktree=True)
    assert world.final(world.client.send(made["id"], "MK-3")["id"])["reply"] == "seen: MK-1 MK-3"


@pytest.mark.parametrize("apart", [False, True])
def test_a_fork_with_a_worktree_has_the_files_as_they_were_then(world, apart):
    project(world)
    send = (lambda text: start(world, text)) if apart else world.send
    first = world.final(send(does("printf '\\0' > image; chmod +x image; echo x >> app.py")))
    folder = worktree(world) if apart else world.folder
    then = files_of(folder)
    world.final(send(does("rm image; echo y >> app.py; touch later")))
    now = files_of(folder)
    world.client.fork("demo", at=first["id"], name="then", worktree=True)
    world.client.fork("demo", name="now", worktree=True)
    assert [files_of(worktree(world, name)) for name in ("then", "now")] == [then, now]
    assert files_of(folder) == now
    if apart:  # The work that it was forked with is its own to land.
        work(world, "touch own", "then")
        assert world.client.merge("then")["changes"]["total_files"] == 3


def test_a_fork_that_cannot_have_its_files_leaves_nothing(world):
    project(world)
    first = world.ask(does("touch one"))
    world.ask(does("touch two"))
    write(world, {"other": "x"})
    world.run("rm", "-r", str(world.home / "snapshots"))
    done = world.cli("fork", "demo", "--at", first["id"], "--worktree", "--json")
    assert json.loads(done.stdout)["error"]["code"] == "too_old"
    assert (len(world.client.threads()), list(world.home.glob("worktrees/*"))) == (1, [])


def test_merging_an_earlier_fork_leaves_the_users_later_commits_alone(world):
    project(world)
    first = world.final(start(world, does("touch one")))
    work(world, "touch two")
    sh(world, "touch users; git add users; git commit -qm 'By the user'")
    world.client.merge("demo", check="false")
    world.client.fork("demo", at=first["id"], name="then", worktree=True)
    assert [one["path"] for one in world.client.diff("then")["diffs"]] == ["one"]
    assert world.client.merge("then")["state"] == "merged"
    assert world.git("ls-files").split() == ["app.py", "notes.md", "one", "users"]


def test_a_fork_has_its_sources_attachments_and_news_and_not_its_running_turns_files(world):
    project(world)
    world.final(world.client.send("bot", "MK-1", thread="demo", attach=[("a.bin", b"\0")])["id"])
    world.ask(does("touch undone"))
    world.client.undo("demo")
    world.send(does(f"touch half; {(gate := Gate(world)).command}"))
    gate.reached()
    world.client.fork("demo", name="copy", worktree=True)
    assert set(files_of(worktree(world, "copy"))) == {"app.py", "notes.md"}
    gate.open()
    world.quiet()
    world.client.delete("demo")
    world.final(world.client.send("copy", "MK-2")["id"])
    assert "has undone" in world.last.turn
    [file] = world.home.glob("files/*/*")
    assert str(file) in world.last.turn


def test_no_setup_runs_in_a_fork_on_what_an_edit_thread_once_wrote(world):
    project(world, "headless", access="edit")
    configure_project(world, setup=f"touch {world.root}/ran")
    first = world.ask(writes("setup.sh", "x"))
    world.client.undo("demo")
    world.client.fork("demo", at=first["id"], name="then", worktree=True)
    assert world.final(world.client.send("then", "[[say Yes.]]")["id"])["state"] == "answered"
    assert not (world.root / "ran").exists()
