"""The one word that tells a person how a thread stands."""

from threadline.core.attention import AT_WORK
from threadline.core.inbox import FAILURES
from threadline.core.models import Message, Thread
from threadline.core.work import WorkState
from threadline.store.store import Store


def status_of(store: Store, thread: Thread, work: WorkState) -> str:
    """The first word that fits wins. docs/reference/threads.md has the same table."""
    kinds, last = {item.kind for item in store.inbox.listed_in(thread.id)}, _last(store, thread)
    merge, outcome = work.folder.merge, thread.worktree and thread.worktree.outcome
    last_failed = last and last.state != "cancelled" and (last.error or last.failed_check)
    merge_failed = merge and merge.stage == "failed" and "unmerged" in kinds
    busy = is_busy(store, thread, work)
    held_up = work.waiting_on and work.waiting_on.code not in AT_WORK
    awaits_answers = any(not one.deferred for one in store.questions.asked_by(thread.id))
    table = {
        "needs you": kinds - {"unmerged", *FAILURES},
        "waiting": held_up or (awaits_answers and not busy),
        "working": busy,
        "abandoned": thread.archived and thread.state == "abandoned",
        "archived": thread.archived and thread.state == "active",
        "failed": kinds.intersection(FAILURES) or merge_failed or (last_failed and not outcome),
        "scheduled": store.messages.deferred(thread.id),
        "background": work.launch and work.launch.busy,
        "merged": outcome == "merged",
        "discarded": outcome == "discarded",
        "cancelled": last and last.state == "cancelled",
        "done": last,
    }
    return next((word for word, fits in table.items() if fits), "idle")


def is_busy(store: Store, thread: Thread, work: WorkState) -> bool:
    return bool(work.turn or work.folder.open_merge or store.messages.under_way_count(thread.id))


def _last(store: Store, thread: Thread) -> Message | None:
    """The latest message that has ended. Taking one out of the queue hides no earlier outcome."""
    # In a local thread, only a message that the owner didn't let in is rejected or expires.
    skipped = [] if thread.remote else ["rejected", "expired"]
    last = store.messages.last_ended(thread.id, skipped)
    if last and last.state == "cancelled" and not last.input_id:
        return store.messages.last_ended(thread.id, [*skipped, "cancelled"]) or last
    return last
