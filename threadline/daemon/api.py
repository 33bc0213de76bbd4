"""The control API. Each request is the owner's or a session's, by the process that made it."""

from functools import partial

from aiohttp import web

from threadline.api.http import MAX_BODY, conventions, reply
from threadline.api.routes import messages, setup, threads
from threadline.api.routing import Call, Life, Route, Services
from threadline.daemon.callers import caller_of
from threadline.features.a2a import routes as a2a
from threadline.features.audit import routes as audit
from threadline.features.memory import routes as memory
from threadline.features.peers import routes as peers
from threadline.features.review import routes as review
from threadline.router.permissions import THE_OWNER
from threadline.router.service import Router


def control_api(
    router: Router, services: Services, life: Life, *, page: bool = False
) -> web.Application:
    """With `page`, the part that the web page uses, whose token stands for the owner."""

    async def handle(route: Route, request: web.Request) -> web.StreamResponse:
        caller = THE_OWNER if page else caller_of(router, request)
        if not route.sessions:
            caller.require_owner()
        result = await route.handler(Call(request, caller, router, services, life))
        return result if isinstance(result, web.StreamResponse) else reply(result)

    app = web.Application(middlewares=[conventions], client_max_size=MAX_BODY)
    for module in (messages, threads, review, audit, memory, peers, a2a, setup):
        for route in module.routes:
            if route.page or not page:
                path = "/{token}" * page + route.path
                app.router.add_route(route.method, path, partial(handle, route))
    return app
