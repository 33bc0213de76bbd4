"""The simulation as a test drives it, with the real client and the same helpers as `World`."""

import asyncio
import os
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from integration.driver import Driver
from tests.simulation.daemon import Daemon
from tests.simulation.loop import VirtualLoop
from tests.simulation.machine import Machine
from threadline.client import Client
from threadline.core.errors import ThreadlineError
from threadline.home import Home
from threadline.store.database import Database
from threadline.store.schema import migrations, open_database
from threadline.store.store import Store


@cache
def empty_database():
    with TemporaryDirectory() as folder:
        open_database(path := Path(folder, "db"), migrations()).close()
        return path.read_bytes()


class Simulation(Driver):
    """Each request returns once the router is at rest. Time passes only while a test waits."""

    def __init__(self):
        self.root = Path(mkdtemp(prefix="tl-")).resolve()
        self.home, self.folder = self.root / "home", self.root / "project"
        self.folder.mkdir()
        self.configure("")
        (self.home / "threadline.db").write_bytes(empty_database())
        self.loop, self.daemon = VirtualLoop(), None
        self.until, self.advance = self.loop.until, self.loop.advance
        # The test's own view of what is committed. It works while the daemon is dead.
        self.db = Database(self.home / "threadline.db", self.loop.unix_time)
        self.db.run("PRAGMA synchronous = OFF")
        self.stored = Store(self.db)
        self.machine = Machine(self.loop, self._call_tool)
        self.model, self.client = self.machine.model, self.client_in(None)

    def close(self):
        self.machine.tasks.clear()
        for agent in self.machine.living():
            agent.exit()
        if self.daemon:
            self.daemon.bury()
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()
        self.db.close()
        shutil.rmtree(self.root)

    def configure(self, toml):
        """Unless asked for, there are no snapshots, since each runs git."""
        super().configure(toml if "[changes]" in toml else f"{toml}\n[changes]\nenabled = false")

    def client_in(self, thread):
        """A client that calls as a command in that thread's session would, or as the owner."""
        client = Client(self.home)
        client._transport = Transport(self, thread)
        return client

    def agent(self, kind="headless", name="bot", **options):
        self.client.add_agent(name, self.folder, **options)
        self.default = name

    @property
    def app(self):
        """Starts a daemon if none is alive."""
        if not (self.daemon and self.daemon.alive):
            if self.daemon:
                self.daemon.bury()
            self.daemon = Daemon(self.loop, self.machine, Home(self.home))
            self.loop.run_until_complete(self.daemon.app.start())
        return self.daemon.app

    def kill_daemon(self):
        self.daemon.kill()

    def kill(self, pid):
        self.machine.agent(pid).exit()

    def is_running(self, pid):
        return self.machine.agent(pid).alive

    def lose_sessions(self):
        self.machine.transcripts.clear()

    async def _call_tool(self, token, name, arguments):
        if self.daemon.alive:
            toolsets = self.daemon.app.toolsets
            tools = toolsets.opened_by(f"Bearer {token}")
            call = asyncio.create_task(toolsets.call(tools, name, arguments))  # The daemon's task.
            try:
                await asyncio.wait([call])
            finally:
                call.cancel()
            if call.done() and not call.cancelled():
                return call.result()[0]
        return "The connection was closed."


class Transport:
    """Stands in for the client's socket. Like the real one, it repeats a request after a crash."""

    def __init__(self, world, sender):
        self._world, self._sender = world, sender

    def start(self):
        assert self._world.app

    def call(self, method, path, body=None, *, slow=False):
        key = None if method == "GET" else os.urandom(16).hex()
        while True:
            for line in self.lines(method, path, body, key=key):
                return line

    def lines(self, method, path, body, time_left=None, key=None):
        self.start()
        world = self._world
        response = world.daemon.request(self._sender, method, path, body, key)

        async def next_line():
            return await anext(response, None)

        while world.daemon.alive:
            world.until((task := world.loop.create_task(next_line())).done, f"{method} {path}")
            if task.cancelled() or (line := task.result()) is None:
                return
            if isinstance(line, dict) and line.keys() == {"error"}:
                raise ThreadlineError(**line["error"])
            yield line
