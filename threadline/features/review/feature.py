"""The routes for reviews and their findings."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api import views
from threadline.api.feature import Feature, Job
from threadline.api.routing import Call, Stream, route
from threadline.core.changes import summarise
from threadline.core.errors import NotFoundError, ThreadlineError
from threadline.features.review import findings, unsent
from threadline.features.review.models import MAX_NOTES, Finding, Review, Scope
from threadline.features.review.reviews import Reviews
from threadline.features.review.store import ReviewStore
from threadline.features.review.versions import Version
from threadline.router.service import Router
from threadline.store.database import Database

_Begun = tuple[Finding, list[Version]] | None


class Start(Scope):
    id: str | None = Field(None, min_length=1, max_length=200)


class Submit(BaseModel):
    notes: str = Field("", max_length=MAX_NOTES)


class Cancel(BaseModel):
    discard: bool = False


class Viewed(BaseModel):
    file: int = Field(ge=0, lt=2**31)
    viewed: bool = True


class ReviewFeature(Feature):
    """Serves reviews and findings, and adds the count of open findings to each thread."""

    def __init__(self, router: Router, db: Database, page_url: Callable[[str], str]) -> None:
        self._store, self._page_url = ReviewStore(db), page_url
        self.reviews = Reviews(router, self._store)

    def jobs(self) -> dict[str, Job]:
        return {"reviews": self.reviews.run}

    def add_to_thread(self, shown: shapes.Thread) -> None:
        shown["open_findings"] = self._store.open_findings(shown["id"])

    @route("POST", "/threads/{thread}/review", page=True)
    async def start_review(self, call: Call) -> shapes.Review:
        asked, thread = call.body(Start), call.thread()
        scope = Scope(**asked.model_dump(exclude={"id"}))
        review, own = await self.reviews.start(thread, scope, asked.id or call.key)
        if not own:
            why = f"Thread {thread.label} is under review already, at {self._url(review)}"
            remedy = f"Finish that, or end it with: threadline review {thread.label} --cancel"
            raise ThreadlineError("review_open", f"{why}\n{remedy}")
        return self._view(review)

    @route("DELETE", "/threads/{thread}/review")
    async def cancel_by_thread(self, call: Call) -> shapes.Review:
        def cancel() -> str:
            if (review := self._store.review_under_way(thread.id)) is None:
                why = f"Thread {thread.label} isn't under review, so there is nothing to cancel."
                raise NotFoundError("unknown_review", why)
            return self.reviews.cancel(review.id).id

        thread = call.thread()
        return self._view(self.reviews.find(call.once(cancel)))

    @route("GET", "/reviews/{review}/wait")
    async def wait(self, call: Call) -> Stream:
        """Ends in silence if the review is deleted. The client hears so when it asks again."""
        first, last = self.reviews.find(call.words["review"]), None
        while review := self._store.review(first.id):
            changed = self._store.next_change(review.thread)
            # Read before the view, so that the silence can't begin unseen between the two.
            timeout = self.reviews.seconds_to_silence(review) or None
            shown = self._view(review)
            yield [{"review": shown}] if shown != last else []
            if not review.under_way:
                return
            last = shown
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), timeout)

    @route("POST", "/reviews/{review}/submit", page=True)
    async def submit(self, call: Call) -> shapes.Review:
        return self._view(self.reviews.submit(call.words["review"], call.body(Submit).notes))

    @route("POST", "/reviews/{review}/cancel", page=True)
    async def cancel(self, call: Call) -> shapes.Review:
        discard = call.body(Cancel).discard
        return self._view(self.reviews.cancel(call.words["review"], discard=discard))

    @route("POST", "/reviews/{review}/findings", page=True)
    async def draft(self, call: Call) -> shapes.Finding:
        asked, review = call.body(findings.Draft), self.reviews.find_open(call.words["review"])
        begun = await self._begin(review, asked.id, asked)
        self.reviews.find_open(review.id)
        with self._store.transaction():
            self._add(begun)
            return findings.view(findings.reword(self._store, asked.id, asked))

    @route("POST", "/reviews/{review}/extend", page=True)
    async def extend(self, call: Call) -> shapes.Review:
        return self._view(self.reviews.extend(call.words["review"]))

    @route("POST", "/reviews/{review}/viewed", page=True)
    async def mark_viewed(self, call: Call) -> object:
        asked, review = call.body(Viewed), self.reviews.find_open(call.words["review"])
        if (file := self._store.file(review.id, asked.file)) is None:
            raise NotFoundError("bad_request", "The review has no such file.")
        self._store.set_viewed(review.thread, file, viewed=asked.viewed)
        return asked

    @route("POST", "/reviews/{review}/notes", page=True)
    async def type_notes(self, call: Call) -> object:
        typed, review = call.body(unsent.Typed), self.reviews.find(call.words["review"])
        return {"text": unsent.type_notes(self._store, review, typed)}

    @route("POST", "/reviews/{review}/forms", page=True)
    async def type_finding(self, call: Call) -> object:
        typed, review = call.body(unsent.TypedFinding), self.reviews.find(call.words["review"])
        begun = None
        if typed.text and typed.at and review.state == "open":
            begun = await self._begin(review, typed.id, typed.at)
        with self._store.transaction():
            self._add(begun)
            return {"text": unsent.type_finding(self._store, review, typed)}

    async def _begin(self, review: Review, finding_id: str, at: findings.Selection) -> _Begun:
        known = self._store.finding(finding_id)
        return None if known else await findings.begin(self._store, review, finding_id, at)

    def _add(self, begun: _Begun) -> None:
        if begun and not self._store.finding(begun[0].id):
            finding, versions = begun
            self.reviews.find(finding.review)  # Its thread may have been deleted meanwhile.
            self._store.add_versions(finding.thread, versions)
            self._store.save_finding(finding)

    @route("GET", "/threads/{thread}/findings")
    async def list_findings(self, call: Call) -> list[shapes.Finding]:
        return [findings.view(one) for one in self._store.findings(call.thread().id)]

    @route("POST", "/findings/{finding}", page=True)
    async def reword(self, call: Call) -> shapes.Finding:
        text = call.body(findings.FindingText)
        return findings.view(findings.reword(self._store, call.words["finding"], text))

    @route("DELETE", "/findings/{finding}", page=True)
    async def discard(self, call: Call) -> object:
        def discard() -> shapes.Finding:
            return findings.view(findings.discard(self._store, call.words["finding"]))

        return call.once(discard, erased={"comment"})

    @route("POST", "/findings/{finding}/{action:resolve|reopen}", page=True)
    async def settle(self, call: Call) -> shapes.Finding:
        resolved = call.words["action"] == "resolve"
        return findings.view(findings.settle(self._store, call.words["finding"], resolved=resolved))

    @route("POST", "/findings/{finding}/keep", page=True)
    async def keep(self, call: Call) -> shapes.Finding:
        return findings.view(findings.keep(self._store, call.words["finding"]))

    def _url(self, review: Review) -> str:
        return self._page_url(f"reviews/{review.id}")

    def _view(self, review: Review) -> shapes.Review:
        store, thread = self._store, self._store.threads.get(review.thread)
        own = [one for one in store.findings(review.thread) if one.round == review.round]
        return {
            "id": review.id,
            "thread": review.thread,
            "thread_name": thread.name if thread else None,
            "state": review.state,
            "url": self._url(review) if review.under_way else None,
            "source": review.scope.source,
            "base": review.scope.base,
            "files": review.scope.files,
            "waiting_on": views.reason(self.reviews.waiting_on(review)),
            "error": views.reason(review.error),
            "changes": views.changes(*summarise([review.diff]), most=None),
            "round": review.round,
            "notes": review.notes,
            "message": review.message,
            "findings": [findings.view(one) for one in own],
            "open_findings": store.open_findings(review.thread),
            "created_at": views.timestamp(review.created_at),
            "ends_at": views.timestamp(review.ends_at),
        }
