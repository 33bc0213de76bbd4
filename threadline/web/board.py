"""What the board shows: what needs the owner, the tree of threads, and one conversation."""

from collections.abc import Iterator
from typing import Any

from threadline.api import views
from threadline.api.views import Json
from threadline.core.attention import MAY_NEED_OWNER, NEEDS_OWNER
from threadline.core.models import Thread
from threadline.router import retries
from threadline.router.targets import find_message
from threadline.store.store import Store

_AT_WORK = {"tool": "{tool} {detail}", "progress": "{text}"}


def board(
    store: Store, chosen: str | None, *, q: str, archived: bool, threads: int, messages: int
) -> dict[str, Any]:
    found = store.threads(threads + 1, archived=archived or bool(q), search=q.replace("\0", " "))
    thread = store.thread(chosen.lower()) if chosen else None
    return {
        **_needs(store),
        "tree": list(_tree(store, found[:threads], whole=not q)),
        "more": len(found) > threads,
        "chosen": chosen,
        "thread": thread and _conversation(store, thread, messages),
    }


def _needs(store: Store) -> Json:
    stuck = []
    for thread_id in store.unfinished_threads():
        reason = store.entry(thread_id).waiting_on
        if reason and reason.code in NEEDS_OWNER | MAY_NEED_OWNER:
            stuck.append((store.thread(thread_id), reason))
    return {
        "approvals": [views.approval(store, one) for one in store.pending_approvals()],
        "stuck": stuck,
        "reviews": [(store.thread(one.thread), one) for one in store.reviews_under_way()],
    }


def _tree(store: Store, found: list[Thread], *, whole: bool) -> Iterator[tuple[int, Json]]:
    """With their depths. A whole tree has the children that have completed, too."""
    listed = {thread.id for thread in found}

    def branch(thread: Thread, depth: int) -> Iterator[tuple[int, Json]]:
        yield depth, views.summary(store, thread)
        for child in store.children(thread.id) if whole else ():
            put_away = child.archived and child.state == "active" and child.id not in listed
            if not put_away or store.children(child.id):
                yield from branch(child, depth + 1)

    for thread in found:
        if not (whole and listed.intersection(store.ancestors(thread.id))):
            yield from branch(thread, 0)


def _offers_retry(store: Store, shown: Json) -> bool:
    if shown["state"] == "answered" or store.is_retried(shown["id"]):
        return False
    return retries.refusal(store, find_message(store, shown["id"])) is None


def _conversation(store: Store, thread: Thread, messages: int) -> Json:
    shown = views.detail(store, thread, messages)
    earlier = shown["message_count"] - len(shown["messages"])
    since = shown["messages"][0]["created_at"] if earlier else ""
    said = [(one["created_at"], one) for one in shown["messages"]]
    said += [(one["at"], one) for one in shown["remarks"] if one["at"] >= since]
    doing = store.latest_event(thread.id)
    return shown | {
        "said": [one for _, one in sorted(said, key=lambda pair: pair[0])],
        "earlier": earlier,
        "retryable": {one["id"] for one in shown["messages"] if _offers_retry(store, one)},
        "doing": _AT_WORK.get(doing.kind, "").format_map(doing.data) if doing else "",
        "parent": thread.parent and store.thread(thread.parent),
        "children": [views.summary(store, child) for child in store.children(thread.id)],
        "findings": store.findings(thread.id),
        "review": store.review_under_way(thread.id),
        "local": thread.remote is None,
    }
