"""Serves the routes over HTTP."""

from collections.abc import AsyncIterator, Callable
from functools import partial

from aiohttp import web

from threadline.api.http import MAX_BODY, conventions, line, reply
from threadline.api.routing import Call, Route, Stream
from threadline.daemon.wiring import App
from threadline.router.permissions import THE_OWNER, Caller


def control_api(app: App, caller_of: Callable[[web.Request], Caller] | None) -> web.Application:
    """With no `caller_of`, serves the web page's routes. The page's token stands for the owner."""

    async def handle(route: Route, request: web.Request) -> web.StreamResponse:
        caller = caller_of(request) if caller_of else THE_OWNER
        if not route.sessions:
            caller.require_owner()
        body, key = await request.read(), request.headers.get("Idempotency-Key", "")
        asked = request.match_info, request.query, body, key, f"{request.method} {request.raw_path}"
        result = route.handler(Call(app.store, caller, *asked))
        return (
            await stream(request, result)
            if isinstance(result, AsyncIterator)
            else reply(await result)
        )

    async def stream(request: web.Request, batches: Stream) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        async for batch in batches:
            await response.prepare(request)  # Until now, an error is an ordinary response.
            await response.write(b"".join(map(line, batch)))
            if app.router.leaving.is_set():
                if not app.daemon.successor:
                    await response.write(line({"stopping": True}))
                break
        return response

    served = web.Application(middlewares=[conventions], client_max_size=MAX_BODY)
    for route in (route for route in app.routes if caller_of or route.page):
        path = route.path if caller_of else f"/{{token}}{route.path}"
        served.router.add_route(route.method, path, partial(handle, route))
    return served
