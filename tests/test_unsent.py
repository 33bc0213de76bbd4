import pytest

from threadline.features.review.unsent import Typed, merge


@pytest.mark.parametrize(
    ("stored", "base", "text", "expected"),
    [
        ("one", "one", "on", "on"),
        ("one", "one", "", ""),
        ("one tw", "one", "one two", "one two"),  # The answer to its last request was lost.
        ("one two", "one", "one tw", "one two"),
        ("theirs", "", "mine", "mine\n\ntheirs"),
        ("one theirs", "one", "one mine", "one mine\n\ntheirs"),
        ("mine\n\ntheirs", "mine", "mine too", "mine too\n\ntheirs"),
        ("rewritten", "one", "one", "rewritten"),
        ("one theirs", "one", "", "theirs"),
        ("", "sent", "sent and more", "and more"),
        ("and more", "sent", "sent and more", "and more"),
        ("and more", "sent and more", "sent and more yet", "and more yet"),
        ("", "sent", "sent", ""),
        ("Fix it. no", "Fix it.", "Fix it. I know", "Fix it. I know\n\nno"),
        ("", "teh one\n\nsent", "the one\n\nsent", "the one"),
    ],
)
def test_no_tabs_words_are_lost_and_sent_ones_do_not_come_back(stored, base, text, expected):
    assert merge(stored, Typed(text=text, base=base)) == expected
