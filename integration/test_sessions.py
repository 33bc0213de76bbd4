"""Lost transcripts, second writers, warm sessions and the cap."""

import json
import subprocess

import pytest

from integration.sandbox import is_running, tool, until

DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "empty": lambda path: path.write_text(""),
    "broken": lambda path: path.write_bytes(b'\xff\x00{"type":"user","mess'),
    "refused by claude": lambda path: path.write_text('{"type":"user"}\n'),
}


@pytest.mark.parametrize(
    ("kind", "damages"),
    [("headless", list(DAMAGE)), ("inbox", ["refused by claude"])],
    ids=["headless", "inbox"],
)
def test_a_lost_transcript_gives_a_new_session_with_our_history_and_says_so(world, kind, damages):
    world.agent(kind)
    reply = world.ask("The colour is teal")["reply"]
    for damage in damages:
        transcript = world.transcript()
        world.client.stop("demo")
        DAMAGE[damage](transcript)

        receipt = world.ask(question := f"Which colour, after {damage}?")
        assert (receipt["state"], receipt["route"]) == ("answered", "spawn"), damage
        assert receipt["history_rebuilt"], damage
        assert world.last.session == receipt["session_id"] != transcript.stem
        sent = world.last.turn
        assert sent.index("is teal") < sent.index(reply) < sent.index(question)

        assert not world.ask("And again")["history_rebuilt"]
        assert "teal" not in world.last.turn


def test_a_transcript_that_lost_its_end_is_given_what_is_missing(world):
    world.ask("first words")
    transcript = world.transcript()
    older = transcript.read_bytes()
    world.ask("second words")
    world.client.stop("demo")
    transcript.write_bytes(older)
    receipt = world.ask("third words")
    assert (receipt["route"], receipt["history_rebuilt"]) == ("resume", True)
    assert [world.last.inputs.count(f"{n} words") for n in ("first", "second")] == [1, 1]


def test_a_transcript_that_lost_its_start_is_given_it_again_once(world, kind):
    world.ask("first words")
    world.transcript().unlink()
    world.ask("second words")
    for rebuilt in (True, False):
        world.client.stop("demo")
        assert world.ask("more")["history_rebuilt"] == rebuilt
        assert world.last.inputs.count("first words") == 1


def test_a_spawn_that_dies_after_using_its_id_is_resumed(world):
    message = world.hold("MK-a")
    world.kill(world.session()["pid"])
    assert world.final(message)["state"] == "answered"
    assert world.last.markers == ["MK-a"]
    assert len({request.session for request in world.model.requests}) == 1


def test_a_spawn_that_dies_with_no_turns_gets_a_new_id(world):
    message = world.hold("MK-a")
    first, transcript = world.last.session, world.transcript()
    world.client.stop_daemon()
    world.kill(*world.running(first))
    transcript.write_text("")
    world.model.release("gate")
    receipt = world.final(message)
    assert receipt["reply"] == "seen: MK-a"
    assert world.last.session == receipt["session_id"] != first


def by_hand(world, session):
    stream = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    process = world.start("claude", "-p", "--resume", session, *stream, stderr=subprocess.DEVNULL)
    line = {"type": "user", "message": {"role": "user", "content": "MK-hand"}}
    print(json.dumps(line), file=process.stdin, flush=True)
    assert any('"type":"result"' in line for line in process.stdout)
    return process


def test_a_session_that_the_user_resumed_by_hand_is_waited_for_until_it_is_gone(world):
    session = world.ask("MK-a")["session_id"]
    with by_hand(world, session) as rival:
        message = world.send("MK-b")
        receipt = world.waits_on(message, "session_in_use")
        assert str(rival.pid) in receipt["waiting_on"]["message"]
        assert receipt["state"] == "queued"
        assert not world.session()["alive"]
        until(lambda: "seen: MK-a MK-hand" in world.transcript().read_text())
        rival.kill()
        assert (world.claude_dir / f"sessions/{rival.pid}.json").exists(), "a kill leaves this"
    assert world.final(message)["reply"] == "seen: MK-a MK-hand MK-b"


def test_turns_taken_by_hand_behind_a_warm_session_are_not_lost(world):
    by_hand(world, world.ask("MK-a")["session_id"]).communicate()
    assert world.ask("MK-b")["reply"] == "seen: MK-a MK-hand MK-b"


def test_a_session_with_a_background_task_is_not_idle(world):
    world.configure("[sessions]\nidle_timeout = 0.2")
    world.agent("headless", args=["--allowedTools", "Bash"])
    world.ask(tool("Bash", command="until [ -e go ]; do sleep 0.05; done", run_in_background=True))
    world.agent("command", name="cheap")
    for _ in range(2):
        world.ask("a later thread, which idles out first", thread="other")
        until(lambda: not world.session("other")["alive"])
        world.client.continue_thread("demo")  # Makes its worker look again.
    assert world.client.show("demo")["activity"] == "background"
    (world.folder / "go").touch()
    world.model_gets("task-notification")
    until(lambda: not world.session()["alive"])


def test_past_the_cap_a_thread_waits_for_a_slot_and_says_so(world):
    world.configure("[sessions]\nmax_warm = 1")
    world.agent("command")
    world.hold("MK-a", thread="a")
    world.waits_on(message := world.send("MK-b", "b"), "capacity")
    assert world.warm_threads() == {"a"}
    world.model.release("gate")
    assert world.final(message)["state"] == "answered"
    assert world.warm_threads() == {"b"}


def test_stop_reaps_children_that_ignore_being_asked(world):
    world.agent("headless", args=["--allowedTools", "Bash"])
    stubborn = "trap '' TERM HUP; echo $$ > pid; while :; do sleep 1; done"
    world.ask(tool("Bash", command=stubborn, run_in_background=True))
    path = world.folder / "pid"
    pid = int(until(lambda: path.exists() and path.read_text()))
    world.client.stop("demo")
    until(lambda: not is_running(pid))


def test_the_process_group_of_an_agent_that_died_is_reaped(world):
    wrapper = "[ $1 = --version ] || { (trap '' HUP; exec sleep 999) & echo $! > pid; }"
    world.wrap("claude", f'{wrapper}\nexec real "$@"')
    world.ask("hello")
    child = int((world.folder / "pid").read_text())
    assert is_running(child)
    world.kill(world.session()["pid"])
    until(lambda: not is_running(child))


def test_after_clear_the_thread_follows_the_new_session(world, channel):
    old = world.ask("MK-a")["session_id"]
    world.screen().submit("/clear")
    until(lambda: world.session()["id"] != old)
    world.ask("MK-b")
    world.client.stop("demo")
    receipt = world.ask("MK-c")
    assert (receipt["route"], receipt["reply"]) == ("resume", "seen: MK-b MK-c")


def test_a_nested_claude_is_not_mistaken_for_the_panes_own(world):
    world.agent("inbox", args=["--allowedTools", "Bash"])
    session = world.ask("MK-a")["session_id"]
    plugin = next(world.home.glob("run/*/plugin"))
    nested = f"claude -p --plugin-dir {plugin} MK-nested"
    receipt = world.ask(tool("Bash", command=nested) + "[[say outer]]")
    assert any(request.markers == ["MK-nested"] for request in world.model.requests)
    assert (receipt["reply"], world.session()["id"]) == ("outer", session)


def test_escape_cancels_the_turn_and_the_thread_goes_on(world, channel):
    message = world.hold("MK-a")
    world.screen().press("Escape")
    receipt = world.final(message)
    assert (receipt["state"], receipt["error"]["code"]) == ("cancelled", "interrupted")
    world.model.release("gate")
    assert world.ask("MK-b")["state"] == "answered"
