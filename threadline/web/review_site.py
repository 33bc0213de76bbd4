"""Serves a review's pages."""

from dataclasses import dataclass

from aiohttp import web

from threadline.core.errors import NotFoundError
from threadline.features.review.reviews import Reviews
from threadline.features.review.store import ReviewStore
from threadline.web.pages import Pages, page


@dataclass
class ReviewSite:
    """The handlers. They import the rendering libraries late, as few daemons need those."""

    _store: ReviewStore
    _reviews: Reviews

    def pages(self) -> Pages:
        return {
            "/reviews/{review}": self._review,
            "/reviews/{review}/findings": self._findings,
            r"/reviews/{review}/files/{file:\d{1,6}}/{chunk:\d{1,6}}": self._chunk,
        }

    async def _review(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.review_page import page_values

        if (review := self._store.review(request.match_info["review"])) is None:
            return page(request, "gone.html")
        template = "review.html" if review.state == "open" else "outcome.html"
        return page(request, template, **page_values(self._store, review))

    async def _findings(self, request: web.Request) -> web.StreamResponse:
        if (review := self._store.review(request.match_info["review"])) is None:
            return page(request, "gone.html")
        findings = self._store.findings(review.thread)
        return page(request, "findings.html", review=review, findings=findings)

    async def _chunk(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.review_page import chunk

        review = self._reviews.find_open(request.match_info["review"])
        file, number = int(request.match_info["file"]), int(request.match_info["chunk"])
        if file >= len(review.diff.files):
            raise NotFoundError("bad_request", "The review has no such file.")
        return page(request, "chunk.html", chunk=chunk(self._store, review, file, number))
