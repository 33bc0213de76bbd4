"""Serves the agent cards, and the service over its two bindings: JSON-RPC and HTTP+JSON."""

import hashlib
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from threadline.core.text import most_json_values
from threadline.features.a2a import errors, legacy, tokens
from threadline.features.a2a.cards import card
from threadline.features.a2a.errors import A2AError
from threadline.features.a2a.methods import METHODS, Method
from threadline.features.a2a.pushes import Pusher
from threadline.features.a2a.service import Service, Stream
from threadline.features.a2a.store import A2AStore
from threadline.features.a2a.wire import CARD, Json
from threadline.router.service import Router

MAX_BODY = 16 * 1024 * 1024
MAX_VALUES = 1_200_000  # A valid request stays below this, even if all of its text is commas.
MAX_REQUESTS = 256  # At once, from one client.
JSON, A2A_JSON = "application/json", "application/a2a+json"


class Exchange:
    """Reads one request, and encodes its response for the request's binding and version."""

    def __init__(self, request: web.Request, *, rpc: bool) -> None:
        self.request, self._rpc = request, rpc
        self.id: object = None
        self.form: Callable[[Json], object] = lambda result: result

    def version(self) -> str:
        name = "A2A-Version"
        given = (self.request.headers.get(name) or self.request.query.get(name, "")).strip()
        version = ".".join(given.split(".")[:2])
        if version not in ("", "1.0") and not (self._rpc and version == "0.3"):
            why = "This server speaks A2A 1.0, and 0.3 over JSON-RPC."
            raise A2AError("VERSION_NOT_SUPPORTED", why)
        return version

    async def body(self) -> Json:
        request, too_large = self.request, A2AError("TOO_LARGE", "A request has at most 16 MiB.")
        if (request.content_length or 0) > MAX_BODY:
            raise too_large
        try:
            if not (data := await request.read()) and not self._rpc:
                return {}
            if "Content-Type" in request.headers and request.content_type not in (JSON, A2A_JSON):
                raise A2AError("CONTENT_TYPE_NOT_SUPPORTED", f"Send Content-Type: {JSON}")
            if most_json_values(data) > MAX_VALUES:
                why = "A message has at most 1 MiB of text and data. Send more as a file."
                raise A2AError("INVALID_PARAMS", why)
            body = from_json(data.removeprefix(BOM_UTF8), allow_inf_nan=False)
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        except (ValueError, web.RequestPayloadError, HttpProcessingError) as error:
            raise A2AError("PARSE_ERROR", f"The body isn't JSON in UTF-8: {error}.") from None
        if not isinstance(body, dict):
            raise A2AError("INVALID_REQUEST", "Send one JSON object.")
        return body

    def reply(self, result: Json | A2AError) -> web.Response:
        status = result.status if isinstance(result, A2AError) else 200
        if self._rpc and status not in (401, 413):
            status = 200  # JSON-RPC clients read an error's message only with this status.
        asked = not self._rpc and A2A_JSON in self.request.headers.get("Accept", "")
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        body, kind = self._encode(result), A2A_JSON if asked else JSON
        return web.Response(body=body, status=status, content_type=kind, headers=headers)

    async def stream(self, updates: Stream) -> web.StreamResponse:
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", **unbuffered})
        await response.prepare(self.request)
        try:
            async for update in updates:
                await response.write(b"data: %b\n\n" % self._encode(update) if update else b":\n\n")
        except Exception as error:
            body = self._encode(errors.for_client(error))
            await response.write(b"event: error\ndata: %b\n\n" % body)
        return response

    def _encode(self, result: Json | A2AError) -> bytes:
        value = result.shown(rpc=self._rpc) if isinstance(result, A2AError) else self.form(result)
        key = "error" if isinstance(result, A2AError) else "result"
        whole = {"jsonrpc": "2.0", "id": self.id, key: value} if self._rpc else value
        # Some readers of event streams take these characters for the end of a line.
        text = to_json(whole, inf_nan_mode="null").decode()
        for mark in "\x85\u2028\u2029":
            text = text.replace(mark, f"\\u{ord(mark):04x}")
        return text.encode()


class Server:
    """The A2A server's HTTP routes. They authenticate each request, and call the service."""

    def __init__(self, router: Router, store: A2AStore, pusher: Pusher) -> None:
        self._router, self._store, self._pusher = router, store, pusher
        self._since = router.clock()
        self._busy: Counter[str] = Counter()  # Open requests, by the client's key.
        self.app = web.Application(client_max_size=MAX_BODY)
        add, agent = self.app.router.add_route, "/agents/{agent}"
        for path in (CARD, agent + CARD):
            self.app.router.add_get(path, self._card)
        for path in (agent, f"{agent}/"):
            add("POST", path, partial(self._serve, None))
        for method in METHODS:
            verbs, path = method.rest.split()
            for verb in verbs.split(","):
                add(verb, agent + path, partial(self._serve, method))
        add("*", "/{rest:(?s:.*)}", _not_found)

    async def _serve(self, method: Method | None, request: web.Request) -> web.StreamResponse:
        exchange, key = Exchange(request, rpc=method is None), tokens.key_of(request)
        service = Service(self._router, self._store, self._pusher, key, request.match_info["agent"])
        self._busy[key] += 1
        try:
            if not self._store.client_by_key(key):  # Refuse before reading the body.
                service.client()
            if self._busy[key] > MAX_REQUESTS:
                raise A2AError("RESOURCE_EXHAUSTED", f"You may have {MAX_REQUESTS} requests open.")
            params = await exchange.body()
            if method is None:
                method, params = _from_rpc(exchange, service, params)
            else:
                exchange.version()
                params = {**request.query, **params, **request.match_info}
            self._router.reload_config()
            if not self._router.config.a2a.listen:
                raise A2AError("AGENT_UNAVAILABLE", "This server has been switched off.")
            service.client()
            result = await method.run(service, _validate(method, params))
            if not isinstance(result, dict):
                return await exchange.stream(result)
            return exchange.reply(result)
        except ConnectionError:
            return web.Response(status=499)  # The client left, so nobody reads this.
        except Exception as error:
            return exchange.reply(errors.for_client(error))
        finally:
            self._busy[key] -= 1
            if not self._busy[key]:
                del self._busy[key]

    async def _card(self, request: web.Request) -> web.Response:
        store, config = self._store, self._router.config.a2a
        served, client = store.served_agents(), store.client_by_key(tokens.key_of(request))
        theirs = [one for one in served if not client or one in client.trust.shares]
        root = config.root_agent if config.root_agent in theirs else next(iter(theirs), "")
        if (name := request.match_info.get("agent", root).lower()) not in served:
            return await _not_found(request)
        base = config.url or f"http://{request.host.encode('ascii', 'replace').decode()}"
        modern = request.headers.get("A2A-Version", "").startswith("1.")
        about = agent.about if config.publish_about and (agent := store.agents.get(name)) else None
        body = to_json(card(name, base, about, legacy=not modern))
        tag = hashlib.sha256(body).hexdigest()[:32]
        headers = {"Cache-Control": "max-age=300", "Vary": "Authorization, A2A-Version"}
        response = web.Response(body=body, content_type=JSON, headers=headers)
        if any(one.value == tag for one in request.if_none_match or ()):
            response = web.Response(status=304, headers=headers)
        response.etag, response.last_modified = tag, self._since
        return response


async def _not_found(request: web.Request) -> web.Response:
    why = f"There is nothing here. An agent's card is at /agents/NAME{CARD}"
    return Exchange(request, rpc=False).reply(A2AError("METHOD_NOT_FOUND", why))


def _from_rpc(exchange: Exchange, service: Service, body: Json) -> tuple[Method, Json]:
    name, params, given = body.get("method"), body.get("params"), body.get("id")
    exchange.id = given if type(given) in (str, int, float) else None
    if body.get("jsonrpc") != "2.0" or not isinstance(name, str) or exchange.id != given:
        why = 'A request has "jsonrpc": "2.0", a method, and an id that is a string or a number.'
        raise A2AError("INVALID_REQUEST", why)
    version = exchange.version()  # Without a version, the method's name shows which is meant.
    if name in legacy.METHODS and version != "1.0":
        (name, exchange.form), service.legacy = legacy.METHODS[name], True
    for method in METHODS:
        if name == method.name and (service.legacy or version != "0.3"):
            if not isinstance(params, dict | None):
                raise A2AError("INVALID_PARAMS", "params must be an object.")
            return method, params or {}
    raise A2AError("METHOD_NOT_FOUND", f"There is no such method in A2A {version or '1.0 or 0.3'}.")


def _validate(method: Method, params: Json) -> object:
    try:
        return method.run.__annotations__["asked"].model_validate(params)
    except ValidationError as error:
        raise A2AError("INVALID_PARAMS", errors.describe_invalid(error)) from None
