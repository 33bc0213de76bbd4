"""Wakes whoever cares about a file when it changes."""

import asyncio
import logging
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from watchdog import events
from watchdog.observers.api import ObservedWatch

if sys.platform == "darwin":
    # FSEvents is silent about a file that its writer keeps open.
    from watchdog.observers.kqueue import KqueueObserver as Observer
else:
    from watchdog.observers import Observer

log = logging.getLogger(__name__)

Wake = Callable[[], object]

_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
]


class Watcher(events.FileSystemEventHandler):
    """Watches folders, never recursively: a user's supply of watches is small and shared."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._observer = Observer()
        self._folders: dict[Path, ObservedWatch] = {}
        self._wakes: dict[str, Wake] = {}
        self._warned = False
        self._observer.start()

    def watch(self, files: Iterable[Path], wake: Wake) -> bool:
        """False if some change may go unreported, so that the caller has to keep looking."""
        complete = True
        for file in files:
            self._wakes[str(file)] = wake
            if file.parent not in self._folders:
                complete &= self._schedule(file.parent)
                if file.parent in self._folders:
                    wake()  # It may have changed before the watch began.
        return complete

    def forget(self, wake: Wake) -> None:
        self._wakes = {file: other for file, other in self._wakes.items() if other != wake}
        # Each costs a thread, and folders come and go for weeks.
        needed = {os.path.dirname(file) for file in self._wakes}
        for folder in [folder for folder in self._folders if str(folder) not in needed]:
            self._observer.unschedule(self._folders.pop(folder))

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if wake := self._wakes.get(os.fsdecode(event.dest_path or event.src_path)):
            self._loop.call_soon_threadsafe(wake)

    def _schedule(self, folder: Path) -> bool:
        if not folder.is_dir():
            return False
        try:
            self._folders[folder] = self._observer.schedule(self, folder, event_filter=_CHANGES)
        except OSError as error:
            if not self._warned:
                log.warning("can't watch files, so polling instead: %s", error)
            self._warned = True
            return False
        return True
