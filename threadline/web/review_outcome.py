"""Gathers what the page of a review shows while the review waits, and once it has ended."""

from typing import Any, Literal

from threadline.api import views
from threadline.core.models import Thread
from threadline.core.states import FINAL
from threadline.features.review.models import Review
from threadline.features.review.store import ReviewStore
from threadline.router.targets import find_thread

Offer = Literal["worktree", "patch", "under way", "merged", "changed"]


def outcome_values(store: ReviewStore, review: Review) -> dict[str, Any]:
    thread = find_thread(store, review.thread)
    first = store.messages.get(review.message) if review.message else None
    message = store.messages.latest_try(first) if first else None
    findings = store.findings_with_unsaved(thread.id)
    own = [one for one in findings if one.round == review.round]
    still_open = [one for one in findings if one.state == "open" and one.round != review.round]
    is_latest = review.round == store.next_round(thread.id) - 1
    return {
        "review": review,
        "thread": thread,
        "receipt": message and views.receipt(store, message, thread, store.states.work(thread.id)),
        "retryable": bool(message and message.state in FINAL and message.state != "answered"),
        "own": own if review.round else [],
        "still_open": still_open if is_latest or review.state == "empty" else [],
        "unsent": [one for one in findings if one.round is None],
        "notes": store.notes(thread.id),
        "current": store.review_under_way(thread.id),
        "merge": _merge(store, review, thread) if is_latest and not (own or still_open) else None,
    }


def _merge(store: ReviewStore, review: Review, thread: Thread) -> Offer | None:
    """What a round that found nothing can offer, or why it has no merge to offer any more."""
    merge = store.states.work(thread.id).folder.merge
    if merge and merge.is_open:
        return "under way"
    if thread.worktree and thread.awaits_worktree:
        return "merged" if thread.worktree.outcome == "merged" else None
    if not (thread.changes.total_files and (thread.worktree or thread.remote)):
        return None
    if store.last_change(thread.id) != review.last_change:
        return "changed"
    return "patch" if thread.remote else "worktree"
