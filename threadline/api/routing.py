"""What a route is given, and how it is declared."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from aiohttp import web
from pydantic import BaseModel, Field

from threadline.api.http import line
from threadline.core.models import Thread
from threadline.daemon.jobs import Jobs
from threadline.features.a2a.listener import Listener
from threadline.features.a2a.transport import A2ATransport
from threadline.features.audit.audits import Audits
from threadline.features.memory.memories import Memories
from threadline.features.peers.exchange import Exchange
from threadline.features.review.reviews import Reviews
from threadline.router.permissions import Caller
from threadline.router.service import Router
from threadline.store.store import Store
from threadline.web.auth import PageAuth

M = TypeVar("M", bound=BaseModel)
Number = Annotated[int, Field(ge=0, lt=2**63)]


class Life:
    """Whether the daemon is leaving, and for which interpreter."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self.leaving = asyncio.Event()
        self.successor: str | None = None

    def leave(self) -> None:
        self.leaving.set()
        self._router.hub.waits.cut_short = True
        self._router.store.wake_all()


class Services:
    """What runs beside the router."""

    def __init__(self, router: Router) -> None:
        self.exchange = Exchange(router)
        self.listener = Listener(router)
        self.transport = A2ATransport(router.hub)
        self.reviews = Reviews(router.hub)
        self.audits = Audits(router.hub)
        self.memories = Memories(router.hub)
        self.gate = PageAuth(router.hub)
        self.jobs = Jobs()
        self.probe_tokens: set[str] = set()  # Those of doctor's running probes.


@dataclass(frozen=True)
class Call:
    request: web.Request
    caller: Caller
    router: Router
    services: Services
    life: Life

    @property
    def exchange(self) -> Exchange:
        return self.services.exchange

    @property
    def store(self) -> Store:
        return self.router.store

    def word(self, name: str) -> str:
        return self.request.match_info[name]

    def thread(self) -> Thread:
        return self.caller.own_thread(self.store, self.word("thread"))

    async def body(self, model: type[M]) -> M:
        return model.model_validate_json(await self.request.read() or b"{}")

    def query(self, model: type[M]) -> M:
        return model.model_validate(dict(self.request.query))

    async def goodbye(self, response: web.StreamResponse) -> web.StreamResponse:
        if not self.life.successor:
            await response.write(line({"stopping": True}))
        return response


Handler = Callable[[Call], Awaitable[object]]  # Returns JSON, or a stream that it has written.


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler
    sessions: bool  # A session may call it too.
    page: bool  # So may the web page.


class Routes(list[Route]):
    def __call__(
        self, method: str, path: str, *, sessions: bool = False, page: bool = False
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.append(Route(method, f"/v1{path}", handler, sessions, page))
            return handler

        return add
