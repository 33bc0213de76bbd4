"""The listener on `daemon.sock`."""

import asyncio
import logging
import os
import socket
from contextlib import suppress

from aiohttp import web

from threadline.daemon.lock import identity
from threadline.home import Home
from threadline.system import descriptors

log = logging.getLogger(__name__)

BACKLOG = 1024
FULL_INTERVAL = 0.1


class ControlSocket:
    """Accepts commands' connections, but never so many that no descriptor is left to serve them."""

    def __init__(self, home: Home, server: web.Server) -> None:
        self._home, self._server = home, server
        self._loop = asyncio.get_running_loop()
        self._readable = asyncio.Event()
        self._listen()
        self._accepting = asyncio.create_task(self._accept())

    def restore(self) -> None:
        """Listens anew if the socket was deleted."""
        if identity(self._home.socket) is None:
            log.warning("the daemon's socket was deleted, so it is made again")
            deleted = self._listener
            self._listen()
            self._loop.remove_reader(deleted)
            deleted.close()
            self._readable.set()

    async def close(self) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._listener.close()

    async def _accept(self) -> None:
        while True:
            # The others wait in the backlog until a command ends.
            while len(self._server.connections) >= descriptors.limit() // 2:
                await asyncio.sleep(FULL_INTERVAL)
            try:
                connection, _ = self._listener.accept()
                await self._loop.connect_accepted_socket(self._server, connection)
            except BlockingIOError:
                await self._next_connection()
            except OSError:  # The client has left, or descriptors have run out for a moment.
                await asyncio.sleep(FULL_INTERVAL)

    async def _next_connection(self) -> None:
        listener = self._listener
        self._readable.clear()
        self._loop.add_reader(listener, self._readable.set)
        try:
            await self._readable.wait()
        finally:
            if listener.fileno() >= 0:
                self._loop.remove_reader(listener)

    def _listen(self) -> None:
        path = self._home.socket
        with suppress(FileNotFoundError):
            os.unlink(path)
        self._listener = socket.create_server(path, family=socket.AF_UNIX, backlog=BACKLOG)
        self._listener.setblocking(False)
