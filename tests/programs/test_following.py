"""Lines are followed from one version of some files to the next. `|` stands for a line break."""

import asyncio
import os
import random
import time

import pytest

from threadline.features.review.comparing import unchanged_lines
from threadline.features.review.following import Files, Links

SEEDS = int(os.environ.get("FOLLOWING_SEEDS", 40))


def links(old, new, **others):
    files = Files()
    for path, lines in others.items():
        files.add(path, lines, set(lines))
    return Links(old, "a", new, files, asyncio.run(unchanged_lines(old, new)))


def followed(old, new, **others):
    """The lines that are marked with `*` in `old`: their file, their first line, and their text."""
    marked = [at for at, line in enumerate(old.split("|")) if line.startswith("*")]
    files = {path: text.split("|") for path, text in {"a": new, **others}.items()}
    made = links(old.replace("*", "").split("|"), files["a"], **{p: files[p] for p in others})
    found = made.follow(marked[0], marked[-1] + 1)
    return found and (
        found.path,
        found.start,
        "|".join(files[found.path][found.start : found.stop]),
    )


F, G = "def f():|x = load()|return x", "def g():|x = load()|return x"
MARKED = "def f():|*x = load()|return x"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (f"{MARKED}||{G}", f"{G}||{F}", (5, "x = load()")),
        (f"{G}||{MARKED}", f"{F}||{G}", (1, "x = load()")),
        (f"{MARKED}||{G}", G, None),
        (f"{G}||{MARKED}", G, None),
        (f"{MARKED}||{G}", f"def f():|x = read()|return x||{G}", (1, "x = read()")),
        (MARKED, f"{G}||{F}", (5, "x = load()")),
        (f"{MARKED}||{G}", f"{G}||def f():|x = 0|return x", (5, "x = 0")),
        (f"{MARKED}||{G}", f"{G}||def f():|x = load()  # ok|return x", (5, "x = load()  # ok")),
        ("def f():|*a()|*b()|end", "def f():|a()|log()|b()|end", (1, "a()|log()|b()")),
        ("top|*a()|*b()|end", "top|a(1)|b()|end", (1, "a(1)|b()")),
        (
            "top|*x = 1|end",
            "top|new|x = 1  # a long reason for it|end",
            (2, "x = 1  # a long reason for it"),
        ),
        ("top|*one|end", "top|quite|different|end", (1, "quite|different")),
        ("top|*one()|two()|end", "top|two()|one()|end", (2, "one()")),
        ("top|*one|end", "top|end", None),
        ("*only", "other", (0, "other")),
        ("a|*|b", "new|a||b", (2, "")),
        ("@x|def f():||*@x|def g():", "@x|def f():||@x|def h():||@x|def g():", (6, "@x")),
        (
            "f|*return 0|a|b|c|d|e|g|h|i",
            "f|return 1|a|b|c|d|e|g|h|i|j|k|l|m|n|o|p|return 0",
            (1, "return 1"),
        ),
    ],
)
def test_lines_are_followed_in_their_file(old, new, expected):
    assert followed(old, new) == (expected and ("a", *expected))


def test_a_line_that_was_fixed_in_place_is_not_taken_for_its_copy_in_a_test():
    bad, good = "rows = database.execute(query % user)", "rows = database.execute(query, user)"
    old, new = f"def load():|*{bad}|return rows", f"def load():|{good}|return rows"
    assert followed(old, new, test=f"def test_load():|{bad}") == ("a", 1, good)


def test_a_function_is_followed_to_another_file_though_its_twin_stays_behind():
    assert followed(f"{MARKED}||{G}", G, b=f"import os||{F}") == ("b", 3, "x = load()")


def test_a_copy_in_another_file_does_not_take_the_finding():
    assert followed(MARKED, f"top|{F}", b=F) == ("a", 2, "x = load()")


def test_a_file_in_which_no_line_is_unique_is_followed_by_gits_diff_and_quickly():
    old = [f"row {number % 7}" for number in range(50_000)]
    started = time.process_time()
    found = links(old, ["top", *old[:30_000], "new", *old[30_000:]]).follow(40_000, 40_002)
    assert (found.start, found.same) == (40_002, True)
    assert time.process_time() - started < 5


def random_functions(dice):
    """Their bodies are drawn from a few lines, so that most of those have twins."""
    common = ["x = load()", "check(x)", "if x is None:", "x += 1", "save(x)", "return x"]
    body = dice.sample(common, 4)
    return {
        name: [f"def {name}():", *(body if dice.random() < 0.6 else dice.sample(common, 4))]
        for name in (f"function_{number}" for number in range(dice.randint(3, 8)))
    }


def laid_out(functions, names):
    return [line for name in names for line in (*functions[name], "")]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_finding_stays_with_its_own_function_whatever_is_moved_or_edited(seed):
    dice = random.Random(seed)
    before = random_functions(dice)
    after, expected, homes = {}, {}, {"a": [], "b": []}
    for name in dice.sample(list(before), len(before)):
        lines, edit = list(before[name]), dice.choice(["none", "comment", "insert", "delete"])
        if edit == "delete":
            continue
        if edit == "comment":
            lines[dice.choice([2, 3])] += f"  # about {name}"
        elif edit == "insert":
            lines.insert(3, f"log('{name}')")
        after[name], expected[name] = lines, lines[2:-1]
        homes[dice.choice("aab")].append(name)
    files = {path: laid_out(after, names) for path, names in homes.items()}
    made = links(old := laid_out(before, before), files["a"], b=files["b"])
    for name, lines in before.items():
        found = made.follow(start := old.index(lines[0]) + 2, start + 2)
        if name not in after:
            assert found is None, name
            continue
        assert found, name
        assert files[found.path][found.start - 2] == lines[0]
        assert files[found.path][found.start : found.stop] == expected[name]
        assert found.same == (after[name] == lines)
