from threadline.features.review.anchors import anchor, quote


def test_an_anchor_has_three_lines_either_side_where_there_are_that_many():
    made = anchor(dict(enumerate("abcdefgh", 1)), 5, 6)
    assert (made.before, made.text, made.after) == (["b", "c", "d"], ["e", "f"], ["g", "h"])


def test_a_quote_is_cut_to_twenty_short_lines():
    assert quote(["x" * 300] * 30) == ["x" * 240 + "…"] * 20 + ["…"]


def test_two_quotes_show_a_difference_that_is_far_down_or_far_to_the_right():
    was, now = ([*["same"] * 40, "x" * 900 + end] for end in ("old", "new"))
    assert quote(was, now) == ["…", "same", "same", "same", "…" + "x" * 40 + "old"]
    assert quote(now, was)[-1].endswith("xnew")
