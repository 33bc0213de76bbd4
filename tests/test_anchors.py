from hypothesis import given
from hypothesis import strategies as st

from threadline.features.review.anchors import anchor, follow, match


def lines(text):
    return dict(enumerate(text.split(), 1))


def followed(before, line, after):
    found = follow(anchor(lines(before), line, line), lines(after))
    return found and found.line


def test_an_anchor_has_three_lines_either_side_where_there_are_that_many():
    made = anchor(lines("a b c d e f g h"), 5, 6)
    assert (made.before, made.text, made.after) == (["b", "c", "d"], ["e", "f"], ["g", "h"])


def test_text_that_has_no_twin_is_followed_though_all_around_it_changed():
    assert followed("a b X c d", 3, "p q r s X t") == 5


def test_of_twins_the_one_in_the_same_surroundings_is_followed():
    assert followed("a b X c d e f X g", 8, "n n n n n a b X c d e f X g") == 13


def test_a_twin_is_not_taken_for_text_that_was_mended():
    assert followed("a b X c d e f X g", 8, "a b X c d e f Y g") is None
    assert followed("a b X c d e f X g", 8, "a b Y c d e f X g") == 8


def test_a_new_twin_does_not_stand_in_for_it_either():
    assert followed("a b X c d e f X g", 3, "a b Y c d e f X g h i X") is None


def test_new_indentation_loses_nothing():
    assert follow(anchor({1: "go()"}, 1, 1), {1: "try:", 2: "    go()"}).text == ["    go()"]


def test_another_view_matches_only_where_nothing_around_differs():
    whole = anchor(lines("a b X c d e f X g"), 8, 8)
    assert match(whole, {2: "b", 3: "X", 4: "c"}) is None
    assert match(whole, {8: "X", 9: "g"}).line == 8


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=30), st.integers(0, 9), st.data())
def test_lines_added_above_move_it_to_the_same_text_and_context(file, added, data):
    start = data.draw(st.integers(1, len(file)))
    old = anchor(dict(enumerate(file, 1)), start, data.draw(st.integers(start, len(file))))
    new = follow(old, dict(enumerate(["new"] * added + file, 1)))
    assert new.text == old.text and old.context.items() <= new.context.items()
