"""The review page, in real Chromium."""

from playwright.sync_api import expect

from integration.browser import HOSTILE
from integration.reviewing import NUMBERED, Reviewing, idle_thread, opened, repository, runs, write


def test_a_finding_made_with_the_mouse_reaches_claude_and_lives_into_round_two(
    installed, world, tab
):
    world.run(installed, "daemon", "start")
    assert world.running(str(installed.with_name("python"))), "the daemon is the wheel's"
    write(world, {"app.py": NUMBERED})
    world.ask(runs(world, "sed -i.old 's/= 1[01]/= eval(x)/; s/= 25/= 52/' app.py; rm *.old"))

    first = Reviewing(world, command=installed)
    tab.open(first.url)
    tab.drag("app.py", 10, 11)
    tab.write("No eval, please. MK-eval", "bug", "high")
    tab.drag("app.py", 25)
    tab.write("A typo? MK-typo", "question", "low")
    tab.submit("Nearly there. MK-notes")
    status, said = first.ended()
    assert (status, "Sent round 1 to demo, with 2 findings" in said) == (0, True)
    turn = world.model_gets("MK-eval").turn
    assert (
        "`app.py`, lines 10-11 (bug, high)\n\n```\nvalue_10 = eval(x)\nvalue_11 = eval(x)" in turn
    )
    assert "reply with a plan" in turn and "MK-notes" in turn and "(question, low)" in turn

    world.ask(runs(world, "{ echo 'import os'; sed 's/= 52/= 25/' app.py; } > new; mv new app.py"))
    second = Reviewing(world, command=installed)
    tab.open(second.url)
    expect(tab.cell("app.py", 12).locator(".finding.open")).to_contain_text("MK-eval")
    expect(tab("#undecided .now")).to_contain_text("value_25 = 25")
    tab.click("Resolve", "#undecided")
    tab.lacks("#undecided")
    tab.submit()
    assert second.ended()[0] == 0
    turn = world.model_gets("round 2").turn
    assert "Still open" in turn and "lines 11-12" in turn and "MK-typo" not in turn
    assert "MK-notes" not in turn


def test_a_reload_loses_no_draft_saved_or_half_typed(world, tab):
    review = opened(world, tab)
    tab.drag("app.py", 10, side="old")
    tab.write("saved")
    tab.drag("app.py", 24, 26)
    tab.page.get_by_label("Severity").select_option("low")
    tab.page.get_by_label("Comment").fill("half")
    tab("[data-open=finish]").click()
    tab("#notes").fill("notes")
    expect(tab("#submit")).to_be_disabled()
    tab.page.reload()
    expect(tab.cell("app.py", 10, "old").locator(".draft")).to_contain_text("saved")
    expect(tab.cell("app.py", 26).get_by_label("Comment")).to_have_value("half")
    tab.click("Save finding")
    tab.shows("article.draft", "half")
    tab.submit()
    review.ended()
    text = world.client.show("demo")["messages"][-1]["text"]
    assert "old line 10" in text and "lines 24-26 (bug, low)" in text and "> notes" in text


def test_a_draft_can_be_edited_and_deleted_and_an_open_finding_resolved(world, tab):
    review = opened(world, tab)
    for line, comment in ((9, "one"), (10, "two")):
        tab.drag("app.py", line)
        tab.write(comment)
    tab.click("Delete", ".draft:has-text('one')")
    tab.click("Really delete")
    tab.lacks(".draft", "one")
    tab.click("Edit")
    tab.page.get_by_label("Comment").fill("three")
    tab.page.keyboard.press("Control+Enter")
    tab.shows("article.draft", "three")
    tab.submit()
    review.ended()
    tab.open(Reviewing(world, "--unstaged").url + "?show=all")
    tab.click("Resolve")
    tab.shows(".finding.resolved", "three")
    assert [(f["comment"], f["state"]) for f in world.client.findings("demo")] == [
        ("three", "resolved")
    ]


def test_a_drag_stops_at_folded_lines_and_stays_on_its_side(world, tab):
    opened(world, tab)
    tab.drag("app.py", 12, 23)
    expect(tab(".writing .where")).to_have_text("line 12")
    tab.click("Unified")
    tab.cell("app.py", 10, "old").locator(".no.a").click()
    tab.cell("app.py", 12).locator(".no.b").click(modifiers=["Shift"])
    expect(tab(".writing .where")).to_have_text("old lines 10-12")
    assert (
        tab.cell("app.py", 10, "old").bounding_box()["y"]
        < tab.cell("app.py", 10).bounding_box()["y"]
    )


def test_all_of_it_can_be_done_by_keys(world, tab):
    review = opened(world, tab, {"a.py": "one\n", "app.py": NUMBERED.replace("= 10", "= ten")})
    tab.page.keyboard.type("jjjjhJJcKeys")
    tab.page.keyboard.press("Control+Enter")
    tab.shows("article.draft", "old lines 9-11")
    tab.page.keyboard.type("j")
    expect(tab(".picked")).to_have_attribute("data-old", "12")
    tab.page.keyboard.type("v/app\n")
    expect(tab("body")).to_have_attribute("data-view", "unified")
    tab.lacks(".file[data-path='a.py']")
    tab.page.keyboard.type("]")
    expect(tab.cell("app.py", 10, "old")).to_contain_class("picked")
    tab.page.keyboard.type("s")
    tab.page.keyboard.press("Control+Enter")
    assert "with 1 finding" in review.ended()[1]
    tab.shows("h1", "was sent")


def test_files_are_filtered_by_status_a_binary_has_no_lines_and_dark_is_kept(world, tab):
    opened(world, tab, {"app.py": "def f(): pass\n", "img/logo.png": b"\0\1"})
    expect(tab.cell("app.py", 1).locator(".k").first).to_have_text("def")
    tab("#status").select_option("added")
    tab.shows(".file", "A binary file")
    tab.lacks(".cell, #tree a:has-text('app.py')")
    tab.click("Light or dark")
    tab.page.reload()
    expect(tab("body")).to_have_css("background-color", "rgb(15, 20, 24)")


def test_cancelling_keeps_drafts_unless_asked_and_an_ending_elsewhere_shows_in_the_page(world, tab):
    review = opened(world, tab)
    tab.drag("app.py", 10)
    tab.write("never mind")
    tab.drag("app.py", 25)
    tab.type("Comment", "half")
    tab.click("Cancel review")
    tab.shows("#cancel", "The next review will have 1 draft and 1 unsaved finding.")
    tab.click("Yes, cancel it")
    tab.shows("#unsent .finding", "half")
    assert "1 draft will be in the next review" in review.ended()[1]
    tab.click("Review again")
    expect(tab.cell("app.py", 25).get_by_label("Comment")).to_have_value("half")
    tab("[data-open=finish]").click()
    tab.type("General notes", "notes")
    tab.click("Back", "#finish")
    tab.click("Cancel review")
    tab.page.get_by_label("Delete 1 draft, 1 unsaved finding and the general notes").check()
    tab.click("Yes, cancel it")
    tab.shows("h1", "was cancelled")
    tab.lacks("#unsent")
    assert world.client.findings("demo") == []
    tab.open(Reviewing(world, "--unstaged").url)
    world.client.cancel_review("demo")
    tab.shows("h1", "was cancelled")
    assert world.client.show("demo")["message_count"] == 1


def test_a_page_that_has_gone_brings_a_warning_and_an_open_one_does_not(world, tab):
    world.configure("[review]\nsilence = 0.2")
    repository(world)
    idle_thread(world)
    write(world, {"new": "x\n"})
    review, heard = world.client.review("demo", source="unstaged"), []

    def hear(now):
        code = (now["waiting_on"] or {}).get("code")
        if now["state"] == "open" and (heard or code) and heard[-1:] != [code]:
            heard.append(code)
            if len(heard) < 3:
                tab.open(now["url"] if code else "about:blank")
            else:
                world.client.cancel_review("demo")

    world.client.wait_for_review(review, hear)
    assert heard == ["page_silent", None, "page_silent"]
    Reviewing(world, "--unstaged").says("No page has shown this review for 0.2s. Open http")


def test_hostile_paths_code_and_comments_stay_text(world, tab):
    name = "<img src=x onerror=alert(1)>\"'{{7*7}}\n.html"
    review = opened(world, tab, {f"<b>/{name}": f"{HOSTILE}\nif admin \u202e\x1b[2J {{\n"})
    tab(".cell.new .no.b").first.click()
    tab.write(HOSTILE)
    expect(tab(".cell code").first).to_have_text(HOSTILE)
    expect(tab(".cell code .odd").first).to_have_text("\\u202e")
    expect(tab(".file h2")).to_have_text("<b>/" + name.replace("\n", "\\n"))
    tab.shows(".draft .prose", "<script>alert(1)</script>")
    tab.click("Edit")
    expect(tab.page.get_by_label("Comment")).to_have_value(HOSTILE)
    tab.click("Cancel", ".writing")
    tab.is_inert()
    tab.submit(HOSTILE)
    tab.is_inert()
    review.ended()


def test_a_large_diff_comes_with_its_first_file_and_the_rest_as_it_is_reached(world, tab):
    body = "".join(f"def f{n}(x): return x + {n}\n" for n in range(100))
    files = {f"src/m{n:03}.py": f"# {n}\n{body}" for n in range(199)}
    opened(world, tab, files | {"src/z.py": body * 10})
    tab.shows("#file-0 .cell")
    assert tab(".cell").count() < 1000
    tab("#tree a", "z.py").click()
    expect(tab.cell("src/z.py", 1)).to_be_in_viewport()
    tab("#file-199 .later").last.scroll_into_view_if_needed()
    tab.drag("src/z.py", 1000)
    tab.write("the last")
    tab.open(tab.page.url)
    tab.page.keyboard.type("]")
    expect(tab("article.draft")).to_be_in_viewport()


def many_files(world, tab):
    files = {f"m{n:02}.py": NUMBERED * 4 for n in range(30)}
    repository(world, files)
    idle_thread(world)
    write(world, {path: text.replace("0\n", "0 + 1\n") for path, text in files.items()})
    tab.open(Reviewing(world, "--unstaged").url)


def test_the_place_is_kept_as_lines_load_and_over_a_reload(world, tab):
    many_files(world, tab)
    tab("#tree a", "m15.py").click()
    tab.lacks("#file-14 .later, #file-15 .later")
    expect(tab.cell("m15.py", 10)).to_be_in_viewport()
    tab("#file-15").get_by_label("Viewed").check()
    tab.cell("m16.py", 100).evaluate("cell => cell.scrollIntoView()")
    tab.shows("#tree [aria-current]", "m16.py")
    tab.page.reload()
    expect(tab.cell("m16.py", 110)).to_be_in_viewport()
    expect(tab("#file-15").get_by_label("Viewed")).to_be_checked()


def test_lines_that_were_reached_while_the_daemon_was_away_load_when_it_is_back(world, tab):
    many_files(world, tab)
    world.client.stop_daemon()
    with tab.page.expect_event("requestfailed", lambda request: "/files/20/" in request.url):
        tab("#tree a", "m20.py").click()
    world.client.start_daemon()
    tab.shows("#file-20 .cell")
    tab.problems.clear()


def test_a_second_tab_shares_what_is_half_typed(world, tab):
    review = opened(world, tab)
    other = tab.context.new_page()
    other.goto(review.url)
    tab.drag("app.py", 10)
    tab.page.keyboard.type("half")
    expect(other.get_by_label("Comment")).to_have_value("half")
    other.locator('.cell.new[data-new="25"] .no.b').click()
    other.locator("#filter").fill("nothing")
    other.locator("[data-open=finish]").click()
    expect(other.locator("#unsaved")).to_contain_text("It is kept for the next review")
    other.get_by_role("button", name="Show it").click()
    expect(other.locator("textarea:focus")).to_have_value("half")
    tab.page.reload()
    expect(tab.page.get_by_label("Comment")).to_have_value("half")
