"""Messages into a screen that a person is using, by inbox and by paste."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from integration.sandbox import CLAUDE, is_running, tool, until
from integration.world import Screen


@pytest.fixture
def screen(world, channel):
    world.ask("MK-start")
    return world.screen()


@pytest.fixture
def pasted(world):
    world.agent("paste")
    world.ask("MK-start")
    return world.screen()


def arrives(world, message, *markers):
    assert world.final(message)["reply"] == " ".join(["seen:", *markers])


def test_a_message_waits_for_the_persons_turn_and_gets_none_of_its_answer(world, screen):
    screen.submit("MK-mine [[hold gate]] [[say for-my-eyes]]")
    world.model_gets("MK-mine")
    message = world.send("MK-a")
    assert world.waits_on(message, "busy")["state"] == "queued"
    world.model.release("gate")
    arrives(world, message, "MK-start", "MK-mine", "MK-a")
    assert "MK-mine" not in world.last.turn
    world.client.stop_daemon()
    assert b"for-my-eyes" not in (world.home / "threadline.db").read_bytes()


def test_a_person_who_types_into_our_turn_takes_it_over(world, screen):
    message = world.send("MK-a [[hold gate]]" + tool("Read", file_path="nothing"))
    world.model_gets("MK-a")
    screen.submit("MK-mine [[say for-my-eyes]]")
    until(lambda: screen.box() != "MK-mine[[sayfor-my-eyes]]")
    world.model.release("gate")
    receipt = world.final(message)
    assert (receipt["error"]["code"], receipt["reply"]) == ("taken_over", None)
    screen.shows("● for-my-eyes")


def test_a_message_that_just_misses_the_start_of_their_turn_stays_out_of_it(world):
    world.agent("inbox")
    world.ask("MK-start")
    status = world.claude_dir / f"sessions/{world.session()['pid']}.json"
    idle = until(lambda: '"idle"' in (now := status.read_text()) and now)
    world.screen().submit("MK-mine [[hold gate]] [[say for-my-eyes]]" + tool("Read", file_path="x"))
    world.model_gets("MK-mine")
    status.write_text(idle)  # What the daemon would have read an instant earlier.
    message = world.send("MK-a")
    until(lambda: message in world.transcript().read_text(), "the inbox to queue it")
    world.model.release("gate")
    world.screen().shows("● for-my-eyes")
    arrives(world, message, "MK-start", "MK-mine", "MK-a")


def test_copies_that_queue_up_behind_a_message_do_not_take_its_answer(world):
    world.agent("inbox")
    world.ask("MK-start")
    token, _, address = next(world.home.glob("run/*/inbox.*")).read_text().partition(" ")
    os.rename(address, real := f"{address}.real")
    with socket.create_server(address, family=socket.AF_UNIX) as stalled:
        message = world.send("MK-a")
        with stalled.accept()[0] as post, post.makefile() as lines:
            auth, letter = lines
    assert token in auth
    with socket.socket(socket.AF_UNIX) as inbox:  # As a Claude that has stalled finds them.
        inbox.connect(real)
        inbox.sendall((auth + letter + letter.replace("MK-a", "MK-a again")).encode())
    arrives(world, message, "MK-start", "MK-a")
    assert "blocked by hook" in world.transcript().read_text()


def test_it_is_not_delivered_until_the_agent_confirms_and_never_fuses_at_start_up(world, channel):
    sent = [world.send(f"MK-{n}") for n in range(3)]
    arrives(world, sent[-1], "MK-0", "MK-1", "MK-2")
    assert world.screen().box() == ""


def test_a_lost_enter_is_pressed_again_and_the_line_is_not_pasted_again(world, pasted):
    once = f"mkdir {world.root}/swallowed 2>/dev/null && exit"
    world.wrap("tmux", f'case "$*" in *Enter) {once};; esac\nexec real "$@"')
    arrives(world, world.send("MK-a"), "MK-start", "MK-a")
    assert (world.root / "swallowed").exists()
    assert world.last.turn.count("See the attached message") == 1


def test_a_draft_is_neither_sent_nor_cleared(world, channel, screen):
    screen.type("half a thought")
    message = world.send("MK-a")
    if channel == "paste":
        assert world.waits_on(message, "draft")["state"] == "queued"
    else:
        arrives(world, message, "MK-start", "MK-a")
    assert screen.box() == "halfathought"
    assert "half a" not in world.last.inputs
    screen.press("Enter")
    assert world.model_gets("half a thought").turn.count("message=") == 0
    arrives(world, message, "MK-start", "MK-a")


def test_a_grey_suggestion_is_no_draft(world):
    world.agent("paste")
    world.env["CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION"] = "1"
    world.cli("claude", "--name", "demo", "--detach", "--", "--restricted")
    world.screen().shows('Try "')
    arrives(world, world.client.send("demo", "MK-a")["id"], "MK-a")


def test_an_arrow_key_does_not_move_the_session_out_of_reach(world, pasted):
    pasted.press("Left", "x")
    until(lambda: pasted.box() == "x")
    pasted.press("BSpace")
    arrives(world, world.send("MK-a"), "MK-start", "MK-a")


def test_nothing_is_pasted_between_two_keys_of_a_person(world, pasted):
    client = world.client_of(pasted)
    client.shows("seen: MK-start")
    client.press("Left")
    message = world.send("MK-a")
    until(lambda: client.press("Left") or world.waiting_code(message) == "typing")
    assert pasted.box() == ""
    arrives(world, message, "MK-start", "MK-a")


ASK = {"question": "Which?", "header": "Pick", "multiSelect": False}
ASK["options"] = [{"label": label, "description": label} for label in ("One", "Two")]


@pytest.mark.parametrize(
    ("channel", "call", "question"),
    [
        ("inbox", tool("Bash", command="sh -c 'touch ran'"), "Do you want to proceed?"),
        ("paste", tool("Bash", command="sh -c 'touch ran'"), "Do you want to proceed?"),
        ("paste", tool("AskUserQuestion", questions=[ASK]), "Which?"),
    ],
    ids=["inbox-permission", "paste-permission", "paste-question"],
)
def test_an_open_dialog_gets_no_key_and_the_message_says_what_it_waits_for(
    world, channel, call, question
):
    args = ["--restricted", "--tools", "Bash,AskUserQuestion"] if channel == "paste" else []
    world.agent("inbox", args=args)
    first = world.send(call)
    assert "threadline attach demo" in world.waits_on(first, "dialog")["waiting_on"]["message"]
    assert bool(list(world.home.glob("run/*/inbox.*"))) == (channel == "inbox")
    second = world.send("MK-b")
    world.waits_on(second, "dialog")
    world.screen().shows(question)
    assert not (world.folder / "ran").exists()
    world.screen().choose("One" if "Which" in question else "Yes")
    assert world.final(first)["state"] == "answered"
    arrives(world, second, "MK-b")


@pytest.mark.parametrize(
    ("call", "option", "opens"),
    [
        (tool("Bash", command="sh -c 'touch ran'"), "Yes", "what to do next"),
        (tool("Bash", command="sh -c 'touch ran'"), "No", "what to do differently"),
        (tool("AskUserQuestion", questions=[ASK]), "Type something", "Type something"),
    ],
    ids=["yes", "no", "answer"],
)
def test_words_typed_into_a_dialog_take_the_turn_over(world, call, option, opens):
    world.agent("inbox")
    message = world.send(call)
    world.waits_on(message, "dialog")
    screen = world.screen()
    screen.point_at(option)
    until(lambda: opens in screen.text() or screen.press("Tab"), pause=0.5)
    screen.press("-l", "MK-private")
    screen.shows("MK-private")
    until(lambda: len(world.model.requests) > 1 or screen.press("Enter"), pause=0.3)
    receipt = world.final(message)
    assert (receipt["error"]["code"], receipt["reply"]) == ("taken_over", None)


def test_their_background_subagent_holds_no_message_up(world):
    world.agent("inbox")
    world.ask("MK-start")
    task = tool("Agent", description="x", prompt="[[hold gate]]", run_in_background=True)
    world.screen().submit(task + "[[say started]]")
    world.screen().shows("● started")
    assert world.ask("[[say mine]]")["reply"] == "mine"


def test_a_line_of_ours_that_escape_put_back_is_erased_in_vim_mode_and_a_narrow_pane(world):
    world.agent("inbox", args=["--restricted", "--settings", '{"editorMode":"vim"}'])
    world.ask("MK-start")
    screen = world.screen()
    screen.submit("/rename fix the flaky login integration test on ci")
    screen.tmux("resize-window", "-x", "46")
    world.client.cancel(world.hold("MK-a"))
    until(lambda: "threadline" in (screen.box() or ""))
    screen.press("Home")
    world.model.release("gate")
    arrives(world, world.send("MK-b"), "MK-start", "MK-b")


def test_a_menu_that_the_person_opened_gets_no_key(world, pasted):
    pasted.submit("/model")
    pasted.shows("Select model")
    message = world.send("MK-a")
    world.waits_on(message, "dialog")
    assert "Select model" in pasted.text()
    pasted.press("Escape")
    arrives(world, message, "MK-start", "MK-a")


def test_the_trust_dialog_is_left_for_the_person(world):
    world.agent("paste")
    seen = json.loads((world.user / ".claude.json").read_text())
    (world.user / ".claude.json").write_text(json.dumps({**seen, "projects": {}}))
    message = world.send("MK-a")
    assert "threadline attach demo" in world.waits_on(message, "trust")["waiting_on"]["message"]
    world.screen().choose("Yes")
    arrives(world, message, "MK-a")


def test_copy_mode_is_left_as_it_is(world, channel, screen):
    screen.tmux("copy-mode")
    message = world.send("MK-a")
    world.waits_on(message, "copy_mode") if channel == "paste" else world.final(message)
    assert screen.tmux("display-message", "-p", "#{pane_in_mode}") == "1\n"
    screen.press("-X", "cancel")
    arrives(world, message, "MK-start", "MK-a")


def in_a_shell(world, channel, shell=None):
    shell, world.default = shell or world.shell(), "demo"
    shell.enter(f"threadline claude -n demo -- {'--restricted' * (channel == 'paste')}")
    until(lambda: world.client.threads())
    arrives(world, world.send("MK-start"), "MK-start")
    return shell


def test_nothing_is_typed_into_the_shell_that_an_agent_left(world):
    shell = in_a_shell(world, "paste")
    world.client.stop_daemon()
    world.kill(*world.running("--plugin-dir"))
    shell.shows("Killed")
    before = shell.text()
    receipt = world.ask("MK-a")
    assert (receipt["state"], world.session()["interactive"]) == ("answered", False)
    assert shell.text() == before


def test_a_suspended_session_is_waited_for(world, channel):
    shell = in_a_shell(world, channel)
    shell.press("C-z")
    shell.shows("Stopped")
    message = world.send("MK-a")
    world.waits_on(message, "suspended")
    shell.enter("fg")
    arrives(world, message, "MK-start", "MK-a")


def test_the_right_pane_of_a_split_window_under_the_users_own_settings(world, channel):
    settings = ["base-index 1", "pane-base-index 5", "prefix C-a", "mode-keys vi", "mouse on"]
    (world.user / ".tmux.conf").write_text("".join(f"set -g {line}\n" for line in settings))
    shell = world.shell()
    shell.tmux("rename-session", "demo-2")
    other = Screen(world, shell.socket, shell.tmux("split-window", "-bh", "-P", "-F#D", "cat")[:-1])
    in_a_shell(world, channel, shell)
    shell.tmux("set-option", "-w", "synchronize-panes", "on")
    message = world.send("MK-a")
    world.waits_on(message, "pane_setting") if channel == "paste" else world.final(message)
    shell.tmux("set-option", "-w", "synchronize-panes", "off")
    arrives(world, message, "MK-start", "MK-a")
    assert (
        other.tmux("display-message", "-p", "#{cursor_x} #{cursor_y} #{pane_active}") == "0 0 1\n"
    )
    assert shell.run("list-buffers") == ""


def test_threads_with_like_names_get_their_own_messages(world):
    world.agent("paste")
    world.ask("MK-two", thread="api-2")
    world.ask("MK-one", thread="api")
    world.client.stop("api")
    assert world.ask("MK-a", thread="api")["reply"] == "seen: MK-one MK-a"
    assert world.ask("MK-b", thread="api-2")["route"] == "inject"


def test_another_program_in_a_pane_of_the_same_id_gets_nothing(world, pasted):
    """The agent lives on, cut off from a server that a new one has replaced."""
    (world.home / "tmux.sock").unlink()
    rule = "─" * 20
    mimic = f"printf '{rule}\\n❯\\n{rule}\\n'; exec cat > {world.root}/got"  # noqa: RUF001
    world.run("tmux", "-u", "-S", pasted.socket, "new-session", "-d", mimic)
    until(lambda: pasted.box() == "")
    message = world.send("MK-a")
    assert "another program" in world.waits_on(message, "tmux_failed")["waiting_on"]["message"]
    assert "threadline" not in pasted.text()


def test_four_pastes_at_once_each_reach_their_own_session(world):
    world.agent("paste")
    with ThreadPoolExecutor() as pool:
        for step in "ab":
            replies = list(pool.map(lambda n, s=step: world.ask(f"MK-{n}{s}", n)["reply"], "wxyz"))
    assert replies == [f"seen: MK-{n}a MK-{n}b" for n in "wxyz"]


@pytest.mark.parametrize(("channel", "name"), [("inbox", "claude.exe"), ("paste", "2.1.34")])
def test_a_process_is_alive_whatever_it_is_called(world, channel, name):
    world.agent(channel)
    (world.bin / name).symlink_to(CLAUDE)
    world.wrap("claude", f'exec {name} "$@"')
    world.ask("MK-a")
    assert psutil.Process(world.session()["pid"]).cmdline()[0] == name
    assert world.ask("MK-b")["route"] == "inject"


def test_a_tmux_that_fails_means_unknown_and_not_dead(world, pasted):
    pid, tmux, markers = world.session()["pid"], world.bin / "tmux", ["MK-start"]
    for marker, failure in {"MK-a": "exit 1", "MK-b": "echo nonsense"}.items():
        world.wrap("tmux", failure)
        message = world.send(marker)
        world.waits_on(message, "tmux_failed")
        (world.bin / "real").replace(tmux)
        markers.append(marker)
        arrives(world, message, *markers)
        assert is_running(pid) and world.session()["pid"] == pid


def test_200_messages_in_a_burst_all_arrive(world, screen):
    markers = [f"MK-{n}" for n in range(200)]
    sent = [world.send(marker) for marker in markers]
    assert {world.final(message)["state"] for message in sent} == {"answered"}
    assert world.last.markers == ["MK-start", *markers]


def is_paced(world, message):
    """Waits until the message is either answered or held back to spare the inbox."""

    def settled():
        receipt = world.client.receipt(message)
        paced = (receipt["waiting_on"] or {}).get("code") == "pacing"
        return (paced or receipt["state"] == "answered") and receipt

    return until(settled, "an answer or a pause")["state"] == "queued"


def test_turn_after_turn_stays_under_the_inboxs_guard(world):
    """Claude drops some of 36 quick posts. After two pauses, the rest would only repeat them."""
    world.agent("inbox")
    pauses = 0
    for _ in range(36):
        message = world.send("the same again")
        pauses += is_paced(world, message)
        assert world.final(message)["state"] == "answered"
        if pauses == 2:
            break
    assert "(copy" not in world.last.inputs, "none was dropped and posted again"


@pytest.mark.parametrize("setting", ["hold", "refuse"])
def test_an_inbox_that_holds_or_refuses_is_not_got_round(world, setting):
    world.claude_settings(crossSessionInbound=setting)
    world.agent("inbox")
    message = world.send("MK-a")
    assert "crossSessionInbound" in world.waits_on(message, "inbox")["waiting_on"]["message"]
    assert world.client.cancel(message)["state"] == "cancelled"
    assert world.model.requests == []


@pytest.mark.parametrize(("option", "state"), [("Deny", "failed"), ("Deliver this", "answered")])
def test_the_persons_verdict_on_a_held_message_stands(world, option, state):
    world.claude_settings(skipDangerousModePermissionPrompt=True)
    world.agent("inbox", args=["--dangerously-skip-permissions"], env={"IS_SANDBOX": "1"})
    message = world.send("MK-a")
    until(lambda: "let this message in" in str(world.client.receipt(message)["waiting_on"]))
    world.screen().choose(option)
    assert world.final(message)["state"] == state
    assert len(world.model.requests) == (state == "answered")
