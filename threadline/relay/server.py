"""The relay's HTTP routes."""

import asyncio
import hmac
import logging
import math
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from threadline.core.errors import ThreadlineError
from threadline.relay import databases, protocol
from threadline.relay.mailboxes import Limits, Mailboxes, Refusal
from threadline.relay.protocol import Fetch, Fetched, Mailbox, Post, Posted, Wire

log = logging.getLogger(__name__)

W = TypeVar("W", bound=Wire)

BURST_SECONDS = 2  # Seconds' worth of requests that may come at once.
SWEEP_INTERVAL = 60
_MAILBOX = "/v1/mailboxes/{key:[0-9a-f]{64}}"


def _reply(value: Wire) -> web.Response:
    return web.Response(text=value.model_dump_json(), content_type="application/json")


class Relay:
    mailboxes: Mailboxes

    def __init__(self, limits: Limits, token: str | None) -> None:
        self._limits, self._token = limits, token
        self._waiters: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._busy_until: dict[str, float] = {}
        self._responses: Counter[int] = Counter()
        self.app = web.Application(
            middlewares=[self._handle_errors], client_max_size=protocol.MAX_BODY
        )
        self.app.add_routes(
            [
                web.put(_MAILBOX, self._register),
                web.get(f"{_MAILBOX}/card", self._card),
                web.post(f"{_MAILBOX}/mail", self._post),
                web.post(f"{_MAILBOX}/fetch", self._fetch),
                web.get("/health", self._health),
                web.get("/metrics", self._metrics),
            ]
        )

    def wake(self, mailbox: str | None) -> None:
        for key in [mailbox] if mailbox else list(self._waiters):
            if waiter := self._waiters.pop(key, None):
                waiter.set()

    async def sweep_periodically(self) -> None:
        while True:
            try:
                await self.mailboxes.sweep()
            except databases.StoreDown as error:
                log.warning("%s", error.message)
            self._busy_until = {k: t for k, t in self._busy_until.items() if t > time.monotonic()}
            await asyncio.sleep(SWEEP_INTERVAL)

    async def _register(self, request: web.Request) -> web.Response:
        given = request.headers.get("Threadline-Admission", "").encode(errors="replace")
        if self._token and not hmac.compare_digest(given, self._token.encode()):
            raise Refusal(403, "not_admitted", "This relay needs its admission token.")
        key, at, mailbox = await self._authenticate(request, Mailbox, by_owner=True)
        await self.mailboxes.register(key, mailbox, at)
        return _reply(Wire())

    async def _card(self, request: web.Request) -> web.Response:
        return web.Response(body=await self.mailboxes.card(request.match_info["key"]))

    async def _post(self, request: web.Request) -> web.Response:
        key, (sender, _, post) = request.match_info["key"], await self._authenticate(request, Post)
        try:
            return _reply(Posted(new=await self.mailboxes.put(key, sender, post.mail)))
        except Refusal as refusal:
            if refusal.status == 404:  # If the store was wiped, its owner should hear at once.
                self.wake(key)
            raise

    async def _fetch(self, request: web.Request) -> web.Response:
        key, _, fetch = await self._authenticate(request, Fetch, by_owner=True)
        arrived = self._waiters.setdefault(key, asyncio.Event())
        if not (mail := await self.mailboxes.take(key, fetch.done)) and fetch.wait:
            with suppress(TimeoutError):
                async with asyncio.timeout(fetch.wait):
                    await arrived.wait()
            mail = await self.mailboxes.take(key, [])
        return _reply(Fetched(mail=mail))

    async def _health(self, request: web.Request) -> web.Response:
        await self.mailboxes.check()
        return web.json_response({"ok": True})

    async def _metrics(self, request: web.Request) -> web.Response:
        lines = ["# TYPE threadline_relay_responses_total counter"]
        for status, count in sorted(self._responses.items()):
            lines.append(f'threadline_relay_responses_total{{status="{status}"}} {count}')
        for name, value in {**self.mailboxes.counts, "waiting": len(self._waiters)}.items():
            lines += [f"# TYPE threadline_relay_{name} gauge", f"threadline_relay_{name} {value}"]
        return web.Response(text="\n".join(lines) + "\n")

    async def _authenticate(
        self, request: web.Request, model: type[W], *, by_owner: bool = False
    ) -> tuple[str, int, W]:
        if (request.content_length or 0) > protocol.MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(protocol.MAX_BODY, request.content_length or 0)
        header, body = request.headers.get("Authorization", ""), await request.read()
        key, at = protocol.signer(header, request.method, request.path, body)
        if by_owner and key != request.match_info["key"]:
            raise Refusal(403, "not_the_owner", "Only a mailbox's owner may do that.")
        busy_until = max(self._busy_until.get(key, 0), now := time.monotonic())
        if busy_until - now > BURST_SECONDS:
            raise Refusal(
                429, "too_fast", "Too many requests.", math.ceil(busy_until - now - BURST_SECONDS)
            )
        self._busy_until[key] = busy_until + 1 / self._limits.rate
        return key, at, model.model_validate_json(body)

    @web.middleware
    async def _handle_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await handler(request)
        except (
            Refusal,
            protocol.Unsigned,
            ValidationError,
            web.HTTPException,
            ThreadlineError,
            ConnectionError,
        ) as error:
            refusal = _as_refusal(error)
            wait = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else None
            body = {"error": {"code": refusal.code, "message": refusal.message}}
            response = web.json_response(body, status=refusal.status, headers=wait)
        self._responses[response.status] += 1
        return response


def _as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case protocol.Unsigned():
            return Refusal(401, "unsigned", str(error))
        case web.HTTPException():
            return Refusal(error.status, "bad_request", f"{error.reason}.")
        case ThreadlineError():
            log.warning("%s", error.message)
            return Refusal(503, "store_down", "The relay's database fails.", 2)
    return Refusal(400, "bad_request", "The request isn't well formed, or is too large.")


async def serve(
    host: str, port: int, url: str, limits: Limits, token: str | None, ready: Callable[[int], None]
) -> None:
    """Until a signal."""
    relay, stopping = Relay(limits, token), asyncio.Event()
    database = await databases.connect(url, relay.wake)
    relay.mailboxes = Mailboxes(database, limits)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    runner = web.AppRunner(
        relay.app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=1,
        auto_decompress=False,
    )
    await runner.setup()
    sweeper = asyncio.create_task(relay.sweep_periodically())
    try:
        await web.TCPSite(runner, host, port, backlog=4096).start()
        ready(runner.addresses[0][1])
        await stopping.wait()
    except OSError as error:
        raise ThreadlineError("cant_listen", f"Can't listen there: {error.strerror}.") from None
    finally:
        sweeper.cancel()
        await runner.cleanup()
        await database.close()
