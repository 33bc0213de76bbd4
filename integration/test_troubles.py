"""Only a message's own trouble fails it. The session's moves it, and any other makes it wait."""

import json
import os
import re
import shutil
import time

import pytest

from integration.replies import Refusal, subscription_limit
from integration.sandbox import CLAUDE, stopped, tool, until

FIVE_DAYS = 5 * 86400


def subscribe(world):
    for env in (world.env, os.environ):
        del env["ANTHROPIC_API_KEY"]
        env["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy"


# The account


@pytest.mark.parametrize("kind", ["headless", "codex"])
def test_all_threads_of_an_account_wait_for_its_limit_to_reset_and_notify_once(world, kind):
    subscribe(world)
    notices = world.notices()
    world.agent(kind)
    world.model.outage = subscription_limit(resets_at := time.time() + FIVE_DAYS)
    first = world.send("MK-a", "one")
    why = world.waits_on(first, "usage_limit")["waiting_on"]["message"]
    assert time.strftime("%Y-%m-%d %H:%M", time.localtime(resets_at)) in why
    assert "weekly limit" in why or kind == "codex"
    second = world.send("MK-b", "two")
    assert world.waits_on(second, "usage_limit")["state"] == "queued"
    assert len(world.model.requests) == 1

    world.model.outage = None
    assert "goes on" in world.cli("continue", "one").stdout
    assert [world.final(one)["reply"] for one in (first, second)] == ["seen: MK-a", "seen: MK-b"]
    until(lambda: [event for event, _ in notices()].count("answered") == 2)
    assert [event for event, _ in notices()].count("waiting") == 1


def test_on_screen_the_receipt_names_the_limit_and_its_dialog_does_not_outlast_it(world):
    subscribe(world)
    world.agent("inbox")
    world.model.script = [subscription_limit(time.time() + FIVE_DAYS)]
    message = world.send("MK-a")
    assert "weekly limit" in world.waits_on(message, "usage_limit")["waiting_on"]["message"]
    world.screen().shows("Stop and wait")
    world.client.continue_thread("demo")
    assert world.final(message)["reply"] == "seen: MK-a"


@pytest.mark.parametrize(
    ("kind", "refusal"),
    [
        ("codex", Refusal(429, {"type": "insufficient_quota", "code": "insufficient_quota"})),
        ("headless", Refusal(400, {"message": "You have reached your specified API usage limits"})),
    ],
)
def test_a_spent_quota_pauses_the_queue_and_notifies_once(world, kind, refusal):
    notices = world.notices()
    world.agent(kind)
    world.model.outage = refusal
    world.waits_on(message := world.send("MK-a"), "login")
    tries = len(world.model.requests)
    world.client.continue_thread("demo")
    until(lambda: len(world.model.requests) > tries)
    world.waits_on(message, "login")
    world.model.outage = None
    world.client.continue_thread("demo")
    assert world.final(message)["reply"] == "seen: MK-a"
    until(lambda: "answered" in dict(notices()))
    assert [kind for kind, _ in notices()] == ["waiting", "answered"]


def test_missing_cloud_credentials_pause_the_queue(world):
    cloud = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": world.model.url}
    local = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}
    local |= {"AWS_ENDPOINT_URL": world.model.url}
    world.agent("headless", env=cloud | local)
    message = world.send("MK-a")
    until(lambda: re.search("its account|api_error", str(world.client.receipt(message))))
    assert "credentials" in world.waits_on(message, "login")["waiting_on"]["message"]


# The machine


@pytest.mark.parametrize(("missing", "code"), [("claude", "no_claude"), ("shim", "launch_failed")])
def test_queued_messages_wait_for_what_is_missing_for_a_while(world, missing, code):
    world.wrap("claude", 'case "$*" in *--plugin-dir*) exec shim "$@";; esac; exec real "$@"')
    (world.bin / "shim").symlink_to(CLAUDE)
    path = world.bin / missing
    world.hold("MK-a")
    queued = world.send("MK-b")
    path.rename(away := world.root / "away")
    world.client.stop("demo")
    # The wrapper may live long enough to be given the message.
    states = {"queued", "sent"} if missing == "shim" else {"queued"}
    assert world.waits_on(queued, code)["state"] in states
    for _ in range(5):  # More often than a crash is forgiven.
        world.client.continue_thread("demo")
        world.waits_on(queued, code)
    away.rename(path)
    world.model.release("gate")
    world.client.continue_thread("demo")
    assert world.final(queued)["state"] == "answered"


def test_a_message_waits_while_the_agent_cannot_start(world):
    state = world.user / ".claude.json"
    whole = state.read_text()
    state.write_text(whole[:20])
    assert world.waits_on(message := world.send("MK-a"), "launch_failed")["state"] != "delivered"
    state.write_text(whole)
    assert world.final(message)["reply"] == "seen: MK-a"


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_the_folder_that_the_running_agent_reports_is_believed(world, kind):
    (theirs := world.root / "work-profile").mkdir()
    world.skip_first_run(theirs)
    only_for_sessions = f'case "$*" in *--plugin-dir*) export CLAUDE_CONFIG_DIR={theirs};; esac'
    world.wrap("claude", f'{only_for_sessions}\necho "mise 2026.1.0" >&2\nreal "$@"')
    world.agent(kind)
    world.ask("MK-a")
    world.client.stop("demo")
    receipt = world.ask("MK-b")
    assert (receipt["route"], receipt["history_rebuilt"]) == ("resume", False)
    assert receipt["reply"] == "seen: MK-a MK-b"


def test_a_session_whose_inbox_was_removed_gets_messages_by_paste(world):
    world.agent("inbox")
    world.ask("MK-a")
    shutil.rmtree(world.root / "runtime/cc-socks")
    receipt = world.ask("MK-b")
    assert (receipt["route"], receipt["reply"]) == ("inject", "seen: MK-a MK-b")


def test_the_users_own_key_submits_a_pasted_line_and_with_none_the_receipt_says_so(world):
    def bind(**keys):
        bindings = {
            "bindings": [{"context": "Chat", "bindings": {"enter": "chat:newline", **keys}}]
        }
        (world.claude_dir / "keybindings.json").write_text(json.dumps(bindings))

    bind()
    world.agent("paste")
    message = world.send("MK-a")
    assert "keybindings.json" in world.waits_on(message, "submit_key")["waiting_on"]["message"]
    until(lambda: world.screen().box() == "")
    agent = world.session()["pid"]
    with stopped(world.client.daemon_status()["pid"]):  # Only a new Claude may get the new key.
        bind(**{"shift+enter": "chat:submit"})
        world.kill(agent)
    assert world.final(message)["reply"] == "seen: MK-a"


# The session


@pytest.mark.parametrize("kind", ["headless", "inbox", "codex"])
def test_a_history_that_the_api_refuses_costs_only_its_own_message(world, kind):
    world.agent(kind)
    world.model.refuser = lambda request: 400 if "POISON" in str(request.body) else None
    first = world.ask("MK-a [[say noted]]")
    assert world.ask("POISON")["error"]["code"] == "api_error"
    after = world.ask("MK-b")
    assert (after["state"], after["history_rebuilt"]) == ("answered", True)
    assert world.last.markers == ["MK-a", "MK-b"]
    assert after["session_id"] == world.session()["id"] != first["session_id"]
    assert world.ask("MK-c")["route"] == "inject"


def test_a_persons_own_screen_is_never_replaced_and_the_error_gives_the_remedy(world):
    world.cli("claude", "--name", "demo", "--detach")
    world.ask("MK-a")
    pid, world.model.outage = world.session()["pid"], 400
    assert "threadline reset" in world.ask("MK-b")["error"]["message"]
    assert world.session()["pid"] == pid


def test_reset_cancels_the_running_turn_and_gives_a_new_session_the_history(world):
    world.agent("command")
    running, queued = world.hold("MK-a"), world.send("MK-b")
    session = world.session()["id"]
    assert "Reset demo" in world.cli("reset", "demo").stdout
    world.model.release("gate")
    assert world.final(running)["state"] == "cancelled"
    after = world.final(queued)
    assert (after["route"], after["history_rebuilt"]) == ("spawn", True)
    assert after["session_id"] != session and world.last.markers == ["MK-a", "MK-b"]


@pytest.mark.parametrize("kind", ["headless", "inbox"])
def test_a_session_with_background_work_or_a_draft_is_not_replaced(world, kind):
    world.agent(kind, args=["--allowedTools", "Bash"])
    server = tool("Bash", command="sleep 600", run_in_background=True)
    world.ask(server if kind == "headless" else "MK-a")
    if kind == "inbox":
        world.screen().type("half a thought")
    pid, world.model.outage = world.session()["pid"], 400
    assert "threadline reset" in world.ask("MK-b")["error"]["message"]
    assert world.session()["pid"] == pid
