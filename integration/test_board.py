"""The board in real Chromium: starting work, following it, and the commands on a thread."""

import re
import time

from playwright.sync_api import expect

from integration.board_kit import answers, at_thread, box, names_no_command, send
from integration.browser import HOSTILE
from integration.landing_kit import (
    configure_project,
    does,
    project,
    subjects,
    work,
)
from integration.reviewing import runs
from integration.sandbox import tool, until
from integration.test_adoption import own_claude
from integration.turn_kit import PNG, Shell, images
from integration.world import script


def test_ui_prints_a_url_whose_page_follows_what_happens(world, tab):
    done = world.cli("ui", "--no-open")
    assert world.json("ui", "--no-open")["url"] == done.stdout.strip()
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


def test_a_long_thread_shows_its_end_and_what_the_agent_is_doing(world, tab):
    world.agent("command")
    for _ in range(3):
        world.send("hello")
    reading, nothing = ({"type": "progress", "text": text} for text in ("Reading", ""))
    steps = {"type": "confirm"}, reading, {"wait": str(go := world.root / "go")}, nothing
    world.reaches(world.send(script(*steps)), "delivered")
    tab.open(f"{world.client.ui()}threads/demo?messages=2")
    tab.shows("#doing", "Reading")
    go.touch()
    tab.shows("#doing", "Thinking")
    until(lambda: world.client.show("demo")["unread"] == 0, "the earlier ones to be read too")
    tab.click("Show earlier messages (2)")
    expect(tab(".exchange")).to_have_count(4)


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


def test_hostile_messages_titles_and_requests_stay_text(world, tab):
    world.ask(f'{HOSTILE}\n[[say {HOSTILE}\n\n|a|\n|-:|\n|b|\n\n```"><b>\nx\n```]]')
    world.waits_on(world.send(tool("Bash", command=f"sh -c x\u202e # {HOSTILE}")), "approval")
    at_thread(world, tab)
    tab.shows(".asked", "<script>alert(1)</script>")
    tab.shows(".reply", "<script>alert(1)</script>")
    tab.shows("h1", "</textarea></pre><script>")
    tab.shows(".need pre", "x\\u202e # </textarea>")
    tab("#search").fill(HOSTILE)
    tab.page.reload()
    expect(tab("#search")).to_have_value(HOSTILE)
    tab("#search").fill("<script>alert(1)")
    tab.shows(".snippet mark", "<script>alert(1)")
    tab.is_inert()


def paste_image(tab):
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.page.evaluate(
        """(bytes) => navigator.clipboard.write([new ClipboardItem(
            {"image/png": new Blob([new Uint8Array(bytes)], {type: "image/png"})})])""",
        list(PNG),
    )
    box(tab).press("ControlOrMeta+v")


def drop_file(tab, path):
    """As from a file manager: the browser itself makes the events, with the real file."""
    devtools = tab.context.new_cdp_session(tab.page)
    dragged = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for event in ("dragEnter", "dragOver", "drop"):
        devtools.send(
            "Input.dispatchDragEvent", {"type": event, "x": 600, "y": 300, "data": dragged}
        )


def test_a_dropped_file_reaches_a_session_that_the_owner_runs_and_stop_leaves_it_running(
    world, tab
):
    screen = own_claude(world)
    pid = world.session()["pid"]
    at_thread(world, tab)
    tab.shows(".reply", "seen: MK-a")
    (log := world.root / "log.txt").write_text("MK-file")
    drop_file(tab, log)
    expect(tab("#attached span")).to_have_text(["log.txt"])
    send(tab, "MK-b")
    tab.shows(".reply", "seen: MK-a MK-b MK-file")
    screen.shows("seen: MK-a MK-b MK-file")
    tab.click("Stop")
    tab.lacks("#to-stop")
    assert world.is_running(pid)


def test_the_empty_board_starts_a_thread_with_a_worktree_a_file_and_a_pasted_image(world, tab):
    project(world)
    world.client.remove_agent("bot")
    (world.user / "my app").symlink_to(world.folder)
    tab.open(world.client.ui())
    expect(tab("#start")).to_be_in_viewport()
    box(tab).fill("MK-a")
    tab.page.get_by_label("Path of the folder").fill("~/missing")
    tab.click("Start")
    tab.shows("#problem", "There is no folder")
    tab.problems.clear()
    tab.page.get_by_label("Path of the folder").fill("~/my app")
    tab("#start").get_by_label("In a worktree of its own").check()
    tab.page.reload()
    for name, size in {"huge.bin": 11 << 20, "wrong.txt": 1, "log.txt": 1}.items():
        (world.root / name).write_text("MK-file" * size if size == 1 else "x" * size)
        with tab.page.expect_file_chooser() as chooser:
            tab.click("Attach")
        chooser.value.set_files(world.root / name)
    tab.shows("#problem", "10 MiB")
    tab.click("Remove wrong.txt")
    paste_image(tab)
    expect(tab("#attached span")).to_have_text(["log.txt", "image.png"])
    tab.click("Start")

    tab.shows(".reply", "seen: MK-a MK-file")
    expect(tab(".asked .tag")).to_have_text(["log.txt", "image.png"])
    assert images(world.last) == 1
    [thread] = world.client.threads()
    assert thread["worktree"]["source"] == str(world.folder)

    world.agent("command")
    tab("#new").click()
    expect(box(tab)).to_have_value("")
    expect(tab("#target option")).to_have_text(
        [re.compile("^bot"), str(world.folder), re.compile("another")]
    )
    for option, task in enumerate(["MK-b", "MK-c"]):
        tab("#new").click()
        tab("#target").select_option(index=option)
        tab("#start").get_by_label("In a worktree of its own").uncheck()
        box(tab).fill(task)
        tab.click("Start")
        tab.shows(".reply", f"seen: {task}")
    started = {
        (one["agent"], one["folder"]) for one in world.client.threads() if not one["worktree"]
    }
    assert started == {("bot", str(world.folder)), (None, str(world.folder))}


def test_a_running_turn_shows_its_steps_its_text_and_its_changes_as_they_come(world, tab):
    shell = Shell(world, "headless")
    world.claude_settings()
    world.ask("MK-a")
    at_thread(world, tab)
    wait = "sh -c 'echo x > a.txt; until [ -e ../go ]; do sleep 0.05; done; echo waited'"
    send(tab, shell.run(wait))
    tab.click("Approve")
    tab.shows(".step.tool", "until [ -e ../go ]")
    expect(tab(".step.tool time")).to_have_text(re.compile(r"^[1-9]\d*s$"))
    tab.shows("#changes", "a.txt")

    box(tab).fill("MK-later")
    tab.click("Send after this turn")
    tab.shows(".receipt", "queued")
    tab.shows("#doing", "until [ -e ../go ]")
    tab.shows("#tree .doing", "until [ -e ../go ]")
    box(tab).fill("MK-now [[say First half, {{pause half}}second **half**.]]")
    tab.click("Send now")
    tab.shows(".reply", "after its current step")

    (world.root / "go").touch()
    expect(tab("#draft")).to_have_text("First half,")
    tab.shows(".step.tool", "ok ·")
    tab.lacks(".doing", "until [ -e ../go ]")
    tab(".step.tool summary").click()
    tab.shows(".step.tool pre.muted", "waited")
    world.model.release("half")
    tab.shows(".reply strong", "half")
    tab.shows(".reply", "MK-later")
    tab.shows(".receipt", "answered · joined")
    expect(tab(".reply", "First half")).to_have_count(1)
    tab.lacks(".steps, #draft, #doing")
    tab.shows("#changes", "a.txt")
    tab.click("Steps", ".exchange:has(.reply strong)")
    tab.shows(".step", "Permission for Bash: approved")


def test_a_turn_that_is_left_before_its_socket_opens_closes_it_without_a_warning(world, tab):
    world.agent("command")
    world.ask("MK-a")
    at_thread(world, tab)
    # In one script, so that the socket can't open in between.
    start_and_end = """async () => {
        const { followTurn } = await import(new URL("../static/turn.js", location.href));
        const { dataset } = document.querySelector("[data-thread]");
        dataset.running = "";
        followTurn();
        delete dataset.running;
        followTurn();
    }"""
    with tab.page.expect_websocket(lambda socket: socket.url.endswith("/turn")) as opened:
        tab.page.evaluate(start_and_end)
    # Playwright takes in events, such as the close, only during a call to the page.
    until(lambda: tab.page.evaluate("true") and opened.value.is_closed())
    assert tab.problems == []


def test_a_long_turn_shows_its_last_steps_and_the_rest_on_request(world, tab):
    world.agent("command")
    calls = [{"type": "tool", "name": "Run", "text": f"number {n}."} for n in range(40)]
    steps = [one for call in calls for one in (call, {"type": "result", "text": "fine"})]
    world.send(script(*steps, {"type": "text", "text": "Nearly"}, {"wait": str(world.root / "go")}))
    at_thread(world, tab)
    expect(tab("#draft")).to_have_text("Nearly")
    expect(tab(".step", "number 39.")).to_be_in_viewport()
    world.send("Queued")
    tab.open(f"{tab.page.url}?messages=1")
    expect(tab("#draft")).to_have_text("Nearly")
    tab.lacks(".step", "number 0.")
    tab.click("Show earlier steps")
    expect(tab(".step.tool")).to_have_count(40)


def test_text_is_shown_as_typed_and_a_table_keeps_its_words_whole(world, tab):
    world.agent("command")
    typed = "2*3*4 and src/__init__.py"
    row = "|src/threadline/features/review/relocation.py|10/42|1200|" + "A long sentence. " * 9
    world.ask(answers(f"{typed}\n\n|File|Passed|Lines|Note|\n|-|-|-|-|\n{row}|"))
    tab.page.set_viewport_size({"width": 1280, "height": 800})
    at_thread(world, tab)
    send(tab, f"{typed} **not bold**")
    expect(tab(".asked").last).to_have_text(f"{typed} **not bold**")
    tab.shows(".reply p", typed)
    lines = """(cell) => { const range = new Range(); range.selectNodeContents(cell);
        return range.getClientRects().length; }"""
    assert [
        tab(cell, text).evaluate(lines) for cell, text in (("td", "10/42"), ("th", "Lines"))
    ] == [1, 1]
    assert tab("table").evaluate("(table) => table.scrollWidth > table.clientWidth")
    assert tab("#talk").evaluate("(talk) => talk.scrollWidth === talk.clientWidth")


def test_a_change_that_may_be_another_threads_is_marked_as_shared(world, tab):
    world.agent("command")
    go = world.root / "go"
    idle = world.send(script({"type": "confirm"}, {"wait": str(go)}, {"type": "answer"}), "idle")
    world.reaches(idle, "delivered")
    world.ask(does("echo x > a.txt"))
    go.touch()
    world.final(idle)
    world.ask(does("echo x > b.txt"), "alone")
    at_thread(world, tab, "idle")
    tab.shows(".row[aria-current] .figures", "shared")
    tab.shows("#changes", "some of this may be its work")
    expect(tab(".row", "alone ·").locator(".figures")).not_to_contain_text("shared")


def test_search_finds_what_a_row_shows_and_opens_a_hit_in_place(world, tab):
    world.agent("command")
    (other := world.root / "billing").mkdir()
    world.client.send(str(other), "Later", thread="pay", at=time.time() + 3600)
    world.ask("hello")
    world.ask(answers("Filler. " * 200 + "The zebra crossed."))
    for number in range(14):
        world.ask(answers(f"Answer {number}"))
    demo = world.client.show("demo")["id"]
    tab.open(f"{world.client.ui()}?messages=12")
    for words, name in {demo: "demo", "billing/": "pay", "bot": "demo", "billing": "pay"}.items():
        tab("#search").fill(words)
        expect(tab("#tree .who")).to_have_text([re.compile(f"^{name} ·")])
    tab("#search").fill("zebr")
    expect(tab(".snippet mark")).to_have_text("zebr")
    tab(".row").click()
    expect(tab(".hit")).to_be_in_viewport()
    expect(tab(".exchange", "Answer 13")).not_to_be_in_viewport()
    word_in_view = """() => {
        const { top, bottom } = [...CSS.highlights.get("found")][0].getBoundingClientRect();
        const talk = document.getElementById("talk").getBoundingClientRect();
        return top > talk.top && bottom < talk.bottom; }"""
    assert tab.page.evaluate(word_in_view)

    tab.open(f"{tab.page.url}&messages=12")
    expect(tab(".hit")).to_be_in_viewport()
    tab.click("Go to the latest messages (4 more)")
    expect(tab(".exchange", "Answer 13")).to_be_in_viewport()


def test_a_thread_is_renamed_stopped_forked_finished_and_archived(world, tab):
    world.agent("command")
    world.ask("MK-a")
    at_thread(world, tab)
    tab.click("Rename")
    tab("#title input").fill("Slow <b>login</b>")
    world.client.set_title("demo", "Renamed meanwhile")  # What is typed outlasts the redraw.
    world.hold("MK-b")
    world.send("MK-c")
    tab.shows(".receipt", "queued")
    tab.click("Save")
    tab.shows("h1", "Slow <b>login</b>")

    tab.click("Archive")
    tab.shows("#problem", "Wait for them, or press the Stop button.")
    tab.problems.clear()
    tab.click("Stop")
    tab.page.get_by_label("Also cancel the queued messages").check()
    tab.click("Yes, stop it")
    expect(tab(".receipt", "cancelled")).to_have_count(2)

    tab.click("Fork")
    tab("#fork [name=name]").fill("no spaces")
    tab.click("Make the fork")
    tab.shows("#fork #problem", "can't be a name")
    tab.problems.clear()
    tab("#fork [name=name]").fill("copy")
    tab.click("Make the fork")
    tab.shows("#heading", "copy")
    tab.shows(".reply", "seen: MK-a")

    world.final(world.client.branch("copy", answers("The child's result"), name="child")["id"])
    tab("#children .row").click()
    tab.click("Finish")
    tab.click("Yes, finish it")
    tab.shows("#result", "The child's result")
    tab(".row", "demo ·").click()
    tab.shows("#heading", "demo")
    tab.click("Archive")
    tab.lacks(".row", "demo ·")
    assert world.client.show("demo")["archived"]


def test_work_is_undone_discarded_restored_and_merged(world, tab):
    project(world)
    tree = work(world, "echo one > one.txt")
    work(world, "echo two > two.txt")
    at_thread(world, tab)
    tab.click("Undo", ".exchange >> nth=0")
    tab.shows("#undone", "were undone")
    assert [(tree / name).exists() for name in ("one.txt", "two.txt")] == [False, True]
    tab.click("Take this back")
    tab.shows("#changes", "one.txt")

    tab.click("Discard")
    tab.shows("#discard", "back for 7d")
    tab.click("Yes, discard it")
    tab.shows("#heading", "discarded")
    assert not tree.exists()
    tab.click("Restore")
    tab.shows("#changes", "two.txt")

    configure_project(
        world, check="until [ -e ~/go ]; do sleep 0.05; done; cat ~/go; ! [ -s ~/go ]"
    )
    tab.click("Merge", "#toolbar")
    tab.click("Merge it")
    tab.click("Cancel merge")
    tab.shows("#merging", "The merge was cancelled.")
    (world.user / "go").write_text("3 tests failed")
    tab.click("Merge", "#toolbar")
    tab.click("Merge it")
    tab.shows("#merging pre", "3 tests failed")
    names_no_command(tab)
    (world.user / "go").write_text("")
    tab.click("Merge", ".need")
    tab.page.get_by_label("Commit message").fill("Add two files")
    tab.click("Merge it")
    tab.shows("#merging", "Merged demo into main")
    assert subjects(world)[0] == "Add two files" and (world.folder / "one.txt").exists()

    work(world, "echo three > three.txt", "other")
    tab("#count").click()
    tab.click("Merge", "#needs")
    tab.shows("#merging", "Merged other into main")
