"""Checks and worktrees in the inbox and in a schedule, in the simulation, with real git."""

import pytest

from integration.children import child, results
from integration.landing_kit import configure_project, start, worktree, writes
from integration.sandbox import call
from integration.turn_kit import QUESTION
from tests.programs.test_landing_kills import project, sh  # noqa: F401 - a fixture

EDIT = writes("new", "x")


@pytest.mark.parametrize(
    ("way", "status"),
    [("merge", "merged"), ("discard", "discarded"), ("dismiss", "done"), ("by hand", "done")],
)
def test_finished_work_is_listed_until_it_is_dealt_with(world, way, status):
    world.final(start(world, "No edit"))
    assert world.inbox() == []
    world.final(start(world, EDIT))
    [item] = world.client.inbox()
    assert (item["kind"], item["remedy"]) == ("unmerged", "threadline merge demo")
    if way == "by hand":
        sh(world, f"cp {worktree(world)}/new .; git add new; git commit -qm squashed")
    else:
        getattr(world.client, way)("demo")
    assert (world.inbox(), world.status()) == ([], status)


def test_work_is_not_listed_while_its_thread_works_and_is_again_after_a_restore(world):
    world.final(start(world, EDIT))
    more = world.hold("More")
    assert (world.inbox(), world.client.inbox_count()) == ([], 0)
    world.model.release("gate")
    world.final(more)
    world.client.discard("demo")
    world.client.restore("demo")
    assert world.inbox() == [("unmerged", "demo")]


def test_a_failed_merge_is_listed_with_its_cause(world):
    world.final(start(world, EDIT))
    world.client.dismiss("demo")
    assert world.client.merge("demo", check="false")["state"] == "failed"
    [item] = world.client.inbox()
    assert "Its merge failed" in item["text"] and world.status() == "failed"


def test_a_failed_check_is_listed_in_place_of_the_work_and_ends_its_follower(world):
    checked = start(world, EDIT, check="echo 2 tests failed; false")
    follower = world.final(world.send("MK-b", "b", after=[checked]))
    assert "failed its check" in follower["error"]["message"]
    assert world.inbox() == [("check_failed", "demo"), ("failed", "b")]
    assert "2 tests failed" in world.client.inbox()[0]["text"] and world.status() == "failed"
    world.client.dismiss(checked)
    assert world.inbox() == [("failed", "b")]


def test_a_childs_work_is_listed_only_if_its_lead_leaves_it(world):
    lands = call("merge", child="landed") + "[[hold lead]]"
    world.model.prompter = lambda request: lands if "(landed) is comp" in request.turn else ""
    world.ask(
        "Go\n"
        + "".join(child(writes(one, "x"), name=one, worktree=True) for one in ("landed", "left"))
    )
    world.model_gets("(landed) is comp")
    assert world.inbox() == []
    world.model.release("lead")
    results(world, 2)
    assert world.inbox() == [("unmerged", "left")]


def test_a_deferred_message_holds_up_no_merge_or_discard_and_gets_the_files_of_its_time(world):
    world.final(start(world, EDIT))
    timed = start(world, "Later", at=world.loop.unix_time() + 3600)
    assert world.client.merge("demo", keep=True)["state"] == "merged"
    world.client.discard("demo")
    (world.folder / "since").write_text("x")
    world.final(timed)
    assert (worktree(world) / "since").exists()


def test_a_setup_waits_for_a_place(world):
    configure_project(world, setup=f"echo x >> {world.root}/setups")
    world.agent(max_running=1)
    start(world, "[[hold gate]]", "a")
    world.waits_on(second := start(world, "hello", "b"), "max_running")
    assert (world.root / "setups").read_text() == "x\n"
    world.model.release("gate")
    world.final(second)
    assert (world.root / "setups").read_text() == "x\nx\n"


def test_a_failed_check_stays_until_a_check_passes(world):
    world.final(start(world, EDIT, check="test -e fixed"))
    world.advance(1)
    world.ask("What went wrong?")
    assert world.inbox() == [("check_failed", "demo")]
    world.final(start(world, writes("fixed", "x"), check="test -e fixed"))
    assert world.inbox() == [("unmerged", "demo")]


def test_the_answer_to_a_question_takes_the_check_along(world):
    world.configure("[changes]\nenabled = true")
    asked = world.send(EDIT + QUESTION, check="false")
    follower = world.send("MK-b", "b", after=[asked])
    world.final(asked)
    world.advance(1)
    assert world.ask("bcrypt")["check"]["passed"] is False
    assert "failed its check" in world.final(follower)["error"]["message"]


def test_a_forks_inherited_work_is_listed(world):
    world.final(start(world, EDIT))
    world.client.fork("demo", name="copy", worktree=True)
    world.client.discard("demo")
    [item] = world.client.inbox()
    assert (item["thread_name"], item["text"]) == ("copy", "Its work isn't merged: new.")
