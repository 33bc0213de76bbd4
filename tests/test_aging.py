"""An old thread costs no more than a young one, and the daemon keeps nothing of a past wait."""

import weakref

import pytest

from integration.sandbox import tool
from tests.rows import message
from threadline.core.journal import MessageMoved
from threadline.core.models import Cost


def sqlite_steps(world, action):
    steps, connection = [], world.app._db._db
    connection.set_progress_handler(lambda: steps.append(1), 1)
    action()
    connection.set_progress_handler(None, 1)
    return len(steps)


def add_past(store, thread):
    with store.transaction():
        for number in range(500):
            past = {"id": f"m-{number}", "turn": f"u-{number}", "cost": Cost(usd=0.1)}
            store.messages.copy_history(thread, [message(thread=thread, state="answered", **past)])
            store.journal.record(thread, MessageMoved(kind="delivered"), past["id"], at=1)


@pytest.mark.parametrize("asked", ["threads", "steps", "last steps", "turn"])
def test_the_work_of_a_request_does_not_grow_with_the_threads_past(world, asked):
    def work():
        receipt, journal = world.ask(tool("Read", file_path="notes")), world.app.store.journal
        actions = {
            "threads": world.client.threads,
            "steps": lambda: world.client.steps("demo"),
            "last steps": lambda: journal.last_steps(receipt["thread"], receipt["turn"], 2, 60),
            "turn": lambda: world.ask("MK-a"),
        }
        return sqlite_steps(world, actions[asked])

    young = work()
    add_past(world.app.store, world.client.show("demo")["id"])
    world.advance(1)
    assert work() < young + 1000  # Reading a row takes at least three steps.


def test_a_threads_totals_follow_its_messages_and_remarks(world):
    thread, messages = world.ask("MK-a")["thread"], world.stored.messages
    world.final(later := world.send("MK-b", at=world.loop.unix_time() + 10))
    world.send("MK-c")
    messages.add_remark(thread, "Done.", Cost(usd=0.5, output_tokens=7))
    count, unread, cost = messages.totals(thread)
    assert (count, unread, cost.usd, cost.input_tokens) == (3, 4, 0.53, 300)
    messages.mark_read_until(thread, float("inf"))
    world.db.run("DELETE FROM messages WHERE id = ?", later)
    count, unread, cost = messages.totals(thread)
    assert (count, unread, cost.usd, cost.input_tokens) == (2, 0, 0.52, 200)


def test_a_thread_whose_costs_have_no_price_has_none(world):
    thread = world.client.receipt(world.hold("MK-a"))["thread"]
    world.stored.messages.add_remark(thread, "Done.", Cost(input_tokens=7))
    assert world.stored.messages.totals(thread)[2] == Cost(input_tokens=7)


def test_a_subject_that_nobody_waits_on_any_more_is_forgotten(world):
    waiter = weakref.ref(world.db.next_change("t-never-touched-again"))
    assert waiter() is None
