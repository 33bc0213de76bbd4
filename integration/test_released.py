"""This version beside each released one: as its successor in a home, and as its peer."""

import sys
from contextlib import closing

import pytest

import threadline
from integration import codex
from integration.backups import back_up, back_up_home
from integration.landing_kit import sh
from integration.manual import blocks
from integration.relays import Relay
from integration.release import VERSIONS, Release, ReleasedUser
from integration.sandbox import THREADLINE, tool, until
from integration.test_settings import denying, reading, sent, write
from integration.world import COMMAND_AGENT, World

PROGRAM = ("--harness", "command", "--", sys.executable, COMMAND_AGENT)
AGENTS = {
    "headless": (),
    "inbox": ("--interactive",),
    "paste": ("--interactive", "--access", "edit"),
    "codex": ("--harness", "codex"),
    "command": PROGRAM,
}


@pytest.fixture(scope="module", params=VERSIONS)
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp("release"))


@pytest.fixture
def alice(release):
    """A second home, whose owner hasn't upgraded."""
    with closing(World()) as world:
        yield ReleasedUser(release, world)


def requests_with(world, marker):
    return [request for request in world.model.requests if marker in request.turn]


@pytest.mark.timeout(400)
def test_the_first_new_command_replaces_a_released_daemon_and_its_turns_finish_once(world, release):
    released = ReleasedUser(release, world)
    codex.install(world)
    running, queued, asking = {}, {}, {}
    for kind, options in AGENTS.items():
        released("agent", "add", f"{kind}-bot", ".", *options)
        first = f"MK-{kind}1 [[hold gate]]"
        running[kind] = released("send", f"{kind}-bot", first, "--thread", kind)["id"]
        until(lambda: released.messages(kind)[0]["state"] == "delivered", f"{kind} to start")  # noqa: B023
        world.model_gets(f"MK-{kind}1")
        queued[kind] = released("send", kind, f"MK-{kind}2")["id"]
    command = f"sh -c 'echo x >> {world.user}/ran'"
    escalated = {"sandbox_permissions": "require_escalated", "justification": "To write"}
    calls = {"headless": tool("Bash", command=command), "codex": codex.run(command, **escalated)}
    for kind, call in calls.items():
        text = f"{call}[[say Approved]]"
        asking[kind] = released("send", f"{kind}-bot", text, "--thread", f"{kind}-asks")["id"]
    until(lambda: len(released("approvals")) == len(asking), "the approvals")
    sessions = {thread["name"]: thread["session"] for thread in released("threads")}
    daemon = released("daemon", "status")
    assert daemon["version"] == release.version

    assert world.run(THREADLINE, "threads").returncode == 0
    status = world.client.daemon_status()
    assert (status["pid"], status["version"]) == (daemon["pid"], threadline.__version__)

    for approval in world.client.approvals():
        world.client.approve(approval["id"])
    assert [world.final(message)["reply"] for message in asking.values()] == ["Approved"] * 2
    assert (world.user / "ran").read_text() == "x\nx\n"
    world.model.release("gate")
    for kind in AGENTS:
        first, second, third = (f"MK-{kind}{number}" for number in (1, 2, 3))
        assert world.final(running[kind])["reply"] == f"seen: {first}"
        assert world.final(queued[kind])["reply"] == f"seen: {first} {second}"
        assert [len(requests_with(world, marker)) for marker in (first, second)] == [1, 1]
        world.client.stop(kind)
        last = world.final(world.client.send(kind, third)["id"])
        assert (last["route"], last["reply"]) == ("resume", f"seen: {first} {second} {third}")
        assert (last["session_id"], last["history_rebuilt"]) == (sessions[kind]["id"], False)


def test_a_restricted_session_that_a_release_started_restarts_with_the_users_rules(world, release):
    released = ReleasedUser(release, world)
    codex.install(world)
    write(world.folder / "payroll.csv", "PRIVATE")
    write(world.folder / ".claude/settings.json", denying("./payroll.csv"))
    for kind in ("headless", "codex"):
        released("agent", "add", f"{kind}-bot", ".", "--access", "read", *AGENTS[kind])
        released("send", f"{kind}-bot", "hello", "--thread", kind, "--wait")
    assert world.run(THREADLINE, "threads").returncode == 0
    for kind, text in {"headless": reading("payroll.csv"), "codex": "again"}.items():
        assert world.final(world.client.send(kind, text)["id"])["route"] == "resume"
    assert "PRIVATE" not in sent(world.model)


def test_the_guides_upgrade_leaves_a_backup_that_the_release_can_go_back_to(world, release):
    upgrade, go_back = blocks("docs/guides/upgrading.md")
    released = ReleasedUser(release, world)
    released("agent", "add", "bot", ".", *PROGRAM)
    released("send", "bot", "MK-a", "--thread", "demo", "--wait")
    released("stop", "demo")
    sh(world, upgrade)
    assert world.client.daemon_status()["version"] == threadline.__version__
    world.client.set_title("demo", "After the upgrade")
    world.client.stop_daemon()
    assert released("threads")["error"]["code"] == "database_too_new"

    sh(world, go_back)
    assert released("show", "demo")["title"] == "MK-a"
    assert released("send", "demo", "MK-b", "--wait")["reply"] == "seen: MK-a MK-b"


def link(world, alice, relay, inviter="alice"):
    """Each shares a command agent named bot with the other."""
    world.agent("command")
    alice("agent", "add", "bot", ".", *PROGRAM)
    share = ("--agent", "bot", "--access", "full")
    users = {"alice": alice, "bob": world.json}
    [guest] = users.keys() - {inviter}
    users[inviter]("relay", "use", relay.url)
    code = users[inviter]("invite", guest, *share)["code"]
    assert users[guest]("join", code, "--as", inviter)["state"] == "active"
    users[guest]("peer", "share", inviter, *share)
    until(lambda: users[inviter]("peers")[0]["addresses"], "the share to arrive")
    world.default = "bot@alice"


@pytest.mark.parametrize(("relay_of", "inviter"), [("release", "bob"), ("ours", "alice")])
def test_a_released_peer_and_ours_talk_both_ways_through_either_relay(
    world, alice, release, relay_of, inviter
):
    command = release.command if relay_of == "release" else THREADLINE
    link(world, alice, Relay(world, command=command), inviter)
    for send, target, there in [(world.json, "bot@alice", alice.world), (alice, "bot@bob", world)]:
        edit = tool("Write", file_path="new.txt", content="x\n")
        first = send("send", target, f"MK-a {edit}", "--thread", "talk", "--wait")
        assert (first["reply"], first["changes"]["additions"]) == ("seen: MK-a", 1)
        assert send("send", "talk", "MK-b", "--wait")["reply"] == "seen: MK-a MK-b"
        held = send("send", "talk", "MK-c [[hold gate]]")["id"]
        there.model_gets("MK-c")
        send("cancel", held)
        assert send("wait", held)["state"] == "cancelled"
        until(lambda: send("peers")[0]["reachable"], "a pong")  # noqa: B023
    revoker, other = (alice, world.json) if inviter == "alice" else (world.json, alice)
    revoker("peer", "revoke", revoker("peers")[0]["name"])
    until(lambda: other("peers")[0]["state"] == "left", "the link to end")
    assert alice("daemon", "status")["version"] == release.version


def test_a_released_peer_gets_short_attachments_and_is_not_steered(world, alice):
    link(world, alice, Relay(world))
    first = world.client.send(
        "bot@alice", "[[hold gate]]", thread="demo", attach=[("a.log", b"MK-log")]
    )
    world.reaches(first["id"], "delivered")
    world.waits_on(correction := world.client.send("demo", "MK-fix", now=True)["id"], "no_steering")
    alice.world.model.release("gate")
    assert world.final(correction)["reply"] == "seen: MK-log MK-fix"
    assert world.json("send", "demo", "Hi", "-a", "-", input=b"\0")["error"]["code"] == "no_files"


@pytest.mark.parametrize("copy", [back_up, back_up_home])
def test_a_released_peer_learns_that_our_home_was_restored(world, alice, copy):
    link(world, alice, Relay(world))
    restore = copy(world)
    assert [world.ask(text)["state"] for text in ("MK-a", "MK-b")] == ["answered"] * 2
    theirs = alice("send", "bot@bob", "[[hold gate]]", "--thread", "back")["id"]
    until(lambda: alice.messages("back")[0]["state"] == "delivered")
    alice("daemon", "stop")
    restore()
    assert alice("wait", theirs, "--timeout", "60")["error"]["code"] == "outcome_unknown"
    assert (alice("peers")[0]["state"], world.client.peers()[0]["state"]) == ("left", "left")


def test_we_notice_that_a_released_peer_was_restored_and_tell_it(world, alice):
    link(world, alice, Relay(world))
    restore = back_up(alice.world, lambda action: alice("daemon", action))
    for text in ("MK-a", "MK-b"):
        assert alice("send", "bot@bob", text, "--thread", "talk", "--wait")["state"] == "answered"
    until(lambda: world.client.peers()[0]["reachable"], "the answers to be acknowledged")
    world.client.stop_daemon()
    restore()
    messages = [alice("send", "bot@bob", f"MK-{n}", "--thread", "talk")["id"] for n in range(4)]
    world.client.start_daemon()
    endings = {alice("wait", message, "--timeout", "60")["error"]["code"] for message in messages}
    assert endings == {"outcome_unknown"}
    assert world.client.peers()[0]["state"] == "left"
