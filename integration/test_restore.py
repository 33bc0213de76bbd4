"""Going back to a copy of the database or of the home, as docs/reference/daemon.md says."""

from contextlib import closing

import pytest

from integration.a2a_kit import Holder, SdkAgent, serve
from integration.backups import back_up, back_up_home
from integration.relays import Relay, pair
from integration.sandbox import until


@pytest.mark.parametrize("session", ["warm", "stopped"])
def test_what_was_open_in_the_copy_does_not_run_again(world, session):
    world.agent("headless")
    running, queued = world.hold("MK-a"), world.send("MK-b")
    restore = back_up(world)
    world.model.release("gate")
    world.final(queued)
    if session == "stopped":
        world.client.stop("demo")
    restore()
    first, second = world.final(running), world.final(queued)
    assert (second["state"], second["error"]["code"]) == ("failed", "outcome_unknown")
    if session == "warm":  # Its output is still there.
        assert first["reply"] == "seen: MK-a"
    else:
        assert first["error"]["code"] == "outcome_unknown"
    assert len(world.model.requests) == 2

    message = world.hold("MK-c", gate="later")
    world.kill_daemon()  # The next one doesn't take it for restored again.
    world.model.release("later")
    assert world.final(message)["reply"] == "seen: MK-a MK-b MK-c"


def test_nor_after_a_fresh_start_in_between_nor_if_it_was_held_or_for_an_outside_agent(world):
    serve(world)
    world.agent("command")
    held = Holder(world, hold=True).start("MK-a")["id"]
    with closing(SdkAgent()) as outside:
        went, queued = (
            world.client.send(outside.url, t, thread="out")["id"] for t in ("hold", "b")
        )
        world.reaches(went, "delivered")
        restore = back_up(world)
        outside.gate.set()
        world.final(queued)
        restore(afresh=True)
        restore()
        assert world.final(went)["state"] == "answered"
        assert {world.final(one)["error"]["code"] for one in (held, queued)} == {"outcome_unknown"}
        assert len(outside.told) == 2 and world.client.approvals() == []


# Peers. The first world is always the one that is restored.


def link(world, bob):
    """Each can send to the other's command agent."""
    bob.agent("command", "api")
    bob.client.use_relay(url := Relay(bob).url)
    pair(bob, world, url, access="full")
    world.agent("command", "web")
    world.client.share("alice", ["web"], "full")
    world.default, bob.default = "api@alice", "web@bob"
    assert world.ask("MK-before")["state"] == "answered"


def state_of_link(world):
    return world.client.peers()[0]["state"]


def code_of(receipt):
    assert "restored from an older copy" in receipt["error"]["message"]
    return receipt["state"], receipt["error"]["code"]


def test_a_restored_database_ends_its_links_at_once_and_the_peer_learns_of_it_later(world, bob):
    link(world, bob)
    bob.client.stop_daemon()
    in_the_copy = world.send("MK-a")
    restore = back_up(world)
    bob.client.start_daemon()
    assert [world.ask(text)["state"] for text in ("MK-b", "MK-c")] == ["answered"] * 2
    bob.reaches(theirs := bob.send("[[hold gate]]", "back"), "delivered")
    bob.client.stop_daemon()
    restore()

    refusal = world.json("send", "demo", "MK-d")
    assert refusal["error"] and "This home was restored" in refusal["error"]["message"]
    assert code_of(world.client.receipt(in_the_copy)) == ("failed", "outcome_unknown")
    assert state_of_link(world) == "left"
    assert code_of(bob.final(theirs)) == ("failed", "outcome_unknown")
    assert "The home of bob was restored" in bob.json("send", "back", "x")["error"]["message"]

    pair(bob, world, None, access="full")
    assert world.ask("MK-e")["reply"] == "seen: MK-before MK-a MK-b MK-c MK-e"


def test_a_restore_is_noticed_if_only_a_share_had_changed_since_the_copy(world, bob):
    link(world, bob)
    world.client.stop_daemon()
    restore = back_up(world)
    world.client.unshare("alice", ["web"])
    until(lambda: not bob.client.peers()[0]["addresses"], "the change to arrive")
    bob.client.stop_daemon()
    restore()
    assert [(one["state"], one["shares"]) for one in world.client.peers()] == [("left", {})]


def test_a_home_that_was_restored_whole_posts_nothing_and_its_messages_are_rejected(world, bob):
    link(world, bob)
    restore = back_up_home(world)
    assert [world.ask(text)["state"] for text in ("MK-a", "MK-b")] == ["answered"] * 2
    bob.client.stop_daemon()
    restore()
    sent = [world.send(f"MK-{number}") for number in range(4)]
    assert "may be an older copy" in world.waits_on(sent[0], "peer")["waiting_on"]["message"]
    world.kill_daemon()
    bob.client.start_daemon()
    assert {code_of(world.final(message)) for message in sent} == {("rejected", "revoked")}
    until(lambda: state_of_link(bob) == "left", "the peer to learn of it")
    assert bob.last.markers == ["MK-before", "MK-a", "MK-b"]


def test_a_home_that_has_forgotten_only_an_answer_is_found_out_by_its_peer(world, bob):
    link(world, bob)
    world.reaches(message := world.send("[[hold gate]]"), "delivered")
    restore = back_up_home(world)
    bob.model.release("gate")
    assert world.final(message)["state"] == "answered"
    until(lambda: bob.client.peers()[0]["reachable"], "the answer to be acknowledged")
    restore()
    assert code_of(world.final(message)) == ("failed", "outcome_unknown")
    assert state_of_link(bob) == "left"


def test_a_home_that_was_copied_while_up_to_date_keeps_its_links(world, bob):
    link(world, bob)
    bob.client.stop_daemon()
    sent = [world.send("MK-a")]
    back_up_home(world)()
    sent.append(world.send("MK-b"))
    bob.client.start_daemon()
    assert world.final(sent[1])["reply"] == "seen: MK-before MK-a MK-b"
    assert (state_of_link(world), state_of_link(bob)) == ("active", "active")
