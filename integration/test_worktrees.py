"""A worktree's files, setup, ports and commits, and how it is listed, discarded and pruned."""

import socket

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
    states,
    subjects,
    work,
    worktree,
)
from integration.reviewing import Reviewing, write
from integration.sandbox import tool, until


def test_a_worktree_gets_the_included_files_and_one_setup_through_a_restart(world):
    project(world, files={".gitignore": ".env\nlocal/\nbig/\n", "app.py": "one\n"})
    write(world, {".env": "KEY=1\n", "local/a": "a", "big/b": "b"})
    write(world, {".worktreeinclude": b"\xef\xbb\xbf.env\r\nlocal/\r\n"})
    gate = Gate(world)
    configure_project(world, setup=f"{gate.command}; cp .env made-by-setup")
    first = start(world, does("cat made-by-setup local/a > seen"))
    assert "setup is running" in world.waits_on(first, "setup")["waiting_on"]["message"]
    gate.reached()
    world.kill_daemon()
    world.waits_on(first, "setup")
    gate.open()
    assert [one["path"] for one in world.final(first)["changes"]["diffs"]] == ["seen"]
    path = work(world, "echo two >> app.py")
    assert (path / "seen").read_text() == "KEY=1\na"
    assert not (path / "big").exists()
    assert len(gate.pids) == 1
    assert world.client.merge("demo")["state"] == "merged"
    assert world.git("show", "--format=", "--name-only").split() == ["app.py", "seen"]


def test_a_failed_setup_shows_its_output_and_the_next_message_runs_it_again(world):
    project(world)
    configure_project(world, setup=f"cat {world.root}/needed")
    failed = world.cli("send", "bot", "MK-1", "--thread", "demo", "--worktree", "--wait")
    assert (failed.returncode, world.model.requests) == (1, [])
    assert "needed: No such file" in failed.stderr
    (world.root / "needed").touch()
    assert world.ask("MK-2")["reply"] == "seen: MK-2"


def test_a_cancel_ends_the_setup(world):
    project(world)
    configure_project(world, setup=(gate := Gate(world)).command)
    message = start(world, "hello")
    gate.reached()
    assert world.client.cancel(message)["state"] == "cancelled"
    until(lambda: not world.is_running(gate.pids[0]), "the setup to end")


def test_each_worktree_has_free_ports_of_its_own_which_exec_gets_too(world):
    project(world)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = taken.getsockname()[1]
        world.configure(f"[worktrees]\nfirst_port = {busy - 1}\nports = 3")
        paths = [work(world, "echo $THREADLINE_PORTS > ports", name) for name in ("a", "b")]
    ends = [[*map(int, (path / "ports").read_text().split("-"))] for path in paths]
    one, other = (set(range(first, last + 1)) for first, last in ends)
    assert len(one | other | {busy}) == 7
    ran = world.cli("exec", "a", "--", "sh", "-c", "echo $THREADLINE_PORT; pwd; exit 7")
    assert (ran.returncode, ran.stdout.split()) == (7, [str(min(one)), str(paths[0])])
    assert world.json("exec", "b", "--", "echo", "--json")["stdout"] == "--json\n"
    assert "no-such can't be run" in world.cli("exec", "a", "--", "no-such").stderr


@pytest.mark.parametrize("kind", ["headless", "inbox", "codex"])
def test_each_turn_is_on_the_threads_branch_by_the_time_of_its_answer(world, kind):
    project(world, kind)
    for name in ("one", "two"):
        command = f"printenv THREADLINE_PORT > {name}"
        run = codex.run(command) if kind == "codex" else tool("Bash", command=command)
        world.final(start(world, f"Write {name}\n{run}"))
        branch = world.client.show("demo")["worktree"]["branch"]
        assert subjects(world, branch)[0] == f"Write {name}"
    world.git("merge", "-q", branch)
    assert int((world.folder / "one").read_text()) == int((world.folder / "two").read_text())


def test_a_discard_says_what_it_held_and_can_be_taken_back(world):
    project(world)
    path = work(world, "echo x > new; echo KEY=1 > .env.local; git init -q nested; touch nested/f")
    (path / "by-hand").write_text("y\n")
    before, gone = files_of(path), world.cli("discard", "demo")
    assert "2 files +2" in gone.stdout
    assert "threadline discard demo --restore" in gone.stderr
    assert (path.exists(), world.git("branch", "--list", "threadline/*")) == (False, "")
    assert (states(world), world.client.diff("demo")["total_files"]) == ({"demo": "discarded"}, 0)
    world.git("gc", "-q", "--prune=now")
    world.kill_daemon()
    assert world.cli("discard", "demo", "--restore").returncode == 0
    assert (files_of(path), states(world)) == (before, {"demo": "unmerged"})
    assert world.client.merge("demo")["changes"]["total_files"] == 2


def test_after_a_discard_the_thread_starts_afresh_and_the_old_work_expires(world):
    world.configure("[worktrees]\nkeep_discarded = 1")
    project(world)
    path = work(world, "echo x > new")
    ref = world.client.discard("demo")["ref"]
    world.ask("hello")
    assert "discarded" in world.last.turn
    assert set(files_of(path)) == {"app.py", "notes.md"}
    assert "were discarded" in world.cli("undo", "demo").stderr
    until(lambda: not world.git("for-each-ref", ref), "the discarded work to expire")
    assert "No discarded work" in world.cli("discard", "demo", "--restore").stderr


def test_worktrees_lists_each_and_prune_takes_only_the_merged(world):
    project(world)
    for name in ("kept", "by-hand", "squashed", "open", "deleted"):
        work(world, f"head -c 200000 /dev/zero > {name}", name)
    work(world, "true", "empty")
    branch = {one["thread_name"]: one["branch"] for one in world.client.worktrees()}
    world.client.merge("kept", keep=True)
    sh(world, f"git merge -q {branch['by-hand']}; git merge -q --squash {branch['squashed']}")
    world.git("commit", "-qm", "Squashed")
    sh(world, "mkdir __pycache__; touch __pycache__/a.pyc", cwd=worktree(world, "by-hand"))
    assert "threadline worktrees" in world.cli("delete", "deleted").stdout
    left = {"open": "unmerged", "deleted": "unmerged", "empty": "empty"}
    assert states(world) == left | dict.fromkeys(("kept", "by-hand", "squashed"), "merged")
    row = next(row for row in world.cli("worktrees").stdout.splitlines() if "(deleted)" in row)
    assert row.split()[2:5] == ["unmerged", "0.2", "MB"]
    assert "Removed 3 worktrees" in world.cli("worktrees", "--prune").stdout
    assert states(world) == left
    assert len(world.git("branch", "--list", "threadline/*").splitlines()) == 3
    assert world.client.discard("deleted")["changes"]["total_files"] == 1
    assert len(list(world.home.glob("worktrees/*"))) == 2


def test_deleting_a_merged_thread_removes_its_worktree_whatever_caches_it_has(world):
    project(world, files={".gitignore": "build/\n"})
    path = work(world, "echo x > new")
    world.git("merge", "-q", world.client.show("demo")["worktree"]["branch"])
    sh(world, "mkdir build __pycache__; touch build/a __pycache__/a.pyc", cwd=path)
    assert world.client.delete("demo")["worktree"] is None
    assert (path.exists(), states(world)) == (False, {})


def test_a_discard_that_would_lose_a_submodules_commit_is_refused(world):
    project(world)
    local = "git -c protocol.file.allow=always submodule -q"
    sh(world, f"git clone -q . ../library; {local} add ../library sub; git commit -qm Library")
    path = work(world, f"{local} update --init; cd sub; git commit -qm Only --allow-empty")
    assert "some in: sub." in world.cli("discard", "demo").stderr
    assert (path / "sub/app.py").exists()


def test_a_merged_thread_can_still_be_reviewed(world):
    project(world)
    work(world, "echo x > new")
    world.client.merge("demo")
    review = Reviewing(world)
    review.find(1)
    review.submit()
    assert "new" in world.model_gets("Why?").turn
