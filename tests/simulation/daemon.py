"""The daemon without its process or sockets. It can be killed after any write to the database."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from urllib.parse import parse_qsl, unquote

from pydantic import ValidationError
from pydantic_core import to_json

from tests.simulation.machine import SimulatedHarness, SimulatedLauncher
from threadline.api.http import invalid
from threadline.api.routing import Call
from threadline.daemon.wiring import App
from threadline.harness.registry import Harnesses
from threadline.router.permissions import Caller

_VARIABLE = re.compile(r"\{(\w+)(?::([^}]+))?\}")


class Killed(asyncio.CancelledError):
    """No handler in the product catches this, so nothing more is done."""


class Daemon:
    def __init__(self, loop, machine, home):
        self._loop, self._machine = loop, machine
        # Under the name of the harness that a thread on a folder gets.
        harnesses = Harnesses(claude=SimulatedHarness(machine))
        self.app = App(
            home, loop.unix_time, harnesses, SimulatedLauncher(machine, home), "http://test"
        )
        self.alive, self.statements_left = True, None
        self._db, self._rows = self.app._db, self.app._db.rows
        self._db.run("PRAGMA synchronous = OFF")
        self._db.rows = self._counted_rows

    def _counted_rows(self, sql, *values):
        if not self.alive:
            raise Killed
        rows = list(self._rows(sql, *values))
        if self.statements_left is not None and not sql.startswith(("SELECT", "WITH")):
            self.statements_left -= 1
            if self.statements_left <= 0:
                self.kill()
                raise Killed
        return iter(rows)

    def kill(self):
        self.alive = False
        for agent in self._machine.agents.values():
            agent.on_output.clear()
        self._cancel_tasks()

    def bury(self):
        """Lets the dead daemon's tasks unwind. They can't write any more."""
        self.kill()
        while self._cancel_tasks():
            self._loop.step()
        self._db.close()

    def _cancel_tasks(self):
        return [task.cancel() for task in asyncio.all_tasks(self._loop) - self._machine.tasks]

    async def request(self, sender, method, target, body, key):
        """Yields the response's JSON lines, as the HTTP server would send them."""
        path, _, query = target.partition("?")
        route, words = self._find(method, path)
        caller = Caller(sender and self.app.store.threads.get(sender))
        if not route.sessions:
            caller.require_owner()
        asked = words, dict(parse_qsl(query)), to_json(body or {}), key or "", f"{method} {target}"
        try:
            if isinstance(
                result := route.handler(Call(self.app.store, caller, *asked)), AsyncIterator
            ):
                async for batch in result:
                    for line in batch:
                        yield json.loads(to_json(line))
            else:
                yield json.loads(to_json(await result))
        except ValidationError as error:
            raise invalid(error) from None

    def _find(self, method, path):
        for route in (route for route in self.app.routes if route.method == method):
            pattern = _VARIABLE.sub(lambda one: f"(?P<{one[1]}>{one[2] or '[^/]+'})", route.path)
            if found := re.fullmatch(pattern, path):
                return route, {name: unquote(word) for name, word in found.groupdict().items()}
        raise LookupError(f"no route for {method} {path}")
