"""The board in real Chromium: what needs the owner, and settling it."""

import json

from playwright.sync_api import expect

from integration.board_kit import answers, at_thread, box, names_no_command, phone, send, texts
from integration.landing_kit import project, writes
from integration.relays import Relay, pair
from integration.sandbox import tool, until
from integration.turn_kit import QUESTION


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
    world.client.set_title("demo", "Renamed meanwhile")
    tab.shows(".need", "Renamed meanwhile")
    tab.click("Deny")
    assert len(world.final(message)["denied"]) == 1
    assert "Not that one" in world.last.tool_results[-1]
    assert [path.name for path in world.folder.iterdir()] == ["one"]
    tab.lacks("#needs")


def test_a_second_click_or_key_never_answers_the_next_request(world, tab):
    for name in ("one", "two", "three", "four"):
        world.waits_on(world.send(tool("Bash", command=f"sh -c 'touch {name}'"), name), "approval")
    tab.page.clock.install(time=0)
    tab.open(world.client.ui())
    deny = tab("button", "Deny").first
    deny.hover()
    expect(deny).to_be_enabled()
    tab.page.clock.pause_at(10**6)
    tab.page.mouse.down()
    tab.page.mouse.up()

    def only(count):
        tab.page.clock.run_for(1)
        return tab(".need").count() == count

    until(lambda: only(3))
    assert deny.evaluate("(button) => button.matches(':hover')"), (
        "the next has slid under the pointer"
    )
    sent = []
    tab.page.on("request", lambda one: one.method == "POST" and sent.append(one.url))
    tab.page.mouse.down()
    tab.page.mouse.up()
    tab.page.clock.resume()
    expect(deny).to_be_enabled()
    tab.page.mouse.down(click_count=2)
    tab.page.mouse.up(click_count=2)
    tab("button", "Approve").first.press("Enter")
    until((world.folder / "two").exists)
    expect(tab(".need", "touch three")).to_be_focused()
    tab.page.keyboard.press("Enter")
    tab.page.keyboard.press("Tab")
    expect(tab(".need a").first).to_be_focused()
    assert [url.rpartition("/")[2] for url in sent] == ["approve"]
    assert len(world.client.approvals()) == 2


def test_on_a_phone_an_edit_is_a_diff_with_its_buttons_and_the_count_in_view(world, chromium):
    world.claude_settings(permissions={"allow": ["Read"]})
    (outside := world.root / "settings.py").write_text(
        "a = 1\n" + "debug = False\n" + "z = 0\n" * 50
    )
    world.ask("[[say " + "A long answer.\n\n" * 60 + "]]")
    world.client.set_title("demo", "Turn debugging on")
    edit = tool(
        "Edit", file_path=str(outside), old_string="debug = False", new_string="debug = <b>\u202e"
    )
    write = tool("Write", file_path=str(outside), content="a = 2\n" + "y = 0\n" * 50)
    with phone(chromium) as tab:
        at_thread(world, tab)
        send(tab, tool("Read", file_path=str(outside)) + edit + write)
        for name in ("Approve", "Deny"):
            expect(tab("#talk .need button", name)).to_be_in_viewport(ratio=1)
        expect(tab("#count")).to_have_text("Needs you 1")
        expect(tab("#count")).to_be_in_viewport(ratio=1)
        expect(tab(".need header")).to_contain_text(["Turn debugging on"])
        expect(tab(".need header")).to_contain_text(str(world.folder))
        expect(tab(".edit .removed")).to_have_text("-debug = False")
        expect(tab(".edit .added")).to_have_text("+debug = <b>\\u202e")
        names_no_command(tab)
        tab("button", "Approve").tap()

        expect(tab(".edit .removed").first).to_have_text("-a = 1")
        expect(tab(".edit .added")).to_have_count(51)
        expect(tab("button", "Approve")).to_be_in_viewport(ratio=1)
        tab("#back").tap()
        tab("#to-list").tap()
        expect(tab(".row")).to_be_in_viewport()
        expect(tab("#count")).to_be_in_viewport(ratio=1)
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 360
        tab(".row").tap()
        tab("#details").tap()
        tab.shows("#changes")
        tab.is_inert()
        assert tab.problems == []


def test_always_allowed_rules_are_listed_and_revoked_one_by_one(world, tab):
    first, second = (tool("Bash", command=f"git {verb}") for verb in ("gc", "prune"))
    message = world.send(first + second)
    at_thread(world, tab)
    for verb in ("gc", "prune"):
        tab(".need button", f"Always allow Bash(git {verb}").click()
    world.final(message)
    expect(tab("#rules li")).to_have_count(2)
    tab.click("Revoke", "#rules li:has-text('git gc')")
    expect(tab("#rules li")).to_have_count(1)
    send(tab, second + first)
    tab.shows(".need pre", "git gc")

    expect(tab("button", "Approve")).to_be_enabled()
    tab("button", "Approve").press("Control+Enter")  # It sends a message, and mustn't deny.
    tab.page.keyboard.press("Enter")
    expect(box(tab)).to_be_focused()
    assert world.final(world.client.show("demo")["messages"][-1]["id"])["denied"] == []


def test_a_request_that_ran_out_of_time_can_still_be_approved(world, tab):
    world.configure("[approvals]\ntimeout = 0.1")
    call = tool("Bash", command="sh -c 'touch late'")
    assert world.ask(call)["denied"]
    world.model.prompter = lambda request: call
    at_thread(world, tab)
    tab.shows(".need", "Got no answer in time when it asked to use Bash")
    names_no_command(tab)
    tab.click("Approve")
    until((world.folder / "late").exists)
    tab.lacks(".need")


def test_a_questions_options_are_buttons(world, tab):
    world.ask(QUESTION)
    tab.open(world.client.ui())
    tab.shows(".need", "Which hash?")
    tab(".need button", "bcrypt").dblclick()
    tab.lacks(".need")
    world.model_gets("bcrypt: Slow on purpose")
    assert texts(world)[1:] == ["bcrypt: Slow on purpose"]

    world.agent("command")
    two = "Hash?\n- a\n- b\n\nStores? (Choose any that apply.)\n- <b>\n- y\n- z"
    world.ask(answers(f"This drops a table.\n\n{two}", "ask"), "two")
    tab.shows(".need .lead", "This drops a table.")
    at_thread(world, tab, "two")
    for option in ("b", "<b>", "z"):
        tab(".need").get_by_label(option, exact=True).check()
    tab.click("Send the answer")
    tab.lacks(".need")
    assert texts(world, "two")[1:] == ["Hash?\n- b\n\nStores?\n- <b>\n- z"]


def test_a_failed_thread_is_shown_as_failed_and_listed_until_it_is_retried(world, tab):
    world.agent("command")
    tab.open(world.client.ui())
    world.ask("MK-a [[fail 400 1]]")
    tab.shows(".row .state.failed", "failed")
    expect(tab("#count")).to_have_text("Needs you 1")
    tab.click("Retry", "#needs")
    tab.shows(".row .state.done")
    expect(tab("#count")).to_have_text("Needs you 0")


def test_continue_says_how_much_it_allows_and_no_wait_names_a_command(world, tab):
    world.configure("[limits]\ntree_usd = 2")
    world.agent("command")
    world.ask(json.dumps([{"type": "answer", "usd": 3}]))
    paused = world.send("MK-b")
    world.agent("headless", name="claude")
    world.send("MK-c [[fail 401]]", "locked")
    tab.open(world.client.ui())
    tab.shows(".need:has(.tag:text('stuck'))", "add credit, then press the Continue button.")
    allow = "Continue, and allow $2.00 more for this thread's tree"
    tab.shows(".need button", allow)
    names_no_command(tab)
    tab.click("Dismiss", ".need:has(.tag:text('limit'))")
    tab(".row", "demo ·").click()
    tab.shows("#paused")
    names_no_command(tab)
    with tab.page.expect_response("**/continue") as continued:
        tab.click(allow)
    assert continued.value.json()["raised_usd"] == {"tree": 5}
    assert world.final(paused)["state"] == "answered"


def test_a_peers_held_message_is_approved_here_and_answered_there(world, bob, tab):
    pair(world, bob, Relay(world).url, hold=True)
    bob.client.send("api@alice", "MK-a", thread="ask")
    tab.open(world.client.ui())
    tab.shows(".need", "A held message")
    tab(".need a").click()
    tab.shows(".exchange", "peer bob")
    tab.click("Approve")
    tab.shows(".reply", "seen: MK-a")
    tab.open(f"{bob.client.ui()}threads/ask")
    tab.shows(".reply", "seen: MK-a")


def test_a_peers_patch_is_merged_into_the_checkout_that_is_named(world, bob, tab):
    project(world)
    pair(world, bob, Relay(world).url, access="edit")
    bob.run("git", "clone", world.folder, bob.folder)
    (bob.user / ".gitconfig").write_text("[user]\nname = Bob\nemail = bob@example.com\n")
    bob.final(
        bob.client.send("api@alice", writes(world.folder / "new.txt", "x"), thread="ask")["id"]
    )
    tab.open(f"{bob.client.ui()}threads/ask")
    tab.click("Merge")
    (bob.user / "api").symlink_to(bob.folder)
    tab.page.get_by_label("Your checkout").fill("~/api")
    tab.click("Merge it")
    tab.shows("#problem.good", "Its work is on main.")
    assert (bob.folder / "new.txt").exists()
