"""A file's versions, as they are worked out from git's patches."""

import asyncio
import random

import pytest

from threadline.core.errors import ThreadlineError
from threadline.features.review.comparing import compare
from threadline.features.review.versions import StandInBudget, Version, has_unknown, whole


def edited(dice, lines):
    lines = list(lines)
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(lines) - 1)
        new = [f"{dice.random()}{dice.choice(['', chr(13)])}\n" for _ in range(dice.randint(1, 3))]
        lines[at : at + dice.randint(0, 1)] = new
    return [*lines[:-1], dice.choice(["end", "end\n"])] if dice.random() < 0.3 else lines


@pytest.mark.parametrize("seed", range(15))
def test_a_series_of_patches_gives_every_line_that_it_shows_and_no_wrong_one(seed):
    dice, history = random.Random(seed), [[f"line {number}\n" for number in range(80)]]
    for _ in range(3):
        history.append(edited(dice, history[-1]))
    texts = [whole(lines) for lines in history]
    old, new = ({n: one.content for n, one in enumerate(side)} for side in (texts[:-1], texts[1:]))
    patches = [one.patch for one in asyncio.run(compare(old, new))]
    for before, patch, after in zip(texts, patches, texts[1:], strict=False):
        assert (before.after(patch), after.before(patch)) == (after, before)

    first = Version(kind="new", content=patches[0])
    last = first.after(patches[1]).after(patches[2])
    for version, other, truth in ((first, last, history[1]), (last, first, history[3])):
        known = {n: line for n, line in enumerate(version.lines(other)) if not has_unknown(line)}
        assert known.items() <= dict(enumerate(truth)).items()
        assert (set(history[1]) ^ set(history[3])) & set(truth) <= set(known.values())


def test_a_patch_that_names_a_huge_line_number_takes_little_memory():
    patch = b"diff --git a b\n@@ -2000000000 +2000000000 @@\n-a\n+b\n"
    assert len(Version(kind="new", content=patch).lines()) <= 200_000


def test_a_damaged_patch_is_refused_with_a_remedy():
    with pytest.raises(ThreadlineError, match="--files"):
        Version(kind="new", content=b"diff --git a b\n@@ -1,9 +1,9 @@\n-a\n").lines()


def test_patches_that_name_far_lines_share_one_budget():
    patch = b"diff --git a b\n@@ -199999 +199999 @@\n-x\n+y\n"
    budget, far = StandInBudget(), Version(kind="new", content=patch)
    assert [budget.allows(far) for _ in range(3)] == [True, True, False]
    assert budget.allows(Version(kind="whole", content=b"x"))
