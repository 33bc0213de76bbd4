"""The router's background jobs, for what no worker is responsible for."""

import asyncio
import logging
from dataclasses import dataclass

from threadline.changes.snapshot_cache import UNUSED_TIMEOUT, SnapshotCache
from threadline.core.errors import ThreadlineError
from threadline.router.commands import Commands
from threadline.router.config_file import CurrentConfig
from threadline.router.controllers import Controllers
from threadline.router.inbox import Inbox
from threadline.router.launcher import Launcher
from threadline.store.database import Clock
from threadline.store.store import Store

log = logging.getLogger(__name__)


@dataclass
class Upkeep:
    """Archives idle threads, trims caches, and expires held messages."""

    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _launcher: Launcher
    _controllers: Controllers
    _commands: Commands
    _snapshots: SnapshotCache
    _inbox: Inbox

    async def tidy(self) -> None:
        def is_launched(name: str) -> bool:
            return any(launch.id == name for _, launch in self._controllers.launches())

        def at_work() -> set[str]:
            return {one.thread.profile.folder for one in self._controllers if one.work.span}

        while True:
            await self._launcher.remove_dead_panes(is_launched)  # Abandoned launches leave some.
            age = self._config().threads.archive_after
            try:
                self._store.threads.archive_idle(self._clock() - age)
                self._store.requests.expire()
                self._store.changes.expire_checkpoints(self._clock() - UNUSED_TIMEOUT)
                await self._snapshots.trim(self._config().changes.max_store_mb * 10**6, at_work)
                await self._inbox.drop_merged_by_hand()
            except (ThreadlineError, OSError):
                log.exception("tidying failed")
            await asyncio.sleep(min(age, 3600))

    async def expire_held_messages(self) -> None:
        while True:
            await asyncio.sleep(max(min(self._config().peers.keep / 4, 60), 1))
            for approval in self._store.approvals.pending():
                if approval.kind == "message" and approval.expires_at < self._clock():
                    self._commands.settle(approval, "expired")
