"""A child's result is its last word, after its background work, as the real claude reports it."""

import sys

from integration.children import child, child_waits, results
from integration.sandbox import is_running, tool, until


def reports_on(world, text):
    world.model.prompter = lambda r: f"[[say {text}]]" if "task-notification" in r.turn else ""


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
    world.configure("[turns]\nbackground_idle = 0.5")
    world.claude_settings(permissions={"allow": ["Bash"]})
    serve = f"echo $$ > pid; exec {sys.executable} -m http.server --bind 127.0.0.1 0"
    # A command that has a timeout is waited for even while it is idle, unless it is a server.
    server = tool(
        "Bash", command=serve, description="dev server", run_in_background=True, timeout=600_000
    )
    world.ask("Go\n" + child(server + "[[say It is up.]]"))
    (result,) = results(world, 1)
    assert "unfinished work: “dev server”" in result and result.endswith("It is up.")
    until(lambda: not is_running(int((world.folder / "pid").read_text())))


def test_a_child_stops_waiting_for_an_idle_command(world):
    world.ask("Go\n" + child(tool("Bash", command="sleep 600", run_in_background=True)))
    waiting = child_waits(world)
    world.configure("[turns]\nbackground_idle = 0.5")
    world.client.continue_thread(waiting["id"])
    assert "unfinished work" in results(world, 1)[0]


def test_a_timer_keeps_a_session_open(world):
    world.configure("[sessions]\nidle_timeout = 0.2")
    world.ask(tool("CronCreate", cron="0 0 1 6 *", prompt="tick", recurring=False))
    world.agent("command")
    world.ask("a later thread, which idles out first", thread="other")
    until(lambda: not world.session("other")["alive"])
    assert world.client.show("demo")["activity"] == "background"


def test_a_child_goes_on_after_a_passing_error_in_the_run_that_took_in_the_report(world):
    world.ask("Go\n" + child(tool("Agent", description="search", prompt="[[hold gate]]")))
    child_waits(world)
    world.model.refuser = lambda r: (
        529 if "notification" in r.turn and "cut short" not in r.turn else None
    )
    reports_on(world, "The subagent found it.")
    world.model.release("gate")
    assert results(world, 1)[0].endswith("The subagent found it.")
