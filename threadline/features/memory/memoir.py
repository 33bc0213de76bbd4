"""The client for `memoir-mcp`, the program that keeps the facts."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from threadline.core.errors import ThreadlineError
from threadline.core.text import one_line
from threadline.router.service import Router
from threadline.system.environment import find_program
from threadline.system.imports import import_in_thread

CALL_TIMEOUT = 60  # For a start, or for one call.
# The user's git settings, such as signing and hooks, must not apply to the store's commits.
PLAIN_GIT = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}

_Call = tuple[str, dict[str, Any], asyncio.Future[str | None]]


class RefusedError(ThreadlineError):
    """Memoir or Threadline refuses a fact or a request."""

    def __init__(self, why: str) -> None:
        super().__init__("memory_refused", why)


def find() -> str:
    try:
        return find_program("memoir-mcp", 'Install Memoir with: pipx install "memoir-ai[mcp]".')
    except ThreadlineError as error:
        raise ThreadlineError("no_memoir", error.message) from None


class Memoir:
    """One store's `memoir-mcp` process: started on demand, restarted if it dies, closed if idle."""

    def __init__(self, router: Router, store: str) -> None:
        self._router, self._store = router, store
        self._calls: asyncio.Queue[_Call] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None
        self._log = Path(f"{store}.log")

    async def call(self, tool: str, **arguments: object) -> dict[str, Any]:
        """Calls a tool, one call at a time. If Memoir dies, the call is repeated."""
        program = find()
        for _ in range(3):  # Allows for a process that is closing, and then one that dies.
            if self._task is None or self._task.done():
                self._calls = asyncio.Queue()
                self._task = asyncio.create_task(self._serve(program))
            answer: asyncio.Future[str | None] = asyncio.Future()
            self._calls.put_nowait((f"memoir_{tool}", arguments, answer))
            either: list[asyncio.Future[Any]] = [answer, self._task]
            done, _ = await asyncio.wait(
                either, timeout=CALL_TIMEOUT, return_when="FIRST_COMPLETED"
            )
            if answer in done:
                return self._parsed(tool, answer.result())
            if not done:
                await self.close()
                break
        raise self._failure("doesn't start or doesn't answer")

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _serve(self, program: str) -> None:
        await import_in_thread("mcp")
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client

        # Memoir gets no API key, so it can spend nothing.
        env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", **PLAIN_GIT}
        # A failure shows in the unanswered calls, and in Memoir's log.
        with suppress(Exception):
            os.makedirs(self._store, exist_ok=True)
            command = {"command": program, "args": ["--store", self._store], "cwd": self._store}
            server = StdioServerParameters.model_validate(command | {"env": env})
            with self._log.open("w") as log:
                async with Client(stdio_client(server, log)) as client:
                    while True:
                        async with asyncio.timeout(self._router.config.memory.idle_timeout):
                            tool, arguments, answer = await self._calls.get()
                        result = await client.call_tool(tool, arguments)
                        text = "".join(getattr(part, "text", "") for part in result.content)
                        answer.set_result(None if result.is_error else text)

    def _parsed(self, tool: str, text: str | None) -> dict[str, Any]:
        with suppress(ValueError):
            match json.loads(text or ""):
                case {"success": False} as refusal:
                    why = one_line(str(refusal.get("error") or f"Memoir refused to {tool}."), 300)
                    raise RefusedError(why)
                case dict(result):
                    return result
        raise self._failure(f"failed in {tool}")

    def _failure(self, what: str) -> ThreadlineError:
        remedy = 'Memoir needs its mcp extra: pipx install "memoir-ai[mcp]".'
        return ThreadlineError("memoir_failed", f"memoir-mcp {what}. See {self._log}. {remedy}")
