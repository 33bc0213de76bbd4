"""Gathers what the page needs to settle each item of the inbox."""

from dataclasses import dataclass

from threadline import phrases
from threadline.api import views
from threadline.core import questions
from threadline.core.attention import PAUSES
from threadline.core.inbox import WAITS, Item, of_question
from threadline.core.models import Thread
from threadline.router.service import Router
from threadline.router.targets import find_thread


@dataclass
class Cards:
    """Makes the values for the macros of `inbox.html`."""

    _router: Router

    def of(self, item: Item) -> dict[str, object]:
        store = self._router.store
        thread = find_thread(store, item.thread)
        text = self._question(item, thread) if item.kind == "question" else ""
        lead, asked = questions.from_text(text)
        return {
            **views.inbox_item(store, item),
            "command": item.remedy.split()[1],
            "place": thread.agent if thread.remote else phrases.short_path(thread.source),
            "in_worktree": thread.worktree is not None,
            "lead": lead,
            "questions": asked,
            "continues": self.continues(thread) if item.kind in WAITS else None,
        }

    def continues(self, thread: Thread) -> str | None:
        """What Continue would allow. None unless Continue can end the thread's wait."""
        reason = self._router.store.states.work(thread.id).waiting_on
        if not (reason and reason.code in PAUSES):
            return None
        hops = self._router.config.limits.hops if reason.code == "hop_limit" else 0
        return phrases.allowance(self._router.continue_would_add(thread), hops)

    def _question(self, item: Item, thread: Thread) -> str:
        """The whole question, as an item has only its end, on one line."""
        messages = self._router.store.messages
        asked = messages.get(item.message) if item.message else messages.last_question(thread.id)
        texts = [asked.reply or ""] if asked else []
        texts += [] if item.message else [one.text for one in messages.remarks(thread.id)[-1:]]
        return next((one for one in texts if of_question(thread, one).text == item.text), item.text)
