"""Push notifications, and the guard on where they go. Every target is the test's own."""

from contextlib import ExitStack

import pytest

from integration.a2a_kit import Holder, Target, message, serve, story
from integration.sandbox import until
from integration.world import script

ALLOWED = 'push_networks = ["127.0.0.1"]\n'
WAIT = script({"wait": "../go"}, {"type": "answer", "text": "done"})
WHOLE = ["WORKING", "answer: done", "COMPLETED"]
LOGIN = {"token": "t0", "authentication": {"scheme": "Bearer", "credentials": "s3cret"}}
CREATE = "CreateTaskPushNotificationConfig"


@pytest.fixture
def ci(world):
    world.agent("command")
    serve(world, ALLOWED)
    return Holder(world)


@pytest.fixture
def targets():
    with ExitStack() as stack:
        yield lambda *host: stack.enter_context(Target(*host))


def whole_story(target):
    until(lambda: "COMPLETED" in story(target.taken), "the last push")
    return story(target.taken)


def given_up(world, times):
    until(lambda: (world.home / "daemon.log").read_text().count("gave up a push") >= times)


def test_updates_are_pushed_in_order_with_their_credentials(world, ci, targets):
    (world.root / "go").touch()
    ci.start(WAIT, push={"url": (target := targets()).url, **LOGIN})
    assert whole_story(target) == WHOLE
    headers = target.requests[0].headers
    assert (headers["Authorization"], headers["X-A2A-Notification-Token"]) == (
        "Bearer s3cret",
        "t0",
    )


def test_configurations_are_made_read_and_deleted(world, ci, targets):
    task, kept, dropped = ci.start(WAIT)["id"], targets(), targets()
    path = f"/tasks/{task}/pushNotificationConfigs"
    first, second = (ci.http("POST", path, json={"url": one.url}).json() for one in (kept, dropped))
    assert ci.http("GET", f"{path}/{first['id']}").json() == first
    for _ in range(2):
        assert ci.http("DELETE", f"{path}/{second['id']}").status_code == 200
    assert ci.http("GET", path).json()["configs"] == [first]
    (world.root / "go").touch()
    assert (whole_story(kept), dropped.requests) == (WHOLE, [])
    for n in range(9):  # One that comes late is told of the end.
        ci.call(CREATE, taskId=task, id=str(n), url=dropped.url)
    assert whole_story(dropped)[0] == "answer: done"
    assert "at most 10" in ci.refusal(CREATE, taskId=task, id="x", url=dropped.url).message


def test_a_pending_push_outlives_an_outage_and_a_kill(world, ci, targets):
    (target := targets()).reply = lambda request: (503,)
    (world.root / "go").touch()
    ci.reaches(ci.start(WAIT, push={"url": target.url}), "COMPLETED")
    until(lambda: len(target.requests) > 1, "a second try")
    world.kill_daemon()
    target.reply = lambda request: (200,)
    world.client.start_daemon()
    assert whole_story(target) == WHOLE


def test_a_0_3_client_is_pushed_the_task(world, ci, targets):
    task, target = ci.start(WAIT)["id"], targets()
    del ci.headers["A2A-Version"]
    config = {
        "id": "a",
        "url": target.url,
        "authentication": {"schemes": ["Bearer"], "credentials": "x"},
    }
    made = ci.call("tasks/pushNotificationConfig/set", taskId=task, pushNotificationConfig=config)
    assert (
        [made]
        == ci.call("tasks/pushNotificationConfig/list", id=task)
        == [{"taskId": task, "pushNotificationConfig": config}]
    )
    (world.root / "go").touch()
    until(lambda: target.taken and target.taken[-1]["status"]["state"] == "completed")
    assert (
        ci.call("tasks/pushNotificationConfig/delete", id=task, pushNotificationConfigId="a")
        is None
    )


def test_a_private_target_is_refused_in_any_spelling(world, ci, targets):
    serve(world)
    port = (target := targets()).port
    hosts = ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "0.0.0.0", "[::ffff:127.0.0.1]"]
    for url in [*(f"http://{host}:{port}/" for host in hosts), "file:///x", "http://", "http://["]:
        options = {"taskPushNotificationConfig": {"url": url}}
        refused = ci.refusal("SendMessage", message=message("x"), configuration=options)
        assert "a2a.push_networks" in refused.message
    assert (world.client.threads(), target.requests) == ([], [])


def test_a_header_cannot_be_smuggled_in(ci, targets):
    task = ci.start(WAIT)["id"]
    assert ci.refusal(CREATE, taskId=task, url=targets().url, token="a\r\nX: y").code == -32602


def test_the_address_is_checked_again_at_each_connection(world, ci, targets):
    """As when a name leads somewhere else by then."""
    ci.start(WAIT, push={"url": f"http://localhost:{(target := targets()).port}/"})
    serve(world, 'push_for = "0.1s"')
    (world.root / "go").touch()
    given_up(world, 3)
    assert target.requests == []


def test_a_redirect_is_checked_too_and_carries_no_secret_elsewhere(world, ci, targets):
    serve(world, ALLOWED + 'push_for = "0.1s"')
    front, public, private = targets(), targets(), targets("127.0.0.2")
    front.reply = lambda request: (307, {"Location": request.path[1:]})
    (world.root / "go").touch()
    for onward in (private, public):
        ci.start(WAIT, push={"url": f"{front.url}/{onward.url}", **LOGIN})
    assert whole_story(public) == WHOLE
    assert not {"Authorization", "X-A2A-Notification-Token"} & set(public.requests[0].headers)
    given_up(world, 3)
    assert private.requests == []


def test_a_revoked_client_is_pushed_nothing_more(world, ci, targets):
    gone, kept = targets(), targets()
    task = ci.start(WAIT, push={"url": gone.url})
    Holder(world, "other").start(WAIT, push={"url": kept.url})
    world.client.revoke_peer("ci")
    world.final(task["id"])
    (world.root / "go").touch()
    assert (whole_story(kept), gone.requests) == (WHOLE, [])
