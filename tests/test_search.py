import asyncio
import random
import threading

import pytest

from tests.counting import calls_of, calls_on_the_loop
from tests.rows import add_thread
from threadline.core.errors import ThreadlineError
from threadline.core.models import Message
from threadline.core.session_events import Wrote
from threadline.store import search
from threadline.store.threads import ThreadStore
from threadline.web.board import BoardQuery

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


def test_a_search_runs_on_a_connection_of_its_own_and_off_the_loop(world):
    world.ask("A needle")
    with calls_on_the_loop(world, ThreadStore, "latest") as on_the_loop:
        assert [one["name"] for one in world.client.threads(search="needle")] == ["demo"]
    assert on_the_loop == []


def test_the_daemon_goes_on_during_a_search_and_a_dropped_search_stops(world):
    begun, endless = threading.Event(), "WITH n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n)"

    def for_ever(threads):
        begun.set()
        threads._db.run(f"{endless} SELECT count(*) FROM n")

    async def run():
        searching = asyncio.create_task(world.stored.reader.threads(for_ever))
        await asyncio.to_thread(begun.wait)
        add_thread(world.stored, "t-new")
        assert await world.stored.reader.threads(lambda threads: threads.get("t-new"))
        searching.cancel()

    asyncio.run(run())  # This waits for the thread.


def test_the_board_searches_again_only_if_it_could_find_something_else(world):
    def found():
        values = world.app.site._board.values(None, BoardQuery(q="needle"))
        return [one["name"] for _, one in world.loop.run_until_complete(values)["tree"]]

    world.ask("A needle", "first")
    world.hold("Hay")
    with calls_of(ThreadStore, "search_hits") as searched:
        assert found() == ["first"]
        world.machine.living()[-1]._say(Wrote("A step"))
        world.loop.settle()
        assert found() == ["first"] and searched.call_count == 1
    world.advance(1)
    world.ask("Another needle", "second")
    assert found() == ["second", "first"]
    world.client.delete("first")
    assert found() == ["second"]


def test_damage_that_a_search_finds_stops_all_writing(world):
    def damaged(_):
        raise ThreadlineError("database_damaged", "It is damaged.")

    with pytest.raises(ThreadlineError, match="damaged"):
        asyncio.run(world.stored.reader.threads(damaged))
    with pytest.raises(ThreadlineError, match="readonly"):
        add_thread(world.stored, "t-new")
