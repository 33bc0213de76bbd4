"""Manages the snapshot stores. Without its store, a summary stays but can't be undone."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

from threadline.changes.snapshots import Snapshots

UNUSED_TIMEOUT = 7 * 86400


class SnapshotCache:
    """Gives each folder its `Snapshots`, and limits the disk space that the stores take."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._open: dict[str, Snapshots] = {}

    def of(self, folder: str) -> Snapshots:
        if folder not in self._open:
            self._open[folder] = Snapshots(self._home, folder)
        return self._open[folder]

    async def trim(self, max_bytes: int, in_use: Callable[[], set[str]]) -> None:
        """Drops the stores that are long unused, and the least recently used past the limit."""
        for used_at, size, store in await asyncio.to_thread(self._list_stores):
            max_bytes -= size
            if max_bytes >= 0 and time.time() - used_at < UNUSED_TIMEOUT:
                continue
            locks = {snapshots.store: snapshots.lock for snapshots in self._open.values()}
            async with locks.get(store) or nullcontext():
                if store not in {self.of(folder).store for folder in in_use()}:
                    max_bytes += size
                    gone = store.rename(store.with_name(f"old-{os.urandom(6).hex()}"))
                    await asyncio.to_thread(shutil.rmtree, gone, ignore_errors=True)

    def _list_stores(self) -> list[tuple[float, int, Path]]:
        found = []
        for store in self._home.glob("snapshots/*"):
            with suppress(OSError):  # The store is being changed, so it is in use.
                size = sum(path.lstat().st_blocks * 512 for path in store.rglob("*"))
                found.append((store.stat().st_mtime, size, store))
        return sorted(found, reverse=True)
