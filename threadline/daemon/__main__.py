"""`python -m threadline.daemon` detaches, and closes its output once it listens."""

import json
import os
import sys

from threadline.core.errors import ThreadlineError
from threadline.daemon.lock import AlreadyRunning
from threadline.daemon.server import run
from threadline.home import Home


def _let_go() -> None:
    with open(os.devnull, "w") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)


def main() -> None:
    if sys.argv[1:2] == ["--lock"]:  # An older daemon has become this one.
        run(Home(), lambda: None, lock=int(sys.argv[2]))
    elif os.fork() == 0:
        try:
            run(Home(), _let_go)
        except AlreadyRunning:
            pass
        except ThreadlineError as error:
            print(json.dumps({"code": error.code, "message": error.message}))


main()
