import random

import pytest

from tests.rows import add_thread
from threadline.core.models import Message
from threadline.store import search

WORDS = ["log", "login", "logout", "slow", "slowly", "100%", "a", "an", "lógs"]


@pytest.mark.parametrize(("common", "everywhere"), [(1000, 1000), (2, 1000), (2, 2)])
def test_a_rare_word_and_a_common_one_find_what_a_plain_reading_would(
    world, monkeypatch, common, everywhere
):
    for name, value in {"COMMON": common, "EVERYWHERE": everywhere, "RECENT": 40}.items():
        monkeypatch.setattr(search, name, value)
    store, dice = world.stored, random.Random(1)
    with store.transaction():
        said = {add_thread(store, f"t{number}").id: [] for number in range(30)}
        for number in range(90):
            thread, word = dice.choice(list(said)), dice.choice(WORDS)
            times = {"created_at": number, "updated_at": number}
            store.messages.add(
                Message(id=str(number), thread=thread, sender="o", text=word, **times)
            )
            said[thread].append(word.replace("ó", "o"))

    def has(words, asked):
        return any(one.startswith(asked) if len(asked) > 2 else one == asked for one in words)

    for asked in [*WORDS[:-1], "logs", "slo", "log slow", "login a"]:
        found = {one.id for one in store.threads.latest(100, archived=True, search=asked)}
        assert found == {k for k, v in said.items() if all(has(v, word) for word in asked.split())}
        assert found
