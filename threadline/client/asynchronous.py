"""The client for asyncio programs."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from threadline.client.base import Folder, path_of, random_id
from threadline.client.sending import send_body
from threadline.client.waiting import Wait, WaitTimeout
from threadline.home import Home
from threadline.shapes import Receipt, Update
from threadline.transport import DAEMON_TIMEOUT, MAX_ATTEMPTS, Transport, Unreachable, value_of

_MAX_LINE = 1 << 30
_POLL_INTERVAL = 0.2  # For a daemon that was stopped on purpose to be started again.


class AsyncClient:
    """Has `Client`'s methods for a message, as coroutines.

    Cancelling a task ends its call at once, and leaves the message as it is.
    """

    def __init__(self, home: Folder | None = None) -> None:
        self._transport = Transport(Home(home))

    async def send(self, target: str, text: str, **options: Any) -> Receipt:
        """Takes the options of `Client.send`. Give an `id` to repeat a cancelled send safely."""
        body = await asyncio.to_thread(send_body, target, text, **options)
        receipt: Receipt = await self._call("POST", "/v1/messages", body)
        return receipt

    async def receipt(self, message: str) -> Receipt:
        receipt: Receipt = await self._call("GET", path_of("messages", message))
        return receipt

    async def wait(self, message: str, timeout: float | None = None) -> Receipt:
        async for _ in self._follow(wait := Wait(message, stream=False), message, timeout):
            pass
        assert wait.final
        return wait.final

    def stream(self, message: str, timeout: float | None = None) -> AsyncGenerator[Update, None]:
        return self._follow(Wait(message, stream=True), message, timeout)

    async def cancel(self, message: str) -> Receipt:
        receipt: Receipt = await self._call("POST", path_of("messages", message, "/cancel"))
        return receipt

    async def cancel_turn(self, thread: str) -> list[Receipt]:
        receipts: list[Receipt] = await self._call("POST", path_of("threads", thread, "/cancel"))
        return receipts

    async def _call(self, method: str, path: str, body: object = None) -> Any:
        """Makes a request, and repeats it under the same idempotency key if the daemon dies."""
        key = "" if method == "GET" else random_id(16)
        for _ in range(MAX_ATTEMPTS):
            try:
                async with aclosing(self._lines(method, path, body, key)) as lines:
                    return await asyncio.wait_for(anext(lines), DAEMON_TIMEOUT)
            except Unreachable:
                await asyncio.to_thread(self._transport.start)
            except TimeoutError:
                raise self._transport.no_answer_error() from None
        raise self._transport.keeps_dying_error()

    async def _follow(
        self, wait: Wait, message: str, seconds: float | None
    ) -> AsyncGenerator[Update, None]:
        deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
        with suppress(TimeoutError):
            async with aclosing(self._lines_across_restarts(wait)) as lines:
                while not wait.final:
                    # The first line comes at once, and may be the final receipt.
                    async with asyncio.timeout_at(deadline if wait.receipt else None):
                        line = await anext(lines)
                    for update in wait.read(line):
                        yield update
        if not wait.final:
            raise WaitTimeout(wait.receipt or await self.receipt(message))

    async def _lines_across_restarts(self, wait: Wait) -> AsyncGenerator[Any, None]:
        while True:
            stopped = False
            with suppress(Unreachable):
                async with aclosing(self._lines("GET", wait.path())) as lines:
                    async for line in lines:
                        stopped = "stopping" in line
                        yield line
            # Restart a daemon that crashed. After a deliberate stop, wait for someone else to.
            while stopped and not await asyncio.to_thread(self._transport.listening):
                await asyncio.sleep(_POLL_INTERVAL)
            await asyncio.to_thread(self._transport.start)

    async def _lines(
        self, method: str, path: str, body: object = None, key: str = ""
    ) -> AsyncGenerator[Any, None]:
        """Yields the response's JSON lines. Reading past the last raises Unreachable."""
        transport = self._transport
        request = transport.request(method, path, body, key)
        try:
            reader, writer = await asyncio.open_unix_connection(
                transport.home.socket, limit=_MAX_LINE
            )
        except OSError as error:
            raise transport.connection_error(error) from None
        try:
            writer.write(request)
            status = (await reader.readline()).split()[1:2]
            while (await reader.readline()).strip():
                pass
            while (line := await reader.readline()).endswith(b"\n"):
                if status == [b"426"]:
                    await asyncio.to_thread(transport.upgrade_daemon)
                    break
                yield value_of(status, line)
        except ConnectionError:
            pass
        finally:
            writer.transport.abort()
        raise Unreachable
