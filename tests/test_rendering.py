import re
import subprocess
import sys
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadline.features.review.lines import hunks, in_patch, readable
from threadline.system.budget import within_budget
from threadline.web import highlight
from threadline.web.markdown import render_markdown
from threadline.web.rows import add_html, rows_of


@given(
    st.lists(st.text("ab <>&\"'#\\/*\t", max_size=20), min_size=1, max_size=6),
    st.sampled_from(["a.py", "a.c", "a.html", "a.md", "a.sh", "a.json", "a.robot", "a"]),
    st.integers(0, 9),
    st.integers(0, 9),
)
def test_colours_and_marks_never_change_the_text(lines, name, start, size):
    drawn = highlight.tokenize(lines, highlight.lexer_for(name))
    html = [highlight.html(line, range(start, start + size)) for line in drawn]
    assert [unescape(re.sub(r"</?(span|mark)[^>]*>", "", line)) for line in html] == lines


def test_lines_that_look_like_a_patch_or_hold_other_line_breaks_are_still_lines():
    patch = (
        b'diff --git "a/x\\ny" "b/x\\ny"\n--- a/x\n+++ b/x\n@@ -1,2 +1,3 @@\n--- a\n+++ b\n'
        b"+a\x0cb\rc\xe2\x80\xa8d\xff\r\n @@ -1 +1 @@\n\\ No newline at end of file\n"
    )
    assert in_patch(patch, "old") == {1: "-- a\n", 2: "@@ -1 +1 @@"}
    new = list(map(readable, in_patch(patch, "new").values()))
    assert new == ["++ b", "a\x0cb\rc\u2028d\\xff", "@@ -1 +1 @@"]


def test_a_hunk_that_starts_inside_a_string_is_coloured_as_the_file_is():
    file = dict(enumerate(["def f():", '    """One', '    """', "    return 2"], 1))
    rows = rows_of(
        hunks(b'diff --git a b\n@@ -3,2 +3,2 @@\n     """\n-    return 1\n+    return 2\n')
    )
    add_html(rows, highlight.lexer_for("a.py"), file, endings=False)
    assert '<span class="k">return</span>' in rows[1].new.html


def test_a_daemon_starts_without_the_rendering_libraries():
    code = "import sys, threadline.daemon.server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"jinja2", "markdown_it", "pygments"}.isdisjoint(loaded)


def test_a_table_is_aligned_without_inline_styles_and_a_link_shows_its_target():
    html = render_markdown("|a|\n|-:|\n|[b](https://example.com)|")
    assert '<th align="right">' in html and '<td align="right">' in html and "style" not in html
    assert 'target="_blank" rel="noreferrer" title="https://example.com"' in html


def test_markdown_links_only_to_the_web_and_loads_nothing():
    html = render_markdown(
        "[a](javascript:x) [b](/ui) [c](https://example.com) ![d](https://example.com/d)"
    )
    assert re.findall('href="(.*?)"', html) == ["https://example.com", "https://example.com/d"]
    assert "<img" not in html


def test_text_that_would_take_minutes_to_render_is_shown_plain():
    assert render_markdown("<b>" + "*a _b [c " * 110_000).startswith(
        '<pre class="plain">&lt;b&gt;*a'
    )


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_the_budget_holds_when_its_signal_lands_in_a_finalizer():
    class Slow:
        def __del__(self):
            while True:
                pass

    assert within_budget(lambda: [Slow() and 0, re.match("(a+)+b", "a" * 99)], 0.01) is None
