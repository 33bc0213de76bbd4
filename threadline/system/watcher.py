"""Calls back when a file changes, on Linux and macOS."""

import logging
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

if sys.platform == "darwin":
    from threadline.system.kqueue_files import KqueueFiles as Files
else:
    from threadline.system.inotify_files import InotifyFiles as Files

log = logging.getLogger(__name__)

Wake = Callable[[], object]


class Watcher:
    """Watches single files, which may not exist yet, and may be replaced."""

    def __init__(self) -> None:
        self._files = Files(self._changed)
        self._wakes: dict[Path, Wake] = {}
        self._warned = False

    def watch(self, files: Iterable[Path], wake: Wake) -> bool:
        """Calls `wake` on each change. Returns False if the caller must poll too, to miss none."""
        complete = True
        for file in files:
            self._wakes[file] = wake
            try:
                if self._files.add(file):
                    wake()  # The file may have changed before the watch began.
            except (FileNotFoundError, NotADirectoryError):  # The file's folder is missing.
                complete = False
            except OSError as error:
                if not self._warned:
                    log.warning("can't watch files, so polling instead: %s", error)
                self._warned, complete = True, False
        return complete

    def forget(self, wake: Wake) -> None:
        self._wakes = {file: other for file, other in self._wakes.items() if other != wake}
        self._files.keep_only(set(self._wakes))

    def close(self) -> None:
        self._files.close()

    def _changed(self, file: Path) -> None:
        if wake := self._wakes.get(file):
            wake()
