"""`threadline merge`, through the daemon and real git."""

import json
import sys

import pytest

from integration.landing_kit import (
    Gate,
    configure_project,
    does,
    files_of,
    hook,
    project,
    sh,
    start,
    states,
    subjects,
    work,
    writes,
)
from integration.reviewing import NUMBERED, write
from integration.sandbox import THREADLINE, until
from integration.test_changes import slow_git
from integration.world import COMMAND_AGENT

EDIT = "sed -i.old 's/^value_{0} =.*/value_{0} = {1}/' app.py; rm app.py.old".format
MESS = "echo scratch >> notes.md; echo s > staged; git add staged; echo u > untracked"


@pytest.fixture(autouse=True)
def repository(world):
    project(world)


def uncommitted(world):
    return sh(world, "git status --porcelain; git diff; git diff --cached; git stash list")


def commit(world, command):
    sh(world, f"{command}; git add -A; git commit -qm 'By the user'")


def finished(world, thread="demo"):
    return world.client.wait_for_merge(world.client.show(thread)["merge"])


def test_a_merge_is_one_signed_commit_of_the_threads_own_work(world):
    sh(world, MESS)
    signer = (
        "cat >/dev/null; echo '\n[GNUPG:] SIG_CREATED ' >&2; echo -----BEGIN PGP SIGNATURE-----"
    )
    world.git("config", "gpg.program", str(world.add_script("signer", signer)))
    world.git("config", "commit.gpgSign", "true")
    hook(world, "commit-msg", 'echo "\nSeen-by: hook" >> "$1"')
    hook(world, "post-merge", f"touch {world.root}/post-merge")
    work(world, EDIT(2, "two"))
    path, before = work(world, "printf '\\0\\1' > image; chmod +x image"), uncommitted(world)
    done = world.cli("merge", "demo", "-m", "#2 is two")
    assert done.stdout.startswith("Merged demo into main as ")
    assert subjects(world) == ["#2 is two", "first"]
    assert world.git("show", "--format=", "--name-only").split() == ["app.py", "image"]
    raw = world.git("cat-file", "commit", "HEAD")
    assert all(part in raw for part in ("committer Ada <ada@", "gpgsig", "Seen-by: hook"))
    assert (world.root / "post-merge").exists()
    assert (uncommitted(world), files_of(world.folder)["image"]) == (before, (b"\0\1", True))
    assert (path.exists(), world.git("branch", "--list", "threadline/*")) == (False, "")
    assert world.client.show("demo")["worktree"]["state"] == "merged"
    assert (world.cli("merge", "demo").returncode, len(subjects(world))) == (0, 2)


@pytest.mark.parametrize("keep", [False, True])
def test_a_merged_thread_goes_on_in_its_session_and_can_be_merged_again(world, keep):
    world.agent("headless", "claude")
    first = world.final(start(world, f"MK-1 {writes('one', 'x')}"))
    assert world.client.merge("demo", keep=keep)["state"] == "merged"
    assert states(world) == ({"demo": "merged"} if keep else {})
    second = world.ask(f"MK-2 {writes('two', 'x')}")
    assert (second["reply"], second["session_id"]) == ("seen: MK-1 MK-2", first["session_id"])
    assert "has been merged" in world.last.turn
    assert world.client.merge("demo")["changes"]["total_files"] == 1
    assert world.git("ls-files").split() == ["app.py", "notes.md", "one", "two"]


@pytest.mark.parametrize(
    ("users", "name"),
    [
        (EDIT(30, "mine"), "app.py"),
        ("echo mine > new", "new"),
        ("echo new > .git/info/exclude; echo mine > new", "new"),
        (f"git update-index --assume-unchanged app.py; {EDIT(30, 'mine')}", "app.py"),
    ],
)
def test_uncommitted_work_that_overlaps_is_named_and_untouched(world, users, name):
    work(world, f"{EDIT(1, 'one')}; echo x > new")
    sh(world, users)
    before, refused = files_of(world.folder), world.cli("merge", "demo")
    assert (refused.returncode, f"overlaps the merge: {name}." in refused.stderr) == (1, True)
    assert (files_of(world.folder), subjects(world)) == (before, ["first"])


def test_a_scratch_edit_that_the_worktree_began_with_stays_out_of_history(world):
    sh(world, EDIT(30, "scratch"))
    work(world, EDIT(1, "one"))
    assert world.client.merge("demo")["error"]["code"] == "overlap"
    world.git("stash", "-q")
    assert world.client.merge("demo")["state"] == "merged"
    assert "scratch" not in world.git("log", "-p", "main")
    assert "value_1 = one" in (world.folder / "app.py").read_text()


def test_the_check_runs_on_the_combined_work_and_a_failure_lands_nothing(world):
    configure_project(world, check="ls; ! { test -e mine && test -e theirs; }")
    work(world, "touch mine")
    commit(world, "touch theirs")
    before, failed = files_of(world.folder), world.cli("merge", "demo")
    assert (failed.returncode, "mine\nnotes.md\ntheirs" in failed.stderr) == (1, True)
    assert (files_of(world.folder), subjects(world)) == (before, ["By the user", "first"])
    work(world, "mv mine ours")
    assert world.client.merge("demo")["check"]["passed"] is True
    assert world.git("show", "--format=", "--name-only").split() == ["ours"]


def test_work_whose_own_check_failed_is_checked_again_if_the_project_has_no_check(world):
    world.configure("[checks]\nretries = 0")
    sent = start(world, does("touch mine broken"), "demo", check="test ! -e broken")
    assert world.final(sent)["check"]["passed"] is False
    assert world.client.merge("demo")["error"]["code"] == "check_failed"
    work(world, "rm broken")
    assert world.client.merge("demo")["check"]["passed"] is True
    assert world.git("show", "--format=", "--name-only").split() == ["mine"]


def test_a_commit_during_the_check_is_combined_and_checked_too(world):
    gate = Gate(world)
    work(world, "touch mine")
    world.client.merge("demo", check=f"touch report; {gate.command}; ls", wait=False)
    gate.reached()
    commit(world, "touch theirs")
    gate.open()
    assert "theirs" in finished(world)["check"]["output"]
    assert world.git("ls-files").split() == ["app.py", "mine", "notes.md", "theirs"]


def test_a_conflict_goes_to_the_agent_and_the_merge_then_goes_on(world):
    both = NUMBERED.replace("value_1 = 1", "value_1 = both")
    world.model.prompter = lambda request: f"[[hold it]]{writes('app.py', both)}"
    path = work(world, EDIT(1, "mine"))
    commit(world, EDIT(1, "theirs"))
    before = files_of(world.folder)
    with world.start(THREADLINE, "merge", "demo") as merging:
        assert '"app.py" has conflict markers' in world.model_gets("conflicts").turn
        assert "<<<<<<< this thread\nvalue_1 = mine" in (path / "app.py").read_text()
        assert (files_of(world.folder), uncommitted(world)) == (before, "")
        world.kill_daemon()
        world.model.release("it")
        assert merging.wait(60) == 0
    assert (world.folder / "app.py").read_text() == both
    assert (len(subjects(world)), len(world.messages("demo", "notice"))) == (3, 1)


def test_a_conflict_that_the_agent_leaves_lands_nothing_until_it_is_resolved(world):
    path = work(world, EDIT(1, "mine"))
    commit(world, EDIT(1, "theirs"))
    for _ in range(2):
        assert world.client.merge("demo")["error"]["code"] == "conflict"
    world.client.fork("demo", name="copy", worktree=True)
    assert world.client.merge("copy")["error"]["code"] == "conflict"
    assert len(subjects(world)) == 2
    (path / "app.py").write_text("By hand\n")
    assert world.client.merge("demo")["state"] == "merged"
    assert (world.folder / "app.py").read_text() == "By hand\n"


def test_a_hook_that_refuses_is_shown_and_the_work_stays(world):
    hook(world, "pre-commit", "echo No tabs, please; false")
    path = work(world, "echo x > new")
    assert "No tabs, please" in world.cli("merge", "demo").stderr
    assert (subjects(world), (path / "new").exists()) == (["first"], True)
    hook(world, "pre-commit", "true")
    assert world.client.merge("demo")["changes"]["total_files"] == 1


@pytest.mark.parametrize("git_too", [False, True])
@pytest.mark.parametrize("moment", ["pre-commit", "checkout", "post-merge"])
def test_a_kill_during_a_merge_lands_it_once_and_whole(world, moment, git_too):
    gate = Gate(world)
    commit(world, "echo 'm filter=slow' > .gitattributes")
    work(world, f"{EDIT(1, 'one')}; echo x | tee a m z")
    if moment == "checkout":  # Git has written some files of the user's checkout, and not the rest.
        slow = f'if [ "$(pwd -P)" = {world.folder} ]; then {gate.command}; fi; cat'
        world.git("config", "filter.slow.smudge", slow)
    else:
        hook(world, moment, gate.command)
    sh(world, MESS)
    before = uncommitted(world)
    world.client.merge("demo", wait=False)
    gate.reached()
    world.kill_daemon()
    if git_too:
        world.kill_everything()
    gate.open()
    assert finished(world)["state"] == "merged"
    assert (len(subjects(world)), uncommitted(world), states(world)) == (3, before, {})
    assert {"a", "m", "z"} <= files_of(world.folder).keys()


def test_a_git_that_fails_halfway_through_the_checkout_leaves_it_as_it_was(world):
    commit(world, "echo 'm filter=broken' > .gitattributes; echo old > m")
    work(world, f"{EDIT(1, 'one')}; rm notes.md; echo x | tee a m z")
    sh(world, "echo u > untracked")
    broken = f'[ "$(pwd -P)" != {world.folder} ] || ! grep -q x "$1"'
    smudge = world.add_script("smudge", f'cat > "$0.in"; set -- "$0.in"; {broken} && cat "$1"')
    for key, value in {"smudge": str(smudge), "clean": "cat", "required": "true"}.items():
        world.git("config", f"filter.broken.{key}", value)
    before, failed = (files_of(world.folder), uncommitted(world)), world.client.merge("demo")
    assert (failed["state"], "smudge" in failed["error"]["message"]) == ("failed", True)
    assert (files_of(world.folder), uncommitted(world)) == before


def test_another_gits_lock_is_left_alone_and_nothing_lands(world):
    work(world, EDIT(1, "one"))
    hook(world, "pre-commit", f"touch {(lock := world.folder / '.git/index.lock')}")
    assert "index.lock" in world.client.merge("demo")["error"]["message"]
    assert (lock.exists(), subjects(world)) == (True, ["first"])


def test_merges_into_one_repository_go_one_at_a_time(world):
    gate = Gate(world)
    configure_project(world, check=f"{gate.command}; ls")
    for name in ("a", "b"):
        work(world, f"touch {name}", name)
    world.client.merge("a", wait=False)
    gate.reached()
    world.client.merge("b", wait=False)
    [behind] = until(
        lambda: [t for t in world.paused("merge") if "Another" in str(t["waiting_on"])]
    )
    assert (behind["name"], len(gate.pids)) == ("b", 1)
    gate.open()
    assert finished(world, "b")["check"]["output"].split() == ["a", "app.py", "b", "notes.md"]
    assert (len(subjects(world)), len(gate.pids)) == (3, 2)


def test_merges_land_in_the_order_of_their_requests_and_pass_one_whose_thread_is_busy(world):
    check, turn = Gate(world, "check"), Gate(world, "turn")
    for name in "abcde":
        work(world, f"touch {name}", name)
    world.client.merge("a", message="a", check=check.command, wait=False)
    check.reached()
    for name in "edcb":
        world.client.merge(name, message=name, wait=False)
        until(lambda name=name: "Another merge" in str(world.client.show(name)["waiting_on"]))
    start(world, does(turn.command), "d")
    turn.reached()
    check.open()
    assert [finished(world, name)["state"] for name in "ecb"] == ["merged"] * 3
    turn.open()
    assert finished(world, "d")["state"] == "merged"
    assert subjects(world) == [*"dbcea", "first"]


@pytest.mark.parametrize("checkout", [".", "nested"])
def test_a_turn_at_or_above_the_checkout_cannot_undo_a_merge_that_landed_meanwhile(world, checkout):
    sh(world, "git clone -q . nested")
    program = [sys.executable, "-S", str(COMMAND_AGENT)]
    world.client.add_agent("inner", world.folder / checkout, harness="command", args=program)
    world.final(
        world.client.send("inner", does("touch merged"), thread="demo", worktree=True)["id"]
    )
    gate = Gate(world)
    beside = world.send(does(f"{gate.command}; touch own"), "beside")
    gate.reached()
    assert world.client.merge("demo")["state"] == "merged"
    gate.open()
    assert world.final(beside)["changes"]["overlap"] is True
    assert "mixed with another thread's" in world.cli("undo", "beside").stderr
    assert (world.folder / checkout / "merged").exists()


def test_a_merge_that_lands_during_a_turns_last_snapshot_overlaps_the_turn(world):
    gate, armed = Gate(world), world.root / "armed"
    slow_git(world, "*diff-files*", f"if rmdir {armed} 2>/dev/null; then {gate.command}; fi")
    work(world, "touch merged")
    beside = world.send(does(f"touch own; mkdir {armed}"), "beside")
    gate.reached()
    assert world.client.merge("demo")["state"] == "merged"
    gate.open()
    assert world.final(beside)["changes"]["overlap"] is True


def test_a_turn_that_blocks_a_merge_can_be_undone(world):
    work(world, "echo theirs > file")
    check, turn = Gate(world, "check"), Gate(world, "turn")
    world.client.merge("demo", check=check.command, wait=False)
    check.reached()
    beside = world.send(does(f"echo own > file; {turn.command}"), "beside")
    turn.reached()
    check.open()
    assert finished(world)["error"]["code"] == "overlap"
    turn.open()
    assert world.final(beside)["changes"]["overlap"] is False
    world.client.undo("beside")
    assert world.client.merge("demo")["state"] == "merged"


def test_a_merge_waits_for_the_turn_and_can_be_cancelled(world):
    turn, check = Gate(world, "turn"), Gate(world, "check")
    start(world, does(f"{turn.command}; touch late"))
    turn.reached()
    assert world.client.merge("demo", check=check.command, wait=False)["state"] == "waiting"
    turn.open()
    check.reached()
    assert "merged or changed" in world.cli("delete", "demo").stderr
    behind = world.send("MK-2")
    world.waits_on(behind, "merge")
    assert world.json("merge", "demo", "--cancel")["state"] == "cancelled"
    assert (world.final(behind)["state"], subjects(world)) == ("answered", ["first"])
    assert not world.is_running(check.pids[0])
    assert world.client.merge("demo")["changes"]["total_files"] == 1


def test_the_work_lands_on_its_own_branch_after_the_user_has_switched(world):
    work(world, "touch one")
    work(world, "touch two")
    world.git("switch", "-qc", "other")
    assert (
        json.loads(world.cli("merge", "demo", "--no-squash", "--json").stdout)["branch"] == "main"
    )
    assert (len(subjects(world)), subjects(world, "other")) == (3, ["first"])
    assert set(files_of(world.folder)) == {"app.py", "notes.md"}


def test_a_worktree_stays_if_it_has_what_the_merge_did_not_take(world):
    gate = Gate(world)
    work(world, "touch one; echo KEY=1 > .env", "secret")
    assert ".env" in world.client.merge("secret")["kept"]
    path = work(world, "touch two")
    world.client.merge("demo", check=gate.command, wait=False)
    gate.reached()
    (path / "late").touch()
    gate.open()
    assert "late" in finished(world)["kept"]
    assert states(world) == {"secret": "unmerged", "demo": "unmerged"}


def test_a_merge_is_refused_with_the_remedy_if_there_is_none_to_make(world):
    world.ask("hello", "plain")
    assert "--worktree" in world.cli("merge", "plain").stderr
    work(world, "true", "idle")
    assert "Nothing to merge" in world.cli("merge", "idle").stdout
    work(world, "touch new")
    write(world, {".git/MERGE_HEAD": world.git("rev-parse", "HEAD")})
    assert "A merge is under way" in world.cli("merge", "demo").stderr


def test_what_was_ignored_included_or_set_up_is_there_for_the_check_and_never_lands(world):
    write(world, {".gitignore": "modules/\n", ".worktreeinclude": "local\n", "local": "Mine\n"})
    configure_project(world, setup="mkdir modules; touch modules/a built; echo lock >> notes.md")
    work(world, "touch own")
    sh(world, "echo new > theirs; git add theirs; git commit -qm 'By the user'")
    assert world.client.merge("demo", check="false")["state"] == "failed"
    merged = world.client.merge("demo", check="ls modules/a built local theirs")
    assert (merged["state"], merged["kept"]) == ("merged", None)
    assert world.git("show", "--format=", "--name-only").split() == ["own"]


def test_a_fix_by_hand_after_a_failed_setup_is_merged_and_the_setups_files_are_not(world):
    configure_project(world, setup="touch built; grep -q fixed notes.md")
    assert world.final(start(world, "hello"))["error"]["code"] == "setup_failed"
    world.client.exec("demo", ["sh", "-c", "echo fixed >> notes.md"])
    work(world, "touch own")
    world.client.fork("demo", name="copy", worktree=True)
    work(world, "touch more", "copy")
    assert world.client.merge("copy")["state"] == "merged"
    assert world.git("show", "--format=", "--name-only").split() == ["more", "notes.md", "own"]


def test_a_file_that_the_user_never_committed_does_not_land_with_the_agents_lines(world):
    write(world, {"scratch": "PASSWORD=1\n"})
    work(world, "echo more >> scratch")
    world.git("stash", "-qu")
    assert "never committed: scratch." in world.cli("merge", "demo").stderr
    work(world, "rm scratch; echo more > own")
    assert world.client.merge("demo")["state"] == "merged"
    assert ("PASSWORD" in world.git("log", "-p", "main"), states(world)) == (False, {})


def test_the_last_copy_of_the_users_uncommitted_file_is_kept(world):
    write(world, {"draft": "The only copy\n"})
    work(world, "touch own")
    (world.folder / "draft").unlink()
    assert world.client.merge("demo")["state"] == "merged"
    [kept] = world.client.worktrees()
    assert world.git("show", f"{kept['ref']}:draft") == "The only copy\n"


def test_a_merge_that_removes_the_threads_own_folder_ends(world):
    commit(world, "mkdir sub; touch sub/file")
    world.client.add_agent(
        "sub", world.folder / "sub", harness="command", args=[sys.executable, str(COMMAND_AGENT)]
    )
    world.default = "sub"
    work(world, "mkdir ../lib; mv file ../lib")
    assert world.client.merge("demo")["state"] == "merged"
    assert ((world.folder / "sub").exists(), states(world)) == (False, {})


def test_a_merge_right_after_a_send_lands_that_messages_work(world):
    work(world, "touch one")
    world.client.merge("demo")
    gate = Gate(world)
    commit(world, "echo 'one filter=slow' > .gitattributes")
    world.git("config", "filter.slow.smudge", f"{gate.command}; cat")
    world.send(does("touch two"))
    gate.reached()
    assert world.client.merge("demo", wait=False)["state"] == "waiting"
    assert "wasn't asked for in this way" in world.cli("merge", "demo", "--check", "false").stderr
    gate.open()
    assert (finished(world)["state"], (world.folder / "two").exists()) == ("merged", True)


def test_a_branch_that_the_agent_has_checked_out_is_not_moved(world):
    world.git("branch", "release")
    work(world, "touch one")
    work(world, "git switch -q release; touch two")
    assert world.client.merge("demo")["state"] == "merged"
    assert subjects(world, "release") == ["first"]
    assert world.git("show", "--format=", "--name-only").split() == ["two"]


def test_an_edit_in_the_worktree_just_before_its_update_is_merged_too(world):
    path, gate = work(world, "touch own"), Gate(world)
    commit(world, EDIT(1, "theirs"))
    world.wrap("git", f'case "$*" in *" checkout "*) {gate.command};; esac; real "$@"')
    world.client.merge("demo", wait=False)
    gate.reached()
    sh(world, EDIT(30, "late"), cwd=path)
    gate.open()
    assert finished(world)["state"] == "merged"
    assert all(word in (world.folder / "app.py").read_text() for word in ("theirs", "late"))
