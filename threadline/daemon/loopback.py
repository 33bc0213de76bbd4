"""The port on loopback, where a session's token opens its tools. The pages are served there too."""

import asyncio
import hmac
import importlib
import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from threadline.api import toolsets
from threadline.api.http import MAX_BODY
from threadline.api.routing import Services
from threadline.home import Home
from threadline.router.service import Router

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager


def bind(home: Home) -> socket.socket:
    """The same port as last time if it is free, because running sessions know that one."""
    kept = Path(home.join("port"))
    with suppress(OSError, ValueError, OverflowError):
        return socket.create_server(("127.0.0.1", int(kept.read_text())))
    listener = socket.create_server(("127.0.0.1", 0))
    kept.write_text(f"{listener.getsockname()[1]}\n")
    return listener


class Loopback:
    def __init__(self, router: Router, services: Services) -> None:
        self._router, self._services = router, services
        self._sdk: asyncio.Future[StreamableHTTPSessionManager] = asyncio.Future()
        self.app = web.Application(client_max_size=MAX_BODY)
        self.app.router.add_post("/mcp", self._mcp)

    async def host_tools(self) -> None:
        # The SDK takes a second to import, which no command should have to wait for.
        try:
            host = await asyncio.to_thread(importlib.import_module, "threadline.api.mcp_host")
        finally:
            self._router.hub.tools_ready.set()
        sdk = host.manager()
        async with sdk.run():
            self._sdk.set_result(sdk)
            try:
                await asyncio.Future()
            finally:
                self._sdk = asyncio.Future()  # If this job is restarted, requests wait for that.

    async def _mcp(self, request: web.Request) -> web.Response:
        kit, sdk = self._kit(request), await asyncio.shield(self._sdk)
        from threadline.api.mcp_host import serve

        return await serve(sdk, request, kit)

    def _kit(self, request: web.Request) -> toolsets.Toolset:
        """A token ends with its process. One that was meant for another port may have been seen."""
        given = request.headers.get("Authorization", "").encode(errors="replace")
        for controller in self._router.pool.launches().values():
            launch = controller.entry.launch
            assert launch
            if (
                hmac.compare_digest(given, f"Bearer {launch.token}".encode())
                and launch.url == self._router.hub.url
            ):
                thread = self._router.store.thread(controller.thread.id) or controller.thread
                return toolsets.for_session(self._router, self._services, thread)
        for capture in self._router.store.running_captures():
            if hmac.compare_digest(given, f"Bearer {capture.token}".encode()):
                return toolsets.for_capture(self._services, capture)
        for token in self._services.probe_tokens:
            if hmac.compare_digest(given, f"Bearer {token}".encode()):
                return {}
        raise web.HTTPForbidden
