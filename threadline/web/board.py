"""Gathers what the board shows: the list of threads, beside the inbox or one conversation."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import Field

from threadline import shapes
from threadline.api.thread_views import ThreadViews
from threadline.core import attachments
from threadline.core.models import Message, Thread
from threadline.core.text import printable
from threadline.router.service import Router
from threadline.store.search import MAX_WORDS
from threadline.store.threads import ThreadStore
from threadline.system.pacing import Paced
from threadline.web.cards import Cards
from threadline.web.conversation import Conversations, Window

RECENT_FOLDERS = 10
SNIPPET_BEFORE, SNIPPET_AFTER = 30, 120  # Characters around the word that was found.

_Found = tuple[list[Thread], dict[str, str]]  # With the matching message of each thread.


class BoardQuery(Window):
    q: str = Field("", max_length=1000)
    archived: bool = False
    threads: int = Field(100, gt=0, le=5000)


class Hit(NamedTuple):
    """A message that a search has found, and the text around the word."""

    message: str
    before: str
    word: str
    after: str


@dataclass
class Board:
    """Makes the values for `board.html`."""

    _router: Router
    _views: ThreadViews
    _cards: Cards
    _conversations: Conversations
    _last_search: tuple[object, _Found] | None = None

    async def values(self, chosen: str | None, query: BoardQuery) -> dict[str, object]:
        store, words = self._router.store, query.q.replace("\0", " ").split()[:MAX_WORDS]
        if search := " ".join(words):
            found, hit_in = await self._search(search, query.threads)
        else:
            found, hit_in = store.threads.latest(query.threads + 1, archived=query.archived), {}
        tree = [row async for row in Paced(self._tree(found[: query.threads], whole=not search))]
        said = Paced(filter(None, map(store.messages.get, hit_in.values())))
        hits = {message.thread: _hit(message, words) async for message in said}
        if chosen:
            await self._render_ahead(chosen.lower(), query)
        # No await follows, so the inbox and the conversation are of one moment.
        items, thread = store.inbox.listed(), store.threads.get(chosen.lower()) if chosen else None
        return {
            "query": query,
            "needs": len(items),
            "cards": [] if chosen else list(map(self._cards.of, items)),
            "tree": tree,
            "hits": hits,
            "more": len(found) > query.threads,
            "chosen": chosen,
            "thread": thread and self._conversations.of(thread, query),
            "targets": self._targets() if thread is None or thread.remote else None,
            "limits": {"files": attachments.MAX_FILES, "bytes": attachments.MAX_BYTES},
            "home": os.path.expanduser("~"),
        }

    async def _search(self, search: str, limit: int) -> _Found:
        """A page is redrawn at each commit, but few commits change what its search finds."""
        store = self._router.store

        def run(threads: ThreadStore) -> _Found:
            found = threads.latest(limit + 1, archived=True, search=search)
            return found, threads.search_hits(search, found[:limit])

        key = search, limit, store.threads.search_stamp()
        if self._last_search and self._last_search[0] == key:
            found, hits = self._last_search[1]
            now = [store.threads.get(thread.id) async for thread in Paced(found)]
            if all(now):  # A deleted thread makes room for another.
                return list(filter(None, now)), hits
        self._last_search = key, await store.reader.threads(run)
        return self._last_search[1]

    async def _render_ahead(self, name: str, window: Window) -> None:
        """Fills the Markdown cache in slices, since a conversation is rendered in one piece."""
        from threadline.web.markdown import CACHED_TEXTS, render_markdown

        if thread := self._router.store.threads.get(name):
            count = min(window.messages, CACHED_TEXTS // 2)
            async for message in Paced(self._router.store.messages.newest(thread.id, count)):
                render_markdown(message.reply or "")

    def _tree(self, found: list[Thread], *, whole: bool) -> Iterator[tuple[int, shapes.Thread]]:
        """Yields each thread with its depth. A whole tree also has the completed children."""
        threads, listed = self._router.store.threads, {thread.id for thread in found}

        def branch(thread: Thread, depth: int) -> Iterator[tuple[int, shapes.Thread]]:
            yield depth, self._views.summary(thread)
            for child in threads.children(thread.id) if whole else ():
                hidden = child.archived and child.state == "active" and child.id not in listed
                if not hidden or threads.children(child.id):
                    yield from branch(child, depth + 1)

        for thread in found:
            if not (whole and listed.intersection(threads.ancestors(thread.id))):
                yield from branch(thread, 0)

    def _targets(self) -> dict[str, object]:
        """Where a new thread can be started."""
        store = self._router.store
        return {
            "agents": store.agents.all(),
            "remote": list(self._router.remote_agents()),
            "folders": store.threads.recent_folders(RECENT_FOLDERS),
        }


def _hit(message: Message, words: list[str]) -> Hit:
    text = f"{message.text}\n{message.reply or ''}"
    found = re.search("|".join(map(re.escape, words)), text, re.IGNORECASE)
    start, end = found.span() if found else (0, 0)  # The index also ignores accents.
    lead = "…" if start > SNIPPET_BEFORE else ""
    before = lead + text[max(start - SNIPPET_BEFORE, 0) : start]
    pieces = before, text[start:end], text[end : end + SNIPPET_AFTER]
    return Hit(message.id, *map(printable, pieces))
