"""The web page's address, reviews, and their findings."""

import asyncio
import time
from contextlib import suppress

from pydantic import BaseModel, Field

from threadline.api.http import line, stream
from threadline.api.repeats import once, request_key
from threadline.api.routing import Call, Routes
from threadline.api.views import Json
from threadline.core.errors import NotFoundError, ThreadlineError
from threadline.features.review import findings, views
from threadline.features.review.models import Review, Scope

routes = Routes()


class Ui(BaseModel):
    new_token: bool = False


class Link(BaseModel):
    url: str


class Start(Scope):
    id: str | None = Field(None, min_length=1, max_length=200)


class Submit(BaseModel):
    notes: str = Field("", max_length=50_000)


class Cancel(BaseModel):
    discard: bool = False


def _url(call: Call, review: Review) -> str:
    return call.services.gate.url(f"reviews/{review.id}")


def _shown(call: Call, review: Review) -> Json:
    return views.review(call.router.hub, call.services.reviews, review, _url(call, review))


@routes("POST", "/ui")
async def ui(call: Call) -> object:
    def renew() -> None:
        call.services.gate.renew()

    if (await call.body(Ui)).new_token:
        await once(call, renew)
    return {"url": call.services.gate.url()}


@routes("POST", "/ui/links")
async def link(call: Call) -> object:
    return {"url": call.services.gate.link_to((await call.body(Link)).url)}


@routes("POST", "/threads/{thread}/review", page=True)
async def start(call: Call) -> object:
    asked, thread = await call.body(Start), call.thread()
    scope = Scope(**asked.model_dump(exclude={"id"}))
    review, own = await call.services.reviews.start(thread, scope, asked.id or request_key(call))
    if not own:
        why = f"Thread {thread.label} is under review already, at {_url(call, review)}"
        remedy = f"Finish that, or end it with: threadline review {thread.label} --cancel"
        raise ThreadlineError("review_open", f"{why}\n{remedy}")
    return _shown(call, review)


@routes("DELETE", "/threads/{thread}/review")
async def cancel_the_threads(call: Call) -> object:
    reviews, thread = call.services.reviews, call.thread()

    def change() -> str:
        if (review := call.store.review_under_way(thread.id)) is None:
            why = f"Thread {thread.label} isn't under review, so there is nothing to cancel."
            raise NotFoundError("unknown_review", why)
        return reviews.cancel(review.id).id

    return _shown(call, reviews.find(await once(call, change)))


@routes("GET", "/reviews/{review}/wait")
async def wait(call: Call) -> object:
    reviews = call.services.reviews
    thread, told = reviews.find(call.word("review")).thread, None
    response = await stream(call.request)
    while not call.life.leaving.is_set():
        changed = call.store.next_change(thread)
        if (review := call.store.review(call.word("review"))) is None:
            return response  # Deleted. The client hears so when it asks again.
        now = time.time()
        if (shown := _shown(call, review)) != told:
            await response.write(line({"review": (told := shown)}))
        if not review.under_way:
            return response
        silent_at = reviews.silent_at(review) or 0
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), silent_at - now if silent_at > now else None)
    return await call.goodbye(response)


@routes("POST", "/reviews/{review}/submit", page=True)
async def submit(call: Call) -> object:
    notes = (await call.body(Submit)).notes
    return _shown(call, call.services.reviews.submit(call.word("review"), notes))


@routes("POST", "/reviews/{review}/cancel", page=True)
async def cancel(call: Call) -> object:
    discard = (await call.body(Cancel)).discard
    return _shown(call, call.services.reviews.cancel(call.word("review"), discard=discard))


@routes("POST", "/reviews/{review}/findings", page=True)
async def draft(call: Call) -> object:
    asked = await call.body(findings.Draft)
    return views.finding(call.services.reviews.draft(call.word("review"), asked))


@routes("GET", "/threads/{thread}/findings")
async def list_findings(call: Call) -> object:
    return [views.finding(one) for one in call.store.findings(call.thread().id)]


@routes("POST", "/findings/{finding}", page=True)
async def reword(call: Call) -> object:
    words = await call.body(findings.Words)
    return views.finding(findings.reword(call.store, call.word("finding"), words))


@routes("DELETE", "/findings/{finding}", page=True)
async def discard(call: Call) -> object:
    finding = call.word("finding")
    return await once(
        call, lambda: views.finding(findings.discard(call.store, finding)), erased={"comment"}
    )


@routes("POST", "/findings/{finding}/{action:resolve|reopen}", page=True)
async def settle(call: Call) -> object:
    resolve = call.word("action") == "resolve"
    settled = findings.settle(call.store, call.word("finding"), "resolved" if resolve else "open")
    return views.finding(settled)
