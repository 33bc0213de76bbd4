"""The many cases of what the board works out for its cards and texts."""

import re
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rows import add_thread
from threadline import phrases
from threadline.core import attention, questions
from threadline.core.config import parse_config
from threadline.core.errors import ThreadlineError
from threadline.core.models import MCP, Remote
from threadline.core.questions import Question
from threadline.web.board import BoardQuery
from threadline.web.edits import split_edits
from threadline.web.markdown import render_markdown
from threadline.web.remedies import for_page
from threadline.web.templating import render

WORDS = st.lists(st.sampled_from(["a", "b:", "-"]), min_size=1, max_size=3).map(" ".join)
QUESTIONS = st.builds(
    Question, WORDS.map("{}?".format), st.lists(WORDS, min_size=2, max_size=4), st.booleans()
).filter(lambda question: not question.text.startswith("- "))


@given(st.lists(QUESTIONS, min_size=1, max_size=3))
def test_options_are_read_back_from_a_questions_text_and_a_list_before_it_is_not(asked):
    reply = f"I found:\n- one\n- two\n\n{questions.as_text(asked)}\n"
    for text in (reply, reply.replace("\n", "\r\n")):
        assert questions.from_text(text) == ("I found:\n- one\n- two", asked)


@pytest.mark.parametrize("reply", ["Which?", "- a\n- b", "Which?\n- a", "Which?\n- a\n- b\n\nOr?"])
def test_a_reply_that_ends_with_no_options_has_none(reply):
    assert questions.from_text(reply) == (reply, [])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "Busy. Wait, or run: threadline stop a --cancel-queued",
            "Busy. Wait, or press the Stop button.",
        ),
        ("Wait, or run: threadline merge a --cancel", "Wait, or press the Cancel merge button."),
        ("To continue: threadline fork a --worktree", "To continue: press the Fork button."),
        ("Wait, or run: threadline cancel b", "Wait, or press the Cancel button in that thread."),
        ("Nothing was undone. See: threadline diff a", "Nothing was undone."),
        ("It asks. Answer it with: threadline attach a", None),
        ("It printed: threadline stop a, and went on.", None),
    ],
)
def test_a_remedy_names_the_button_if_the_page_has_one(text, shown):
    assert for_page(text) == (shown or text)


def test_no_remedy_of_a_wait_names_a_command_that_the_page_has():
    left = (for_page(f"Why. {one.sentence('a-b')}") for one in attention.REMEDIES.values())
    assert {word for text in left for word in re.findall(r"threadline (\w+)", text)} == {"attach"}


def shown(tool, **given):
    edits, rest = split_edits(tool, given)
    plain = [[unescape(line.striptags()) for _, line in one.lines] for one in edits]
    return [(one.note, *lines) for one, lines in zip(edits, plain, strict=True)], rest


def test_each_agents_edit_is_a_diff_and_the_rest_of_its_input_stays(tmp_path):
    (path := tmp_path / "a").write_bytes(b"one\r\ntwo\n")
    edit = {"file_path": "a", "old_string": "x", "new_string": "x\n"}
    assert shown("Edit", **edit, replace_all=False) == ([("", "x", "+")], {})
    assert shown("Edit", **edit, replace_all=True)[1] == {"replace_all": True}
    assert shown("Write", file_path=str(path), content="one\ntwo\n")[0] == [
        ("", r"-one\r", "+one", "two")
    ]
    assert shown("Write", file_path=f"{path}.new", content="--- a\n")[0] == [
        ("a new file", "+--- a")
    ]
    assert shown("Write", file_path=str(tmp_path), content="x")[0] == [
        ("replaces the whole file", "+x")
    ]
    acp = {"type": "diff", "path": "a", "oldText": "x", "newText": "y"}
    assert shown("edit", title="a", changes=[acp]) == ([("", "-x", "+y")], {"title": "a"})
    kinds = {"type": "add"}, {"type": "delete"}, {"type": "update", "move_path": "b"}
    codex = [{"path": "a", "kind": kind, "diff": "+x\n"} for kind in kinds]
    assert shown("apply_patch", changes=codex)[0] == [
        ("a new file", "++x"),
        ("is deleted", "-+x"),
        ("moves to b", "+x"),
    ]


@pytest.mark.parametrize(
    ("tool", "given"),
    [
        ("Edit", {"file_path": 1, "old_string": "", "new_string": ""}),
        ("apply_patch", {"changes": [{"path": "a", "newText": "x"}, "?"]}),
        (
            "mcp__db__migrate",
            {"changes": [{"type": "diff", "path": "a", "newText": "x", "then": "DROP"}]},
        ),
    ],
)
def test_an_input_of_an_unknown_form_is_shown_whole(tool, given):
    assert split_edits(tool, given) == ([], given)


@pytest.mark.parametrize(
    "text", ["2*3*4", "2**3**4", "(1+2)*3*4", "a[i]*b*c", "src/__init__.py", "a/*.py and b/*.js"]
)
def test_marks_in_code_and_paths_are_no_emphasis(text):
    assert render_markdown(f"**a** {text} *b*") == f"<p><strong>a</strong> {text} <em>b</em></p>\n"


def test_emphasis_may_follow_code_or_a_script_that_has_no_spaces():
    assert render_markdown("`x`**a** 这是**重点**").count("<strong>") == 2


def test_removed_lines_past_a_limit_are_counted_and_every_added_line_is_shown(tmp_path):
    (path := tmp_path / "a").write_text("x\n" * 50_000)
    [edit], _ = split_edits("Write", {"file_path": str(path), "content": "y\n" * 2000})
    assert (edit.additions, edit.deletions, len(edit.lines)) == (2000, 50_000, 3001)
    assert ("gap", "and 49,000 more removed lines") in edit.lines


def test_continue_is_worded_for_each_limit():
    assert phrases.allowance({}, 0) == ""
    assert phrases.allowance({"day": 100, "peer": 5}, 20) == (
        "$100.00 more today and $5.00 more for its peer today and 20 more messages between agents"
    )


@pytest.mark.parametrize(
    "url", ["http://a.net", "a.net", "https://a.net/board", "https://me@a.net", "https://a.net\\n"]
)
def test_ui_url_is_an_https_address_with_no_path(url):
    with pytest.raises(ThreadlineError, match=r"ui\.url should be https://"):
        parse_config(f'[ui]\nurl = "{url}"'.encode(), "config.toml")


def test_a_search_finds_an_id_or_a_folders_name_but_not_every_folder_above(world):
    with world.stored.transaction():
        thread = add_thread(world.stored, "t-3f9a1c0d52e8")
        folder = thread.profile.model_copy(update={"folder": "/home/ada/billing_api"})
        world.stored.threads.change(thread.id, location=folder)

    def finds(words):
        return bool(world.stored.threads.latest(9, archived=True, search=words))

    assert all(
        map(
            finds,
            [thread.id, "3f9a", "BILLING", "g_a", "billing_api/", "ada/bill", "~/billing_api"],
        )
    )
    assert not any(map(finds, ["ada", "t-", "gxa", "%", "billing/"]))


def test_a_thread_with_no_agent_here_has_a_page_without_the_buttons_that_need_one(world):
    outside = Remote(via="a2a", peer="c-1", agent="bot")
    with world.stored.transaction():
        add_thread(world.stored, "t-client", opener=MCP)
        add_thread(world.stored, "t-outside", agent="bot", location=outside)

    world.client.threads()  # Starts the daemon.

    def page(thread):
        board = world.daemon.app.site._board
        values = world.loop.run_until_complete(board.values(thread, BoardQuery()))
        return render("board.html", root="/ui/x", starting=False, **values).partition("<template")[
            0
        ]

    assert ['id="composer"' in page(one) for one in ("t-client", "t-outside")] == [False, True]
    assert not any('id="to-fork"' in page(one) for one in ("t-client", "t-outside"))
