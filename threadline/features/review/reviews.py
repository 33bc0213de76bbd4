"""Takes a review through its states: it waits for the turn, opens on a frozen diff, and ends."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from threadline.core.attention import AT_WORK
from threadline.core.durations import format_duration
from threadline.core.errors import NotFoundError, ThreadlineError
from threadline.core.models import Reason, Thread, new_id
from threadline.features.review import lines, message, rounds, sources, unsent
from threadline.features.review.contents import Contents
from threadline.features.review.models import Finding, Review, ReviewState, Scope
from threadline.features.review.relocation import LOCATED, Relocator
from threadline.features.review.store import ReviewStore
from threadline.router.permissions import THE_OWNER
from threadline.router.send import Send
from threadline.router.service import Router
from threadline.router.targets import find_thread

log = logging.getLogger(__name__)


class Reviews:
    """Starts, submits and cancels reviews. A task for each review opens it and expires it."""

    def __init__(self, router: Router, store: ReviewStore) -> None:
        self._router, self._store, self._clock = router, store, router.clock
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._pages: list[str] = []  # The review that each connected page shows.
        self._no_page_since: dict[str, float] = {}

    async def run(self) -> None:
        for review in self._store.reviews_under_way():
            self._start_task(review)
        try:
            await asyncio.Future()
        finally:
            for task in self._tasks.values():
                task.cancel()

    def find(self, review_id: str) -> Review:
        if (review := self._store.review(review_id)) is None:
            why = "There is no such review. Start one with: threadline review THREAD"
            raise NotFoundError("unknown_review", why)
        return review

    def find_open(self, review_id: str) -> Review:
        if (review := self.find(review_id)).state != "open":
            remedy = "Start another with: threadline review THREAD"
            why = f"This review is {review.state}, not open. {remedy}"
            raise ThreadlineError("review_over", why)
        return review

    async def start(self, thread: Thread, scope: Scope, key: str | None) -> tuple[Review, bool]:
        """Returns the review that was asked for and True, or else the one in its way and False."""
        self._router.reload_config()
        scope = await sources.check_scope(thread, scope)
        if key and (first := self._store.review(key)):
            return first, first.thread == thread.id
        if other := self._store.review_under_way(thread.id):
            return other, False
        review = Review(
            id=new_id("r", 6),
            thread=thread.id,
            key=key,
            scope=scope,
            created_at=self._clock(),
            ends_at=self._clock() + self.time_limit,
        )
        self._store.save_review(review)
        self._start_task(review)
        return review, True

    def submit(self, review_id: str, notes: str) -> Review:
        """Stores the round and its message in one commit, so neither can come twice or alone."""
        if (review := self.find(review_id)).state == "submitted":
            return review
        review, store = self.find_open(review_id), self._store
        with store.transaction():
            review.round, review.notes = store.next_round(review.thread), notes.strip()
            drafts = store.findings(review.thread, "draft")
            text = message.compose(review, drafts, store.findings(review.thread, "open"))
            send = Send(target=review.thread, text=text)
            review.message = self._router.accept(THE_OWNER, send).id
            for finding in drafts:
                finding.state, finding.round = "open", review.round
                store.save_finding(unsent.set_aside(store, finding))
            unsent.remove_sent_notes(store, review)
            store.save_baselines(review)
            self._end(review, "submitted")
        self._router.wake(review.thread)
        return review

    def cancel(self, review_id: str, *, discard: bool = False) -> Review:
        """Keeps all that is unsent for the next review, unless it is to be discarded."""
        if (review := self.find(review_id)).under_way:
            with self._store.transaction():
                if discard:
                    unsent.discard_all(self._store, review.thread)
                self._end(review, "cancelled")
        return review

    @property
    def time_limit(self) -> float:
        return self._router.config.review.time_limit

    def extend(self, review_id: str) -> Review:
        """Starts the time limit again, for a reviewer who is at work."""
        if (review := self.find(review_id)).state == "open":
            review.ends_at = max(review.ends_at, self._clock() + self.time_limit)
            self._store.save_deadline(review)
        return review

    @contextmanager
    def page_connected(self, review: Review) -> Iterator[None]:
        self._pages.append(review.id)
        self._no_page_since.pop(review.id, None)
        self._store.notify(review.thread)
        try:
            yield
        finally:
            self._pages.remove(review.id)
            self._store.notify(review.thread)

    def seconds_to_silence(self, review: Review) -> float | None:
        """How much longer an open review may have no page before a warning. None with a page."""
        if review.state != "open" or review.id in self._pages:
            return None
        since = self._no_page_since.setdefault(review.id, self._clock())
        return max(since + self._router.config.review.silence - self._clock(), 0)

    def waiting_on(self, review: Review) -> Reason | None:
        if review.state == "waiting" and self._agent_is_busy(review):
            reason = self._store.states.work(review.thread).waiting_on
            why = f" {reason.message}" if reason and reason.code != "starting" else ""
            return Reason(code="turn", message=f"The running turn has to finish first.{why}")
        if self.seconds_to_silence(review) == 0:
            wait = format_duration(self._router.config.review.silence)
            return Reason(code="page_silent", message=f"No page has shown this review for {wait}.")
        return None

    def _end(self, review: Review, state: ReviewState, error: Reason | None = None) -> None:
        review.state, review.error, review.ends_at = state, error, self._clock()
        self._store.save_review(review)
        self._no_page_since.pop(review.id, None)
        lines.hunks.cache_clear()

    def _start_task(self, review: Review) -> None:
        if review.id not in self._tasks:
            task = self._tasks[review.id] = asyncio.create_task(self._run_until_ended(review))
            task.add_done_callback(lambda _: self._tasks.pop(review.id))

    def _if_under_way(self, review: Review) -> Review | None:
        """Reads the review again. None if it has ended, or was deleted with its thread."""
        return now if (now := self._store.review(review.id)) and now.under_way else None

    async def _run_until_ended(self, started: Review) -> None:
        while review := self._if_under_way(started):
            waiting = review.state == "waiting"
            try:
                async with asyncio.timeout(review.ends_at - self._clock()):
                    if waiting:
                        await self._open(review)
                    else:
                        await self._store.next_change(review.thread).wait()
            except TimeoutError:
                if (now := self._if_under_way(review)) and now.ends_at > review.ends_at:
                    continue  # It was extended at the last moment.
                limit = format_duration(self.time_limit)
                what = "The turn didn't end" if waiting else "Nothing was submitted"
                why = f"{what} within {limit} (review.time_limit)."
                self._end_with_error(review, "expired", "review_timeout", why)
            except ThreadlineError as error:
                self._end_with_error(review, "failed", error.code, error.message)
            except Exception as error:  # Otherwise the command would wait for nothing.
                log.exception("a review has failed")
                why = f"It failed with {type(error).__name__}. Please report it, with daemon.log."
                self._end_with_error(review, "failed", "internal", why)

    def _end_with_error(self, review: Review, state: ReviewState, code: str, why: str) -> None:
        if now := self._if_under_way(review):
            self._end(now, state, Reason(code=code, message=why))

    async def _open(self, review: Review) -> None:
        """Waits for the agent, freezes the diff, and moves the thread's findings into that diff."""
        store = self._store
        while self._if_under_way(review) and self._agent_is_busy(review):
            await store.next_change(review.thread).wait()
        if not self._if_under_way(review):
            return
        thread, home = find_thread(store, review.thread), self._router.home.path
        review.last_change = store.last_change(thread.id)
        diff, patches = await sources.freeze(store, thread, review.scope, home)
        contents = Contents(thread, review.scope, home)
        files = await rounds.freeze_files(diff, patches, contents)
        review.diff = diff.model_copy(update={"files": [one.file.change for one in files]})
        if await rounds.add_recent(store, review, files, contents):
            review.since = store.next_round(thread.id) - 1
        relocator = Relocator(files, thread.local_folder, compared=review.since is not None)
        known, stored = store.findings_with_unsaved(thread.id), partial(store.version, thread.id)
        relocated = await relocator.relocate_all(known, review.scope, stored)
        if not self._if_under_way(review):
            return
        with store.transaction():
            store.add_versions(thread.id, relocator.used.values())
            for finding in relocated:
                self._save_location(finding)
            if not patches:
                return self._end(review, "empty")
            store.add_versions(thread.id, (one.version for one in files if one.version))
            store.add_files(review, [one.file for one in files], [one.patch for one in files])
            review.state = "open"
            review.ends_at = self._clock() + self.time_limit
            store.save_review(review)

    def _save_location(self, relocated: Finding) -> None:
        """Saves only where the finding is, since a person may have changed the rest meanwhile."""
        if stored := self._store.finding(relocated.id):
            finding = stored.model_copy(update={name: getattr(relocated, name) for name in LOCATED})
            is_there = not finding.change and (finding.side == "new" or finding.placed)
            if finding.state == "closed" and is_there:  # An earlier version lost sight of it.
                finding.state, finding.reason = "open", None
            if finding != stored:
                self._store.save_finding(finding)

    def _agent_is_busy(self, review: Review) -> bool:
        """Whether the agent is in any run, or has messages that came before the review."""
        reason = self._store.states.work(review.thread).waiting_on
        paused = reason and reason.code not in (*AT_WORK, "capacity", "max_running")
        states = ("sent", "delivered") if paused else ("queued", "sent", "delivered")
        return self._router.in_a_run(review.thread) or any(
            one.state in states and one.created_at <= review.created_at
            for one in self._store.messages.under_way(review.thread)
        )
