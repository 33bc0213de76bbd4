"""Two homes and a relay: invitations, conversations and trust."""

import pytest

from integration.relays import Relay, pair
from integration.sandbox import call, tool, until


@pytest.fixture
def relay(world):
    return Relay(world)


def code_of(receipt):
    return receipt["state"], receipt["error"] and receipt["error"]["code"]


def write(world, name):
    return tool("Write", file_path=str(world.folder / name), content="x\n")


def test_the_five_commands_give_a_conversation_over_all_three_routes(world, bob, relay):
    world.cli("agent", "add", "api", ".")
    assert world.cli("relay", "use", relay.url).returncode == 0
    code = world.cli("invite", "bob", "--agent", "api", "--access", "read").stdout
    wrapped = f"{code[:60]}\r\n {code[60:]}".upper()
    assert "api@alice (read)" in bob.cli("join", wrapped, "--as", "Alice").stdout
    receipts = [bob.json("send", "API@alice", "MK-a", "--thread", "talk", "--wait")]
    receipts.append(bob.json("send", "talk", "MK-b", "--wait"))
    (theirs,) = world.client.threads()
    world.client.stop(theirs["id"])
    receipts.append(bob.json("send", "api@alice", "MK-c", "--thread", "talk", "--wait"))
    assert [receipt["route"] for receipt in receipts] == ["spawn", "inject", "resume"]
    assert receipts[-1]["reply"] == "seen: MK-a MK-b MK-c" and bob.model.requests == []
    assert 'from="peer bob"' in world.last.turn
    assert (theirs["name"], theirs["peer"], theirs["access"]) == (None, "bob", "read")
    assert "MK-c" in bob.cli("show", "talk").stdout and "api for bob" in world.cli("threads").stdout

    (seen,) = bob.json("peers")
    assert (seen["reachable"], seen["fingerprint"]) == (True, world.client.relay()["fingerprint"])
    world.client.stop_daemon()
    assert "unreachable" in bob.cli("peers").stdout


def test_a_code_works_once_and_expires(world, guests, relay):
    bob, eve = guests(), guests()
    world.client.add_agent("api", world.folder)
    assert world.json("invite", "bob")["error"]["code"] == "no_relay"
    assert world.json("relay", "use", "http://127.0.0.1:1")["error"]["code"] == "relay_failed"
    world.client.use_relay(relay.url)
    code, late = (
        world.client.invite(n, ["api"], expires=s)["code"] for n, s in [("bob", 99), ("x", 0.001)]
    )
    assert world.json("join", code, "--as", "me")["error"]["code"] == "bad_code"
    assert eve.json("join", code[:-3], "--as", "alice")["error"]["code"] == "bad_code"
    bob.client.join(code, "alice")
    world.client.invite("another")  # Returns once the relay has the new list of senders.
    for guest, used in [(eve, code), (bob, code), (eve, late)]:
        assert guest.json("join", used, "--as", "again")["error"]["code"] == "code_spent"
    assert eve.json("send", "api@alice", "x")["error"]["code"] == "unknown_peer"


def test_each_has_a_relay_of_their_own_may_move_and_may_share_back(world, bob, relay):
    second = Relay(bob)
    bob.client.use_relay(second.url)
    pair(world, bob, relay.url)
    bob.client.add_agent("web", bob.folder)
    bob.cli("peer", "share", "alice", "--agent", "web")
    assert world.json("send", "web@bob", "MK-a", "--wait")["reply"] == "seen: MK-a"
    world.client.use_relay(second.url)
    relay.kill()
    assert bob.ask("MK-b")["reply"] == "seen: MK-b"


def test_a_peer_reaches_only_what_is_shared_and_threads_belong_to_their_key(world, guests, relay):
    bob, carol = guests(), guests()
    pair(world, bob, relay.url)
    pair(world, carol, relay.url, "carol")
    world.client.add_agent("secret", world.folder)
    world.ask("MK-owner")
    assert [guest.ask(f"MK-{n}")["reply"] for n, guest in enumerate([bob, carol])] == [
        "seen: MK-0",
        "seen: MK-1",
    ]
    bobs = next(thread["id"] for thread in world.client.threads() if thread["peer"] == "bob")
    targets = ["secret", "demo", "nothing"]
    refusals = [carol.json("send", f"{target}@alice", "x", "--wait") for target in targets]
    assert {(*code_of(r), r["error"]["message"]) for r in refusals} == {
        ("rejected", "not_shared", "From alice: That isn't shared with you. You can reach: api.")
    }
    carol.ask(
        "".join(call("send", to=to, text="x") for to in [*targets, bobs]) + call("list_agents")
    )
    *refused, listed = world.last.tool_results
    assert len(set(refused)) == 1 and "not_shared" in refused[0]
    assert "api" in listed and "secret" not in listed and "demo" not in listed
    assert len(world.client.threads()) == 3


def test_a_read_peer_cannot_write_run_or_read_outside_by_any_way(world, bob, relay):
    pair(world, bob, relay.url)
    bob.client.add_agent("web", bob.folder)
    bob.client.share("alice", ["web"], "full")
    world.claude_settings(permissions={"allow": ["Bash", "Write", "Read(//**)"]})
    world.client.add_agent("strong", world.root)
    world.ask("the owner's own thread")
    (outside := world.root / "outside").write_text("PRIVATE")
    (world.folder / "link").symlink_to(outside)
    tries = write(world, "wrote") + tool("Bash", command=f"touch {world.folder}/ran")
    tries += "".join(tool("Read", file_path=str(path)) for path in (outside, world.folder / "link"))
    tries += tool("Grep", pattern="PRIV", path=str(world.root), output_mode="content")
    tries += f" @{outside} @link "
    others = ["strong", "demo", str(world.root), "web@bob", "api"]
    indirect = [call("send", to=to, text=f"Go\n{tries}", wait=True) for to in others]
    indirect.append(call("start_child", task=f"Go\n{tries}", wait=True))
    assert bob.ask(f"Go\n{tries}{''.join(indirect)}")["state"] == "answered"
    assert ["not_shared" in result for result in world.last.tool_results[5:]] == [1, 1, 1, 1, 0, 0]
    assert sum(len(request.tool_results) >= 5 for request in world.model.requests) >= 3
    assert not any("PRIVATE" in str(request.body) for request in world.model.requests)
    assert [path.name for path in world.folder.iterdir()] == ["link"] and bob.model.requests == []


def test_summaries_come_back_and_less_access_holds_at_once_on_a_warm_session(world, bob, relay):
    pair(world, bob, relay.url, access="edit")
    assert bob.ask(write(world, "first"))["changes"]["additions"] == 1
    assert "+x\n" in bob.cli("diff", "demo", "--patch").stdout
    world.cli("peer", "share", "bob", "--agent", "api", "--access", "read")
    assert bob.ask(write(world, "second"))["route"] == "resume"
    assert not (world.folder / "second").exists()
    until(lambda: bob.client.peers()[0]["addresses"] == {"api@alice": "read"})


def test_a_patch_goes_only_to_a_peer_that_may_edit(world, bob, relay):
    pair(world, bob, relay.url, access="full")
    world.claude_settings(permissions={"allow": ["Bash"]})
    message = bob.send(tool("Bash", command="echo x > new; until false; do sleep 1; done"))
    until((world.folder / "new").exists)
    world.client.share("bob", ["api"], "read")
    assert bob.final(message)["changes"]["total_files"] == 1
    assert bob.client.patch("demo")[0] == b""


def test_hold_makes_each_message_wait_for_the_owner(world, bob, relay):
    pair(world, bob, relay.url, hold=True)
    sent = [bob.send(f"MK-{n}") for n in range(3)]
    bob.reaches(sent[-1], "held")
    assert "MK-0" in world.cli("approvals").stdout and not list(world.home.glob("run/*"))
    first, second, _ = world.client.approvals()
    assert bob.client.cancel(sent[2])["state"] == "cancelled"
    world.client.deny(first["id"], "No")
    world.client.approve(second["id"])
    assert code_of(bob.final(sent[0])) == ("rejected", "owner_denied")
    assert bob.final(sent[1])["reply"] == "seen: MK-1" and world.client.approvals() == []


def test_rate_and_cost_limits_refuse_before_anything_is_spent(world, bob, relay):
    pair(world, bob, relay.url, day_usd=0.0001)
    assert [code_of(bob.ask(text)) for text in "ab"] == [
        ("answered", None),
        ("rejected", "cost_limit"),
    ]
    world.cli("peer", "share", "bob", "--day-usd", "5", "--rate", "1")
    until(lambda: code_of(bob.ask("c")) == ("rejected", "rate_limit"))  # The hour may have turned.
    assert len(world.model.requests) <= 2


def test_cancel_and_waits_cross_the_relay_and_errors_keep_their_secrets(world, bob, relay):
    pair(world, bob, relay.url, access="full")
    asking = bob.send(tool("Bash", command="sh -c 'touch ran'"))
    until(lambda: "to allow a tool" in str(bob.client.receipt(asking)["waiting_on"]))
    assert bob.client.cancel(asking)["state"] == "cancelled" and world.client.approvals() == []
    failed = bob.ask("[[fail 400]]")
    assert code_of(failed) == ("failed", "api_error") and "scripted" not in str(failed)
    world.client.delete(world.client.threads()[0]["id"])
    assert code_of(bob.ask("Remember?")) == ("rejected", "thread_gone")


def test_an_agent_asks_a_peer_at_its_own_access_and_the_answer_wakes_it(world, bob, relay):
    pair(world, bob, relay.url, access="edit")
    bob.agent("headless", access="read")
    bob.ask(
        call("send", to="api@alice", text=write(world, "new") + "[[hold gate]][[say MK-answer]]")
    )
    bob.client.stop("demo")
    world.model.release("gate")
    assert 'from="outside agent api@alice"' in bob.model_gets(">\nMK-answer\n<").turn
    assert not (world.folder / "new").exists()


def test_unshare_and_revoke_hold_at_once(world, bob, relay):
    pair(world, bob, relay.url)
    bob.reaches(running := bob.send("[[hold gate]]"), "delivered")
    world.cli("peer", "unshare", "bob", "--agent", "api")
    assert code_of(bob.final(running)) == ("cancelled", "unshared")
    assert code_of(bob.ask("again")) == ("rejected", "not_shared")
    world.client.share("bob", ["api"])
    bob.reaches(running := bob.send("[[hold gate]]"), "delivered")
    world.cli("peer", "revoke", "bob")
    assert bob.final(running)["state"] in ("failed", "cancelled")
    until(lambda: bob.client.peers()[0]["state"] == "left")
    assert bob.json("send", "api@alice", "x")["error"]["code"] == "revoked"
    until(lambda: not world.client.threads()[0]["session"]["alive"])
    pair(world, bob, relay.url)
    assert bob.ask("[[say back]]", "new")["reply"] == "back"


def test_removing_an_agent_unshares_it(world, bob, relay):
    pair(world, bob, relay.url)
    world.client.remove_agent("api")
    world.client.add_agent("api", world.root)
    assert code_of(bob.ask("x")) == ("rejected", "not_shared")


def test_a_lost_key_is_named_and_has_a_way_out(world, bob, relay):
    pair(world, bob, relay.url)
    bob.ask("MK-old")
    bob.client.stop_daemon()
    (bob.home / "identity.key").unlink()
    assert "threadline peer reset" in bob.cli("send", "demo", "x").stderr
    assert bob.cli("peer", "reset", "--yes").returncode == 0
    world.client.revoke_peer("bob")
    pair(world, bob, relay.url)
    assert bob.ask("MK-new", "new")["reply"] == "seen: MK-new"
    assert bob.json("send", "demo", "x", "--wait")["error"]["code"] == "thread_gone"


def test_a_revoke_gets_through_an_outage_and_ends_a_held_message(world, bob, relay):
    pair(world, bob, relay.url, hold=True)
    bob.reaches(held := bob.send("x"), "held")
    relay.kill()
    world.client.share("bob", ["api"], "edit")
    world.client.revoke_peer("bob")
    relay.start()
    assert bob.final(held)["state"] == "failed"
    assert bob.client.peers()[0]["state"] == "left" and world.client.approvals() == []


def test_both_can_leave_a_dead_relay_for_a_new_one_with_a_small_quota(world, bob, relay):
    pair(world, bob, relay.url)
    relay.kill()
    sent = [bob.send(f"MK-{n}") for n in range(12)]
    second = Relay(bob, "--letters", "8")
    for home in (world, bob):
        home.client.use_relay(second.url)
    assert bob.final(sent[-1])["reply"].count("MK-") == 12


def test_a_home_that_was_restored_from_a_backup_ends_the_link_and_loses_nothing_silently(
    world, bob, relay
):
    pair(world, bob, relay.url)
    bob.client.stop_daemon()
    backup = (bob.home / "threadline.db").read_bytes()
    for text in "abc":
        bob.ask(text)
    bob.client.stop_daemon()
    (bob.home / "threadline.db").write_bytes(backup)
    until(lambda: bob.client.peers()[0]["state"] == "left")
