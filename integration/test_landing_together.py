"""Landing the work of several: a lead's children, and a peer's threads."""

from integration.a2a_kit import Holder, answer, serve
from integration.children import child, children, results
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
    worktree,
    writes,
)
from integration.relays import Relay, pair
from integration.reviewing import NUMBERED, Reviewing, write
from integration.sandbox import call, until


def merged_by_lead(world, thread, **options):
    """What the lead's tool returns."""
    world.ask(call("merge", child=thread, **options))
    return world.last.tool_results[-1]


def test_a_lead_lands_three_children_through_a_conflict_a_failed_check_and_a_kill(world):
    project(world, "headless", {"app.py": "one\n", "notes.md": "Notes\n", ".gitignore": ".env\n"})
    write(world, {".env": "KEY=1\n", ".worktreeinclude": ".env\n", "notes.md": "Scratch\n"})
    configure_project(world, check="test -e .env && ! grep -r BUG --exclude=.git .")
    world.model.prompter = lambda r: writes("app.py", "a and b\n") if "conflicts" in r.turn else ""
    dirty = sh(world, "git status --porcelain; git diff")
    tasks = writes("app.py", "a\n"), writes("app.py", "b\n"), writes("c.py", "BUG\n")
    world.final(start(world, "Feature\n" + "".join(child(one, worktree=True) for one in tasks)))
    assert all("merge tool" in result for result in results(world, 3))
    a, b, c = (one["id"] for one in children(world))
    assert "has landed" in merged_by_lead(world, a)
    world.ask(call("merge", child=b))
    assert "resolved conflicts in: app.py" in world.model_gets("resolved conflicts").turn
    assert "c.py:BUG" in merged_by_lead(world, c)
    assert not (worktree(world) / "c.py").exists()
    world.ask(call("send", to=c, text=writes("c.py", "c\n"), wait=True))
    assert "has landed" in merged_by_lead(world, c)
    assert subjects(world) == ["first"]
    assert [one["path"] for one in world.client.diff("demo")["diffs"]] == ["app.py", "c.py"]
    hook(world, "pre-commit", (gate := Gate(world)).command)
    with world.start("threadline", "merge", "demo") as merging:
        gate.reached()
        world.kill_daemon()
        gate.open()
        assert (merging.wait(60), "check passed" in merging.stdout.read()) == (0, True)
    assert subjects(world) == ["Feature", "first"]
    assert sh(world, "git show main:app.py main:c.py main:notes.md") == "a and b\nc\nNotes\n"
    assert (sh(world, "git status --porcelain; git diff"), states(world)) == (dirty, {})


def test_only_a_full_parent_can_merge_by_tool(world):
    project(world)
    work(world, "touch new", "stranger")
    world.agent("headless", "lead")
    assert "has landed" not in merged_by_lead(world, "stranger")
    world.agent("headless", "low", access="edit")
    world.ask("Lead\n" + child(writes("other", "x"), worktree=True), "parent")
    assert "merge tool" not in results(world, 1, "parent")[0]
    world.ask(call("merge", child=children(world, "parent")[0]["id"]), "parent")
    assert "No such tool" in world.last.tool_results[-1]
    assert subjects(world) == ["first"]


def test_a_child_that_outlasts_its_parents_worktree_lands_where_the_parent_did(world):
    project(world)
    work(world, "touch parents")
    sent = world.client.branch("demo", does("touch childs"), name="kid", worktree=True)
    world.final(sent["id"])
    world.final(world.client.branch("demo", does("touch lost"), name="gone", worktree=True)["id"])
    world.client.abandon("gone")
    world.client.delete("gone")
    assert world.client.merge("demo")["state"] == "merged"
    assert world.client.discard("gone")["changes"]["total_files"] == 1
    assert world.client.merge("kid")["branch"] == "main"
    assert world.git("show", "--format=", "--name-only").split() == ["childs"]


def test_a_childs_work_from_below_full_keeps_the_check_from_running_on_its_parents(world):
    project(world, "headless")
    configure_project(world, check=f"touch {world.root}/ran")
    world.final(start(world, "Lead"))
    sent = world.client.branch("demo", writes("new", "x"), worktree=True, access="edit")
    assert world.client.merge(world.final(sent["id"])["thread"])["state"] == "merged"
    assert world.client.diff("demo")["total_files"] == 1
    assert world.client.merge("demo")["skipped_check"]
    assert ((world.folder / "new").exists(), (world.root / "ran").exists()) == (True, False)


def share(world, bob, kind, access):
    """Bob has a clone, and may work on Alice's project in worktrees."""
    project(world, kind, name="api")
    world.client.use_relay(url := Relay(world).url)
    pair(world, bob, url, access=access, worktree=True)
    (bob.user / ".gitconfig").write_text("[user]\nname = Bob\nemail = bob@example.com\n")
    bob.git("clone", "-q", str(world.folder), ".")


def test_a_peers_edits_stay_in_worktrees_and_the_peer_reviews_and_merges_them(world, bob):
    share(world, bob, "headless", "edit")
    before = files_of(world.folder)
    bob.ask(writes("app.py", NUMBERED + "one\n"))
    bob.ask(writes("other", "x\n"), "second")
    assert (files_of(world.folder), len(world.client.worktrees())) == (before, 2)
    assert "in worktrees" in world.cli("peers").stdout
    world.model.prompter = lambda r: writes("new", "two\n") if "Add more" in r.turn else ""
    review = Reviewing(bob)
    review.find(31, comment="Add more")
    review.submit()
    until(lambda: bob.client.diff("demo")["total_files"] == 2, "the review's turn")
    write(bob, {"new": "Mine\n", "notes.md": "Scratch\n"})
    assert "overlaps the merge: new." in bob.cli("merge", "demo").stderr
    (bob.folder / "new").unlink()
    assert bob.json("merge", "demo", "--check", "! test -e new")["error"]["code"] == "check_failed"
    bob.git("switch", "-qc", "trial")
    assert bob.cli("merge", "demo").returncode == 0
    bob.git("switch", "-q", "main")
    assert bob.cli("merge", "demo").returncode == 0
    assert bob.git("show", "--format=%an", "--name-only").split() == ["Bob", "app.py", "new"]
    assert "Nothing to merge" in bob.cli("merge", "demo").stdout
    bob.ask(writes("new", "three\n"))
    assert bob.client.merge("demo", into=bob.folder)["changes"]["total_files"] == 1
    assert (bob.git("status", "--porcelain"), len(subjects(bob))) == (" M notes.md\n", 3)
    assert bob.git("worktree", "list").count("\n") == 1


def test_a_peers_work_that_lands_during_a_turn_in_the_checkout_overlaps_the_turn(world, bob):
    share(world, bob, "command", "full")
    bob.ask(does("touch merged"))
    bob.agent("command")
    gate = Gate(bob)
    beside = bob.send(does(f"{gate.command}; touch own"), "beside")
    gate.reached()
    assert bob.client.merge("demo", into=bob.folder)["state"] == "merged"
    gate.open()
    assert bob.final(beside)["changes"]["overlap"] is True


def test_a_kill_of_git_as_a_peers_patch_lands_is_put_right_by_the_next_merge(world, bob):
    share(world, bob, "command", "full")
    bob.ask(does("echo x | tee a m z"))
    gate = Gate(bob)
    write(bob, {".git/info/attributes": "m filter=slow\n"})
    slow = f'if [ "$(pwd -P)" = {bob.folder} ]; then {gate.command}; fi; cat'
    bob.git("config", "filter.slow.smudge", slow)
    with bob.start("threadline", "merge", "demo"):
        gate.reached()
        bob.kill_everything()
    gate.open()
    assert bob.cli("merge", "demo").returncode == 0
    assert (bob.git("status", "--porcelain"), len(subjects(bob))) == ("", 2)


def test_a_peers_patch_that_reaches_for_settings_is_refused_whole(world, bob):
    share(world, bob, "command", "full")
    bob.ask(does("touch fine; mkdir .claude; echo {} > .claude/settings.json"))
    refused = bob.json("merge", "demo")["error"]
    assert (refused["code"], ".claude/settings.json" in refused["message"]) == ("bad_patch", True)
    assert (bob.git("status", "--porcelain"), subjects(bob)) == ("", ["first"])


def test_an_invitation_to_edit_suggests_a_worktree(world):
    world.agent("headless")
    world.client.use_relay(Relay(world).url)
    invite = ("invite", "bob", "--agent", "bot", "--access", "edit")
    assert "--worktree" in world.cli(*invite).stderr
    assert "needs a git repository" in world.cli(*invite, "--worktree").stderr


def test_a_thread_that_shares_the_worktree_holds_up_its_merge_and_its_check(world):
    project(world, "headless")
    configure_project(world, check=f"touch {world.root}/ran")
    world.final(start(world, "Lead"))
    sent = world.client.branch("demo", f"[[hold it]]{writes('test.sh', 'x')}", access="edit")["id"]
    world.reaches(sent, "delivered")
    assert world.client.merge("demo")["error"]["code"] == "thread_busy"
    world.model.release("it")
    world.final(sent)
    assert world.client.merge("demo")["skipped_check"]
    assert not (world.root / "ran").exists()


def test_a_child_lands_while_its_parent_keeps_writing(world):
    project(world)
    path = work(world, "touch parents")
    world.final(world.client.branch("demo", does("touch childs"), name="kid", worktree=True)["id"])
    merged = world.client.merge("kid", check=f"echo x >> {path}/parents")
    assert (merged["state"], (path / "parents").read_text()) == ("merged", "x\n")


def test_an_a2a_clients_edits_stay_in_a_worktree(world):
    project(world)
    serve(world)
    assert answer(Holder(world, worktree=True).ask(does("touch new"))) == "Done."
    assert (list(states(world).values()), world.git("status", "--porcelain")) == (["unmerged"], "")
