"""File events on Linux, from watchdog's inotify observer."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirDeletedEvent,
]


class InotifyFiles(events.FileSystemEventHandler):
    """Watches each file's folder, never recursively: a user's supply of watches is small."""

    def __init__(self, changed: Callable[[Path], None]) -> None:
        self._loop, self._changed = asyncio.get_running_loop(), changed
        self._files: set[Path] = set()
        self._folders: dict[Path, tuple[ObservedWatch, os.stat_result]] = {}
        self._observer = Observer()
        self._observer.start()

    def add(self, file: Path) -> bool:
        """Returns whether a new watch began. Raises OSError if the file can't be watched."""
        self._files.add(file)
        folder, status = file.parent, file.parent.stat()
        if folder in self._folders:
            if os.path.samestat(self._folders[folder][1], status):
                return False
            self._unschedule(folder)  # Another folder has taken its place.
        watch = self._observer.schedule(self, folder, event_filter=_CHANGES)
        self._folders[folder] = watch, status
        return True

    def keep_only(self, files: set[Path]) -> None:
        self._files &= files
        # Each watch costs a thread, and folders come and go for weeks.
        for folder in self._folders.keys() - {file.parent for file in self._files}:
            self._unschedule(folder)

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        """Runs in the observer's thread."""
        path = Path(os.fsdecode(event.dest_path or event.src_path))
        if isinstance(event, events.DirDeletedEvent):
            self._loop.call_soon_threadsafe(self._folder_deleted, path)
        elif path in self._files:
            self._loop.call_soon_threadsafe(self._changed, path)

    def _folder_deleted(self, folder: Path) -> None:
        """Drops the watch. A new folder can reuse the inode number, so `add` wouldn't notice."""
        if folder in self._folders:
            self._unschedule(folder)
            for file in [file for file in self._files if file.parent == folder]:
                self._changed(file)

    def _unschedule(self, folder: Path) -> None:
        self._observer.unschedule(self._folders.pop(folder)[0])
