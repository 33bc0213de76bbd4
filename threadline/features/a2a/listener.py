"""Starts, moves and stops the A2A server, to match `a2a.listen` in the config."""

import asyncio
import logging
import os
from contextlib import AsyncExitStack, suppress

from aiohttp import web

from threadline.core.models import Reason
from threadline.features.a2a.pushes import Pusher
from threadline.features.a2a.server import Server
from threadline.features.a2a.store import A2AStore
from threadline.router.service import Router

log = logging.getLogger(__name__)

RETRY_INTERVAL = 5  # For an address that is taken.

_http_log = logging.getLogger("a2a.http")
_http_log.disabled = True  # Otherwise anyone could flood the log by sending bad HTTP.


class Listener:
    """Owns the server's socket and its pusher. `problem` says why it can't listen, if so."""

    def __init__(self, router: Router, store: A2AStore) -> None:
        self._router, self._store = router, store
        self._address = ""
        self._open, self._changing = AsyncExitStack(), asyncio.Lock()
        self.problem: Reason | None = None

    @property
    def url(self) -> str | None:
        config = self._router.config.a2a
        return (config.url or f"http://{config.listen}") if config.listen else None

    async def run(self) -> None:
        try:
            while True:
                await self.sync()
                with suppress(TimeoutError):
                    async with asyncio.timeout(RETRY_INTERVAL if self.problem else None):
                        await self._router.config_changed.wait()
                self._router.config_changed.clear()
        finally:
            self._address = ""  # So that this job listens again if it is restarted.
            await self._open.aclose()

    async def sync(self) -> None:
        async with self._changing:
            if (wanted := self._router.config.a2a.listen) == self._address and not self.problem:
                return
            await self._open.aclose()
            self._address, had_problem, self.problem = wanted, self.problem, None
            try:
                if wanted:
                    await self._listen(wanted)
            except (OSError, ValueError) as error:
                await self._open.aclose()
                number = getattr(error, "errno", None) or 0
                what = os.strerror(number) if number > 0 else "No such address here"
                why = f"The A2A server can't listen on {wanted}: {what}. Change a2a.listen."
                self.problem = Reason(code="cant_listen", message=why)
                if not had_problem:
                    log.warning(why)

    async def _listen(self, address: str) -> None:
        pusher = Pusher(self._router, self._store)
        self._open.push_async_callback(pusher.close)
        runner = web.AppRunner(
            Server(self._router, self._store, pusher).app,
            access_log=None,
            logger=_http_log,
            handler_cancellation=True,
            shutdown_timeout=0.5,
            auto_decompress=False,
        )
        await runner.setup()
        self._open.push_async_callback(runner.cleanup)
        host, _, port = address.rpartition(":")
        await web.TCPSite(runner, host.strip("[]"), int(port)).start()
        log.info("the A2A server listens on %s", address)
