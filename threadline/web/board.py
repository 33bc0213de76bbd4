"""Gathers what the board shows: what needs the owner, the tree of threads, and one conversation."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api import views
from threadline.api.thread_views import ThreadViews
from threadline.core.models import Thread
from threadline.features.review.store import ReviewStore
from threadline.router import retries
from threadline.router.targets import find_message


class BoardQuery(BaseModel):
    q: str = Field("", max_length=1000)
    archived: bool = False
    threads: int = Field(100, gt=0, le=5000)
    messages: int = Field(50, gt=0, le=5000)


@dataclass
class Board:
    """Makes the values for `board.html`."""

    _store: ReviewStore
    _views: ThreadViews

    def values(self, chosen: str | None, query: BoardQuery) -> dict[str, object]:
        store, threads, search = self._store, self._store.threads, query.q.replace("\0", " ")
        archived = query.archived or bool(search)
        found = threads.latest(query.threads + 1, archived=archived, search=search)
        thread = threads.get(chosen.lower()) if chosen else None
        return {
            "query": query,
            "inbox": [views.inbox_item(store, item) for item in store.inbox.listed()],
            "tree": list(self._tree(found[: query.threads], whole=not search)),
            "more": len(found) > query.threads,
            "chosen": chosen,
            "thread": thread and self._conversation(thread, query.messages),
        }

    def _tree(self, found: list[Thread], *, whole: bool) -> Iterator[tuple[int, shapes.Thread]]:
        """Yields each thread with its depth. A whole tree also has the completed children."""
        threads, listed = self._store.threads, {thread.id for thread in found}

        def branch(thread: Thread, depth: int) -> Iterator[tuple[int, shapes.Thread]]:
            yield depth, self._views.summary(thread)
            for child in threads.children(thread.id) if whole else ():
                hidden = child.archived and child.state == "active" and child.id not in listed
                if not hidden or threads.children(child.id):
                    yield from branch(child, depth + 1)

        for thread in found:
            if not (whole and listed.intersection(threads.ancestors(thread.id))):
                yield from branch(thread, 0)

    def _offers_retry(self, shown: shapes.Message) -> bool:
        if shown["state"] == "answered" or self._store.messages.latest_retry(shown["id"]):
            return False
        return retries.refusal(self._store, find_message(self._store, shown["id"])) is None

    def _conversation(self, thread: Thread, messages: int) -> dict[str, object]:
        store, shown = self._store, self._views.conversation(thread, messages)
        earlier = shown["message_count"] - len(shown["messages"])
        since = shown["messages"][0]["created_at"] if earlier else ""
        said: list[tuple[str, object]] = [(one["created_at"], one) for one in shown["messages"]]
        said += [(one["at"], one) for one in shown["remarks"] if one["at"] >= since]
        return {
            **shown,
            "said": [one for _, one in sorted(said, key=lambda pair: pair[0])],
            "earlier": earlier,
            "retryable": {one["id"] for one in shown["messages"] if self._offers_retry(one)},
            "parent": thread.parent and store.threads.get(thread.parent),
            "children": [self._views.summary(one) for one in store.threads.children(thread.id)],
            "findings": store.findings(thread.id),
            "review": store.review_under_way(thread.id),
            "local": thread.remote is None,
        }
