"""A thread's state in memory never runs ahead of the disk."""

import asyncio
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from threadline.core.models import Profile
from threadline.router.controller import ThreadController
from threadline.router.threads import open_thread
from threadline.store.store import Store


@pytest.mark.parametrize("outer", ["transaction", "shared transaction"])
def test_an_outer_rollback_takes_back_what_the_ledger_committed_inside_it(tmp_path, outer):
    with closing(Store(tmp_path / "threadline.db")) as store:
        thread = open_thread(store, "demo", None, Profile(folder="/"))
        controller = ThreadController(SimpleNamespace(store=store), thread)

        def change_and_fail():
            with controller.commit():
                controller.entry.hops, controller.thread.state = 7, "completing"
                store.change_thread(thread.id, state="completing")
            raise LookupError

        with suppress(LookupError):
            if outer == "transaction":
                with store.transaction():
                    change_and_fail()
            else:
                asyncio.run(store.together(change_and_fail))
        assert (controller.entry, controller.thread) == (
            store.entry(thread.id),
            store.thread(thread.id),
        )
        assert (controller.entry.hops, controller.thread.state) == (0, "active")
