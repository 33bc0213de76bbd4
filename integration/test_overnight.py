"""A night's work, through the commands: a queue, its order, and the morning's inbox."""

import json
import os
import shlex
import signal
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from integration.a2a_kit import SdkAgent
from integration.children import child, children
from integration.landing_kit import does, project, writes
from integration.relays import Relay, pair
from integration.replies import subscription_limit
from integration.reviewing import Reviewing, repository
from integration.sandbox import call, tool, until
from integration.turn_kit import QUESTION
from integration.world import script

TESTS = tool("Bash", command="sh -c 'echo x >> ran'")


def test_twelve_tasks_run_once_and_in_order_and_the_inbox_has_what_is_left(world):
    del world.env["ANTHROPIC_API_KEY"], os.environ["ANTHROPIC_API_KEY"]
    world.env["CLAUDE_CODE_OAUTH_TOKEN"] = os.environ["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy"
    repository(world)
    world.configure("[approvals]\ntimeout = 0.5\n[audit]\nenabled = true")
    world.cli("agent", "add", "night", ".", "--max-running", "3")
    special = {2: "[[fail 404]]", 4: QUESTION, 6: writes("new.py", "x"), 9: TESTS}
    follows = {5: [1, 3], 7: [2], 8: [5], 11: [8, 10]}
    options = {6: ["--worktree"], 10: ["--at", "2s"]}
    ids = {}
    for n in range(1, 13):
        after = [word for earlier in follows.get(n, ()) for word in ("--after", ids[earlier])]
        text = f"MK-{n} [[say result {n}]] {special.get(n, '')}"
        text += "[[hold night]]" if n in (1, 3, 4) else ""
        sent = world.json("send", "night", text, "-t", f"t{n}", *after, *options.get(n, ()))
        ids[n] = sent["id"]

    # Tasks 1, 3 and 4 hold the places. The next to start runs into the limit.
    for n in (1, 3, 4):
        world.model_gets(f"MK-{n} ")
    world.waits_on(ids[12], "max_running")
    world.model.script = [subscription_limit(time.time() + 5 * 86400)]
    world.kill_daemon()
    world.model.release("night")
    limited = until(lambda: [one for one in world.client.inbox() if one["kind"] == "limit"])
    assert "A usage limit resets on" in world.cli("usage").stdout
    world.kill_daemon()
    world.cli(*shlex.split(limited[0]["remedy"])[1:])
    waited = world.cli("wait", *ids.values(), "--json", "--timeout", "120")

    receipts = dict(zip(ids, map(json.loads, waited.stdout.splitlines()), strict=True))
    assert waited.returncode == 1
    errors = {n: one["error"]["code"] for n, one in receipts.items() if one["error"]}
    assert errors == {2: "api_error", 7: "dependency_failed"}
    first_read = {}
    for n in ids:
        requests = [one for one in world.model.requests if f"MK-{n}" in one.markers]
        assert all(one.markers == [f"MK-{n}"] for one in requests), "no text came twice"
        assert len({one.session for one in requests}) == (n != 7), "no task ran twice"
        first_read[n] = requests[0] if requests else None
    ended = {
        n: datetime.fromisoformat(one["updated_at"]).timestamp() for n, one in receipts.items()
    }
    for n in follows.keys() - {7}:
        read = first_read[n]
        assert all(read.at > ended[m] and f"\nresult {m}\n" in read.turn for m in follows[n])
    assert first_read[10].at > datetime.fromisoformat(receipts[10]["due_at"]).timestamp()
    for n in ids.keys() - {7}:
        started = first_read[n].at
        assert sum(first_read[m].at <= started < ended[m] for m in ids.keys() - {7}) <= 3
        # The earlier plain tasks have all had a place by then, so at most two are unfinished.
        plain = (m for m in range(1, n) if m not in (*follows, 10))
        assert sum(ended[m] > started for m in plain) <= 2 or n in (*follows, 10)

    assert sorted(world.inbox()) == [
        ("denied", "t9"),
        ("failed", "t2"),
        ("failed", "t7"),
        ("question", "t4"),
        ("unmerged", "t6"),
    ]
    statuses = {one["name"]: one["status"] for one in world.client.threads()}
    assert {name: word for name, word in statuses.items() if word != "done"} == {
        **dict.fromkeys(("t2", "t7"), "failed"),
        **dict.fromkeys(("t4", "t9"), "needs you"),
    }
    cost = sum(one["cost"]["usd"] for one in receipts.values() if one["cost"])
    assert abs(world.json("usage")["total"]["usd"] - cost) < 1e-9
    printed = world.cli("inbox").stdout
    assert "Which hash?" in printed and "echo x >> ran" in printed and "Spent today: $" in printed
    assert "→ threadline merge t6" in printed
    report = world.cli("audit", "report").stdout
    assert "- Messages: 12" in report and report.count("no audit") == 12 and "new.py" in report

    world.client.stop_daemon()
    assert world.cli("inbox", "--count").stdout == "5\n"
    assert not world.client.daemon_status()["running"]
    world.model.prompter = lambda request: TESTS * 2 if "approved it now" in request.turn else ""
    denied = next(one for one in world.client.inbox() if one["kind"] == "denied")
    follow_up = world.cli(*shlex.split(denied["remedy"])[1:]).stdout.split()[-1]
    assert len(world.final(follow_up)["denied"]) == 1, "the approval is for one use"
    assert (world.folder / "ran").read_text() == "x\n"
    assert world.cli("dismiss", ids[2], "t7", "t4", "nothing", "t6", "t9").returncode == 1
    assert world.cli("inbox").stdout.startswith("Nothing needs you.")


def test_count_needs_no_home(world):
    done = world.cli("inbox", "--count", env={"THREADLINE_HOME": str(world.root / "none")})
    assert (done.stdout, (world.root / "none").exists()) == ("0\n", False)


def test_at_is_read_in_the_senders_time_zone_and_warns_without_a_service(world):
    world.agent("command")
    world.client.start_daemon()
    day = (datetime.now(UTC) + timedelta(days=3)).date()
    send = ("send", "bot", "hello", "--at", f"{day} 09:00")
    done = world.cli(*send, env={"TZ": "JST-9"})
    assert f"{day} 09:00 JST" in done.stderr and "threadline daemon install" in done.stderr
    assert world.client.receipt(done.stdout.strip())["due_at"] == f"{day}T00:00:00.000Z"
    assert "scheduled" in world.cli("threads").stdout
    world.add_script("systemctl", "")
    world.cli("daemon", "install")
    assert "daemon install" not in world.cli(*send).stderr
    assert world.cli("send", "bot", "hello", "--at", "9").returncode == 2


def test_commands_take_several_ids_and_go_on_after_a_bad_one(world):
    world.agent("command")
    fails = script({"type": "confirm"}, {"type": "fail", "text": "No"})
    failed = [world.final(world.send(fails, name))["id"] for name in "ab"]
    done = world.cli("retry", failed[0], "m-0000", failed[1], "--wait", "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [one.get("retry_of") for one in lines] == [None, *failed] and done.returncode == 1
    done = world.cli("delete", "a", "nobody", "b")
    assert (done.stdout, done.returncode) == ("Deleted a.\nDeleted b.\n", 1)

    world.default = None
    asking = [world.send(TESTS * 2, name) for name in "cd"]
    for command, *note in (["deny", "Not now"], ["approve"]):
        until(lambda: len(world.client.approvals()) == 2)
        assert world.cli("wait", *asking, "--timeout", "0").returncode == 3
        ids = [one["id"] for one in world.client.approvals()]
        assert world.cli(command, *ids, *note).returncode == 0
    done = world.cli("wait", *asking)
    assert done.returncode == 0 and done.stderr.count("Not now") == 2
    assert (world.folder / "ran").read_text() == "x\nx\n"


def test_a_deferred_message_reaches_a_peer_and_an_a2a_agent_with_the_answer(world, bob):
    pair(world, bob, Relay(world).url)
    bob.agent("command", name="own")
    first = bob.send(script({"wait": f"{bob.root}/go"}, {"type": "answer", "text": "MK-a"}), "a")
    with closing(SdkAgent()) as outside:
        attach = [("notes.txt", b"MK-file")]
        to_peer = bob.client.send("api@alice", "MK-b", thread="b", after=[first], attach=attach)
        to_a2a = bob.client.send(outside.url, "MK-c", thread="c", after=[first])
        (large := bob.root / "large").write_bytes(bytes(5 << 20))
        refused = bob.json("send", "b", "x", "--after", first, "--attach", str(large))
        assert refused["error"]["code"] == "message_too_large"
        assert bob.final(bob.client.send("b", "MK-now")["id"])["reply"] == "seen: MK-now"
        assert bob.final(bob.client.send("c", "MK-now")["id"])["state"] == "answered"
        assert [bob.waiting_code(one["id"]) for one in (to_peer, to_a2a)] == ["after"] * 2
        (bob.root / "go").touch()
        assert bob.final(to_peer["id"])["reply"] == "seen: MK-now MK-a MK-b MK-file"
        assert "MK-a" in bob.final(to_a2a["id"])["reply"]
    assert [row["name"] for row in world.client.usage()["peers"]] == ["bob"]

    world.agent("command", name="private")
    bob.default = "api@alice"
    bob.ask(child("x", agent="private"), "lead")
    assert "not_shared" in world.last.tool_results[-1]


def test_the_board_shows_the_inbox_and_settles_its_items(world, tab):
    project(world)
    world.final(world.send(does("echo x > new.py"), worktree=True))
    world.ask(script({"type": "confirm"}, {"type": "fail", "text": "<b>No</b>"}), "bad")
    world.ask(script({"type": "confirm"}, {"type": "ask", "text": "Which hash?"}), "asks")
    Reviewing(world)
    tab.open(world.client.ui())
    expect(tab(".need .tag")).to_have_text(["unmerged", "failed", "question", "review"])
    expect(tab.page).to_have_title("(4) Threadline")
    tab.shows(".need", "<b>No</b>")
    tab.shows("#tree .state.needs-you", "needs you")
    tab.click("Dismiss", ".need:has(.tag:text('failed'))")
    world.client.cancel_review("demo")
    world.client.merge("demo")
    expect(tab(".need .tag")).to_have_text(["question"])
    tab.shows("#tree .state.merged", "merged")


def test_an_agent_wakes_itself_until_the_hop_limit(world):
    world.configure("[limits]\nhops = 2")
    world.model.prompter = lambda request: call("send", to="demo", text="MK-again", at="0.2s")
    world.ask("Poll")
    assert until(world.inbox) == [("limit", "demo")]
    assert world.last.markers == ["MK-again"] * 2


def test_a_message_that_fell_due_while_the_daemon_was_frozen_or_dead_runs_once(world):
    world.agent("command")
    pid = world.client.start_daemon()["pid"]
    for marker, how in (("MK-frozen", signal.SIGSTOP), ("MK-dead", signal.SIGKILL)):
        message = world.send(marker, at=(due := time.time() + 1))
        os.kill(pid, how)
        until(lambda due=due: time.time() > due)
        if how == signal.SIGSTOP:
            os.kill(pid, signal.SIGCONT)
        world.final(message)
    assert [one.markers for one in world.model.requests] == [
        ["MK-frozen"],
        ["MK-frozen", "MK-dead"],
    ]


def test_a_failed_check_ends_its_follower_and_an_approval_holds_its_place(world):
    world.configure("[checks]\nretries = 0")
    world.agent("headless", max_running=1)
    checked = world.send(f"Go\n{TESTS}", "a", check="false")
    follower, behind = world.send("MK-b", "b", after=[checked]), world.send("MK-c", "c")
    world.waits_on(checked, "approval")
    assert world.waiting_code(behind) == "max_running"
    world.client.approve(world.client.approvals()[0]["id"], always=True)
    assert "failed its check" in world.final(follower)["error"]["message"]
    assert world.inbox() == [("check_failed", "a"), ("failed", "b")]

    # The lead has the only place, and what was always allowed stays with its agent.
    world.client.add_agent("other", world.folder)
    world.ask("Go\n" + child("x", wait=True) + child("x", agent="other", wait=True), "a")
    assert all("is complete" in one for one in world.turns("a")[-1].tool_results[-2:])
    assert [len(kid["always_allowed"]) for kid in children(world, "a")] == [1, 0]


def test_what_waited_is_held_to_the_rights_of_its_time(world):
    world.configure("[approvals]\ntimeout = 0.2")
    world.agent("command", name="helper")
    world.hold("MK-a", "other")
    owners = world.send("MK-owner", "other")
    world.agent("headless")
    world.ask(TESTS + call("send", to="other", text="MK-jump", steer="interrupt", at="0.1s"))
    jumper = world.messages("other", "request")[-1]["id"]
    world.waits_on(jumper, "turn")
    world.ask(call("send", to="other", text="MK-late", after=[jumper]))
    world.client.remove_agent("bot")
    world.agent("headless", access="read")
    world.model.release("gate")
    assert world.final(owners)["reply"] == "seen: MK-a MK-owner"
    late = next(one for one in world.messages("other", "request") if one["text"] == "MK-late")
    assert world.final(late["id"])["error"]["code"] == "not_allowed"
    assert world.json("approve", world.client.inbox()[0]["id"])["error"]["code"] == "not_allowed"
    world.client.add_agent("wide", world.folder)
    world.ask(child("x", agent="wide"))
    assert children(world)[0]["access"] == "read"


def test_the_notify_command_is_told_of_items_and_a_merge_by_hand_settles_one(world):
    project(world)
    log = world.root / "log"
    log.touch()
    world.configure(f"[notify]\ncommand = 'echo $THREADLINE_KIND: $THREADLINE_REMEDY >> {log}'")
    world.ask(script({"type": "confirm"}, {"type": "ask", "text": "Which hash?"}), "asks")
    world.final(world.send(does("echo x > new.py"), worktree=True))
    told = ["question: threadline send asks ANSWER", "unmerged: threadline merge demo"]
    until(lambda: log.read_text().splitlines() == told, "both notices")
    world.git("merge", "-q", world.client.show("demo")["worktree"]["branch"])
    assert world.inbox() == [("question", "asks")]
