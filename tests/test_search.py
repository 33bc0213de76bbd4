import random

import pytest

from threadline.core.models import Message, Profile
from threadline.router.threads import open_thread
from threadline.store import search
from threadline.store.store import Store

WORDS = ["log", "login", "logout", "slow", "slowly", "100%", "a", "an", "lógs"]


@pytest.mark.parametrize(("common", "everywhere"), [(1000, 1000), (2, 1000), (2, 2)])
def test_a_rare_word_and_a_common_one_find_what_a_plain_reading_would(
    tmp_path, monkeypatch, common, everywhere
):
    for name, value in {"COMMON": common, "EVERYWHERE": everywhere, "RECENT": 40}.items():
        monkeypatch.setattr(search, name, value)
    store, dice = Store(tmp_path / "db"), random.Random(1)
    with store.transaction():
        said = {open_thread(store, None, None, Profile(folder="/")).id: [] for _ in range(30)}
        for number in range(90):
            thread, word = dice.choice(list(said)), dice.choice(WORDS)
            times = {"created_at": number, "updated_at": number}
            store.add_message(
                Message(id=str(number), thread=thread, sender="o", text=word, **times)
            )
            said[thread].append(word.replace("ó", "o"))

    def has(words, asked):
        return any(one.startswith(asked) if len(asked) > 2 else one == asked for one in words)

    for asked in [*WORDS[:-1], "logs", "slo", "log slow", "login a"]:
        found = {one.id for one in store.threads(100, archived=True, search=asked)}
        assert found == {k for k, v in said.items() if all(has(v, word) for word in asked.split())}
        assert found
