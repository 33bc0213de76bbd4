"""Makes requests to an outside A2A agent, and treats its responses as untrusted input."""

from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

import aiohttp
from pydantic import ValidationError, model_validator
from pydantic_core import from_json
from yarl import URL

from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.text import is_url, one_line
from threadline.features.a2a import legacy, wire
from threadline.features.a2a.errors import KINDS, describe_invalid
from threadline.features.a2a.models import A2AAgent
from threadline.features.a2a.wire import CARD, Json
from threadline.system.proxies import proxy_for

W = TypeVar("W", bound=wire.Wire)

MAX_BODY = 32 * 1024 * 1024
REQUEST_TIMEOUT = 30
_BINDINGS = [("JSONRPC", "1."), ("HTTP+JSON", "1."), ("JSONRPC", "0.")]
_REASONS = {code: reason for reason, (code, _, _) in KINDS.items() if code != -32000}


class RemoteError(ThreadlineError):
    """A failed request. `no_effect`: the agent surely didn't act. `transient`: a retry may work."""

    def __init__(
        self, why: str, *, no_effect: bool = False, transient: bool = False, reason: str = ""
    ) -> None:
        super().__init__("a2a_unreachable" if transient else "a2a_refused", why)
        self.no_effect, self.transient, self.reason = no_effect, transient, reason


class _PolledTask(wire.Task):
    """An agent that streams repeats all of its chunks in each poll. They are checked once."""

    @model_validator(mode="before")
    @classmethod
    def _only_the_status_while_running(cls, given: object) -> object:
        match given:
            case {"status": {"state": "working" | wire.WORKING}}:
                assert isinstance(given, dict)
                return {k: v for k, v in given.items() if k not in ("artifacts", "history")}
        return given


def address(target: str) -> str:
    """Checks an agent's URL, and returns its normal form."""
    try:
        url = URL(target)
        plain = url.host and "@" not in url.raw_authority and not (url.query_string or url.fragment)
        if is_url(target) and plain:
            return str(url).removesuffix(CARD).rstrip("/")
    except ValueError:
        pass
    why = "An A2A address starts with https:// or http://, and has no user name, ? or #."
    raise UsageError("bad_usage", f"{why} Give a token with: threadline a2a add NAME URL --token")


@dataclass
class AgentClient:
    """Calls one agent, over the binding and version that `connect` finds in its card."""

    agent: A2AAgent
    interface: wire.Interface | None = None

    async def find_interface(self) -> wire.Interface:
        """Reads the agent's card, and picks the interface that we support best."""
        url = self.agent.url
        try:
            card_url = url if url.endswith(".json") else url + CARD
            interfaces = (await self._request(wire.Card, "GET", card_url)).supported_interfaces
        except RemoteError as error:
            if error.reason != "404" or URL(url).path == "/":
                raise
            # The URL may be the endpoint of the agent whose card is at the root.
            card = await self._request(wire.Card, "GET", f"{URL(url).origin()}{CARD}")
            interfaces = [one for one in card.supported_interfaces if one.url.rstrip("/") == url]
            if not interfaces:
                raise
        for binding, version in _BINDINGS:
            for one in interfaces:
                if one.protocol_binding == binding and one.protocol_version.startswith(version):
                    return one
        raise self._refusal("offers neither JSON-RPC nor HTTP+JSON.")

    async def connect(self) -> None:
        """Picks an interface. Messages and the token go only to a host that the owner has seen."""
        interface, url = await self.find_interface(), self.agent.url
        if origin_of(interface.url) not in (origin_of(url), self.agent.origin):
            why = f"has a card that leads to {one_line(interface.url, 200)}."
            raise self._refusal(f"{why} To allow that: threadline a2a add NAME {url}")
        self.interface = interface

    async def send(self, message: Json) -> wire.SendResult:
        params: Json = {"message": message, "configuration": {"returnImmediately": True}}
        if self._legacy:
            params = {"message": legacy.message(message), "configuration": {"blocking": False}}
        return await self._call(
            wire.SendResult, "SendMessage message/send POST /message:send", params
        )

    async def get(self, task: str) -> wire.Task:
        return await self._call(wire.Task, "GetTask tasks/get GET /tasks/{}", {"id": task})

    async def poll(self, task: str) -> wire.Task:
        """Like `get`, but a task that is running comes without its artifacts and its history."""
        return await self._call(_PolledTask, "GetTask tasks/get GET /tasks/{}", {"id": task})

    async def cancel(self, task: str) -> wire.Task:
        names = "CancelTask tasks/cancel POST /tasks/{}:cancel"
        return await self._call(wire.Task, names, {"id": task})

    async def list_tasks(self, context: str | None) -> list[wire.Task]:
        params: Json = {"pageSize": 100} | ({"contextId": context} if context else {})
        return (await self._call(wire.Tasks, "ListTasks tasks/list GET /tasks", params)).tasks

    @property
    def _legacy(self) -> bool:
        return bool(self.interface and self.interface.protocol_version.startswith("0."))

    async def _call(self, answer: type[W], names: str, params: Json) -> W:
        """`names` has the operation's JSON-RPC names in 1.0 and 0.3, and its HTTP+JSON route."""
        interface, (name, legacy_name, verb, path) = self.interface, names.split()
        assert interface
        if interface.protocol_binding == "JSONRPC":
            params |= {"tenant": interface.tenant} if interface.tenant else {}
            method = legacy_name if self._legacy else name
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return await self._request(answer, "POST", interface.url, request, rpc=True)
        tenant = f"/{quote(interface.tenant, safe='')}" if interface.tenant else ""
        url = interface.url.rstrip("/") + tenant + path.format(quote(params.pop("id", ""), safe=""))
        if verb == "GET":
            return await self._request(answer, verb, str(URL(url).with_query(params)))
        return await self._request(answer, verb, url, params)

    async def _request(
        self, answer: type[W], verb: str, url: str, body: Json | None = None, *, rpc: bool = False
    ) -> W:
        status, data = await self._fetch(verb, url, body)
        try:
            reply = from_json(data.decode("utf-8-sig"), allow_inf_nan=False)
        except ValueError:
            reply = None
        error = reply.get("error") if isinstance(reply, dict) else None
        if error or status != 200:
            raise self._error(status, error if isinstance(error, dict) else {}, url)
        result = reply.get("result") if rpc and isinstance(reply, dict) else reply
        try:
            return answer.model_validate(result)
        except ValidationError as invalid:
            why = f"{self.agent.url} gave an answer that isn't A2A. {describe_invalid(invalid)}"
            raise RemoteError(why) from None

    async def _fetch(self, verb: str, url: str, body: Json | None) -> tuple[int, bytes]:
        headers = {"A2A-Version": "0.3" if self._legacy else "1.0", "Accept-Encoding": "identity"}
        headers |= {"Authorization": f"Bearer {self.agent.token}"} if self.agent.token else {}
        # Some agents hold a send open until they have answered it.
        sending = "message" in (body or {}).get("params", body or {})
        read_timeout = None if sending else REQUEST_TIMEOUT
        data = bytearray()
        try:
            # Each request has a new connection, as a dead one would leave a send in doubt.
            async with aiohttp.request(
                verb,
                url,
                json=body,
                headers=headers,
                timeout=aiohttp.ClientTimeout(sock_connect=REQUEST_TIMEOUT, sock_read=read_timeout),
                auto_decompress=False,
                allow_redirects=False,
                proxy=proxy_for(url),
            ) as response:
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > MAX_BODY:
                        raise RemoteError(f"{self.agent.url} answers with over 32 MiB.")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            why = f"{self.agent.url} can't be reached: {one_line(str(error), 200)}."
            raise RemoteError(why, no_effect=True, transient=True) from None
        except (aiohttp.ClientError, OSError, ValueError):
            raise RemoteError(f"{self.agent.url} doesn't answer.", transient=True) from None
        return response.status, bytes(data)

    def _error(self, status: int, error: Json, url: str) -> RemoteError:
        details = error.get("data") or error.get("details")
        details = details if isinstance(details, list) else []
        named = (detail.get("reason") for detail in details if isinstance(detail, dict))
        code = error.get("code") if isinstance(error.get("code"), int) else None
        reason = str(next(filter(None, named), _REASONS.get(code or 0, status)))
        reason = "404" if url.endswith(".json") and status == 404 else reason
        reply = one_line(str(error.get("message") or f"status {status}"), 300).rstrip(".")
        why = f"{one_line(url, 200)} says: {reply}."
        if status in (401, 403):
            why += f" Give a token with: threadline a2a add NAME {self.agent.url} --token TOKEN"
        busy = status == 429 or reason in ("RESOURCE_EXHAUSTED", "UNAVAILABLE")
        # After an internal error, or a proxy's, the agent may still have taken the request.
        refused = 300 <= status < 500 or (reason in KINDS and reason != "UNAVAILABLE")
        refused |= code in range(-32009, -32000) and code != -32006
        return RemoteError(why, no_effect=refused, transient=busy or status >= 500, reason=reason)

    def _refusal(self, why: str) -> RemoteError:
        return RemoteError(f"{self.agent.url} {why}", no_effect=True)


def origin_of(url: str) -> str:
    try:
        return str(URL(url).origin())
    except ValueError:
        return "nowhere"
