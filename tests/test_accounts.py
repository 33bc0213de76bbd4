"""A lapsed login or a usage limit makes messages wait, and never fails them."""

import time

from integration.replies import subscription_limit

FIVE_DAYS = 5 * 86400


def test_a_lapsed_login_pauses_the_queue_until_it_is_mended_and_notifies_once(world):
    notices = world.notices()
    world.model.outage = 401
    first = world.send("MK-a")
    assert "threadline continue demo" in world.waits_on(first, "login")["waiting_on"]["message"]
    second = world.send("MK-b")
    world.client.continue_thread("demo")
    assert [request.markers for request in world.model.requests] == [["MK-a"]] * 2
    assert world.waits_on(second, "login")["state"] == "queued"

    world.model.outage = None
    world.client.continue_thread("demo")
    assert world.final(first)["reply"] == "seen: MK-a"
    assert world.final(second)["reply"] == "seen: MK-a MK-b"
    world.advance(60)
    assert [kind for kind, _ in notices()] == ["waiting", "answered", "answered"]


def test_a_paused_thread_tries_the_login_again_by_itself(world):
    world.configure("[turns]\nlogin_retry = 600")
    message = world.send("MK-a [[fail 401 1]]")
    world.advance(599)
    assert world.waiting_code(message) == "login"
    world.advance(2)
    assert world.client.receipt(message)["reply"] == "seen: MK-a"


def test_all_threads_of_an_account_wait_for_its_limit_to_reset_and_notify_once(world):
    notices = world.notices()
    world.agent(name="other", env={"CLAUDE_CODE_OAUTH_TOKEN": "another"})
    world.agent()
    world.model.outage = subscription_limit(resets_at := world.loop.unix_time() + FIVE_DAYS)
    first = world.send("MK-a", "one")
    why = world.waits_on(first, "usage_limit")["waiting_on"]["message"]
    assert time.strftime("%Y-%m-%d %H:%M", time.localtime(resets_at)) in why
    world.kill_daemon()
    second = world.send("MK-b", "two")
    assert world.waits_on(second, "usage_limit")["state"] == "queued"
    assert len(world.model.requests) == 1

    world.client.continue_thread("one")
    assert (len(world.model.requests), world.waiting_code(first)) == (2, "usage_limit")
    world.model.outage = None
    assert world.final(world.client.send("other", "MK-c")["id"])["state"] == "answered"
    assert world.waiting_code(second) == "usage_limit"

    world.client.continue_thread("one")
    assert [world.final(one)["reply"] for one in (first, second)] == ["seen: MK-a", "seen: MK-b"]
    assert max(request.inputs.count("cut short") for request in world.model.requests) == 1
    world.advance(60)
    assert [kind for kind, _ in notices()] == ["waiting", "answered", "answered", "answered"]


def test_a_thread_goes_on_by_itself_at_the_reset(world):
    world.ask("MK-a")
    world.model.script = [subscription_limit(world.loop.unix_time() + 3600)]
    message = world.send("MK-b")
    world.advance(3598)
    assert world.waiting_code(message) == "usage_limit"
    world.advance(3)
    assert world.client.receipt(message)["reply"] == "seen: MK-a MK-b"
    assert len(world.model.requests) == 3
