"""Old events are pruned, but none that a follower or a feature still needs."""

from datetime import datetime

import pytest

from tests.rows import add_thread, message
from threadline.core.errors import ThreadlineError
from threadline.core.journal import Archived, MessageMoved, TextWritten
from threadline.core.models import Remote
from threadline.features.a2a.models import Push
from threadline.features.a2a.store import A2AStore
from threadline.features.audit import markdown
from threadline.features.peers.store import LinkStore
from threadline.store import journal

KEEP = 40
BRIEFLY = f"[journal]\nkeep = {KEEP}\n[steps]\nkeep = {KEEP}\n[sessions]\nidle_timeout = 1\n"


@pytest.fixture
def store(world):
    world.configure(BRIEFLY)
    return world.app.store


def kinds(world):
    return world.db.column("SELECT kind FROM events ORDER BY seq")


def test_old_events_go_and_the_conversation_stays_as_it_was(world, store):
    world.ask("MK-a")
    world.advance(KEEP / 2)
    shown, last = world.client.show("demo"), store.journal.count()
    assert "answered" in kinds(world)
    world.advance(KEEP)
    assert (kinds(world), world.client.show("demo")) == ([], shown)
    updates = world.client.stream(shown["messages"][0]["id"])
    assert [update["reply"] for update in updates] == ["seen: MK-a"]
    world.kill_daemon()
    assert world.ask("MK-b")["reply"] == "seen: MK-a MK-b"
    assert world.db.value("SELECT min(seq) FROM events") == last + 1


def test_no_event_goes_before_the_steps_do(world):
    world.configure(f"[journal]\nkeep = {KEEP}")
    world.ask("MK-a")
    world.advance(2 * 3600)
    assert {"delivered", "text"} <= {*kinds(world)}


def test_the_events_of_an_open_message_stay(world, store):
    held = world.hold("MK-a")
    world.advance(2 * KEEP)
    assert kinds(world) == ["queued", "sent", "delivered"]
    world.model.release("gate")
    world.final(held)
    world.advance(2 * KEEP)
    assert kinds(world) == []


def test_pruning_goes_in_batches_and_past_an_event_from_the_future(world, monkeypatch):
    monkeypatch.setattr(journal, "BATCH", 2)
    store, now = world.stored, world.loop.unix_time()
    add_thread(store, "t")
    for at in (now + 999, now + 999, 1, 2, 3, 4, now):
        store.journal.record("t", Archived(), at=at)
    assert [len(kinds(world)) for _ in store.journal.prune(now - 1, [])] == [7, 5, 3]


def test_what_a_named_follower_has_not_read_stays_even_if_it_is_a_step(world, store):
    add_thread(store, "t")
    store.journal.record("t", Archived())
    store.follower("slow").checkpoint(store.journal.end())
    store.journal.record("t", TextWritten(text="x", turn="u"))
    world.kill_daemon()
    store = world.app.store
    world.advance(2 * KEEP)
    assert kinds(world) == ["text"]
    assert [len(batch) for batch in store.follower("slow").batches()] == [1]
    world.advance(KEEP)  # It has read the step, though it had no need of a checkpoint.
    assert kinds(world) == []


def test_an_open_audit_gets_all_that_happened_while_it_was_off_and_an_ended_one_keeps_nothing(
    world,
):
    def audit_is(enabled):
        world.configure(f"{BRIEFLY}[audit]\nenabled = {enabled}")
        world.app.router.reload_config()

    audit_is("true")
    world.ask("MK-a")
    audit = world.client.start_audit("demo", "Check")["id"]
    audit_is("false")
    world.ask("MK-b")
    world.advance(2 * KEEP)
    [warning] = next(one for one in world.app._features if one.tool_prefix == "audit").checks()
    assert "threadline audit end demo" in warning.message
    audit_is("true")
    world.client.end_audit(audit)
    assert "seen: MK-a MK-b" in (world.home / "audit" / audit / "trail.jsonl").read_text()
    audit_is("false")
    world.ask("MK-c")
    world.advance(2 * KEEP)
    assert kinds(world) == []


def test_a_report_says_if_the_journal_of_its_day_has_been_pruned(world):
    world.configure(f"{BRIEFLY}[audit]\nenabled = true")
    world.ask("MK-a")
    day = str(datetime.fromtimestamp(world.loop.unix_time()).date())
    assert "pruned" not in markdown.report(world.client.audit_report(day))
    world.advance(2 * KEEP)
    assert "counted too low" in markdown.report(world.client.audit_report(day))


def test_a_reader_who_would_miss_pruned_events_is_told_so(world, store):
    def first_line(query):
        return next(world.client._transport.lines("GET", f"/v1/events?{query}", None))

    world.ask("MK-a", "quiet")
    world.advance(5)
    cursor = store.journal.count()
    world.ask("MK-b")
    world.advance(2 * KEEP)
    with pytest.raises(ThreadlineError, match="have been deleted"):
        first_line(f"after={cursor}")
    assert first_line(f"after={cursor}&thread=quiet") == {"after": cursor}
    assert first_line("after=0") == {"after": 0}
    assert first_line("") == first_line(f"after={store.journal.count()}")


def test_a_thread_with_a_peer_still_knows_that_it_has_been_delivered_to(world, store):
    add_thread(store, "t", location=Remote(via="relay", peer="p", agent="api"))
    for kind in ("delivered", "answered") * 2:
        store.journal.record("t", MessageMoved(kind=kind))
    world.advance(2 * KEEP)
    assert LinkStore(world.db).any_delivered("t") and kinds(world) == ["delivered"]


def test_the_audit_of_a_deleted_thread_keeps_no_events(world):
    world.configure(f"{BRIEFLY}[audit]\nenabled = true")
    world.ask("MK-a")
    world.client.start_audit("demo", "Check")
    world.configure(BRIEFLY)
    world.client.delete("demo")
    world.kill_daemon()
    world.ask("MK-b", "other")
    world.advance(2 * KEEP)
    assert kinds(world) == []


def test_a_task_keeps_its_end_and_what_a_push_target_has_yet_to_get(world, store):
    tasks = A2AStore(world.db)
    for name in ("ended", "pushing"):
        add_thread(tasks, name)
        tasks.messages.add(first := message(id=name, thread=name))
        tasks.add_task(first, "api", "context")
        for state in ("sent", "delivered", "answered"):
            tasks.messages.move(name, state)
    blank = dict.fromkeys(("id", "url", "token", "scheme", "credentials"), "")
    tasks.save_push(Push(task="pushing", legacy=False, after=tasks.journal.end() - 2, **blank))
    end = tasks.last_event_seq("ended", "ended")
    world.advance(1)
    tasks.journal.record("pushing", MessageMoved(kind="sent"))  # Of a later task.
    world.advance(2 * KEEP)
    assert kinds(world) == ["answered", "delivered", "answered"]
    assert tasks.last_event_seq("ended", "ended") == end
