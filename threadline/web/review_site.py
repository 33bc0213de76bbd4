"""Serves a review's pages."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field

from threadline.api.routing import Number
from threadline.core.errors import NotFoundError
from threadline.features.review.models import Review, ReviewFile
from threadline.features.review.reviews import Reviews
from threadline.features.review.store import ReviewStore
from threadline.system.pacing import Paced
from threadline.web.pages import Pages, page
from threadline.web.review_outcome import outcome_values
from threadline.web.review_search import search


class _Query(BaseModel):
    show: Literal["all", "recent"] | None = None
    q: str = Field("", max_length=1000)


class _Unfold(BaseModel):
    first: Number  # The folded lines,
    last: Number
    start: Number  # and those of them to show.
    end: Number


@dataclass
class ReviewSite:
    """The handlers. They import the rendering libraries late, as few daemons need those."""

    _store: ReviewStore
    _reviews: Reviews

    def pages(self) -> Pages:
        return {
            "/reviews/{review}": self._review,
            "/reviews/{review}/findings": self._findings,
            "/reviews/{review}/search": self._search,
            r"/reviews/{review}/files/{file:\d{1,6}}/{chunk:\d{1,6}}": self._chunk,
            r"/reviews/{review}/files/{file:\d{1,6}}/lines": self._unfold,
        }

    async def _review(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.review_page import page_values

        if (review := self._store.review(request.match_info["review"])) is None:
            return await page(request, "gone.html")
        if review.state != "open":
            return await page(request, "outcome.html", **outcome_values(self._store, review))
        values = await page_values(self._store, review, recent=self._shows_recent(request, review))
        return await page(request, "review.html", **values, time_limit=self._reviews.time_limit)

    async def _findings(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.review_page import listed, live_values

        if (review := self._store.review(request.match_info["review"])) is None:
            return await page(request, "gone.html")
        recent = self._shows_recent(request, review)
        files = await listed(self._store, review, recent=recent)
        values = live_values(self._store, review, files, recent=recent)
        return await page(request, "findings.html", **values)

    async def _search(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.review_page import listed

        store, review = self._store, self._reviews.find_open(request.match_info["review"])
        query, found = _Query.model_validate(dict(request.query)).q, []
        for recent in (True, False) if self._shows_recent(request, review) else (False,):
            files = await listed(store, review, recent=recent)
            patches = [(one, store.patch(review.id, one.file)) async for one in Paced(files)]
            found.append(await asyncio.to_thread(search, patches, query))
        return await page(request, "search.html", query=query, matches=found[0], in_all=found[-1])

    async def _chunk(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.chunks import chunk

        made = await chunk(self._store, *self._file(request), int(request.match_info["chunk"]))
        return await page(request, "chunk.html", chunk=made)

    async def _unfold(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.chunks import unfold

        asked = _Unfold.model_validate(dict(request.query))
        folded, wanted = range(asked.first, asked.last + 1), range(asked.start, asked.end + 1)
        made = await unfold(self._store, *self._file(request), folded, wanted)
        return await page(request, "chunk.html", chunk=made)

    def _file(self, request: web.Request) -> tuple[Review, ReviewFile]:
        review = self._reviews.find_open(request.match_info["review"])
        if (file := self._store.file(review.id, int(request.match_info["file"]))) is None:
            raise NotFoundError("bad_request", "The review has no such file.")
        return review, file

    def _shows_recent(self, request: web.Request, review: Review) -> bool:
        from threadline.web.review_page import shows_recent

        return shows_recent(self._store, review, _Query.model_validate(dict(request.query)).show)
