"""Serves the pages. Their buttons call the routes of the control API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from threadline.features.review.reviews import Reviews
from threadline.features.review.store import ReviewStore
from threadline.router.targets import find_thread
from threadline.web.auth import PageAuth, add_security_headers
from threadline.web.board import Board, BoardQuery
from threadline.web.pages import page
from threadline.web.remedies import reword_errors
from threadline.web.review_site import ReviewSite
from threadline.web.running_turn import RunningTurn

_STATIC = Path(__file__).with_name("static")


@dataclass
class Site:
    """Serves the board, the reviews, their static files, and the sockets that keep them current.

    Those are WebSockets, as a browser allows only six HTTP streams.
    """

    _store: ReviewStore
    _reviews: Reviews
    _board: Board
    _turn: RunningTurn
    _auth: PageAuth
    _leaving: asyncio.Event

    def add_to(self, app: web.Application) -> None:
        for path, handler in {
            "/": self._threads,
            "/new": self._threads,
            "/threads/{thread}": self._threads,
            "/threads/{thread}/turn": self._running_turn,
            **ReviewSite(self._store, self._reviews).pages(),
            r"/static/{name:[a-z]+\.[a-z]+}": self._static,
            "/live": self._live,
        }.items():
            app.router.add_get(f"/{{token}}{path}", handler)
        app.middlewares.insert(0, self._auth.check)
        app.middlewares.append(reword_errors)
        app.on_response_prepare.append(add_security_headers)

    async def _static(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(_STATIC / request.match_info["name"])

    async def _threads(self, request: web.Request) -> web.StreamResponse:
        query = BoardQuery.model_validate(dict(request.query))
        values = await self._board.values(request.match_info.get("thread"), query)
        return await page(request, "board.html", starting=request.path.endswith("/new"), **values)

    async def _live(self, request: web.Request) -> web.StreamResponse:
        """Tells a page when to refresh."""
        review = self._store.review(request.query.get("review", ""))

        async def commits() -> AsyncIterator[list[object]]:
            while True:
                changed = self._store.next_change(review.thread if review else None)
                yield ["changed"]
                await changed.wait()

        with self._reviews.page_connected(review) if review else nullcontext():
            return await self._socket(request, commits())

    async def _running_turn(self, request: web.Request) -> web.StreamResponse:
        thread = find_thread(self._store, request.match_info["thread"]).id
        return await self._socket(request, self._turn.drafts(thread), self._turn.changes(thread))

    async def _socket(
        self, request: web.Request, *streams: AsyncIterator[list[object]]
    ) -> web.StreamResponse:
        """Sends what the streams yield, for as long as the page may have it."""
        socket = web.WebSocketResponse(heartbeat=10, max_msg_size=1024, timeout=1)
        await socket.prepare(request)

        async def send(stream: AsyncIterator[list[object]]) -> None:
            with suppress(ConnectionError):
                async for batch in stream:
                    if self._leaving.is_set() or not self._auth.admits(request):
                        break
                    for value in batch:
                        await socket.send_json(value)
                await socket.close()

        sending = [asyncio.create_task(send(stream)) for stream in streams]
        try:
            async for _ in socket:
                pass
        finally:
            for task in sending:
                task.cancel()
        return socket
