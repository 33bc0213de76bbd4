"""The pages' routes. What they change goes through the control API."""

import asyncio
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field

from threadline.core.errors import NotFoundError
from threadline.features.review.reviews import Reviews
from threadline.router.hub import Hub
from threadline.web.auth import PREFIX, PageAuth

_STATIC = Path(__file__).with_name("static")
_Many = Annotated[int, Field(gt=0, le=5000)]


class Looking(BaseModel):
    q: str = Field("", max_length=1000)
    archived: bool = False
    threads: _Many = 100
    messages: _Many = 50


class Site:
    """Each handler imports what renders it, so that a daemon with no page doesn't load that."""

    def __init__(self, hub: Hub, reviews: Reviews, gate: PageAuth, leaving: asyncio.Event) -> None:
        self._hub, self._reviews, self._gate, self._leaving = hub, reviews, gate, leaving

    def add_to(self, app: web.Application) -> None:
        for path, handler in {
            "/": self._board,
            "/threads/{thread}": self._board,
            "/reviews/{review}": self._review,
            "/reviews/{review}/findings": self._findings,
            r"/reviews/{review}/files/{file:\d{1,6}}/{chunk:\d{1,6}}": self._chunk,
            r"/static/{name:[a-z]+\.[a-z]+}": self._static,
            "/live": self._live,
        }.items():
            app.router.add_get(f"/{{token}}{path}", handler)
        self._gate.guard(app)

    async def _static(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(_STATIC / request.match_info["name"])

    async def _board(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.board import board

        looking = Looking.model_validate(dict(request.query))
        shown = board(self._hub.store, request.match_info.get("thread"), **dict(looking))
        return _page(request, "board.html", looking=looking, **shown)

    async def _review(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.review_page import sheet

        if (review := self._hub.store.review(request.match_info["review"])) is None:
            return _page(request, "gone.html")
        template = "review.html" if review.state == "open" else "outcome.html"
        return _page(request, template, **sheet(self._hub.store, review))

    async def _findings(self, request: web.Request) -> web.StreamResponse:
        if (review := self._hub.store.review(request.match_info["review"])) is None:
            return _page(request, "gone.html")
        findings = self._hub.store.findings(review.thread)
        return _page(request, "findings.html", review=review, findings=findings)

    async def _chunk(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.review_page import chunk

        review = self._reviews.find_open(request.match_info["review"])
        file, number = int(request.match_info["file"]), int(request.match_info["chunk"])
        if file >= len(review.diff.files):
            raise NotFoundError("bad_request", "The review has no such file.")
        return _page(request, "chunk.html", chunk=chunk(self._hub.store, review, file, number))

    async def _live(self, request: web.Request) -> web.StreamResponse:
        """Tells a page when to look again. Not by an HTTP stream, of which a browser allows six."""
        review = self._hub.store.review(request.query.get("review", ""))
        socket = web.WebSocketResponse(heartbeat=10, max_msg_size=1024, timeout=1)
        await socket.prepare(request)
        thread = review.thread if review else None
        telling = asyncio.create_task(self._tell(request, socket, thread))
        try:
            with self._reviews.shown_in_a_page(review) if review else nullcontext():
                async for _ in socket:
                    pass
        finally:
            telling.cancel()
        return socket

    async def _tell(
        self, request: web.Request, socket: web.WebSocketResponse, thread: str | None
    ) -> None:
        store = self._hub.store
        with suppress(ConnectionError):
            while self._gate.admits(request) and not self._leaving.is_set():
                changed = store.next_change(thread)
                await socket.send_str("changed")
                await changed.wait()
            await socket.close()


def _page(request: web.Request, template: str, **values: object) -> web.Response:
    from threadline.web.templating import render

    root = f"{PREFIX}/{request.match_info['token']}"
    return web.Response(text=render(template, root=root, **values), content_type="text/html")
