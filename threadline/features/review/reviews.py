"""A review's life: it waits for the turn, opens on a frozen diff, and ends in one place."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from threadline.core.durations import format_duration
from threadline.core.errors import NotFoundError, ThreadlineError
from threadline.core.models import Reason, Thread, new_id
from threadline.features.review import findings, lines, message, sources
from threadline.features.review.carrying import Carrier
from threadline.features.review.models import Finding, Review, ReviewState, Scope
from threadline.router.accept import Send, accept
from threadline.router.hub import Hub
from threadline.router.permissions import THE_OWNER
from threadline.router.targets import find_thread

log = logging.getLogger(__name__)


class Reviews:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._store = hub, hub.store
        self._tended: dict[str, asyncio.Task[None]] = {}
        self._pages: list[str] = []  # The review that each connected page shows.
        self._alone_since: dict[str, float] = {}

    async def run(self) -> None:
        for review in self._store.reviews_under_way():
            self._tend(review)
        try:
            await asyncio.Future()
        finally:
            for task in self._tended.values():
                task.cancel()

    def find(self, review_id: str) -> Review:
        if (review := self._store.review(review_id)) is None:
            why = "There is no such review. Start one with: threadline review THREAD"
            raise NotFoundError("unknown_review", why)
        return review

    def find_open(self, review_id: str) -> Review:
        if (review := self.find(review_id)).state != "open":
            why = f"This review is {review.state}, not open."
            raise ThreadlineError(
                "review_over", f"{why} Start another with: threadline review THREAD"
            )
        return review

    async def start(self, thread: Thread, scope: Scope, key: str | None) -> tuple[Review, bool]:
        """The thread's review, and whether it is the one that was asked for."""
        self._hub.reload_config()
        scope = await sources.checked(thread, scope)
        if key and (first := self._store.review(key)):
            return first, first.thread == thread.id
        if other := self._store.review_under_way(thread.id):
            return other, False
        review = Review(
            id=new_id("r", 6),
            thread=thread.id,
            key=key,
            scope=scope,
            created_at=time.time(),
            ends_at=time.time() + self._hub.config.review.time_limit,
        )
        self._store.save_review(review)
        self._tend(review)
        return review, True

    def draft(self, review_id: str, asked: findings.Draft) -> Finding:
        review = self.find_open(review_id)
        folder = find_thread(self._store, review.thread).profile.folder
        return findings.draft(self._store, review, folder, asked)

    def submit(self, review_id: str, notes: str) -> Review:
        """The round and its message are one commit, so neither can come twice or alone."""
        if (review := self.find(review_id)).state == "submitted":
            return review
        review, store = self.find_open(review_id), self._store
        with store.transaction():
            review.round, review.notes = store.next_round(review.thread), notes.strip()
            known = store.findings(review.thread)
            new, earlier = ([one for one in known if one.state == s] for s in ("draft", "open"))
            send = Send(target=review.thread, text=message.compose(review, new, earlier))
            review.message = accept(self._hub, THE_OWNER, send).id
            for finding in new:
                finding.state, finding.round, finding.reason = "open", review.round, None
                store.save_finding(finding)
            self._end(review, "submitted")
        self._hub.pool.wake(review.thread)
        return review

    def cancel(self, review_id: str, *, discard: bool = False) -> Review:
        """Its drafts are kept for the next review, unless they are to be discarded."""
        if (review := self.find(review_id)).under_way:
            with self._store.transaction():
                for finding in self._store.findings(review.thread) if discard else ():
                    if finding.state == "draft":
                        self._store.remove_finding(finding)
                self._end(review, "cancelled")
        return review

    @contextmanager
    def shown_in_a_page(self, review: Review) -> Iterator[None]:
        self._pages.append(review.id)
        self._tell(review)
        try:
            yield
        finally:
            self._pages.remove(review.id)
            self._tell(review)

    def silent_at(self, review: Review) -> float | None:
        """When it will have gone too long with no page. None while it has one."""
        if review.state != "open" or review.id in self._pages:
            self._alone_since.pop(review.id, None)
            return None
        since = self._alone_since.setdefault(review.id, time.time())
        return since + self._hub.config.review.silence

    def _tell(self, review: Review) -> None:
        self._alone_since.pop(review.id, None)
        self._store.wake(review.thread)

    def _end(self, review: Review, state: ReviewState, error: Reason | None = None) -> None:
        review.state, review.error, review.ends_at = state, error, time.time()
        self._store.save_review(review)
        lines.hunks.cache_clear()

    def _tend(self, review: Review) -> None:
        if review.id not in self._tended:
            task = self._tended[review.id] = asyncio.create_task(self._see_through(review.id))
            task.add_done_callback(lambda _: self._tended.pop(review.id))

    async def _see_through(self, review_id: str) -> None:
        while (review := self._store.review(review_id)) and review.under_way:
            try:
                async with asyncio.timeout(review.ends_at - time.time()):
                    if review.state == "waiting":
                        await self._open(review)
                    else:
                        await self._store.next_change(review.thread).wait()
            except TimeoutError:
                limit = format_duration(self._hub.config.review.time_limit)
                what = (
                    "The turn didn't end" if review.state == "waiting" else "Nothing was submitted"
                )
                why = f"{what} within {limit} (review.time_limit)."
                self._give_up(review, "expired", "review_timeout", why)
            except ThreadlineError as error:
                self._give_up(review, "failed", error.code, error.message)
            except Exception as error:  # Or the command would wait for nothing.
                log.exception("a review has failed")
                why = f"It failed with {type(error).__name__}. Please report it, with daemon.log."
                self._give_up(review, "failed", "internal", why)

    def _give_up(self, review: Review, state: ReviewState, code: str, why: str) -> None:
        if (now := self._store.review(review.id)) and now.under_way:
            self._end(now, state, Reason(code=code, message=why))

    async def _open(self, review: Review) -> None:
        def over() -> bool:
            return not ((now := store.review(review.id)) and now.under_way)

        store = self._store
        await self._hub.pool.until(review.thread, lambda: over() or not self.at_work(review))
        if over():
            return
        thread = find_thread(store, review.thread)
        review.diff, patches = await sources.freeze(self._hub, thread, review.scope)
        carrier = Carrier(review, patches, thread.profile.folder)
        known = store.findings(thread.id)
        scopes = {name: self.find(name).scope for name in {one.review for one in known}}
        carried = await asyncio.to_thread(
            lambda: [carrier.carry(one, scopes[one.review]) for one in known]
        )
        if over():
            return
        with store.transaction():
            store.add_patches(review.id, patches)
            for was, finding in zip(known, carried, strict=True):
                if (now := store.finding(finding.id)) and now != was:  # By a person, meanwhile.
                    store.save_finding(now.model_copy(update={"placed": None}))
                elif now and finding != was:
                    store.save_finding(finding)
            if not patches:
                return self._end(review, "empty")
            review.state = "open"
            review.ends_at = time.time() + self._hub.config.review.time_limit
            store.save_review(review)

    def at_work(self, review: Review) -> bool:
        """In a run, whoever started it, or with messages that came before the review."""
        entry = self._store.entry(review.thread)
        if entry.launch and self._hub.pool.worker(review.thread).controller.in_a_run:
            return True
        paused = entry.waiting_on and entry.waiting_on.code not in ("starting", "capacity")
        states = ("sent", "delivered") if paused else ("queued", "sent", "delivered")
        return any(
            one.state in states and one.created_at <= review.created_at
            for one in self._store.open_messages(review.thread)
        )
