"""What all of a daemon's workers share."""

import asyncio
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from threadline.changes.snapshot_cache import SnapshotCache
from threadline.core.config import Config, parse_config
from threadline.core.models import Thread
from threadline.core.slots import Slots
from threadline.home import Home
from threadline.router.companions import ContextProvider
from threadline.router.couriers import RemoteTransport
from threadline.store.store import Store
from threadline.system.watcher import Watcher

if TYPE_CHECKING:
    from threadline.router.policy.waits import Waits
    from threadline.router.pool import WorkerPool


_parse = lru_cache(maxsize=1)(parse_config)


def load_config(home: Home) -> Config:
    return _parse(home.read_config(), home.config)


class Hub:
    pool: "WorkerPool"
    waits: "Waits"

    def __init__(self, home: Home, umask: int, url: str) -> None:
        self.home = home
        self.umask = umask  # The user's, for the agents.
        self.url = url  # On loopback, where sessions find their tools.
        self.config = load_config(home)
        self.store = Store(Path(home.database))
        self.slots = Slots(self.config.sessions.max_warm)
        self.snapshot_cache = SnapshotCache(Path(home.path))
        self.tools_ready = asyncio.Event()
        self.reconfigured = asyncio.Event()
        self.watcher = Watcher()
        self.transports: dict[str, RemoteTransport] = {}
        self.companions: dict[str, ContextProvider] = {}
        self._called: set[str] = set()

    def reload_config(self) -> None:
        before, self.config = self.config, load_config(self.home)
        if self.config is not before:
            self.reconfigured.set()
        self.slots.cap = self.config.sessions.max_warm

    def serving(self, thread: Thread) -> list[str]:
        return [name for name, one in self.companions.items() if one.serves(thread)]

    def witnessed(self, thread: str) -> bool:
        return any(one.witnesses(thread) for one in self.companions.values())

    def share_slots(self) -> None:
        """Wakes the threads that have newly won or lost a slot."""
        called = {*self.slots.admitted(), *self.slots.evicted()}
        for thread in called - self._called:
            self.pool.wake(thread)
        self._called = called

    def close(self) -> None:
        self.watcher.close()
        self.store.close()
