"""The page of `threadline ui`, in real Chromium, and who may see it."""

import json
import socket

from playwright.sync_api import expect

from integration.browser import HOSTILE
from integration.relays import Relay, pair
from integration.reviewing import fetch, runs
from integration.sandbox import THREADLINE, tool, until
from integration.world import script


def at_thread(world, tab, name="demo"):
    tab.open(f"{world.client.ui()}threads/{name}")


def send(tab, text):
    tab.type("Message", text)
    tab.click("Send")


def test_ui_prints_a_url_whose_page_follows_what_happens(world, tab):
    done = world.cli("ui", "--no-open")
    assert world.json("ui", "--no-open") == {"url": done.stdout.strip()}
    tab.open(done.stdout.strip())
    tab.shows("#tree", "There are no threads")
    world.ask("Fix login " + runs(world, "echo x > a.txt") + "[[say **Done**]]")
    child = world.client.branch("demo", "Check it", name="check")
    world.final(child["id"])
    expect(tab("#tree .row.depth-0")).to_contain_text("+1")
    expect(tab("#tree .row.depth-1")).to_contain_text("$")
    tab("#tree .row", "Fix login").click()
    tab.shows(".receipt", "answered · spawn")
    tab.shows(".reply strong", "Done")
    tab.shows("#changes", "a.txt")
    tab.shows("#children", "Check it")
    send(tab, "MK-b")
    tab.shows(".receipt", "answered · inject")
    tab.shows(".reply", "seen: MK-b")
    until(lambda: world.client.show("demo")["unread"] == 0, "the page to mark it read")
    tab("#search").fill("mk-b")
    expect(tab("#tree .row")).to_have_count(1)
    tab.click("Review")
    tab.shows(".file", "a.txt")


def test_approvals_come_first_and_are_answered_in_the_page(world, tab):
    tab.open(world.client.ui())
    message = world.send(
        "".join(tool("Bash", command=f"sh -c 'echo x >> {name}'") for name in ("one", "two"))
    )
    tab.shows("#needs", ">> one")
    expect(tab.page).to_have_title("(1) Threadline")
    tab.click("Approve")
    tab.shows("#needs", ">> two")
    tab.page.get_by_label("A note with a denial").fill("Not that one")
    tab.click("Deny")
    assert len(world.final(message)["denied"]) == 1
    assert "Not that one" in world.last.tool_results[-1]
    assert [path.name for path in world.folder.iterdir()] == ["one"]
    tab.lacks("#needs")


def test_a_request_that_slides_under_the_pointer_takes_no_click_at_once(world, tab):
    for name in ("one", "two"):
        world.waits_on(world.send(tool("Bash", command=f"sh -c 'touch {name}'"), name), "approval")
    tab.page.clock.install(time=0)
    tab.open(world.client.ui())
    tab.page.clock.pause_at(10**6)
    world.client.deny(world.client.approvals()[0]["id"])

    def settled():
        tab.page.clock.run_for(10)
        return tab(".need").count() == 1

    until(settled)
    assert tab("button.primary").is_disabled()
    tab.page.clock.resume()
    tab.click("Approve")
    until((world.folder / "two").exists)


def test_a_long_thread_shows_its_end_and_what_the_agent_is_doing(world, tab):
    world.agent("command")
    for _ in range(3):
        world.send("hello")
    reading, nothing = ({"type": "progress", "text": text} for text in ("Reading", ""))
    steps = {"type": "confirm"}, reading, {"wait": str(go := world.root / "go")}, nothing
    world.reaches(world.send(script(*steps)), "delivered")
    tab.open(f"{world.client.ui()}threads/demo?messages=2")
    tab.shows(".doing", "Reading")
    go.touch()
    tab.shows(".doing", "Thinking")
    until(lambda: world.client.show("demo")["unread"] == 0, "the earlier ones to be read too")
    tab.click("Show earlier messages (2)")
    expect(tab(".exchange")).to_have_count(4)


def test_a_peers_held_message_is_approved_here_and_answered_there(world, bob, tab):
    pair(world, bob, Relay(world).url, hold=True)
    bob.client.send("api@alice", "MK-a", thread="ask")
    tab.open(world.client.ui())
    tab.shows(".need", "has a held message")
    tab(".need a").click()
    tab.shows(".exchange", "peer bob")
    tab.click("Approve")
    tab.shows(".reply", "seen: MK-a")
    tab.open(f"{bob.client.ui()}threads/ask")
    tab.shows(".reply", "seen: MK-a")


def test_a_limit_and_a_stuck_thread_are_shown_with_the_way_on(world, tab):
    world.configure("[limits]\ntree_usd = 0.0001")
    world.ask("MK-a")
    paused = world.send("MK-b")
    world.send("MK-c [[fail 401]]", "locked")
    tab.open(world.client.ui())
    tab.shows(".need:has(.tag:text('stuck'))", "Log in again")
    tab.click("Continue", ".need:has(.tag:text('limit'))")
    assert world.final(paused)["state"] == "answered"


def test_a_message_is_cancelled_and_retried_once(world, tab):
    world.agent("command")
    world.hold("MK-a")
    at_thread(world, tab)
    tab.click("Cancel")
    tab.shows(".receipt", "cancelled")
    world.model.release("gate")
    tab.page.get_by_role("button", name="Retry").dblclick()
    tab.shows(".receipt", "answered")
    tab.lacks("button", "Retry")
    assert world.client.show("demo")["message_count"] == 2


def test_it_recovers_after_a_restart_and_what_was_typed_is_sent_once(world, tab):
    world.agent("command")
    world.ask("MK-a")
    at_thread(world, tab)
    world.kill_daemon()
    tab.shows("#offline", "threadline daemon start")
    send(tab, "MK-typed")
    tab.shows("#problem", "isn't answering")
    world.ask("MK-b")
    tab.shows(".reply", "seen: MK-a MK-b")
    tab.lacks("#offline")
    tab.problems.clear()
    tab.page.reload()

    def lose_the_answer(route):
        route.fetch()
        route.abort("aborted")

    tab.page.route("**/v1/messages", lose_the_answer, times=1)
    tab.click("Send")
    tab.shows("#problem")
    tab.click("Send")
    expect(tab.page.get_by_label("Message")).to_have_value("")
    texts = [message["text"] for message in world.client.show("demo")["messages"]]
    assert texts == ["MK-a", "MK-b", "MK-typed"]


def test_hostile_messages_titles_and_requests_stay_text(world, tab):
    world.ask(f'{HOSTILE}\n[[say {HOSTILE}\n\n|a|\n|-:|\n|b|\n\n```"><b>\nx\n```]]')
    world.waits_on(world.send(tool("Bash", command=f"sh -c x\u202e # {HOSTILE}")), "approval")
    at_thread(world, tab)
    tab.shows(".reply", "<script>alert(1)</script>")
    tab.shows("h1", "</textarea></pre><script>")
    tab.shows(".need pre", "x\\u202e # </textarea>")
    tab("#search").fill(HOSTILE)
    tab.page.reload()
    expect(tab("#search")).to_have_value(HOSTILE)
    tab.is_inert()


def test_only_the_token_from_this_host_and_origin_opens_it(world):
    world.agent("command")
    url = world.client.ui()
    origin, token = url[: url.index("/ui/")], url.split("/")[4]
    status, _, headers = fetch(url)
    assert (status, "default-src 'none'" in headers["Content-Security-Policy"]) == (200, True)
    assert "unsafe" not in headers["Content-Security-Policy"] and "Set-Cookie" not in headers
    assert fetch(url, Host="localhost:9000")[0] == 200, "as through ssh -L"
    message = {"target": "bot", "text": "hello"}
    for page, body in (
        ("", None),
        ("live", None),
        ("static/base.css", None),
        ("v1/messages", message),
    ):
        assert fetch(url.replace(token, token[:-1] + "%C3%A9") + page, body)[0] == 403
        assert fetch(url + page, body, Host="127.0.0.1.example.com")[0] == 403
        for other in ("http://127.0.0.1:1", "https://example.com", "null"):
            assert fetch(url + page, body, Origin=other)[0] == 403
    assert world.client.threads() == []
    assert fetch(f"{url}v1/messages", message, Origin=origin)[0] == 200
    assert fetch(f"{url}v1/daemon/stop", {})[0] == fetch(f"{url}static/..%2Fauth.py")[0] == 403
    assert token not in (world.home / "daemon.log").read_text()


def test_a_new_token_or_a_new_port_shuts_out_the_old_url(world, tab):
    tab.open(first := world.client.ui())
    second = world.json("ui", "--no-open", "--new-token")["url"]
    tab.shows("#offline", "Get one with: threadline ui")
    tab.open("about:blank")
    tab.problems.clear()
    assert (fetch(first)[0], fetch(second)[0]) == (403, 200)
    world.client.stop_daemon()
    with socket.create_server(("127.0.0.1", int((world.home / "port").read_text()))):
        assert world.client.ui().split("/")[4] != second.split("/")[4]


def test_a_session_can_get_neither_the_page_nor_a_review(world):
    commands = (f"{THREADLINE} {words} --no-open --json >> said" for words in ("ui", "review demo"))
    world.ask(runs(world, "; ".join(commands)))
    said = map(json.loads, (world.folder / "said").read_text().splitlines())
    assert [one["error"]["code"] for one in said] == ["owner_only"] * 2
