"""Gathers what the board shows of one thread: its messages and steps, and what can be done."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api.step_views import StepViews
from threadline.api.thread_views import ThreadViews
from threadline.core.durations import format_duration
from threadline.core.folder_work import Undo
from threadline.core.inbox import WAITS
from threadline.core.models import Thread
from threadline.features.review.store import ReviewStore
from threadline.router import retries
from threadline.router.service import Router
from threadline.router.targets import find_message
from threadline.web.cards import Cards

LIVE_ENTRIES = 60  # Of the journal, for a running turn. A tool call takes two.
ALL_ENTRIES = 4000
AFTER_A_HIT = 10  # Messages that are shown after the one that a search has found.


class Window(BaseModel):
    """Which part of a conversation is shown."""

    messages: int = Field(50, gt=0, le=5000)
    at: str = Field("", max_length=200)  # A message that must be among them.
    steps: str = Field("", max_length=200)  # The turn whose steps are all shown.


@dataclass
class Conversations:
    """Makes the values for `conversation.html`."""

    _router: Router
    _store: ReviewStore
    _views: ThreadViews
    _cards: Cards

    def of(self, thread: Thread, window: Window) -> dict[str, object]:
        store, later = self._store, self._left_out_after(thread, window)
        first = store.messages.first_delivered(thread.id)
        # A long queue mustn't push the running turn out of view.
        least = store.messages.count_after(first) + 1 if first and not later else 0
        shown = self._views.conversation(thread, max(window.messages, least), later)
        messages, items = shown["messages"], store.inbox.listed_in(thread.id)
        earlier = shown["message_count"] - len(messages) - later
        running = [one for one in messages if one["state"] == "delivered"]
        has_card = any(item.kind in WAITS for item in items)
        return {
            **shown,
            "said": _in_order(shown, earlier=bool(earlier), later=bool(later)),
            "earlier": earlier,
            "later": later,
            # The messages of a turn share its steps and its answer, which stand under the last.
            "last_of_turn": {one["turn"]: one for one in messages if one["turn"]},
            "running": running,
            "in_a_turn": first is not None,
            "in_a_run": first is not None or self._router.in_a_run(thread.id),
            "steps": self._steps(thread, running[-1]["turn"] if running else None, window.steps),
            "retryable": {one["id"] for one in messages if self._offers_retry(one)},
            "cards": list(map(self._cards.of, items)),
            "continues": None if has_card else self._cards.continues(thread),
            "parent": thread.parent and store.threads.get(thread.parent),
            "children": [self._views.summary(one) for one in store.threads.children(thread.id)],
            "findings": store.findings(thread.id),
            "review": store.review_under_way(thread.id),
            "rules": store.approvals.rules_with_threads(thread.id),
            "undo": self._standing_undo(thread),
            "discards_kept": format_duration(self._router.config.worktrees.keep_discarded),
            "restorable": any(one.saved for one in store.worktrees.kept(thread.id)),
            "has_folder": not (thread.remote or thread.awaits_worktree),
            "local": thread.remote is None,
            "is_client": thread.is_client,
        }

    def _left_out_after(self, thread: Thread, window: Window) -> int:
        """How many of the newest messages make way for the message that was asked for."""
        wanted = self._store.messages.get(window.at)
        if not (wanted and wanted.thread == thread.id):
            return 0
        newer = self._store.messages.count_after(wanted)
        return 0 if newer < window.messages else newer - min(AFTER_A_HIT, window.messages - 1)

    def _steps(self, thread: Thread, running: str | None, unfolded: str) -> dict[str, object]:
        """By turn: the steps to show, and whether earlier steps are left out."""
        router = self._router
        found: dict[str, object] = {}
        since = router.clock() - router.config.steps.keep
        for turn, most in {running: LIVE_ENTRIES, unfolded: ALL_ENTRIES}.items():
            if turn:
                entries = self._store.journal.last_steps(thread.id, turn, since, most)
                steps = StepViews(self._store, router.scrubber).steps(thread, entries)
                found[turn] = {"list": steps, "cut": len(entries) == most}
        return found

    def _standing_undo(self, thread: Thread) -> Undo | None:
        """The latest undo, if no turn has changed files since."""
        undo = self._store.states.work(thread.id).folder.undo
        latest, _ = self._store.changes.last_turn(thread.id) or (None, 0)
        return undo if undo and undo.id == latest else None

    def _offers_retry(self, shown: shapes.Message) -> bool:
        if shown["state"] == "answered" or self._store.messages.latest_retry(shown["id"]):
            return False
        return retries.refusal(self._store, find_message(self._store, shown["id"])) is None


def _in_order(shown: shapes.Conversation, *, earlier: bool, later: bool) -> list[object]:
    """The messages, with the remarks that were made among them."""
    said: list[tuple[str, object]] = [(one["created_at"], one) for one in shown["messages"]]
    since, until = said[0][0] if earlier else "", said[-1][0] if later else "~"
    said += [(one["at"], one) for one in shown["remarks"] if since <= one["at"] <= until]
    return [one for _, one in sorted(said, key=lambda pair: pair[0])]
