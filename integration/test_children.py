"""Child threads, their results and their worktrees."""

from pathlib import Path

import pytest

from integration.sandbox import call, tool, until


def child(task, **options):
    return call("start_child", task=f"Task\n{task}", **options)


def write(name, content="one\ntwo\n"):
    return tool("Write", file_path=name, content=content)


def results(world, count, thread="demo"):
    def taken_in():
        found = [m for m in world.client.show(thread)["messages"] if m["kind"] == "result"]
        return len(found) >= count and all(m["state"] == "answered" for m in found) and found

    return [message["text"] for message in until(taken_in, f"{count} results")]


def children(world, thread="demo"):
    return [world.client.show(one) for one in world.client.show(thread)["children"]]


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
    assert f"└ {shown['id']}  complete" in (tree := world.cli("threads", "--tree").stdout)
    assert "1 file +2 -0" in tree.splitlines()[2]


def test_a_child_completes_with_the_turn_that_took_in_its_last_result(world):
    world.model.prompter = lambda request: "[[say final]]" * ("\n\nMK-slow\n" in request.turn)
    grandchildren = child("[[say MK-quick]]") + child("[[hold gate]][[say MK-slow]]")
    world.ask("Go\n" + child(grandchildren + "[[say started them]]"))
    (middle,) = children(world)
    results(world, 1, middle["id"])
    assert world.client.show(middle["id"])["state"] == "active"
    world.model.release("gate")
    (result,) = results(world, 1)
    assert "after 3 messages" in result and result.endswith("\n\nfinal")


def test_a_result_that_was_waited_for_does_not_come_again(world):
    world.configure("[sessions]\nmax_warm = 1")
    world.ask("Go\n" + child(f"[[say {'long ' * 30_000}MK-end]]", wait=True))
    assert "is complete" in world.last.tool_results[-1] and "MK-end" in world.last.tool_results[-1]
    world.ask("later")
    assert world.client.show("demo")["message_count"] == 2


def test_a_child_that_runs_out_of_time_flows_back(world):
    world.ask("Go\n" + child("[[hold gate]]"))
    world.model_gets("Task\n[[hold")
    world.configure("[turns]\ntime_limit = 2")
    world.client.continue_thread(children(world)[0]["id"])
    assert "stopped at its limit" in results(world, 1)[0]


def test_a_cancelled_child_does_not_go_on_with_a_result_that_waits_for_it(world):
    for_ever = tool("Bash", command="until false; do sleep 1; done")
    world.claude_settings(permissions={"allow": ["Bash"]})
    world.ask("Go\n" + child(child("[[say deep]]") + for_ever))
    until(lambda: children(world)[0]["queued"] and children(world)[0]["children"])
    world.client.cancel(children(world)[0]["messages"][0]["id"])
    assert "ended as cancelled" in results(world, 1)[0]
    assert not any("\n\ndeep\n" in request.turn for request in world.model.requests)


def test_waiting_for_a_child_whose_place_is_held_by_one_that_needs_you_is_refused(world):
    world.configure("[limits]\nchildren = 1")
    world.ask("Go\n" + child(call("send", to="demo", text="Which?")) + child("second", wait=True))
    assert len(results(world, 2)) == 2


def test_a_result_is_no_hop(world):
    world.configure("[limits]\nhops = 1")
    world.ask("Go\n" + child("[[say done]]"))
    assert results(world, 1)[0].endswith("done")


def test_a_parent_that_waits_for_a_child_that_needs_it_is_released(world):
    asks = call("send", to="demo", text="[[say blue]]")
    world.ask("Go\n" + child(asks, wait=True))
    assert any("wait_cycle" in str(request.tool_results) for request in world.model.requests)
    assert "after 2 messages" in results(world, 1)[0]


def test_depth_is_limited_with_a_named_error(world):
    world.configure("[limits]\ndepth = 2")
    world.send("root")
    world.client.branch("demo", "one", name="one")
    world.client.branch("one", "two", name="two")
    assert world.json("branch", "two", "three")["error"]["code"] == "depth_limit"
    world.cli("promote", "one")
    assert world.json("branch", "two", "MK-three", "--wait")["reply"] == "seen: MK-three"


def test_children_past_the_limit_wait_for_a_place_or_for_the_owner(world):
    world.configure("[limits]\nchildren = 1")
    world.ask("Go\n" + "".join(child(f"MK-{n} [[hold gate]]") for n in range(3)))
    world.kill_daemon()
    _, second, third = (one["messages"][0]["id"] for one in children(world))
    world.waits_on(second, "child_limit")
    world.cli("continue", world.waits_on(third, "child_limit")["thread"])
    world.reaches(third, "delivered")
    assert world.client.receipt(second)["state"] == "queued"
    world.model.release("gate")
    assert len(results(world, 3)) == 3


def test_a_persons_child_stays_active_until_finish_returns_its_last_answer(world):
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


def test_abandon_sends_nothing_and_releases_whoever_waits(world):
    message = world.send("Go\n" + child(child("MK-deep [[hold gate]]", wait=True), wait=True))
    world.model_gets("MK-deep [[")
    (middle,) = children(world)
    assert world.json("delete", "demo")["error"]["code"] == "thread_busy"
    assert world.json("abandon", middle["id"])["state"] == "abandoned"
    world.final(message)
    assert "was abandoned" in world.last.tool_results[-1]
    assert children(world, middle["id"])[0]["state"] == "abandoned"
    world.ask("later")
    assert world.client.show("demo")["message_count"] == 2


def test_a_promoted_child_keeps_its_history_and_still_answers_its_parent(world):
    world.ask("Go\n" + child("MK-a [[hold gate]]"))
    thread = children(world)[0]["id"]
    assert world.json("promote", thread)["parent"] is None
    world.model.release("gate")
    assert 'kind="answer"' in world.model_gets(">\nseen: MK-a\n<").turn
    assert world.final(world.client.send(thread, "MK-b")["id"])["reply"] == "seen: MK-a MK-b"
    assert world.client.show("demo")["children"] == []


def test_always_covers_a_threads_children(world):
    command = tool("Bash", command="sh -c 'echo x >> ran'")
    world.waits_on(message := world.send(f"Go\n{command}"), "approval")
    world.client.approve(world.client.approvals()[0]["id"], always=True)
    world.final(message)
    world.ask(child(command, wait=True))
    assert (world.folder / "ran").read_text() == "x\nx\n"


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
        world.cli("send", ".", text, "--thread", name, "--worktree", "--wait")
        return Path(world.client.show(name)["folder"])

    (world.folder / ".env").write_text("SECRET")
    only_copy = worked("wip", "hello")
    assert "work stays" in world.cli("delete", "wip").stdout
    assert (only_copy / "untracked.txt").exists() and not (only_copy / ".env").exists()
    world.git("stash", "--include-untracked")
    unused, uncommitted = worked("unused", "hello"), worked("uncommitted", write("a"))
    unmerged, merged = worked("unmerged", write("b")), worked("merged", write("c"))
    assert len(world.json("threads", "--here")) == 4
    for folder in (unmerged, merged):
        world.git("add", ".", cwd=folder)
        world.git("commit", "-m", "work", cwd=folder)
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
    assert "ignores" in world.json("send", ".", "x", "--worktree")["error"]["message"]
