"""A child's result is its last word: after its background work, and after any correction."""

import sys

import pytest

from integration.sandbox import is_running, tool, until
from integration.test_children import child, children, results


def reports_on(world, text):
    world.model.prompter = lambda r: f"[[say {text}]]" if "task-notification" in r.turn else ""


def child_waits(world):
    def waiting():
        return [
            one for one in children(world) if (one["waiting_on"] or {}).get("code") == "background"
        ]

    return until(waiting, "the child to wait for its work")[0]


def test_a_child_waits_for_its_subagent(world):
    reports_on(world, "The subagent found it.")
    task = tool("Agent", description="search", prompt="[[hold gate]]")
    world.ask("Go\n" + child(task + "[[say I'll report back]]"))
    assert "search" in child_waits(world)["waiting_on"]["message"]
    world.kill_daemon()
    world.model.release("gate")
    (result,) = results(world, 1)
    assert result.endswith("The subagent found it.") and "unfinished" not in result


def test_a_child_waits_for_a_command_that_it_left_at_work(world):
    reports_on(world, "The tests pass.")
    world.claude_settings(permissions={"allow": ["Bash"]})
    tests = tool("Bash", command="until [ -e go ]; do sleep 0.05; done", run_in_background=True)
    world.ask("Go\n" + child(tests))
    child_waits(world)
    (world.folder / "go").touch()
    assert results(world, 1)[0].endswith("The tests pass.")


def test_a_child_does_not_wait_for_a_server_and_says_that_it_was_left(world):
    world.configure("[turns]\nbackground_idle = 1000")
    world.claude_settings(permissions={"allow": ["Bash"]})
    serve = f"echo $$ > pid; exec {sys.executable} -m http.server --bind 127.0.0.1 0"
    server = tool("Bash", command=serve, description="dev server", run_in_background=True)
    world.ask("Go\n" + child(server + "[[say It is up.]]"))
    (result,) = results(world, 1)
    assert "unfinished work: 'dev server'" in result and result.endswith("It is up.")
    until(lambda: not is_running(int((world.folder / "pid").read_text())))


@pytest.mark.parametrize(
    ("work", "limit"),
    [
        (tool("Agent", description="slow", prompt="[[hold gate]]"), "time_limit"),
        (tool("Bash", command="sleep 600", run_in_background=True), "background_idle"),
    ],
    ids=["subagent", "idle command"],
)
def test_a_childs_wait_has_a_limit(world, work, limit):
    world.ask("Go\n" + child(work))
    waiting = child_waits(world)
    world.configure(f"[turns]\n{limit} = 0.5")
    world.client.continue_thread(waiting["id"])
    assert "unfinished work" in results(world, 1)[0]


def test_a_timer_keeps_a_session_open(world):
    world.configure("[sessions]\nidle_timeout = 0.2")
    world.ask(tool("CronCreate", cron="0 0 1 6 *", prompt="tick", recurring=False))
    world.ask("a later thread, which idles out first", thread="other")
    until(lambda: not world.session("other")["alive"])
    assert world.client.show("demo")["activity"] == "background"


def test_the_result_has_the_answer_to_the_owners_correction_and_says_so(world):
    world.ask("Go\n" + child("[[hold gate]][[say I used md5]]"))
    world.model_gets("Task\n[[hold")
    world.client.send(children(world)[0]["id"], "Use bcrypt [[say I switched]]")
    world.model.release("gate")
    (result,) = results(world, 1)
    assert "The owner stepped in" in result and result.endswith("\n\nI switched")
    assert "md5" not in result.rpartition("stepped in")[2]


def test_a_child_goes_on_after_a_passing_error_in_the_run_that_took_in_the_report(world):
    world.ask("Go\n" + child(tool("Agent", description="search", prompt="[[hold gate]]")))
    child_waits(world)
    world.model.refuser = lambda r: (
        529 if "notification" in r.turn and "cut short" not in r.turn else None
    )
    reports_on(world, "The subagent found it.")
    world.model.release("gate")
    assert results(world, 1)[0].endswith("The subagent found it.")
