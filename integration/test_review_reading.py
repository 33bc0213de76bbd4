"""Reading a review's diff in real Chromium: unfolding, searching, marking and selecting."""

from contextlib import closing

from playwright.sync_api import expect

from integration.browser import Tab
from integration.reviewing import NUMBERED, Reviewing, idle_thread, opened, repository, write
from integration.sandbox import until

LONG = "".join(f"line_{number} = {number}\n" for number in range(1, 701))


def test_lines_unfold_up_to_the_whole_file_as_it_was_frozen_and_take_findings(world, tab):
    edited = LONG.replace("= 50\n", "= 50\nadded\n").replace("= 100\n", "= x\n")
    opened(world, tab, {"a.py": edited}, {"a.py": LONG})
    write(world, {"a.py": "moved on\n"})
    tab.click("Show the previous 20 lines", ".fold[data-first='1']")
    expect(tab.cell("a.py", 28)).to_have_text("line_28 = 28")
    tab.click("Show the next 20 lines", ".fold[data-first='55']")
    expect(tab.cell("a.py", 74)).to_have_attribute("data-old", "73")
    tab.click("Show 23 lines")
    tab.drag("a.py", 96, 99)
    tab.write("MK-unfolded")
    tab.page.evaluate("scrollTo(0, 0)")  # Or the page would unfold to the line that was in view.
    tab.page.reload()
    expect(tab.cell("a.py", 99).locator(".draft")).to_contain_text("lines 96-99")
    expect(tab.cell("a.py", 96)).to_contain_class("noted")
    tab(".fold").first.get_by_role("button", name="Whole file").click()
    until(lambda: tab.page.keyboard.press("End") or tab.cell("a.py", 701).count(), "the last line")
    tab.page.keyboard.press("Home")
    expect(tab(".cell.new")).to_have_count(701)


def test_a_search_finds_lines_that_have_not_loaded_and_old_names(world, tab):
    repository(world, {"before.py": NUMBERED, "z.py": "gone = 'Needle'\n"})
    idle_thread(world)
    world.git("mv", "before.py", "renamed.py")
    write(world, {"a.py": LONG, "y.py": LONG + "a <needle> here\n", "z.py": "kept\n"})
    tab.open(Reviewing(world, "--base", "main").url)
    tab.page.keyboard.type("/needle")
    tab.shows("#found", "2 files, 2 lines")
    assert tab.cell("y.py", 701).count() == 0
    tab.page.keyboard.press("Enter")
    expect(tab(".picked", "a <needle> here")).to_be_in_viewport()
    tab.page.keyboard.type(".")
    expect(tab(".picked.old", "Needle")).to_be_in_viewport()
    tab("#filter").fill("before")
    expect(tab(".file:visible h2")).to_have_text(["before.py → renamed.py"])


def test_a_viewed_mark_is_shared_and_leaves_the_next_file_in_view_and_the_keys_alive(world, tab):
    files = {"a.py": LONG[: LONG.index("line_280")]} | {f"m{n:02}.py": NUMBERED for n in range(14)}
    review = opened(world, tab, files)
    other = tab.context.new_page()
    other.goto(review.url)
    tab.cell("a.py", 250).evaluate("cell => cell.scrollIntoView()")
    tab("#file-0").get_by_label("Viewed").check()
    expect(other.locator("#file-0").get_by_label("Viewed")).to_be_checked()
    expect(other.locator("#progress")).to_have_text("1 of 15 viewed")
    expect(tab.cell("m00.py", 1)).to_be_in_viewport()
    tab.page.keyboard.type("nx")
    expect(other.locator("#file-1").get_by_label("Viewed")).to_be_checked()


def test_a_second_tap_makes_a_range_on_a_touch_screen(world, chromium):
    with closing(Tab(chromium, 360, 740, has_touch=True, is_mobile=True)) as tab:
        opened(world, tab)
        tab.cell("app.py", 9).locator(".no.b").tap()
        tab.shows(".writing", "Tap another line number")
        tab.type("Comment", "MK-touch")
        tab.cell("app.py", 11).locator(".no.b").tap()
        tab.click("Save finding")
        tab.shows("article.draft", "lines 9-11")
        tab.lacks(".writing")
        assert [one["comment"] for one in world.client.findings("demo")] == ["MK-touch"]
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 360
        assert tab.problems == []


def test_lines_that_differ_never_look_alike_and_keys_reach_removed_lines(world, tab):
    before = {"a.py": NUMBERED, "latin": b"caf\xe9\n", "long": "x" * 12_000 + "old\n"}
    shorter = NUMBERED.replace("value_2 = 2\nvalue_3 = 3\n", "")
    opened(
        world, tab, {"a.py": shorter, "latin": b"caf\xe8\n", "long": "x" * 12_000 + "new\n"}, before
    )
    expect(tab("[data-path=latin] .cell code")).to_have_text(["caf\\xe9", "caf\\xe8"])
    expect(tab("[data-path=long] .cell code")).to_contain_text(["xold", "xnew"])
    for keys, side, line in (("jj", "old", 2), ("j", "old", 3), ("j", "new", 2), ("kkl", "new", 2)):
        tab.page.keyboard.type(keys)
        expect(tab.cell("a.py", line, side)).to_contain_class("picked")


def test_a_finding_says_where_it_is_and_a_blank_one_is_refused_in_plain_words(world, tab):
    repository(world)
    idle_thread(world)
    write(world, {"app.py": (staged := NUMBERED.replace("= 20", "= x")), "other": "x\n"})
    world.git("add", ".")
    write(world, {"app.py": "new\n" * 7 + staged})
    review = Reviewing(world, "--staged")
    tab.open(review.url)
    tab.drag("app.py", 20)
    tab.type("Comment", "  ")
    tab.click("Save finding")
    expect(tab("#problem")).to_have_text("The comment is empty. Say what should change, and why.")
    tab.problems.clear()
    tab.write("MK-staged")
    tab.shows("article.draft .where", "line 20 in the diff, line 27 in the file")
    review.post("cancel")
    tab.shows("h1", "was cancelled")
    review.ended()

    tab.open(Reviewing(world, "--staged", "--files", str(world.folder / "other")).url)
    expect(tab(".file h2")).to_have_text(["other"])
    tab.click("Edit", "#elsewhere")
    expect(tab(".writing .where")).to_have_text("app.py, line 27")
    tab.page.get_by_label("Comment").fill("MK-edited")
    tab.click("Save finding")
    tab.shows("#elsewhere article.draft", "MK-edited")
