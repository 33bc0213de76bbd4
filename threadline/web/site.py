"""Serves the pages. Their buttons call the routes of the control API."""

import asyncio
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from threadline.core.errors import NotFoundError
from threadline.features.review.reviews import Reviews
from threadline.features.review.store import ReviewStore
from threadline.web.auth import PREFIX, PageAuth, add_security_headers
from threadline.web.board import Board, BoardQuery

_STATIC = Path(__file__).with_name("static")


@dataclass
class Site:
    """The pages' handlers. They import the rendering libraries late, as few daemons need those."""

    _store: ReviewStore
    _reviews: Reviews
    _board: Board
    _auth: PageAuth
    _leaving: asyncio.Event

    def add_to(self, app: web.Application) -> None:
        for path, handler in {
            "/": self._threads,
            "/threads/{thread}": self._threads,
            "/reviews/{review}": self._review,
            "/reviews/{review}/findings": self._findings,
            r"/reviews/{review}/files/{file:\d{1,6}}/{chunk:\d{1,6}}": self._chunk,
            r"/static/{name:[a-z]+\.[a-z]+}": self._static,
            "/live": self._live,
        }.items():
            app.router.add_get(f"/{{token}}{path}", handler)
        app.middlewares.insert(0, self._auth.check)
        app.on_response_prepare.append(add_security_headers)

    async def _static(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(_STATIC / request.match_info["name"])

    async def _threads(self, request: web.Request) -> web.StreamResponse:
        query = BoardQuery.model_validate(dict(request.query))
        chosen = request.match_info.get("thread")
        return _page(request, "board.html", **self._board.values(chosen, query))

    async def _review(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.review_page import page_values

        if (review := self._store.review(request.match_info["review"])) is None:
            return _page(request, "gone.html")
        template = "review.html" if review.state == "open" else "outcome.html"
        return _page(request, template, **page_values(self._store, review))

    async def _findings(self, request: web.Request) -> web.StreamResponse:
        if (review := self._store.review(request.match_info["review"])) is None:
            return _page(request, "gone.html")
        findings = self._store.findings(review.thread)
        return _page(request, "findings.html", review=review, findings=findings)

    async def _chunk(self, request: web.Request) -> web.StreamResponse:
        from threadline.web.review_page import chunk

        review = self._reviews.find_open(request.match_info["review"])
        file, number = int(request.match_info["file"]), int(request.match_info["chunk"])
        if file >= len(review.diff.files):
            raise NotFoundError("bad_request", "The review has no such file.")
        return _page(request, "chunk.html", chunk=chunk(self._store, review, file, number))

    async def _live(self, request: web.Request) -> web.StreamResponse:
        """Tells a page when to refresh. A WebSocket, as a browser allows only six HTTP streams."""
        review = self._store.review(request.query.get("review", ""))
        socket = web.WebSocketResponse(heartbeat=10, max_msg_size=1024, timeout=1)
        await socket.prepare(request)

        async def announce_changes() -> None:
            with suppress(ConnectionError):
                while self._auth.admits(request) and not self._leaving.is_set():
                    changed = self._store.next_change(review.thread if review else None)
                    await socket.send_str("changed")
                    await changed.wait()
                await socket.close()

        announcing = asyncio.create_task(announce_changes())
        try:
            with self._reviews.page_connected(review) if review else nullcontext():
                async for _ in socket:
                    pass
        finally:
            announcing.cancel()
        return socket


def _page(request: web.Request, template: str, **values: object) -> web.Response:
    from threadline.web.templating import render

    root = f"{PREFIX}/{request.match_info['token']}"
    return web.Response(text=render(template, root=root, **values), content_type="text/html")
