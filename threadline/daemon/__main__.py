"""`python -m threadline.daemon` detaches, and closes its output once it listens."""

import json
import os
import sys

from threadline.core.errors import ThreadlineError
from threadline.home import Home
from threadline.system.imports import collector_paused


def _close_output() -> None:
    with open(os.devnull, "w") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)


def _run(lock: int | None) -> None:
    # After the fork: on macOS, a child can crash in system libraries that its parent has used.
    with collector_paused():
        from threadline.daemon.server import run

    run(Home(), _close_output if lock is None else lambda: None, lock)


def main() -> None:
    if sys.argv[1:2] == ["--lock"]:  # An older daemon has become this one.
        _run(int(sys.argv[2]))
    elif os.fork() == 0:
        try:
            _run(None)
        except ThreadlineError as error:
            if error.code != "already_running":
                print(json.dumps({"code": error.code, "message": error.message}))
        except Exception as error:
            why = f"The daemon can't start: {type(error).__name__}: {error}"
            print(json.dumps({"code": "no_daemon", "message": why}))


main()
