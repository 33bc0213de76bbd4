"""Keeps a home to one daemon, even if its lock file is deleted."""

import fcntl
import os
import time

from threadline.core.errors import ThreadlineError
from threadline.home import Home
from threadline.transport import Transport

LOCK_TIMEOUT = 60


class AlreadyRunning(ThreadlineError):
    """Another daemon has the home."""

    def __init__(self) -> None:
        why = "A daemon already runs for this home. Stop it with: threadline daemon stop"
        super().__init__("already_running", why)


def identity(file: str | int) -> tuple[int, int] | None:
    """Tells a file from another that takes its name. None if there is no such file."""
    try:
        found = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


class HomeLock:
    """Locks on the home's folder and on `daemon.lock`, in which commands and hooks find the pid."""

    def __init__(self, home: Home, inherited: int | None) -> None:
        """`inherited` is the locked file, from the older daemon that this process was."""
        self._home = home
        self._folder = os.open(home.path, os.O_RDONLY)
        self.file = self._wait() if inherited is None else inherited
        os.set_inheritable(self.file, False)
        self._lock_folder()

    def restore(self) -> None:
        """Makes the lock file again if it was deleted."""
        if identity(self._home.lock) != identity(self.file) and (file := self._try()) is not None:
            os.close(self.file)
            self.file = file

    def _wait(self) -> int:
        deadline = time.monotonic() + LOCK_TIMEOUT
        while (file := self._try()) is None:
            # The holder is starting, and will listen; or stopping, and will let go.
            if Transport(self._home).listening():
                raise AlreadyRunning
            if time.monotonic() > deadline:
                why = "A daemon has the home but doesn't listen."
                raise ThreadlineError(
                    "no_daemon", f"{why} Kill it: its pid is in {self._home.lock}."
                )
            time.sleep(0.02)
        return file

    def _try(self) -> int | None:
        file = os.open(self._home.lock, os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._lock_folder()
            os.write(file, f"{os.getpid():<10}\n".encode())
        except OSError as error:
            os.close(file)
            if isinstance(error, BlockingIOError):
                return None
            raise
        return file

    def _lock_folder(self) -> None:
        try:
            fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            pass  # Some network file systems can't lock a folder. The file's lock still holds.
