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
from threadline.core.models import Thread
from threadline.core.text import printable
from threadline.router.service import Router
from threadline.store.search import MAX_WORDS
from threadline.web.cards import Cards
from threadline.web.conversation import Conversations, Window

RECENT_FOLDERS = 10
SNIPPET_BEFORE, SNIPPET_AFTER = 30, 120  # Characters around the word that was found.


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

    def values(self, chosen: str | None, query: BoardQuery) -> dict[str, object]:
        store, words = self._router.store, query.q.replace("\0", " ").split()[:MAX_WORDS]
        search = " ".join(words)
        archived = query.archived or bool(search)
        found = store.threads.latest(query.threads + 1, archived=archived, search=search)
        listed, items = found[: query.threads], store.inbox.listed()
        thread = store.threads.get(chosen.lower()) if chosen else None
        hits = store.threads.search_hits(search, listed).items()
        return {
            "query": query,
            "needs": len(items),
            "cards": [] if chosen else list(map(self._cards.of, items)),
            "tree": list(self._tree(listed, whole=not search)),
            "hits": {thread: self._hit(message, words) for thread, message in hits},
            "more": len(found) > query.threads,
            "chosen": chosen,
            "thread": thread and self._conversations.of(thread, query),
            "targets": self._targets() if thread is None or thread.remote else None,
            "limits": {"files": attachments.MAX_FILES, "bytes": attachments.MAX_BYTES},
            "home": os.path.expanduser("~"),
        }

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

    def _hit(self, message_id: str, words: list[str]) -> Hit:
        [message] = self._router.store.messages.get_all([message_id])
        text = f"{message.text}\n{message.reply or ''}"
        found = re.search("|".join(map(re.escape, words)), text, re.IGNORECASE)
        start, end = found.span() if found else (0, 0)  # The index also ignores accents.
        lead = "…" if start > SNIPPET_BEFORE else ""
        before = lead + text[max(start - SNIPPET_BEFORE, 0) : start]
        pieces = before, text[start:end], text[end : end + SNIPPET_AFTER]
        return Hit(message_id, *map(printable, pieces))

    def _targets(self) -> dict[str, object]:
        """Where a new thread can be started."""
        store = self._router.store
        return {
            "agents": store.agents.all(),
            "remote": list(self._router.remote_agents()),
            "folders": store.threads.recent_folders(RECENT_FOLDERS),
        }
