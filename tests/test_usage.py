"""What `usage` adds up."""

from datetime import datetime

from integration.replies import subscription_limit
from threadline.core.models import Cost


def by_name(rows):
    return {row["name"]: row["usd"] for row in rows}


def test_cost_is_given_by_day_thread_and_agent_and_outlives_its_thread(world):
    world.ask("hello", "loose")
    world.advance(86400)
    midway = world.loop.unix_time()
    world.agent()
    for name in ("a", "a", "b"):
        world.ask("hello", name)
    world.client.delete("b")
    usage = world.client.usage()
    assert (usage["total"]["usd"], usage["total"]["input_tokens"]) == (0.04, 400)
    assert [day["usd"] for day in usage["days"]] == [0.01, 0.03]
    assert usage["days"][1]["id"] == str(datetime.fromtimestamp(midway).date())
    assert by_name(usage["threads"]) == {"a": 0.02, "loose": 0.01, None: 0.01}
    assert by_name(usage["agents"]) == {"bot": 0.03, None: 0.01}
    assert (usage["peers"], usage["total"]["estimated"]) == ([], False)
    assert world.client.usage(since=midway)["total"]["usd"] == 0.03


def test_tokens_with_no_price_are_marked_as_an_estimate(world):
    thread = world.app.store.threads.get(world.ask("hello")["thread"])
    world.app.router.charge(thread, Cost(input_tokens=1_000_000))
    [row] = world.client.usage()["threads"]
    assert (row["usd"], row["estimated"], row["estimated_usd"]) == (5.01, True, 5)


def test_a_usage_limit_is_shown_until_it_resets(world):
    world.model.script = [subscription_limit(resets_at := int(world.loop.unix_time()) + 3600)]
    message = world.send("hello")
    [limit] = world.client.usage()["limits"]
    assert datetime.fromisoformat(limit["resets_at"]).timestamp() == resets_at
    world.final(message)
    assert world.client.usage()["limits"] == []


def test_the_daily_report_covers_threads_with_and_without_an_audit(world):
    world.configure("[audit]\nenabled = true")
    world.ask("hello", "audited")
    world.advance(1)
    audit = world.client.start_audit("audited", "Check")["id"]
    for name, text in (("audited", "more"), ("plain", "hello"), ("plain", "[[fail 404]]")):
        world.ask(text, name)
    report = world.client.audit_report(str(datetime.fromtimestamp(world.loop.unix_time()).date()))
    keys = ("messages", "answered", "unanswered", "audits")
    rows = {one["name"]: (one["cost"]["usd"], *map(one.get, keys)) for one in report["threads"]}
    assert rows == {"audited": (0.02, 2, 2, 0, [audit]), "plain": (0.02, 2, 1, 1, [])}
    assert (report["cost"]["usd"], report["operations"]["messages"]) == (0.04, 3)
