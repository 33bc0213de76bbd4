"""The port on loopback, where a session's token opens its tools. The pages are served there too."""

import socket
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from threadline.api import mcp_host
from threadline.api.http import MAX_BODY
from threadline.api.toolsets import Toolsets
from threadline.home import Home


def bind(home: Home) -> socket.socket:
    """Takes the same port as last time if it is free, because running sessions know it."""
    kept = Path(home.join("port"))
    with suppress(OSError, ValueError, OverflowError):
        return socket.create_server(("127.0.0.1", int(kept.read_text())))
    listener = socket.create_server(("127.0.0.1", 0))
    kept.write_text(f"{listener.getsockname()[1]}\n")
    return listener


def loopback_app(toolsets: Toolsets) -> web.Application:
    """Serves the sessions' tools at /mcp."""

    async def mcp(request: web.Request) -> web.Response:
        if (tools := toolsets.opened_by(request.headers.get("Authorization", ""))) is None:
            raise web.HTTPForbidden
        return await mcp_host.serve(request, toolsets, tools)

    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_post("/mcp", mcp)
    return app
