"""File events on macOS, from kqueue.

FSEvents won't do, because it is silent about a file that its writer keeps open.
"""

import asyncio
import os
import select
import sys
from collections.abc import Callable
from pathlib import Path

assert sys.platform == "darwin"

_CHANGES = (
    select.KQ_NOTE_WRITE  # For a folder: an entry was added, removed or renamed.
    | select.KQ_NOTE_EXTEND
    | select.KQ_NOTE_DELETE
    | select.KQ_NOTE_RENAME
    | select.KQ_NOTE_REVOKE
)
_MAX_EVENTS = 256  # For one read. The queue stays readable if it has more.


class KqueueFiles:
    """Watches files with a descriptor for each, and one for its folder to see a new file appear."""

    def __init__(self, changed: Callable[[Path], None]) -> None:
        self._loop, self._changed = asyncio.get_running_loop(), changed
        self._files: set[Path] = set()
        self._descriptors: dict[Path, int] = {}
        self._queue = select.kqueue()
        self._loop.add_reader(self._queue.fileno(), self._read_events)

    def add(self, file: Path) -> bool:
        """Returns whether a new watch began. Raises OSError if the file can't be watched."""
        self._files.add(file)
        began = self._open(file.parent)  # First, so that a file that appears now isn't missed.
        try:
            return self._open(file) or began
        except FileNotFoundError:
            return began

    def keep_only(self, files: set[Path]) -> None:
        self._files &= files
        for path in self._descriptors.keys() - self._files - {file.parent for file in self._files}:
            self._release(path)

    def close(self) -> None:
        self.keep_only(set())
        self._loop.remove_reader(self._queue.fileno())
        self._queue.close()

    def _read_events(self) -> None:
        fired = {event.ident for event in self._queue.control(None, _MAX_EVENTS, 0)}
        paths = {path for path, fd in self._descriptors.items() if fd in fired}
        for file in [file for file in self._files if file in paths or file.parent in paths]:
            try:
                changed = self.add(file) or file in paths
            except OSError:
                changed = True  # The caller then adds the file again, and learns that it must poll.
            if changed:
                self._changed(file)

    def _open(self, path: Path) -> bool:
        """Watches the file that is at the path. Returns False if that file is watched already."""
        if path in self._descriptors:
            if _is_same_file(path, self._descriptors[path]):
                return False
            self._release(path)
        fd = os.open(path, os.O_EVTONLY | os.O_NONBLOCK)
        try:
            flags = select.KQ_EV_ADD | select.KQ_EV_CLEAR
            self._queue.control([select.kevent(fd, select.KQ_FILTER_VNODE, flags, _CHANGES)], 0)
        except OSError:
            os.close(fd)
            raise
        self._descriptors[path] = fd
        return True

    def _release(self, path: Path) -> None:
        os.close(self._descriptors.pop(path))  # That removes its events from the queue too.


def _is_same_file(path: Path, fd: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(fd))
    except OSError:
        return False
