"""A small disk for Threadline's home, which the soak can fill without filling the machine's.

It is an ext4 image in the soak's folder, so it outlasts a restart. Mounting it needs root.
"""

import os
import subprocess
import sys
from contextlib import suppress

SIZE = 1024**3


def enter_own_mount_namespace():
    """Runs this command again where its mounts are private, and end with its last process."""
    if not os.environ.get("SOAK_NAMESPACE"):
        os.environ["SOAK_NAMESPACE"] = "1"
        os.execvp("unshare", ["unshare", "--mount", sys.executable, *sys.orig_argv[1:]])


class Disk:
    def __init__(self, image, folder):
        self._filler = folder / "filler"
        if not image.exists():
            with open(draft := image.with_suffix(".new"), "wb") as file:
                file.truncate(SIZE)
            _run("mkfs.ext4", "-q", "-F", "-m", "0", draft)  # No blocks are kept back for root.
            draft.rename(image)
        _run("mount", "-o", "loop", image, folder)
        self.free()

    def fill(self):
        """Takes all the room that there is now."""
        assert os.path.ismount(self._filler.parent)
        with suppress(OSError), open(self._filler, "ab") as file:
            for size in (2**26, 2**20, 2**12):
                with suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)

    def free(self):
        self._filler.unlink(missing_ok=True)


def _run(*command):
    subprocess.run(command, check=True, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
