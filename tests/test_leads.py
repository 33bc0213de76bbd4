"""The tools with which a lead chooses, starts, reads, steers and ends its children."""

import pytest

from integration.children import child, children, results
from integration.sandbox import call, tool
from threadline.harness.claude import rules


@pytest.fixture(autouse=True)
def agents(world):
    (world.root / "docs").mkdir()
    world.client.add_agent("docs", world.root / "docs", about="Writes\nthe manual")
    world.agent()


def result_of(world, directive, thread="demo"):
    world.ask(directive, thread)
    return world.turns(thread)[-1].tool_results[-1]


def test_list_agents_says_what_each_agent_is_for_and_how_each_thread_stands(world):
    world.hold('Fix "login"', "other")
    lines = result_of(world, call("list_agents")).splitlines()
    assert lines[1] == f"agent docs: {world.root}/docs · Writes the manual"
    assert lines[2] == f'thread other: {world.folder} · working · "Fix \\"login\\" [[hold gate]]"'


def test_a_child_on_another_agent_is_in_the_leads_tree(world):
    world.configure("[limits]\ntree_usd = 0.025")
    world.ask("Go\n" + child("MK-task", agent="Docs", name="manual", model="small"))
    [kid] = children(world)
    assert (kid["name"], kid["agent"], kid["model"]) == ("manual", "docs", "small")
    assert kid["folder"] == str(world.root / "docs")
    assert "To ask it something, use AskUserQuestion" in world.turns("manual")[0].turn
    results(world, 1)
    world.waits_on(world.send("more"), "cost_limit")


def test_a_retried_task_goes_to_the_same_agent(world):
    world.ask("Go\n" + child("[[fail 404]]", agent="docs"))
    results(world, 1)
    [task] = world.messages(children(world)[0]["id"], "task")
    assert world.client.show(world.client.retry(task["id"])["thread"])["agent"] == "docs"


def test_a_child_on_another_agent_has_no_more_access_than_its_lead(world):
    world.client.send("bot", "Go\n" + child("x", agent="docs"), thread="demo", access="read")
    assert children(world)[0]["access"] == "read"
    assert "not_allowed" in result_of(world, child("x", agent="docs", check="true"))
    assert "unknown_agent" in result_of(world, child("x", agent="doks"))


def test_what_was_always_allowed_stays_with_the_leads_agent(world):
    world.waits_on(first := world.send(tool("Bash", command="make")), "approval")
    world.client.approve(world.client.approvals()[0]["id"], always=True)
    world.final(first)
    world.ask("Go\n" + child("x") + child("x", agent="docs"))
    assert [kid["always_allowed"] for kid in children(world)] == [["Bash(make)"], []]


def test_a_lead_reads_its_child_and_no_other_thread(world):
    world.ask("MK-private", "other")
    world.ask("Go\n" + child("MK-task [[say All done]]", name="kid"))
    results(world, 1)
    read = result_of(world, call("read_thread", thread="kid"))
    assert all(words in read for words in ("Thread kid: done", "MK-task", ">\nAll done\n<"))
    assert 'Child kid: done · "Task"' in result_of(world, call("read_thread"))
    assert "not_allowed" in result_of(world, call("read_thread", thread="other", diff=True))
    assert "not_allowed" in result_of(world, call("read_thread", thread="demo"), "kid")


def test_a_lead_ends_its_child_with_that_childs_own_children(world):
    world.ask("Go\n" + child(child("[[hold gate]]", name="grandchild"), name="kid"))
    assert "not_allowed" in result_of(world, call("cancel", id="grandchild"))
    assert "has ended" in result_of(world, call("cancel", id="kid"))
    assert [world.status(name) for name in ("kid", "grandchild")] == ["abandoned"] * 2
    assert (world.messages("demo", "result"), world.status()) == ([], "done")


def test_a_lead_cannot_end_what_the_owner_started(world):
    world.ask("hello")
    theirs = world.client.branch("demo", "[[hold gate]]", name="theirs")["id"]
    for word in ("theirs", theirs, "demo"):
        assert "not_allowed" in result_of(world, call("cancel", id=word))


def test_an_agent_cancels_its_own_wake_up(world):
    said = result_of(world, call("send", to="demo", text="Later", at="1h"))
    assert "is cancelled" in result_of(world, call("cancel", id=said.split()[1]))
    assert world.status() == "done"


def test_a_lead_cannot_end_a_child_that_the_owner_has_written_to(world):
    world.ask("Go\n" + child("[[hold gate]]", name="kid"))
    world.client.send("kid", "And this")
    assert "not_allowed" in result_of(world, call("cancel", id="kid"))


@pytest.mark.parametrize(
    ("rule", "command", "forbidden"),
    [
        ("Bash", "true", True),
        ("Bash(*)", "true", True),
        ("Read", "true", False),
        ("Bash(rm *)", "make test;rm -r x", True),
        ("Bash(rm *)", "sh -c '/bin/rm x'", True),
        ("Bash(rm *)", "make format", False),
        ("Bash(git push:*)", "make && git  push origin", True),
        ("Bash(git push:*)", "git diff --exit-code", False),
        ("Bash(git * --force)", "git push --force", True),
        ("Bash(make deploy)", "(make deploy)", True),
        ("Bash(make deploy)", "make deploy-test", False),
    ],
)
def test_which_rules_forbid_a_check(rule, command, forbidden):
    assert rules.forbid_running(rules.parse([rule]), command) == forbidden
