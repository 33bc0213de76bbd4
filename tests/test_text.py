import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadline.core.errors import UsageError
from threadline.core.text import check_message, check_name, one_line, printable

hostile = st.lists(st.text() | st.sampled_from(["\x1b", "[", "]", "\x9b", "2J", "\x07"])).map(
    "".join
)


@given(hostile)
def test_nothing_that_a_terminal_obeys_is_printed(text):
    controls = {c for c in printable(text) if unicodedata.category(c) == "Cc"}
    assert controls <= {"\n", "\t"}


def test_an_escape_sequence_goes_whole_and_the_words_stay():
    assert printable("\x1b[31mé 漢\x1b[0m\x1b]0;title\x07 😀") == "é 漢 😀"


@given(hostile, st.integers(1, 80))
def test_one_line_is_one_line(text, width):
    line = one_line(text, width)
    assert len(line) <= width and len(line.splitlines()) <= 1


def test_the_size_limit_counts_bytes():
    check_message("é" * 2**19)
    with pytest.raises(UsageError, match="over 1 MiB"):
        check_message("é" * 2**19 + "x")


@pytest.mark.parametrize("name", ["", "a.b:c", "a b", "é", "x" * 65, "api\n", "t-0123456789ab"])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(UsageError):
        check_name(name)
