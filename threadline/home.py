"""The paths of Threadline's files. They are strings: pathlib would slow the start of `send`."""

import errno
import os
import re
import stat

import threadline
from threadline.core.errors import ThreadlineError

_MAX_CONFIG = 64 * 1024
_MAX_SOCKET_PATH = 100  # macOS allows 103 bytes and Linux 107.


def build() -> list[int]:
    """A key that orders installations: by version, then by the time of installation."""
    version = re.findall(r"\d+", threadline.__version__)[:3]
    return [*map(int, version), int(os.stat(threadline.__file__).st_mtime)]


class Home:
    """The folder that holds one daemon's config, database, log and sockets."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("THREADLINE_HOME") or "~/.threadline"
        self.path = os.path.realpath(os.path.expanduser(chosen))
        self.config = self.join("config.toml")
        self.database = self.join("threadline.db")
        self.log = self.join("daemon.log")
        self.lock = self.join("daemon.lock")

    def join(self, *parts: str) -> str:
        return os.path.join(self.path, *parts)

    def empty_folder(self) -> str:
        """A folder for model tasks. Settings in a thread's own folder could run programs."""
        os.makedirs(path := self.join("empty"), exist_ok=True)
        return path

    def read_config(self) -> bytes:
        try:
            with open(self.config, "rb") as file:
                data = file.read(_MAX_CONFIG + 1)
        except FileNotFoundError:
            return b""
        if len(data) > _MAX_CONFIG:
            raise ThreadlineError("bad_config", f"{self.config} is over 64 KiB. Shorten it.")
        return data

    def create(self) -> None:
        os.makedirs(self.path, mode=0o700, exist_ok=True)
        os.chmod(self.path, 0o700)

    def explain(self, error: OSError) -> ThreadlineError:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            why = f"Can't write in {self.path}: the disk is full. Free some space and try again."
            return ThreadlineError("disk_full", why)
        why = f"Can't use {error.filename or self.path}: {error.strerror}."
        return ThreadlineError("bad_home", f"{why} Fix that, or set THREADLINE_HOME elsewhere.")

    @property
    def socket(self) -> str:
        return os.path.join(self._sockets(), "daemon.sock")

    @property
    def tmux_socket(self) -> str:
        return os.path.join(self._sockets(), "tmux.sock")

    def _sockets(self) -> str:
        if len(os.fsencode(self.join("daemon.sock"))) <= _MAX_SOCKET_PATH:
            return self.path
        import hashlib

        # Not TMPDIR: every shell and service must arrive at the same place.
        digest = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]
        return private_folder(f"/tmp/threadline-{os.getuid()}-{digest}")


def private_folder(path: str) -> str:
    """Makes a private folder in a shared place, and refuses one that others could control."""
    os.makedirs(path, mode=0o700, exist_ok=True)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise ThreadlineError("unsafe_folder", f"{path} isn't private to you. Remove it.")
    return path
