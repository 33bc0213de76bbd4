"""The program that runs one script, apart from the daemon, and writes down how it ended.

`scripts.py` passes this file's text to a bare interpreter, so it can use only the standard library.
It inherits the lock of the script's folder, and holds that lock until it exits.

One merge starts it several times, so it does without pathlib and typing, which are slow to import.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KEPT_BYTES = 32 * 1024
GRACE = 3  # Seconds between SIGTERM and SIGKILL.


def main(folder: str) -> None:
    with open(f"{folder}/spec", "rb") as file:
        spec = json.load(file)
    os.unlink(f"{folder}/spec")  # The environment has secrets.
    output = bytearray()
    try:
        status, timed_out = _run(folder, spec, output)
    except OSError as error:
        status, timed_out = 127, False
        output += f"{error.filename}: {error.strerror}".encode(errors="replace")
    result = {"status": status, "timed_out": timed_out, "output": output.decode(errors="replace")}
    with open(f"{folder}/draft", "w") as draft:
        draft.write(json.dumps(result))
    os.replace(f"{folder}/draft", f"{folder}/result")


def _run(folder: str, spec: "dict[str, Any]", output: bytearray) -> tuple[int, bool]:
    child = subprocess.Popen(
        spec["argv"],
        cwd=spec["folder"],
        env=spec["env"],
        umask=spec["umask"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    ended, stopped = threading.Event(), threading.Event()

    def read() -> None:
        while child.stdout and (piece := os.read(child.stdout.fileno(), KEPT_BYTES)):
            output[:] = (output + piece)[-KEPT_BYTES:]

    def wait() -> None:
        child.wait()
        ended.set()

    def stop() -> None:
        stopped.set()
        ended.set()

    # In a thread, since the interrupted code may hold the event's lock.
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=stop).start())
    os.symlink(str(os.getpid()), f"{folder}/pid")
    reader, waiter = (threading.Thread(target=job, daemon=True) for job in (read, wait))
    reader.start()
    waiter.start()
    timed_out = not ended.wait(min(spec["time_limit"], threading.TIMEOUT_MAX))
    for number in (signal.SIGTERM, signal.SIGKILL):  # Also for what the script has left running.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)
        waiter.join(GRACE)
    if stopped.is_set():  # As by a shutdown, which says nothing about the work.
        sys.exit()
    reader.join(1)  # A daemon that the script has started may keep the pipe open.
    return child.wait(), timed_out


if __name__ == "__main__":
    main(sys.argv[1])
