"""Serves the pages. Their buttons call the routes of the control API."""

import asyncio
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from threadline.features.review.reviews import Reviews
from threadline.features.review.store import ReviewStore
from threadline.web.auth import PageAuth, add_security_headers
from threadline.web.board import Board, BoardQuery
from threadline.web.pages import page
from threadline.web.review_site import ReviewSite

_STATIC = Path(__file__).with_name("static")


@dataclass
class Site:
    """Serves the board, the reviews, their static files, and the socket that keeps them current."""

    _store: ReviewStore
    _reviews: Reviews
    _board: Board
    _auth: PageAuth
    _leaving: asyncio.Event

    def add_to(self, app: web.Application) -> None:
        for path, handler in {
            "/": self._threads,
            "/threads/{thread}": self._threads,
            **ReviewSite(self._store, self._reviews).pages(),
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
        return page(request, "board.html", **self._board.values(chosen, query))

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
