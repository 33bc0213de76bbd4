"""The review page from round to round, and the page that follows a round, in real Chromium."""

import socket
import sqlite3
import time
from contextlib import closing

from playwright.sync_api import expect

from integration.browser import Tab
from integration.landing_kit import does, project, work
from integration.relays import Relay, pair
from integration.reviewing import NUMBERED, Reviewing, opened, write
from integration.sandbox import until
from integration.world import script

BODY = "    rows = load()\n    check(rows)\n    return rows\n"


def functions(*names, **bodies):
    return "\n".join(f"def {name}():\n{bodies.get(name, BODY)}" for name in names)


def last_message(world):
    return world.client.show("demo")["messages"][-1]["text"]


def test_no_finding_closes_when_its_code_moves_or_changes(world, tab):
    names = ("leaves", "passes", "twin", "grows", "comments")
    first = opened(world, tab, {"lib.py": functions(*names)})
    for name, *lines in (("leaves", 3), ("passes", 8), ("grows", 17, 18), ("comments", 23)):
        first.find(*lines, comment=f"MK-{name}")
    world.final(first.submit()["message"])
    tab.shows("h1", "was sent")
    edits = {
        "grows": BODY.replace("    check", "    log(rows)\n    check"),
        "comments": BODY.replace("check(rows)", "check(rows)  # fine"),
    }
    now = functions("twin", "passes", "grows", "comments", **edits)
    write(world, {"lib.py": now, "new.py": functions("leaves")})

    second = Reviewing(world, "--unstaged")
    tab.open(second.url)
    expect(tab.cell("new.py", 3).locator(".finding.open")).to_contain_text("MK-leaves")
    expect(tab.cell("lib.py", 8).locator(".finding.open")).to_contain_text("MK-passes")
    grown, commented = (tab("#undecided .finding", f"MK-{name}") for name in edits)
    expect(grown.locator(".now .differs")).to_have_text("log(rows)")
    was, now = (commented.locator(side).bounding_box() for side in (".was", ".now"))
    assert was["y"] == now["y"] and was["x"] < now["x"]
    grown.get_by_role("button", name="Keep").click()
    expect(tab.cell("lib.py", 14).locator(".finding.open")).to_contain_text("lines 12-14")
    commented.get_by_role("button", name="Resolve").click()
    tab.click("Reopen")
    tab.shows("#undecided", "MK-comments")
    tab.submit()
    second.ended()
    sent = last_message(world)
    assert sent.count("MK-") == 4 and "nothing to change" not in sent
    assert sent.count("Now, in") == 1 and "check(rows)  # fine" in sent

    with closing(sqlite3.connect(world.home / "threadline.db")) as db, db:  # As 0.1.0 left it.
        closed = "state = 'closed', reason = 'anchor missing', origin = NULL, now = NULL"
        db.execute(f"UPDATE findings SET {closed} WHERE comment = 'MK-comments'")
    tab.open(Reviewing(world, "--unstaged").url)
    tab("#closed summary").click()
    tab.click("Reopen", "#closed")
    tab.shows("#undecided .now", "# fine")


def test_round_two_shows_what_changed_since_round_one_and_keeps_the_viewed_marks(world, tab):
    names = ("again.py", "reverted.py", "same.py")
    edited = NUMBERED.replace("= 10", "= ten")
    first = opened(world, tab, dict.fromkeys(names, edited), dict.fromkeys(names, NUMBERED))
    tab.lacks("a", "Since round")
    for file in (0, 2):
        tab(f"#file-{file}").get_by_label("Viewed").check()
    tab.shows("#progress", "2 of 3 viewed")
    first.submit()
    tab.shows("h1", "was sent")
    write(world, {"again.py": edited.replace("= 25", "= x"), "reverted.py": NUMBERED})

    second = Reviewing(world, "--unstaged")
    tab.open(second.url)
    write(world, {"again.py": "too late\n"})
    tab.shows("[aria-current=page]", "Since round 1")
    expect(tab(".file h2")).to_have_text(["again.py", "reverted.py"])
    expect(tab(".changed > .new code")).to_have_text(["value_25 = x", "value_10 = 10"])
    tab.drag("again.py", 25)
    tab.write("MK-recent")
    tab("a", "All changes").click()
    expect(tab(".file h2")).to_have_text(["again.py", "same.py"])
    expect(tab.cell("again.py", 25).locator(".draft")).to_contain_text("MK-recent")
    expect(tab("#file-1").get_by_label("Viewed")).to_be_checked()
    tab.shows("#progress", "1 of 2 viewed")


def test_unsent_text_survives_a_new_port_and_a_submit_in_another_tab(world, tab, chromium):
    review = opened(world, tab)
    tab.drag("app.py", 10)
    tab.type("Comment", "MK-half")
    tab("[data-open=finish]").click()
    tab.type("General notes", "MK-notes")
    tab.page.wait_for_function("() => Object.values(sessionStorage).includes('[]')")
    tab.open("about:blank")
    review.process.kill()  # Or it would start a daemon at once, on the same port.
    review.ended()
    world.client.stop_daemon()
    with socket.create_server(("127.0.0.1", int((world.home / "port").read_text()))):
        url = f"{world.client.ui()}reviews/{review.url.rpartition('/')[2]}"
    assert url.split("/")[2] != review.url.split("/")[2]

    tab.open(url)
    expect(tab.cell("app.py", 10).get_by_label("Comment")).to_have_value("MK-half")
    with closing(Tab(chromium)) as other:
        other.open(url)
        tab.context.set_offline(True)
        for each, text in ((tab, "MK-notes MK-mine"), (other, "MK-notes MK-theirs")):
            each("[data-open=finish]").click()
            expect(each("#notes")).to_have_value("MK-notes")
            each("#notes").fill(text)
        other.click("Submit review")
        other.shows("h1", "was sent")
    tab.context.set_offline(False)
    tab.shows("#unsent", "MK-mine")
    tab.problems.clear()
    assert "> MK-notes MK-theirs" in last_message(world) and "MK-half" not in last_message(world)

    write(world, {"app.py": "top\n" + (world.folder / "app.py").read_text()})
    tab.click("Review again")
    expect(tab.cell("app.py", 11).get_by_label("Comment")).to_have_value("MK-half")
    expect(tab("#notes")).to_have_value("MK-mine")


def test_typing_or_scrolling_extends_the_time_limit(world, tab):
    world.configure("[review]\ntime_limit = 600")
    review = opened(world, tab, {"long.py": NUMBERED * 5})

    def ends_at():
        with closing(sqlite3.connect(world.home / "threadline.db")) as db:
            return db.execute("SELECT ends_at FROM reviews").fetchone()[0]

    for act in (lambda: tab.page.keyboard.type("/v"), lambda: tab.page.mouse.wheel(0, 300)):
        tab.open(review.url)
        began = time.time()
        assert ends_at() < began + 600
        act()
        until(lambda began=began: ends_at() >= began + 600, "the limit to start again")


def test_the_outcome_follows_the_message_and_a_clean_round_offers_to_merge(world, tab):
    project(world, "command")
    work(world, "echo one > new")
    review = Reviewing(world)
    tab.open(review.url)
    world.model.prompter = lambda request: "[[hold round]]"
    gate = world.root / "gate"
    world.send(script({"type": "confirm"}, {"wait": str(gate)}, {"type": "answer", "text": "x"}))
    tab("[data-open=finish]").click()
    tab.click("Submit review")
    tab.shows("h1", "Round 1 is waiting to go to demo")
    gate.touch()
    tab.shows("#verdict", "The agent is working on it")
    world.client.cancel(world.client.show("demo")["messages"][-1]["id"])
    tab.shows("h1", "Round 1 was cancelled")
    world.model.prompter = lambda request: "[[fail 400]]"
    tab.click("Retry")
    tab.shows("h1", "Round 1 failed")
    world.model.prompter = lambda request: ""
    tab.click("Retry")
    tab.shows("#reply")
    tab.shows("h1", "was sent")

    work(world, "echo two >> new")
    tab.shows("#no-merge", "has changed files since this review")
    tab.lacks("#merge")
    tab.click("Review again")
    tab.submit()
    tab.click("Merge")
    tab.page.wait_for_url(f"**/threads/{world.client.show('demo')['id']}")
    until(lambda: (world.folder / "new").exists(), "the merge")
    review.ended()


def test_a_peers_thread_is_followed_by_its_patches_and_merged_from_the_page(world, bob, tab):
    project(world, "command", name="api")
    world.client.use_relay(url := Relay(world).url)
    pair(world, bob, url, access="full", worktree=True)
    (bob.user / ".gitconfig").write_text("[user]\nname = Bob\nemail = bob@example.com\n")
    bob.git("clone", "-q", str(world.folder), ".")
    bob.ask(does("sed 's/= 10/= ten/' app.py > new; mv new app.py"))
    first = Reviewing(bob)
    first.find(10, comment="MK-peer")
    bob.final(first.submit()["message"])
    bob.ask(does("{ echo top; cat app.py; } > new; mv new app.py"))

    tab.open(Reviewing(bob).url)
    expect(tab(".changed code")).to_have_text(["top"])
    tab.shows("#elsewhere .finding", "app.py, line 11")
    tab.lacks(".fold")
    tab.click("Resolve")
    tab.shows("#closed")
    tab.submit()
    tab.page.get_by_label("Folder of the checkout").fill(str(bob.folder))
    tab.click("Merge")
    tab.page.wait_for_url("**/threads/*")
    assert (bob.folder / "app.py").read_text().startswith("top\n")


def test_a_finding_on_a_threads_diff_follows_what_the_owner_has_done_by_hand(world):
    project(world, "command")
    world.ask(does("sed 's/= 10/= ten/' app.py > new; mv new app.py"))
    first, app = Reviewing(world), world.folder / "app.py"
    first.find(10)
    world.final(first.submit()["message"])

    def after(edit):
        edit()
        review = Reviewing(world)
        review.post("cancel")
        review.ended()
        [finding] = world.client.findings("demo")
        return finding["change"], finding["start"]

    assert after(lambda: app.write_text("top\n" + app.read_text())) == (None, 11)
    assert after(lambda: app.write_text(app.read_text().replace("ten", "eleven")))[0] == "edited"
    world.client.keep_finding(world.client.findings("demo")[0]["id"])
    assert after(lambda: None) == (None, 11)
    assert after(app.unlink)[0] == "file removed"
