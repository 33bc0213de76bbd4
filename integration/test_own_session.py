"""threadline claude and threadline attach."""

import json
import os
import socket
import uuid

import psutil
import pytest

from integration.sandbox import hooks, is_running, stopped, tool, until
from threadline.home import Home
from threadline.transport import Transport

NO_AUTO = {"disableAutoMode": "disable"}  # Or Claude opens with a dialog that offers it.


def opened(world, thread="demo"):
    def session():
        found = [t["session"] for t in world.client.threads() if t["name"] == thread]
        return found and found[0]["alive"] and found[0]["interactive"] and found[0]

    return until(session, "the thread to be on screen")


def own(world, *args):
    assert world.cli("claude", "--name", "demo", "--detach", "--", *args).returncode == 0
    return world.screen()


def quit(world, screen):
    screen.submit("/exit")
    until(lambda: not world.session()["alive"])


def says(world, screen, text):
    screen.submit(text)
    screen.shows(f"seen: {' '.join(world.model_gets(text).markers)}")


def send(world, text):
    return world.final(world.client.send("demo", text)["id"])


def test_it_runs_in_the_current_pane_as_their_ordinary_claude(world):
    world.claude_settings(hooks=hooks(Stop=f"echo $MINE >> {world.root}/hooked"))
    settings = (world.claude_dir / "settings.json").read_bytes()
    world.client.start_daemon()
    shell = world.shell()
    shell.enter("MINE=yes threadline claude --name Demo -- --model sonnet 'MK-first'")
    session = opened(world)
    assert session["tmux"] == {"socket": shell.socket, "pane": shell.pane}
    shell.shows("seen: MK-first")
    receipt = send(world, "MK-a")
    assert (receipt["route"], receipt["reply"]) == ("inject", "seen: MK-first MK-a")
    quit(world, shell)

    receipt = send(world, "MK-b")
    assert (receipt["route"], receipt["session_id"]) == ("resume", session["id"])
    assert receipt["reply"] == "seen: MK-first MK-a MK-b", "the first prompt isn't given again"
    assert "sonnet" in world.last.body["model"] and not world.session()["interactive"]
    assert (world.root / "hooked").read_text() == "yes\n" * 3
    assert (world.claude_dir / "settings.json").read_bytes() == settings
    assert list(world.folder.iterdir()) == []
    shell.enter("clear; echo still $((1 + 1))")
    shell.shows("still 2")


def test_outside_tmux_it_gets_a_new_pane_and_outlives_the_terminal(world):
    shell = world.shell()
    shell.enter("env -u TMUX threadline claude --name demo; echo left $?")
    assert opened(world)["tmux"]["socket"] == str(world.home / "tmux.sock")
    shell.shows("Thread demo. Leave it running")
    shell.press("C-b", "d")
    shell.shows("left 0")
    assert send(world, "MK-a")["route"] == "inject"


def test_a_pane_that_is_only_inherited_is_not_taken_for_ours(world):
    other, shell = world.shell(), world.shell()
    shell.enter(f"TMUX_PANE={other.pane} threadline claude --name demo")
    assert opened(world)["tmux"]["socket"] == str(world.home / "tmux.sock")


def write(world, name):
    return tool("Write", file_path=str(world.folder / name), content="x")


def test_headless_it_keeps_their_limits_and_asks_where_they_were_asked(world):
    screen = own(world, "--permission-mode", "manual", "--disallowedTools", "Bash", "Agent")
    says(world, screen, "MK-a")
    quit(world, screen)
    world.waits_on(world.client.send("demo", write(world, "new"))["id"], "approval")
    assert not {"Bash", "Agent"} & world.last.tools


@pytest.mark.parametrize("prompted", [True, False])
def test_headless_it_has_the_mode_that_it_was_left_in(world, prompted):
    world.configure("[approvals]\ntimeout = 0.1")
    mode = "acceptEdits" if prompted else "plan"
    world.claude_settings(permissions={"defaultMode": mode, **NO_AUTO})
    screen = own(world)
    if prompted:
        says(world, screen, "MK-a")
        screen.press("BTab")
    screen.shows("plan mode on")
    quit(world, screen)
    send(world, write(world, "new"))
    assert not (world.folder / "new").exists()
    assert "plan" in psutil.Process(world.session()["pid"]).cmdline()


def test_after_a_kill_the_mode_is_unknown_and_so_it_asks(world):
    screen = own(world, "--permission-mode", "acceptEdits")
    says(world, screen, "MK-a")
    screen.press("BTab")
    screen.shows("plan mode on")
    world.kill(world.session()["pid"])
    world.waits_on(world.client.send("demo", write(world, "new"))["id"], "approval")


def test_attach_reopens_it_in_the_mode_that_it_was_left_in(world):
    screen = own(world, "--permission-mode", "acceptEdits")
    says(world, screen, "MK-a")
    screen.press("BTab")
    screen.shows("plan mode on")
    quit(world, screen)
    world.cli("attach", "demo", "--detach")
    world.screen().shows("plan mode on")


def test_headless_it_has_their_variables_and_not_the_daemons_or_a_mistyped_argument(world):
    os.environ["PRODUCTION_TOKEN"] = "x"
    world.client.start_daemon()
    world.env["THEIRS"] = "1"
    quit(world, own(world))
    done = world.cli("claude", "--name", "demo", "--detach", "--", "--modle", "x")
    assert done.returncode == 1 and "--modle" in done.stderr
    assert send(world, "hello")["state"] == "answered"
    env = psutil.Process(world.session()["pid"]).environ()
    assert env.keys() & {"PRODUCTION_TOKEN", "THEIRS"} == {"THEIRS"}


def test_a_conversation_that_they_resume_is_no_longer_another_threads(world):
    taken = world.ask("MK-other", thread="other")["session_id"]
    world.client.stop("other")
    screen = own(world)
    screen.submit(f"/resume {taken}")
    until(lambda: world.session()["id"] == taken)
    says(world, screen, "MK-private")
    receipt = world.ask("MK-b", thread="other")
    assert receipt["history_rebuilt"] and "MK-other" in receipt["reply"]
    assert "MK-private" not in world.last.inputs


def test_bypass_from_a_settings_file_does_not_carry_over_to_headless(world):
    bypass = {"defaultMode": "bypassPermissions", **NO_AUTO}
    world.claude_settings(permissions=bypass, skipDangerousModePermissionPrompt=True)
    world.env["IS_SANDBOX"] = "1"  # Claude refuses bypass to root without it.
    screen = own(world)
    screen.shows("bypass permissions on")
    says(world, screen, "MK-a")
    quit(world, screen)
    message = world.client.send("demo", tool("Bash", command="sh -c 'touch ran'"))["id"]
    world.waits_on(message, "approval")


def test_a_folder_that_they_did_not_trust_is_not_run_headless(world):
    folder = world.root / "stranger"
    folder.mkdir()
    world.cli("claude", "--name", "demo", "--detach", cwd=folder)
    world.client.stop("demo")
    world.waits_on(world.client.send("demo", "MK-a")["id"], "trust")
    assert world.model.requests == []


def test_a_name_that_exists_reopens_its_thread(world):
    screen = own(world, "--model", "sonnet")
    says(world, screen, "MK-a")
    first = world.session()
    assert world.json("claude", "--name", "demo")["session"] == first
    assert world.json("claude", "-n", "demo", "--", "hi")["error"]["code"] == "already_open"
    quit(world, screen)
    says(world, own(world), "MK-b")
    assert (world.last.markers, world.last.session) == (["MK-a", "MK-b"], first["id"])
    assert "sonnet" in world.last.body["model"]


def test_a_thread_takes_new_arguments_the_moment_its_session_has_exited(world):
    says(world, own(world), "MK-a")
    pid, daemon = world.session()["pid"], world.client.daemon_status()["pid"]
    again = {"harness": "claude", "folder": str(world.folder), "env": world.env}
    body = {"thread": "demo", "own": {**again, "args": ["--model", "sonnet"]}}
    with socket.socket(socket.AF_UNIX) as connection:
        with stopped(daemon):  # The daemon then learns of the exit and the request together.
            world.kill(pid)
            connection.connect(f"{world.home}/daemon.sock")
            connection.sendall(Transport(Home(world.home)).request("POST", "/v1/screens", body, ""))
        answer = json.loads(connection.makefile().readlines()[-1])
    assert "error" not in answer
    assert "sonnet" in psutil.Process(answer["thread"]["session"]["pid"]).cmdline()


def test_a_conversation_that_began_without_us_is_brought_in(world):
    older, newer = str(uuid.uuid4()), str(uuid.uuid4())
    world.run("claude", "-p", "--session-id", older, "MK-older")
    world.run("claude", "-p", "--session-id", newer, "MK-newer")
    world.ask("the newest, but a thread's", thread="other")
    own(world, "--continue")
    receipt = send(world, "MK-a")
    assert (receipt["session_id"], receipt["reply"]) == (newer, "seen: MK-newer MK-a")
    world.cli("claude", "--name", "resumed", "--detach", "--", "--resume", older)
    receipt = world.final(world.client.send("resumed", "MK-b")["id"])
    assert (receipt["session_id"], receipt["reply"]) == (older, "seen: MK-older MK-b")


def test_a_fork_is_left_to_claude_and_followed(world):
    original = world.ask("MK-a", thread="other")["session_id"]
    own(world, "--resume", original, "--fork-session")
    receipt = send(world, "MK-b")
    assert receipt["reply"] == "seen: MK-a MK-b"
    assert receipt["session_id"] == world.last.session != original


def test_what_cannot_be_opened_is_refused_and_leaves_no_thread(world):
    taken = world.ask("hello", thread="other")["session_id"]
    running = str(uuid.uuid4())
    world.terminal("claude", "--session-id", running, "MK-a").shows("seen: MK-a")
    until(lambda: "seen" in next(world.claude_dir.glob(f"projects/*/{running}.jsonl")).read_text())
    for args, code in [
        (["--resume", taken], "session_taken"),
        (["--resume", running], "session_in_use"),
        (["--continue"], "session_in_use"),
        (["--resume", str(uuid.uuid4())], "no_conversation"),
        (["-p", "hello"], "bad_argument"),
    ]:
        assert world.json("claude", "-n", "demo", "--", *args)["error"]["code"] == code
    assert "--detach" in world.cli("claude", "-n", "demo").stderr
    assert [thread["name"] for thread in world.client.threads()] == ["other"]


@pytest.mark.parametrize("prefix", ["", "env -u TMUX "], ids=["inside tmux", "outside"])
def test_attach_lets_the_turn_finish_and_reopens_the_session_on_screen(world, prefix):
    running, queued = world.hold("MK-a"), world.send("MK-b")
    headless, shell = world.session(), world.shell()
    shell.enter(f"{prefix}threadline attach demo")
    shell.shows("Waiting for the current turn to end")
    assert is_running(headless["pid"])
    world.model.release("gate")
    assert world.final(running)["reply"] == "seen: MK-a"
    assert opened(world)["id"] == headless["id"] and not is_running(headless["pid"])
    assert world.final(queued)["reply"] == "seen: MK-a MK-b"
    shell.shows("seen: MK-a MK-b")
    says(world, shell, "MK-typed")
    assert world.ask("MK-c")["reply"] == "seen: MK-a MK-b MK-typed MK-c"
    quit(world, shell)
    assert world.ask("MK-d")["route"] == "resume" and not world.session()["interactive"]


def test_giving_up_on_attach_leaves_the_thread_headless(world):
    message, shell = world.hold("MK-a"), world.shell()
    shell.enter("threadline attach demo; echo left $?")
    shell.shows("Waiting for the current turn to end")
    shell.press("C-c")
    shell.shows("left 130")
    world.model.release("gate")
    world.final(message)
    assert world.ask("MK-b")["route"] == "inject" and not world.session()["interactive"]


def test_attach_asks_for_an_approval_that_holds_the_turn_up(world):
    world.waits_on(world.send(tool("Bash", command="sh -c 'touch ran'")), "approval")
    shell = world.shell()
    shell.enter("threadline attach demo")
    shell.shows("Allow it?")
    shell.press("y", "Enter")
    opened(world)
    assert (world.folder / "ran").exists()


def test_attach_keeps_a_threads_access(world):
    world.agent("headless", access="read")
    world.ask("hello")
    world.cli("attach", "demo", "--detach")
    says(world, world.screen(), "MK-a")
    assert world.last.tools == {"Read", "Glob", "Grep", "AskUserQuestion"}
    world.client.stop("demo")
    assert world.cli("claude", "-n", "demo", "-d", "--", "--tools", "Bash").returncode == 2


def test_attach_from_another_tmux_server_shows_a_live_screen(world):
    world.agent("inbox")
    world.ask("MK-a")
    pid, shell = world.session()["pid"], world.shell()
    shell.enter("threadline attach demo")
    shell.shows("seen: MK-a")
    assert world.session()["pid"] == pid


def test_attach_on_the_same_server_switches_to_its_pane(world):
    first, second = world.shell(), world.shell()
    first.enter("threadline claude --name demo -- MK-a")
    first.shows("seen: MK-a")
    client = world.client_of(second)
    client.enter("threadline attach demo")
    client.shows("seen: MK-a")
    assert "seen: MK-a" not in second.text(), "it isn't nested"


def test_a_person_who_opens_a_session_that_lost_its_transcript_is_told(world):
    world.ask("The colour is teal")
    transcript = world.transcript()
    world.client.stop("demo")
    transcript.unlink()
    world.cli("attach", "demo", "--detach")
    world.screen().shows("transcript was lost")
    says(world, world.screen(), "MK-a")
    assert "The colour is teal" in world.last.inputs
