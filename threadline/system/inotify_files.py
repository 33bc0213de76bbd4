"""File events on Linux, from inotify."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from inotify_simple import INotify, flags

_CHANGES = flags.CREATE | flags.MODIFY | flags.MOVED_TO | flags.MOVE_SELF | flags.ONLYDIR


class InotifyFiles:
    """Watches each file's folder, never recursively: a user's supply of watches is small."""

    def __init__(self, changed: Callable[[Path], None]) -> None:
        self._loop, self._changed = asyncio.get_running_loop(), changed
        self._watches: dict[Path, tuple[int, str]] = {}  # By file: its folder's watch, its name.
        self._inotify: INotify | None = None

    def add(self, file: Path) -> bool:
        """Returns whether a new watch began. Raises OSError if the file can't be watched."""
        if self._inotify is None:  # A user's supply of these can run out too.
            self._inotify = INotify()
            self._loop.add_reader(self._inotify, self._read_events)
        # The number stays the same until another folder takes this one's place.
        watch = self._inotify.add_watch(file.parent, _CHANGES), file.name
        before, self._watches[file] = self._watches.get(file), watch
        if before and before != watch:
            self._release({before[0]})
        return before != watch

    def keep_only(self, files: set[Path]) -> None:
        self._release({self._watches.pop(file)[0] for file in self._watches.keys() - files})

    def close(self) -> None:
        if self._inotify:
            self._loop.remove_reader(self._inotify)
            self._inotify.close()

    def _read_events(self) -> None:
        assert self._inotify
        fired = {(event.wd, event.name) for event in self._inotify.read(timeout=0)}
        overflowed = (-1, "") in fired
        for file, watch in list(self._watches.items()):
            # An event with no name says that the folder itself was moved or deleted.
            if overflowed or watch in fired or (watch[0], "") in fired:
                self._changed(file)

    def _release(self, numbers: set[int]) -> None:
        for number in numbers - {number for number, _ in self._watches.values()}:
            assert self._inotify
            with suppress(OSError):  # A deleted folder takes its watch along.
                self._inotify.rm_watch(number)
