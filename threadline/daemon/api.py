"""The control API. Each request is the owner's or a session's, by the process that made it."""

from functools import partial

from aiohttp import web

from threadline.daemon.callers import caller_of
from threadline.daemon.http import MAX_BODY, conventions, reply
from threadline.daemon.routes import a2a, messages, peers, setup, threads
from threadline.daemon.routes.base import Call, Life, Route, Services
from threadline.router.router import Router


def control_api(router: Router, services: Services, life: Life) -> web.Application:
    async def handle(route: Route, request: web.Request) -> web.StreamResponse:
        caller = caller_of(router, request)
        if not route.sessions:
            caller.require_owner()
        result = await route.handler(Call(request, caller, router, services, life))
        return result if isinstance(result, web.StreamResponse) else reply(result)

    app = web.Application(middlewares=[conventions], client_max_size=MAX_BODY)
    for route in (*messages.routes, *threads.routes, *peers.routes, *a2a.routes, *setup.routes):
        app.router.add_route(route.method, route.path, partial(handle, route))
    return app
