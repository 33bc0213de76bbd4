"""Change summaries, of what the real claude did."""

import os
import shutil

import pytest

from integration.sandbox import tool, until
from integration.world import script


def sh(command):
    return tool("Bash", command=command)


def rows(changes):
    return {f["path"]: (f["status"], f["additions"], f["deletions"]) for f in changes["diffs"]}


@pytest.fixture(autouse=True)
def may_run_commands(world):
    world.claude_settings(permissions={"allow": ["Bash"]})
    (world.folder / "old.txt").write_text("one\ntwo\nthree\n")


@pytest.fixture
def repository(world):
    (world.user / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
    world.git("init")
    world.git("add", ".")
    world.git("commit", "-m", "first")


def slow_git(world, when, then):
    """Has the daemon's git do something first, when its arguments match."""
    world.wrap("git", f'case "$*" in {when}) {then};; esac\nexec real "$@"')


def test_a_turns_changes_are_on_its_receipt_and_add_up_for_the_thread(world):
    (world.folder / "moved.txt").write_text("same\n" * 20)
    (world.folder / "gone.txt").write_text("x\n")
    first = world.ask(sh("echo four >> old.txt; seq 5 > new.txt; mv moved.txt é.txt; rm gone.txt"))
    assert rows(first["changes"]) == {
        "old.txt": ("modified", 1, 0),
        "new.txt": ("added", 5, 0),
        "é.txt": ("renamed", 0, 0),
        "gone.txt": ("deleted", 0, 1),
    }
    second = world.ask(sh("seq 2 > new.txt"))
    assert rows(second["changes"]) == {"new.txt": ("modified", 0, 3)}
    assert world.ask("no tools")["changes"]["total_files"] == 0
    total = world.json("diff", "demo")
    assert (total["total_files"], total["additions"], total["estimated"]) == (4, 3, False)
    assert "+four\n" in next(f["patch"] for f in total["diffs"] if f["path"] == "old.txt")
    assert "-5\n" in world.cli("diff", "demo", "--patch", "--message", second["id"]).stdout
    assert "4 files +3 -1" in world.cli("threads").stdout
    assert "moved.txt → é.txt" in world.cli("show", "demo").stdout


def test_what_was_dirty_before_or_edited_between_turns_is_not_credited(world, repository):
    (world.folder / "dirty.txt").write_text("theirs\n")
    (world.folder / "old.txt").write_text("".join(f"{n}\n" for n in range(30)))
    copy = shutil.copytree(world.folder, world.root / "copy")
    world.ask(sh("sed -i.bak 's/^2$/first/' old.txt; rm old.txt.bak"))
    with (world.folder / "old.txt").open("a") as file:
        file.write("by hand\n")
    world.ask(sh("sed -i.bak 's/^15$/second/' old.txt; rm old.txt.bak; git commit -qam work"))
    assert rows(world.client.diff("demo")) == {"old.txt": ("modified", 2, 2)}
    patch = world.cli("diff", "demo", "--patch").stdout
    assert patch.count("diff --git") == 2 and "by hand" not in patch
    assert world.run("git", "apply", cwd=copy, input=patch.encode()).returncode == 0
    assert (copy / "old.txt").read_text() + "by hand\n" == (world.folder / "old.txt").read_text()


def test_the_baseline_does_not_hold_up_delivery_and_no_tool_runs_before_it(world, kind):
    slow_git(world, "*diff-files*", f"until [ -e {world.root}/go ]; do sleep 0.02; done")
    message = world.send(tool("Write", file_path=str(world.folder / "new.txt"), content="x\n"))
    until(lambda: world.running("gate.sh"))
    assert not (world.folder / "new.txt").exists()
    (world.root / "go").touch()
    changes = world.final(message)["changes"]
    assert (rows(changes), changes["estimated"]) == ({"new.txt": ("added", 1, 0)}, False)


def test_a_commit_of_the_users_during_a_snapshot_is_untouched(world, repository):
    (world.folder / "old.txt").write_text("stashed\n")
    world.git("stash")
    (world.folder / "staged.txt").write_text("staged\n")
    world.git("add", "staged.txt")
    commit = "env -i HOME=$HOME PATH=$PATH real commit -qm theirs >/dev/null"
    slow_git(
        world, "*write-tree*", f"{commit}; find .git -type f | xargs cksum > {world.root}/then"
    )
    assert rows(world.ask(sh("touch new"))["changes"]) == {"new": ("added", 0, 0)}
    now = world.run("sh", "-c", "find .git -type f | xargs cksum").stdout
    assert now == (world.root / "then").read_text()
    assert world.git("log", "--format=%s", "--all", "--first-parent").count("\n") == 3
    assert world.git("status", "--porcelain") == "?? new\n"


def test_odd_names_large_files_and_binary_files(world):
    make = r"printf x > $'new\nline'; printf 'caf\xe9\n' > é.txt; printf 'a\0b' > small.bin"
    changes = world.ask(sh(f"{make}; head -c 20000000 /dev/urandom > big.bin"))["changes"]
    flags = {f["path"]: (f["binary"], f["too_large"]) for f in changes["diffs"]}
    plain = (False, False)
    assert flags == {
        "new\nline": plain,
        "é.txt": plain,
        "small.bin": (True, False),
        "big.bin": (False, True),
    }
    assert sum(path.stat().st_size for path in world.home.rglob("*") if path.is_file()) < 10**7
    patch, _ = world.client.patch("demo")
    assert b"+caf\xe9\n" in patch and b".bin" not in patch
    assert r"new\nline" in world.cli("diff", "demo").stdout


def test_a_folder_with_too_many_files_gets_an_estimate_from_the_tool_calls(world):
    world.configure("[changes]\nmax_files = 10")
    for n in range(20):
        (world.folder / str(n)).touch()
    path = str(world.folder / "old.txt")
    edit = tool("Edit", file_path=path, old_string="one\ntwo", new_string="one\n2\n2½")
    changes = world.ask(tool("Read", file_path=path) + edit)["changes"]
    assert (rows(changes), changes["estimated"]) == ({"old.txt": ("modified", 2, 1)}, True)
    assert "not tracked" in world.cli("send", "demo", sh("touch new"), "--wait").stderr


def test_an_estimate_leaves_out_the_edits_that_were_refused_or_failed(world):
    world.configure("[changes]\nenabled = false")
    world.agent("headless", access="edit")
    (old := world.folder / "old.txt").write_text("one\n")
    os.utime(old, (0, 0))
    calls = tool("Edit", file_path=str(old), old_string="not there", new_string="two")
    for name in ("CLAUDE.md", "new.txt"):
        calls += tool("Write", file_path=str(world.folder / name), content="x")
    assert rows(world.ask(calls)["changes"]) == {"new.txt": ("added", 1, 0)}


def test_without_git_or_without_the_daemon_the_summary_is_an_estimate(world):
    slow_git(world, "*", "exit 1")
    assert world.ask(sh("touch new"))["changes"]["estimated"]
    (world.bin / "real").replace(world.bin / "git")
    world.cli("claude", "-n", "own", "-d", "--", "--permission-mode", "acceptEdits")
    screen = world.screen("own")
    world.client.stop_daemon()
    screen.submit(tool("Write", file_path="typed", content="x") + "[[say done]]")
    screen.shows("● done")
    changes = until(lambda: (now := world.client.show("own")["changes"])["diffs"] and now)
    assert (rows(changes), changes["estimated"]) == ({"typed": ("added", 1, 0)}, True)


def test_an_edit_that_beats_a_late_daemon_to_the_end_of_a_turn_marks_the_summary(world):
    message = world.send(sh("touch new; until [ -e ../go ]; do sleep 0.02; done") + "[[say done]]")
    until((world.folder / "new").exists)
    world.client.stop_daemon()
    (world.root / "go").touch()
    spool = next(world.home.glob("spool/*"))
    until(lambda: '"state":"completed"' in spool.read_text(), "the turn's last line")
    (world.folder / "theirs").touch()
    os.utime(spool, (0, 0))  # As if it had been away for long.
    assert world.final(message)["changes"]["estimated"]


def test_files_that_stop_being_ignored_are_not_credited(world, repository):
    (world.folder / ".gitignore").write_text("*.private\n")
    (world.folder / "notes.private").write_text("theirs\n")
    (world.folder / "tracked.private").write_bytes(b"x" * 3_000_000)
    world.git("add", "--force", "tracked.private")
    assert list(rows(world.ask(sh("touch new"))["changes"])) == ["new"]
    assert list(rows(world.ask(sh("rm .gitignore"))["changes"])) == [".gitignore"]


def test_a_submodule_gets_a_real_summary(world, repository):
    world.git("clone", world.folder, world.root / "library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", world.root / "library", "sub")
    changes = world.ask(sh("echo four >> sub/old.txt"))["changes"]
    assert rows(changes) == {"sub/old.txt": ("modified", 1, 0)}


def test_after_git_was_killed_the_next_snapshot_works(world):
    world.ask(sh("touch first"))
    store = next(world.home.glob("snapshots/*"))
    for damaged in ("index.lock", "index"):
        (store / damaged).write_text("half written")
        (world.folder / f"their-{damaged}").touch()
        changes = world.ask(sh(f"touch after-{damaged}"))["changes"]
        assert (list(rows(changes)), changes["estimated"]) == ([f"after-{damaged}"], False)


def test_snapshots_are_dropped_past_their_limit_and_summaries_stay(world):
    world.ask(sh("seq 3 > new; head -c 1500000 /dev/urandom > junk"))
    world.client.stop_daemon()
    world.configure("[changes]\nmax_store_mb = 1")
    world.client.start_daemon()
    until(lambda: not list(world.home.glob("snapshots/*")))
    world.ask(sh("seq 4 > new"))
    assert rows(world.client.diff("demo"))["new"] == ("added", 4, 0)
    assert "+3\n" in world.cli("diff", "demo", "--patch").stdout


def test_diff_looks_into_a_running_turn_and_stop_keeps_its_changes(world):
    message = world.send(sh("seq 2 > new; sleep 999"))
    until(lambda: rows(world.client.diff("demo")) == {"new": ("added", 2, 0)})
    world.client.stop("demo")
    assert rows(world.client.receipt(message)["changes"]) == {"new": ("added", 2, 0)}
    assert world.client.archive("demo")["changes"]["additions"] == 2


def test_two_threads_at_work_in_one_folder_are_marked(world):
    first = world.send(sh("touch a; until [ -e b ]; do sleep 0.02; done"), "first")
    until((world.folder / "a").exists)
    assert world.ask(sh("touch b"), "second")["changes"]["overlap"]
    assert world.final(first)["changes"]["overlap"]
    assert not world.ask(sh("touch c"), "second")["changes"]["overlap"]


def test_a_turn_that_a_person_typed_counts_for_the_thread_and_for_no_receipt(world):
    world.agent("inbox")
    world.ask("hello")
    world.screen().submit(sh("touch typed"))
    until(lambda: world.client.show("demo")["changes"]["total_files"])
    (world.folder / "by hand").touch()
    assert list(rows(world.ask(sh("touch sent"))["changes"])) == ["sent"]
    assert list(rows(world.client.diff("demo"))) == ["sent", "typed"]
    assert not world.client.diff("demo")["estimated"]


def test_a_look_at_a_running_turn_that_fails_leaves_its_summary_exact(world):
    world.configure("[changes]\nmax_files = 5")
    world.agent("command")
    many, go = (
        {"run": "mkdir build; cd build; touch 1 2 3 4 5 6 7"},
        {"wait": str(world.root / "go")},
    )
    steps = many, {"type": "confirm"}, go, {"run": "rm -r build; touch kept"}, {"type": "answer"}
    world.reaches(message := world.send(script(*steps)), "delivered")
    assert world.client.diff("demo")["estimated"]
    (world.root / "go").touch()
    changes = world.final(message)["changes"]
    assert (changes["total_files"], changes["estimated"]) == (1, False)
