"""The port on loopback, where a session's token opens its tools. The pages are served there too."""

import asyncio
import importlib
import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from threadline.api.http import MAX_BODY
from threadline.api.toolsets import Toolsets
from threadline.home import Home
from threadline.system.imports import collector_paused

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager


def bind(home: Home) -> socket.socket:
    """Takes the same port as last time if it is free, because running sessions know it."""
    kept = Path(home.join("port"))
    with suppress(OSError, ValueError, OverflowError):
        return socket.create_server(("127.0.0.1", int(kept.read_text())))
    listener = socket.create_server(("127.0.0.1", 0))
    kept.write_text(f"{listener.getsockname()[1]}\n")
    return listener


class Loopback:
    """Serves the sessions' tools at /mcp."""

    def __init__(self, toolsets: Toolsets, ready: asyncio.Event) -> None:
        self._toolsets, self._ready = toolsets, ready
        self._sdk: asyncio.Future[StreamableHTTPSessionManager] = asyncio.Future()
        self.app = web.Application(client_max_size=MAX_BODY)
        self.app.router.add_post("/mcp", self._mcp)

    async def host_tools(self) -> None:
        # The SDK takes a second to import, which no command should have to wait for.
        try:
            with collector_paused():
                host = await asyncio.to_thread(importlib.import_module, "threadline.api.mcp_host")
        finally:
            self._ready.set()
        sdk = host.manager()
        async with sdk.run():
            self._sdk.set_result(sdk)
            try:
                await asyncio.Future()
            finally:
                self._sdk = asyncio.Future()  # If this job is restarted, requests wait for that.

    async def _mcp(self, request: web.Request) -> web.Response:
        if (tools := self._toolsets.opened_by(request.headers.get("Authorization", ""))) is None:
            raise web.HTTPForbidden
        sdk = await asyncio.shield(self._sdk)
        from threadline.api.mcp_host import serve

        return await serve(sdk, request, self._toolsets, tools)
