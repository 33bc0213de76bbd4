"""Makes HTTP requests to relays. A relay isn't trusted, so its answers are bounded and checked."""

import math
from typing import TypeVar

import aiohttp
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason
from threadline.core.text import one_line
from threadline.relay import protocol
from threadline.relay.protocol import Fetch, Fetched, Letter, Mailbox, Post, Posted, Stored, Wire
from threadline.store.database import Clock
from threadline.system.proxies import proxy_for

W = TypeVar("W", bound=Wire)

POLL_TIMEOUT = 20  # Under the idle limit of ordinary proxies.
REQUEST_TIMEOUT = 10
MAX_RETRY_INTERVAL = 8.0


class ErrorResponse(Wire):
    error: Reason


class RelayError(ThreadlineError):
    """`kind` is the relay's error code or status, or "unsent" if the request never left."""

    def __init__(self, url: str, why: str, kind: str = "", retry_after: float = 0) -> None:
        super().__init__("relay_failed", f"The relay at {url} {why}")
        self.kind, self.retry_after = kind, retry_after


def retry_delay(error: Exception, failures: int) -> float:
    if not isinstance(error, RelayError):
        return 5
    return max(min(error.retry_after, 600), min(0.1 * 2.0 ** min(failures, 10), MAX_RETRY_INTERVAL))


class RelayClient:
    """Calls any relay, over one pool of connections."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._http: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._http:
            await self._http.close()
            self._http = None

    async def register(
        self, url: str, signer: Ed25519PrivateKey, mailbox: Mailbox, token: str | None
    ) -> None:
        await self._signed(url, signer, protocol.key_of(signer), mailbox, Wire, token)

    async def card(self, url: str, key: str) -> bytes:
        return await self._call(url, "GET", f"/v1/mailboxes/{key}/card", b"", {}, 0)

    async def post(self, url: str, signer: Ed25519PrivateKey, to: str, mail: list[Letter]) -> int:
        return (await self._signed(url, signer, f"{to}/mail", Post(mail=mail), Posted)).new

    async def fetch(self, url: str, signer: Ed25519PrivateKey, done: list[str]) -> list[Stored]:
        path, asked = f"{protocol.key_of(signer)}/fetch", Fetch(done=done, wait=POLL_TIMEOUT)
        return (await self._signed(url, signer, path, asked, Fetched)).mail

    async def _signed(
        self,
        url: str,
        signer: Ed25519PrivateKey,
        path: str,
        asked: Wire,
        answer: type[W],
        token: str | None = None,
    ) -> W:
        method, path = "PUT" if isinstance(asked, Mailbox) else "POST", f"/v1/mailboxes/{path}"
        body, wait = asked.model_dump_json().encode(), asked.wait if isinstance(asked, Fetch) else 0
        at, headers = int(self._clock() * 1000), {"Threadline-Admission": token} if token else {}
        headers["Authorization"] = protocol.authorization(signer, method, path, at, body)
        data = await self._call(url, method, path, body, headers, wait)
        try:
            return answer.model_validate_json(data)
        except ValueError:
            raise RelayError(url, "doesn't answer as a Threadline relay does.") from None

    async def _call(
        self, url: str, method: str, path: str, body: bytes, headers: dict[str, str], wait: float
    ) -> bytes:
        self._http = self._http or aiohttp.ClientSession(auto_decompress=False)
        slack = REQUEST_TIMEOUT + len(body) / 20_000  # For a slow upload.
        timeout = aiohttp.ClientTimeout(
            total=900, sock_connect=REQUEST_TIMEOUT, sock_read=wait + slack
        )
        headers |= {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        try:
            async with self._http.request(
                method,
                url + path,
                proxy=proxy_for(url),
                data=body,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                data = bytearray()
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > protocol.MAX_BODY:
                        raise RelayError(url, "sends too much.")
        except aiohttp.ClientConnectorError as error:
            why = one_line(str(error.strerror or error.os_error), 100)
            raise RelayError(url, f"can't be reached: {why}.", "unsent") from None
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise RelayError(url, "doesn't answer.") from None
        if response.status != 200:
            raise _refusal(url, response, bytes(data))
        return bytes(data)


def _refusal(url: str, response: aiohttp.ClientResponse, data: bytes) -> RelayError:
    try:
        reason = ErrorResponse.model_validate_json(data).error
        retry_after = float(response.headers.get("Retry-After", 0))
    except ValueError:
        return RelayError(url, f"answers with status {response.status}.", str(response.status))
    wait = retry_after if math.isfinite(retry_after) else 0
    return RelayError(url, f"says: {one_line(reason.message, 200)}", reason.code, wait)
