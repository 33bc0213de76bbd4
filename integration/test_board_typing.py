"""The board in real Chromium: what is typed is never lost, repeated or misdirected."""

from playwright.sync_api import expect

from integration.board_kit import answers, at_thread, box, send, texts


def test_it_recovers_after_a_restart_and_what_was_typed_is_sent_once(world, tab):
    world.agent("command")
    world.ask("MK-a")
    at_thread(world, tab)
    world.kill_daemon()
    tab.shows("#offline", "threadline daemon start")
    send(tab, "MK-typed")
    tab.shows("#problem", "isn't answering")
    tab("#send button").click(trial=True)  # The error covers neither the button nor the text.
    box(tab).click(trial=True)
    world.ask("MK-b")
    tab.shows(".reply", "seen: MK-a MK-b")
    tab.lacks("#offline, #problem")
    tab.problems.clear()
    tab.page.reload()

    def lose_the_answer(route):
        route.fetch()
        route.abort("aborted")

    tab.page.route("**/v1/messages", lose_the_answer, times=1)
    tab.click("Send")
    tab.shows("#problem")
    tab.click("Send")
    expect(box(tab)).to_have_value("")
    assert texts(world) == ["MK-a", "MK-b", "MK-typed"]


def test_a_draft_in_two_tabs_is_sent_once_and_neither_tab_loses_its_own(world, tab):
    world.agent("command")
    world.ask("hello")
    at_thread(world, tab)
    box(tab).fill("Shared")
    other = tab.context.new_page()
    other.goto(tab.page.url)
    others_box = other.locator("#text")
    expect(others_box).to_have_value("Shared")
    box(tab).press_sequentially(" text")
    expect(others_box).to_have_value("Shared text")
    other.get_by_role("button", name="Send", exact=True).click()
    expect(box(tab)).to_have_value("")

    box(tab).fill("First tab")
    other.reload()
    expect(others_box).to_have_value("First tab")
    others_box.fill("Second tab")
    tab.page.wait_for_function("() => localStorage.length === 2")
    expect(box(tab)).to_have_value("First tab")
    tab("#send .primary").click()
    expect(box(tab)).to_have_value("")
    other.reload()
    expect(others_box).to_have_value("Second tab")
    others_box.press("Control+Enter")
    expect(others_box).to_have_value("")
    tab.page.reload()
    expect(box(tab)).to_have_value("")
    assert texts(world) == ["hello", "Shared text", "First tab", "Second tab"]


def test_text_typed_after_a_click_with_no_daemon_stays_with_the_clicked_thread(world, tab):
    world.agent("command")
    world.ask("One", "one")
    world.ask("Two", "two")
    one = world.client.show("one")["id"]
    tab.open(world.client.ui())
    released_draft = {"text": "For one", "id": "a1"}  # As release 0.1.0 stored it.
    tab.page.evaluate(
        "([key, draft]) => localStorage.setItem(key, JSON.stringify(draft))",
        [f"message {one}", released_draft],
    )
    tab(".row .title", "One").click()
    tab.shows(".asked", "One")
    expect(box(tab)).to_have_value("For one")
    world.kill_daemon()
    tab.shows("#offline")
    tab(".row .title", "Two").click()
    expect(tab("h1")).to_have_text("Two")
    box(tab).press_sequentially("For two")
    world.client.start_daemon()
    tab.shows(".asked", "Two")
    tab.problems.clear()
    expect(box(tab)).to_be_focused()
    expect(box(tab)).to_have_value("For two")
    tab.click("Send")
    tab.shows(".asked", "For two")
    tab.page.go_back()
    expect(box(tab)).to_have_value("For one")
    assert (texts(world, "one"), texts(world, "two")) == (["One"], ["Two", "For two"])


def test_keys_lead_from_the_list_to_the_message_box_and_back(world, tab):
    world.agent("command")
    world.ask(answers("Broken", "fail"), "failing")
    for name in ("third", "second", "first"):
        world.ask(name, name)
    tab.open(world.client.ui())
    press = tab.page.keyboard.press
    for key in ("l", "j", "ArrowDown", "k", "Enter"):
        press(key)
    expect(box(tab)).to_be_focused()
    tab.page.keyboard.type("jklman/?")
    press("Control+Enter")
    tab.shows(".asked", "jklman/?")
    expect(tab(".receipt", "answered")).to_have_count(2)
    assert texts(world, "second") == ["second", "jklman/?"]
    press("Escape")
    expect(tab(".row", "second")).to_be_focused()
    world.ask("More", "third")
    expect(tab(".row").first).to_contain_text("third")
    expect(tab(".row", "second")).to_be_focused()
    press("Tab")
    expect(tab(".row:focus")).to_have_count(0)
    press("m")
    expect(box(tab)).to_be_focused()
    press("Escape")
    press("a")
    expect(tab(".need")).to_be_focused()
    press("n")
    expect(tab("#start textarea")).to_be_focused()
    press("Escape")
    press("?")
    tab.shows("#keys", "Go to the message box")


def test_a_new_thread_starts_where_its_own_tab_has_chosen(world, tab):
    for name in ("aaa", "bbb", "ccc"):
        world.agent("command", name=name)
    tab.open(f"{world.client.ui()}new")
    tab("#target").select_option("bbb")
    box(tab).fill("For bbb")
    other = tab.context.new_page()
    other.goto(tab.page.url)
    other.locator("#target").select_option("ccc")
    other.locator("#apart input").check()
    world.client.remove_agent("bbb")
    world.ask("hello")
    tab.shows(".row")
    expect(tab("#target")).to_have_value("bbb")
    expect(tab("#apart input")).not_to_be_checked()

    world.agent("command", name="bbb")
    tab.click("Start")
    tab.shows(".receipt", "answered")
    [started] = world.client.threads(search="For bbb")
    assert (started["agent"], started["worktree"]) == ("bbb", None)

    box(tab).fill("Half a thought")
    world.client.delete(started["id"])
    expect(tab("#unknown textarea")).to_have_value("Half a thought")


def test_text_typed_while_the_scripts_load_is_kept(world, tab):
    world.agent("command")
    world.ask("hello")
    held = []
    tab.page.route("**/drafts.js", lambda route: held.append(route))
    tab.page.goto(f"{world.client.ui()}threads/demo", wait_until="commit")
    box(tab).fill("Early")
    world.until(lambda: box(tab).is_visible() and held)
    held[0].continue_()
    tab.click("Send")
    tab.shows(".asked", "Early")
