"""Lists and dismisses what needs the owner. Each item is put and settled where its cause is."""

import asyncio
from dataclasses import dataclass

from threadline.changes import worktree_state
from threadline.core.errors import NotFoundError
from threadline.core.inbox import UNFINISHED, Item
from threadline.core.text import one_line
from threadline.router.targets import find_item, find_thread
from threadline.store.store import Store

GIT_CALLS_AT_ONCE = 4


@dataclass
class Inbox:
    """Reads the stored items, and finds out what has been settled outside Threadline."""

    _store: Store

    async def items(self) -> list[Item]:
        await self.drop_merged_by_hand()
        return self._store.inbox.listed()

    async def drop_merged_by_hand(self) -> None:
        async def look_at(item: Item) -> None:
            async with running:
                thread = self._store.threads.get(item.thread)
                if thread and thread.worktree and await worktree_state.has_no_work(thread.worktree):
                    self._store.inbox.remove(item.id)

        running = asyncio.Semaphore(GIT_CALLS_AT_ONCE)
        unmerged = (item for item in self._store.inbox.listed() if item.kind == "unmerged")
        await asyncio.gather(*map(look_at, unmerged))

    def dismiss(self, word: str) -> list[Item]:
        """Takes an item off the list, or all of a thread's. Nothing else happens."""
        store = self._store
        named = store.threads.get(word.lower())  # A thread's name may look like an item's id.
        if not named and (item := find_item(store, word)):
            items = [item]
        else:
            try:
                items = store.inbox.listed_in(find_thread(store, word).id)
            except NotFoundError:
                items = []
        if not items:
            why = f"The inbox has no item for {one_line(word, 70)}. See: threadline inbox"
            raise NotFoundError("unknown_item", why)
        with store.transaction():
            for item in items:
                store.inbox.remove(item.id)
                if item.kind in UNFINISHED:
                    store.inbox.settle(item.thread, ["unmerged"])
        return items
