"""The commands, as a person or a script meets them."""

import json
import os
import shlex
import sys

import pytest

from integration.sandbox import THREADLINE, tool, until
from threadline import shapes

ESCAPES = "a\x1b]0;owned\x07b\x1b[2Jc\x9b31md\re\u202ef"


def test_wait_prints_the_answer_alone_and_the_rest_on_standard_error(world):
    done = world.cli("send", ".", "[[say two\nlines]]", "--thread", "Demo", "--wait")
    assert (done.returncode, done.stdout) == (0, "two\nlines\n")
    assert "answered · spawn · 110 tokens" in done.stderr
    assert "\x1b" not in done.stderr
    assert world.cli("send", "DEMO", "[[say same]]", "--wait").stdout == "same\n"


def test_json_has_the_published_shapes(world):
    receipt = world.json("send", ".", "hello", "--thread", "demo", "--wait")
    shown, (listed,) = world.json("show", "demo"), world.json("threads")
    agent = world.json("agent", "add", "bot", ".", "--env", "TOKEN=hunter2")
    for value, shape in [
        (receipt, shapes.Receipt),
        (receipt["cost"], shapes.Cost),
        (shown, shapes.Conversation),
        (shown["messages"][0], shapes.Message),
        (shown["session"], shapes.Session),
        (listed, shapes.Thread),
        (agent, shapes.Agent),
        (next(world.client.watch(after=0)), shapes.Event),
    ]:
        assert value.keys() == shape.__required_keys__
    assert os.path.exists(shown["session"]["tmux"]["socket"])
    assert agent["env"] == ["TOKEN"]


def test_exit_codes_tell_failure_from_a_time_out(world):
    world.agent("command")
    late = world.cli("send", "bot", "[[hold gate]]", "--wait", "--timeout", "0.2", "--json")
    assert late.returncode == 3
    world.model.release("gate")
    assert world.cli("wait", json.loads(late.stdout)["id"]).returncode == 0
    failed = world.cli("send", "bot", "[[fail 400]]", "--wait")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "400" in failed.stderr


def test_continue_takes_this_folders_latest_thread(world):
    assert world.json("send", "-c", "hello")["error"]["code"] == "unknown_thread"
    world.agent("command")
    world.ask("MK-old", "old")
    world.ask("MK-new", "new")
    world.final(world.client.send(str(world.user), "MK-elsewhere")["id"])
    assert world.cli("send", "-c", "MK-next", "--wait").stdout == "seen: MK-new MK-next\n"


def test_an_agent_is_added_listed_and_removed_and_its_name_is_taken_meanwhile(world):
    world.cli("agent", "add", "Bot", ".")
    assert world.json("send", ".", "x", "-t", "bot")["error"]["code"] == "name_taken"
    assert "bot" in world.cli("agent", "list").stdout
    world.cli("agent", "remove", "bot")
    assert world.client.agents() == []


def test_a_file_with_a_bom_and_crlf_is_sent_like_a_clean_one(world):
    world.agent("command")
    (world.folder / "note.txt").write_bytes("\ufefffirst é\r\nsecond\r\n".encode())
    world.cli("send", "bot", "--file", "note.txt", "--wait")
    assert world.last.turn == "first é\nsecond\n"
    world.cli("send", "bot", "-", "--wait", input=b"-a\r\nb")
    assert world.last.turn == "-a\r\nb"


def test_every_file_is_sent_in_order(world):
    world.agent("command")
    (world.folder / "a").write_bytes(b"first\r\n")
    (world.folder / "b").write_text("\ufeffsecond")
    for command in (["send", "bot", "-t", "demo"], ["branch", "demo"]):
        world.cli(*command, "-f", "a", "-f", "b", "-f", "-", "--wait", input=b"third")
        assert world.last.turn.endswith("first\n\nsecond\n\nthird")
    (world.folder / "half").write_text("x" * 2**19)
    for last in ("half", "/dev/zero"):
        error = world.json("send", "demo", "-f", "half", "-f", last)["error"]
        assert error["code"] == "message_too_large"


def test_a_repeated_option_is_never_dropped_in_silence(world):
    assert "only the last" in world.cli("threads", "--search", "a", "--search", "b").stderr
    assert world.cli("threads", "--search", "a", "--all", "--all").stderr == ""
    levels = ["--agent", "a", "--access", "read", "--agent", "b", "--access", "full"]
    assert world.json("a2a", "token", "ci", *levels)["error"]["code"] == "bad_usage"


def test_standard_input_is_left_unread_and_data_there_is_pointed_out(world):
    world.agent("command")
    (world.folder / "log").write_text("MK-log\n")
    for redirected in ("cat log | { %s; cat; }", "{ %s; cat; } < log"):
        done = world.run("sh", "-c", redirected % "threadline send bot Why --wait")
        assert done.stdout == "seen:\nMK-log\n"
        assert done.stderr.count("Standard input holds data") == 1
    for quiet in ("- < log", "-f /dev/stdin < log", "Why < /dev/null", "Why <&-"):
        done = world.run("sh", "-c", f"threadline send bot {quiet}")
        assert done.returncode == 0 and "Standard input" not in done.stderr, quiet
    with world.start(THREADLINE, "send", "bot", "Why") as idle_pipe:
        assert idle_pipe.wait(60) == 0 and "Standard input" not in idle_pipe.stderr.read()


def test_a_thread_whose_last_message_failed_says_so_until_one_is_answered(world):
    world.agent("command")
    world.ask("[[fail 400 1]]")
    assert world.cli("threads").stdout.splitlines()[1].split()[:2] == ["demo", "failed"]
    assert world.cli("show", "demo").stdout.splitlines()[1].startswith("failed · ")
    (shown,) = world.client.threads()
    assert (shown["status"], shown["state"], shown["activity"]) == ("failed", "active", "idle")
    world.ask("again")
    assert world.client.show("demo")["status"] == "done"


BAD = {
    "empty": (["send", ".", " \n"], b"", 2, "empty_message"),
    "too large": (["send", ".", "-"], b"x" * (2**20 + 1), 2, "message_too_large"),
    "endless": (["send", ".", "--file", "/dev/zero"], b"", 2, "message_too_large"),
    "binary": (["send", ".", "-"], b"\x89PNG", 2, "not_text"),
    "utf-16": (["send", ".", "-"], "hi".encode("utf-16-le"), 2, "not_text"),
    "bytes in an argument": (["send", ".", b"caf\xe9"], b"", 2, "not_text"),
    "no text": (["send", "."], b"", 2, "bad_usage"),
    "no such file": (["send", ".", "--file", "nope"], b"", 2, "bad_usage"),
    "no such flag": (["send", ".", "x", "--nope"], b"", 2, "bad_usage"),
    "no such command": (["snd"], b"", 2, "bad_usage"),
    "bad name": (["send", ".", "x", "--thread", "a.b:c"], b"", 2, "bad_name"),
    "bad time": (["threads", "--since", "soon"], b"", 2, "bad_usage"),
    "bad timeout": (["send", ".", "x", "--timeout", "nan"], b"", 2, "bad_usage"),
    "empty id": (["wait", ""], b"", 2, "bad_usage"),
    "bytes in a target": (["send", b"caf\xe9", "x"], b"", 2, "not_text"),
    "unknown target": (["send", "nobody", "x"], b"", 1, "unknown_target"),
    "unknown message": (["wait", "m-0"], b"", 1, "unknown_message"),
    "odd thread": (["show", "../é?#\x1b[2J"], b"", 1, "unknown_thread"),
    "missing folder": (["send", "./nope", "x"], b"", 1, "no_folder"),
}


# One of each way in which an error reaches the code that prints it.
PRINTED = ["no such flag", "no such command", "binary", "bytes in a target", "odd thread"]


def test_bad_input_gets_one_clear_line_and_stores_nothing(world):
    for case, (arguments, data, status, code) in BAD.items():
        done = world.cli(*arguments, "--json", input=data)
        error = json.loads(done.stdout)["error"]
        assert (done.returncode, error["code"], done.stderr) == (status, code, ""), case
        assert "\n" not in error["message"], case
        if case in PRINTED:
            done = world.cli(*arguments, input=data)
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), case
    assert world.client.threads(archived=True) == []


def test_an_option_meant_for_the_agent_is_pointed_to_its_place(world):
    assert "after --" in world.cli("claude", "--name", "api", "--model", "opus").stderr
    assert "after --" in world.cli("agent", "add", "api", ".", "--verbose").stderr
    assert "after --" not in world.cli("threads", "--verbose").stderr


def test_an_ambiguous_prefix_lists_what_it_matches(world):
    world.agent("command")
    threads = [world.client.send("bot", "x")["thread"] for _ in range(2)]
    error = world.json("send", "t-", "x")["error"]
    assert error["code"] == "ambiguous"
    assert all(thread in error["message"] for thread in threads)


@pytest.mark.parametrize("program", ["claude", "tmux"])
def test_a_missing_program_is_named_with_its_remedy(world, program):
    (world.bin / program).unlink()
    os.environ["PATH"] = world.env["PATH"] = str(world.bin)
    world.client.start_daemon()
    done = world.cli("doctor")
    assert done.returncode == 1
    assert f"✗ {program}" in done.stdout and "Install" in done.stdout
    assert world.json("send", ".", "x")["error"]["code"] == f"no_{program}"
    assert world.client.threads() == []


def test_a_claude_that_would_obey_a_messages_commands_is_not_run(world):
    world.add_script("claude", "echo '2.1.100 (Claude Code)'")
    assert world.waits_on(world.send("/clear"), "claude_too_old")["state"] == "queued"
    assert "claude update" in world.cli("doctor").stdout


@pytest.mark.parametrize("running", [False, True])
def test_a_bad_config_names_the_key(world, running):
    if running:
        world.client.start_daemon()
    world.configure("[sessions]\nmax_worm = 2")
    done = world.cli("send", ".", "x")
    assert done.returncode == 1
    assert "sessions.max_worm isn't a setting. Did you mean sessions.max_warm?" in done.stderr
    assert "sessions.max_worm" in world.cli("doctor").stdout
    world.configure("")
    assert world.client.threads() == []


def test_a_full_queue_refuses_more(world):
    world.configure("[threads]\nmax_queued = 1")
    world.agent("command")
    world.hold("running")
    world.send("waits")
    assert world.json("send", "demo", "one more")["error"]["code"] == "queue_full"
    assert world.client.show("demo")["message_count"] == 2


def test_doctor_says_which_account_the_daemon_spends(world):
    world.client.start_daemon()
    report = world.json("doctor", env={"ANTHROPIC_API_KEY": ""})
    checks = {check["name"]: check for check in report["checks"]}
    assert report["ok"] and checks.keys() >= {"tmux", "git", "claude", "config"}
    assert "ANTHROPIC_API_KEY is set in the daemon's environment" in checks["account"]["message"]


def test_answers_are_unread_until_they_are_shown_or_waited_for(world):
    world.agent("command")
    message = world.send("[[say news]]")
    world.reaches(message, "answered")
    assert "● 1" in world.cli("threads").stdout
    assert world.json("show", "demo")["messages"][0]["unread"]
    assert "● unread" in world.cli("show", "demo").stdout
    assert "●" not in world.cli("show", "demo").stdout
    world.ask("waited for")
    until(lambda: "●" not in world.cli("threads").stdout)


def test_threads_can_be_filtered(world):
    world.agent("command")
    world.ask("Fix the login\nIt times out [[say patched]]", "login")
    world.cli("send", str(world.user), "Write docs", "-t", "docs", "--wait")
    world.cli("archive", "docs")

    def names(*options):
        return [thread["name"] for thread in world.json("threads", *options)]

    assert names() == names("--all", "--here") == names("--since", "1h") == ["login"]
    assert names("--all") == ["docs", "login"]
    assert names("--all", "--limit", "1") == names("--search", "WRITE") == ["docs"]
    assert names("--search", "times patch") == ["login"]
    assert names("--search", 'login" OR docs') == names("--since", "2999-01-01") == []
    assert "login" in world.cli("threads", "--tree").stdout


def test_delete_removes_a_thread_but_not_while_it_has_work(world):
    message = world.hold("secretword")
    assert world.json("delete", "demo")["error"]["code"] == "thread_busy"
    world.model.release("gate")
    world.final(message)
    assert world.cli("delete", "demo").returncode == 0
    assert world.client.threads(search="secretword") == []
    assert world.json("wait", message)["error"]["code"] == "unknown_message"
    assert not [p for p in world.processes() if "--session-id" in p.cmdline()]


def test_watch_follows_a_thread_across_a_daemon_restart(world):
    world.agent("command")
    world.ask("hello")
    with world.start(THREADLINE, "watch", "demo", "--json") as watching:
        os.set_blocking(watching.stdout.fileno(), False)
        until(lambda: world.ask("ping") and watching.stdout.readline(), "the watch to begin")
        os.set_blocking(watching.stdout.fileno(), True)
        world.kill_daemon()
        message = world.ask("[[say pong]]")["id"]
        events = (json.loads(line) for line in watching.stdout)
        mine = (event for event in events if event["message"] == message)
        seen = [next(mine) for _ in range(5)]
        watching.kill()
    assert [event["kind"] for event in seen] == ["queued", "sent", "delivered", "text", "answered"]
    assert seen[-1]["data"]["reply"] == "pong"


def test_escape_codes_never_reach_the_terminal_but_json_keeps_them(world):
    text = f"{ESCAPES} [[say {ESCAPES}]]"
    commands = [["send", ".", text, "-t", "demo", "--wait"], ["show", "demo"], ["threads"]]
    for command in commands:
        output = world.cli(*command).stdout
        assert "abcdef" in output
        assert not set(output) & set("\x1b\x07\x9b\r\u202e")
    assert world.json("show", "demo")["messages"][0]["reply"] == ESCAPES
    screen = world.terminal("sh", "-c", "threadline show demo; echo done; exec cat")
    screen.shows("done")
    assert "abcdef" in screen.text() and "full access" in screen.text()
    assert "owned" not in screen.tmux("display-message", "-p", "#{pane_title}")


def test_wait_shows_live_progress_on_a_terminal_and_leaves_only_the_steps(world):
    world.agent("headless", args=["--allowedTools", "Bash"])
    text = tool("Bash", command="until [ -e go ]; do sleep 0.05; done") + "[[say finished]]"
    command = shlex.join(["threadline", "send", "bot", text, "--wait"])
    screen = world.terminal("sh", "-c", f"{command}; exec cat")
    screen.shows("Bash until [ -e go ]")
    (world.folder / "go").touch()
    screen.shows("answered · spawn")
    lines = screen.text().splitlines()
    assert lines[0].startswith("● Bash until") and "└ ok" in lines[1] and lines[2] == "finished"


def test_completion_knows_thread_and_agent_names(world):
    world.agent("command", "dev")
    world.ask("hello", "deploy")
    script = world.cli("completion", "bash").stdout

    def complete(*words):
        asked = f"COMP_WORDS=(threadline {' '.join(words)}); COMP_CWORD={len(words)}"
        call = '_threadline_completion threadline; echo "${COMPREPLY[@]}"'
        return world.run("bash", "-c", f"{script}\n{asked}\n{call}").stdout.split()

    assert complete("send", "de") == ["deploy", "dev"]
    assert complete("show", "de") == ["deploy"]
    assert complete("sh") == ["show"]


def test_help_leads_with_examples(world):
    for command in ([], ["send"], ["threads"], ["agent", "add"]):
        text = world.cli(*command, "--help").stdout
        assert text.index("    threadline ") < text.index("Usage:")


def test_send_imports_nothing_heavy(world):
    world.client.start_daemon()
    done = world.run(sys.executable, "-X", "importtime", THREADLINE, "send", ".", "x")
    imported = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "threadline.client" in imported
    heavy = {"aiohttp", "asyncio", "http.client", "psutil", "pydantic", "sqlite3"}
    assert not imported & heavy
