"""A thread's queue: its order, and what cancel, stop and retry do to it."""

import re

import pytest

from threadline.client import ThreadlineError


def test_the_envelope_is_two_lines_that_name_sender_thread_and_message(world):
    world.ask("first")
    message = world.ask("second")["id"]
    opening = rf'<(threadline-\w+) from="owner" thread="demo" message="{message}">'
    assert re.fullmatch(rf"{opening}\nsecond\n</\1>", world.last.turn)


def test_a_message_that_comes_as_a_turn_ends_goes_behind_one_that_waited(world):
    world.hold("MK-first")
    assert world.waiting_code(world.send("MK-a")) == "turn"
    world.model.release("gate")
    world.ask("MK-b")
    assert world.last.markers == ["MK-first", "MK-a", "MK-b"]


def test_a_send_that_is_repeated_with_its_id_is_one_message(world):
    folder = str(world.folder)
    first = world.client.send(folder, "MK-a", id="build-7")
    world.kill_daemon()
    again = world.final(world.client.send(folder, "MK-a", id="build-7")["id"])
    assert (again["id"], again["reply"]) == (first["id"], "seen: MK-a")
    assert len(world.client.threads()) == len(world.model.requests) == 1
    with pytest.raises(ThreadlineError) as refused:
        world.client.send(folder, "MK-b", id="build-7")
    assert refused.value.code == "id_conflict"
    assert world.client.send(first["thread"], "MK-a")["id"] != first["id"]


def test_cancel_takes_a_queued_message_out(world):
    world.hold("MK-a")
    assert world.client.cancel(world.send("MK-b"))["state"] == "cancelled"
    world.model.release("gate")
    assert world.ask("MK-c")["reply"] == "seen: MK-a MK-c"


def test_cancelling_one_message_of_a_turn_lets_the_others_go_on(world):
    world.hold("MK-first")
    doomed, kept = world.send("MK-a"), world.send("MK-b [[hold second]]")
    world.model.release("gate")
    world.reaches(kept, "delivered")
    assert world.client.cancel(doomed)["state"] == "cancelled"
    world.model.release("second")
    assert world.final(kept)["state"] == "answered"
    assert world.last.markers.count("MK-b") == 1


def test_cancel_ends_a_back_off_and_the_model_is_told_to_leave_that_message(world):
    world.model.outage = 401
    message = world.send("hello")
    world.waits_on(message, "login")
    assert world.client.cancel(message)["state"] == "cancelled"
    assert world.client.show("demo")["activity"] in ("idle", "stopped")
    world.model.outage = None
    world.ask("next")
    assert f"not to be done unless asked again: {message}" in world.last.turn
    world.ask("and the next")
    assert message not in world.last.turn


def test_stop_cancels_the_running_turn_and_keeps_the_queue(world):
    running, queued = world.hold("MK-a"), world.send("MK-b")
    pid = world.session()["pid"]
    world.client.stop("demo")
    assert not world.is_running(pid)
    assert world.client.receipt(running)["error"]["code"] == "stopped"
    world.model.release("gate")
    assert world.final(queued)["state"] == "answered"


def test_idle_threads_are_archived_unless_named_or_pinned_and_a_message_reopens_them(world):
    world.configure("[threads]\narchive_after = '2h'")
    plain, pinned = (world.ask("hello", thread=None)["thread"] for _ in range(2))
    world.ask("hello", "named")
    world.client.pin(pinned)
    world.advance(1.5 * 3600)
    assert len(world.client.threads()) == 3
    world.advance(2 * 3600)
    assert world.client.show(plain)["state"] == "archived"
    assert len(world.client.threads()) == 2
    world.client.unpin(pinned)
    world.until(lambda: world.client.show(pinned)["state"] == "archived")
    assert world.final(world.client.send(plain, "back")["id"])["route"] == "resume"
    assert {thread["name"] or thread["id"] for thread in world.client.threads()} == {plain, "named"}
