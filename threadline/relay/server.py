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
from threadline.core.text import most_json_values
from threadline.relay import databases, protocol
from threadline.relay.mailboxes import Limits, Mailboxes
from threadline.relay.protocol import MAX_BODY, Fetch, Fetched, Mailbox, Post, Posted, Refusal, Wire

log = logging.getLogger(__name__)

W = TypeVar("W", bound=Wire)

BURST_SECONDS = 2  # Seconds' worth of requests that may come at once.
SWEEP_INTERVAL = 60
BUSY_POSTS = 8  # So many posts under way at once make the relay busy,
BUSY_SECONDS = 1  # for this long.
# A busy relay leaves this between a mailbox's deliveries, so one fetch carries several letters.
FETCH_INTERVAL = 0.1
MAX_VALUES = 10_000  # Ten times what the largest request has.
_MALFORMED = "The request isn't well formed, or is too large."
_MAILBOX = "/v1/mailboxes/{key:[0-9a-f]{64}}"


def _reply(value: Wire) -> web.Response:
    return web.Response(text=value.model_dump_json(), content_type="application/json")


def _refuse(refusal: Refusal) -> web.Response:
    headers = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else None
    body = {"error": {"code": refusal.code, "message": refusal.message}}
    return web.json_response(body, status=refusal.status, headers=headers)


class Waiters(WeakValueDictionary[str, asyncio.Event]):
    """The events that open fetches wait on, by mailbox."""

    def wake(self, mailbox: str | None) -> None:
        for key in [mailbox] if mailbox else list(self):
            if waiter := self.pop(key, None):
                waiter.set()


class Relay:
    """Authenticates requests, limits their rate, and passes them on to the mailboxes."""

    def __init__(self, mailboxes: Mailboxes, waiters: Waiters, rate: float, token: str | None):
        self._mailboxes, self._waiters, self._rate, self._token = mailboxes, waiters, rate, token
        self._busy_until: dict[str, float] = {}
        self._responses: Counter[int] = Counter()
        self._open_posts, self._busy_at = 0, -math.inf
        self.app = web.Application(middlewares=[self._handle_errors], client_max_size=MAX_BODY)
        self.app.router.add_put(_MAILBOX, self._register)
        self.app.router.add_get(f"{_MAILBOX}/card", self._card)
        self.app.router.add_post(f"{_MAILBOX}/mail", self._post)
        self.app.router.add_post(f"{_MAILBOX}/fetch", self._fetch)
        self.app.router.add_get("/health", self._health)
        self.app.router.add_get("/metrics", self._metrics)

    async def sweep_periodically(self) -> None:
        while True:
            try:
                await self._mailboxes.sweep()
            except databases.StoreDown as error:
                log.warning("%s", error.message)
            self._busy_until = {k: t for k, t in self._busy_until.items() if t > time.monotonic()}
            await asyncio.sleep(SWEEP_INTERVAL)

    async def _register(self, request: web.Request) -> web.Response:
        given = request.headers.get("Threadline-Admission", "").encode(errors="replace")
        if self._token and not hmac.compare_digest(given, self._token.encode()):
            raise Refusal(403, "not_admitted", "This relay needs its admission token.")
        key, at, mailbox = await self._authenticate(request, Mailbox, by_owner=True)
        await self._mailboxes.register(key, mailbox, at)
        return _reply(Wire())

    async def _card(self, request: web.Request) -> web.Response:
        return web.Response(body=await self._mailboxes.card(request.match_info["key"]))

    async def _post(self, request: web.Request) -> web.Response:
        key = request.match_info["key"]
        sender, _, post = await self._authenticate(request, Post)
        self._open_posts += 1
        if self._open_posts >= BUSY_POSTS:
            self._busy_at = time.monotonic()
        try:
            return _reply(Posted(new=await self._mailboxes.put(key, sender, post.mail)))
        except Refusal as refusal:
            if refusal.status == 404:  # After a database wipe, the owner must register again now.
                self._waiters.wake(key)
            raise
        finally:
            self._open_posts -= 1

    async def _fetch(self, request: web.Request) -> web.Response:
        key, _, fetch = await self._authenticate(request, Fetch, by_owner=True)
        if fetch.done and fetch.wait and time.monotonic() - self._busy_at < BUSY_SECONDS:
            await asyncio.sleep(FETCH_INTERVAL)
        arrived = self._waiters.setdefault(key, asyncio.Event())
        if not (mail := await self._mailboxes.take(key, fetch.done)) and fetch.wait:
            with suppress(TimeoutError):
                async with asyncio.timeout(fetch.wait):
                    await arrived.wait()
            mail = await self._mailboxes.take(key, [])
        return _reply(Fetched(mail=mail))

    async def _health(self, request: web.Request) -> web.Response:
        await self._mailboxes.check()
        return web.json_response({"ok": True})

    async def _metrics(self, request: web.Request) -> web.Response:
        lines = ["# TYPE threadline_relay_responses_total counter"]
        for status, count in sorted(self._responses.items()):
            lines.append(f'threadline_relay_responses_total{{status="{status}"}} {count}')
        for name, value in {**self._mailboxes.counts, "waiting": len(self._waiters)}.items():
            lines += [f"# TYPE threadline_relay_{name} gauge", f"threadline_relay_{name} {value}"]
        return web.Response(text="\n".join(lines) + "\n")

    async def _authenticate(
        self, request: web.Request, model: type[W], *, by_owner: bool = False
    ) -> tuple[str, int, W]:
        if (request.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
        header, body = request.headers.get("Authorization", ""), await request.read()
        key, at = protocol.signer(header, request.method, request.path, body)
        if by_owner and key != request.match_info["key"]:
            raise Refusal(403, "not_the_owner", "Only a mailbox's owner may do that.")
        busy_until = max(self._busy_until.get(key, 0), now := time.monotonic())
        if busy_until - now > BURST_SECONDS:
            retry_after = math.ceil(busy_until - now - BURST_SECONDS)
            raise Refusal(429, "too_fast", "Too many requests.", retry_after)
        self._busy_until[key] = busy_until + 1 / self._rate
        if most_json_values(body) > MAX_VALUES:
            raise Refusal(400, "bad_request", _MALFORMED)
        return key, at, model.model_validate_json(body)

    @web.middleware
    async def _handle_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await handler(request)
        except Refusal as refusal:
            response = _refuse(refusal)
        except web.HTTPException as error:
            response = _refuse(Refusal(error.status, "bad_request", f"{error.reason}."))
        except ThreadlineError as error:
            log.warning("%s", error.message)
            response = _refuse(Refusal(503, "store_down", "The relay's database fails.", 2))
        except (ValidationError, ConnectionError):
            response = _refuse(Refusal(400, "bad_request", _MALFORMED))
        self._responses[response.status] += 1
        return response


async def serve(
    host: str, port: int, url: str, limits: Limits, token: str | None, ready: Callable[[int], None]
) -> None:
    """Runs a relay until SIGTERM or SIGINT."""
    waiters, stopping = Waiters(), asyncio.Event()
    database = await databases.connect(url, waiters.wake)
    relay = Relay(Mailboxes(database, limits), waiters, limits.rate, token)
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
