"""Starts tests' daemons by forking a process that has imported their code already.

Imports are most of a daemon's start. Each is still a process of its own, running
`python -m threadline.daemon`. A command that finds none starts one as usual.
"""

import asyncio
import fcntl
import gc
import glob
import json
import os
import runpy
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import psutil

from threadline.core.errors import ThreadlineError
from threadline.home import Home

MODULE = "threadline.daemon"


class Forks:
    def __init__(self, *runner):
        """`runner` is a Python script that runs the server, such as macos.py."""
        self._lock = threading.Lock()
        self._server = subprocess.Popen(
            [sys.executable, "-P", *runner, __file__, MODULE],  # By which tests know a daemon.
            env={"LANG": "C.UTF-8"},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self):
        self._server.communicate()

    def start(self, transport, env):
        """In the place of `Transport.start`. Returns the daemon, if it started one."""
        transport.home.create()
        with open(transport.home.join("start.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if transport.listening():
                return None
            with self._lock:
                env = env | {"THREADLINE_HOME": transport.home.path}
                print(json.dumps(env), file=self._server.stdin, flush=True)
                said = json.loads(self._server.stdout.readline())
            if said:
                raise ThreadlineError(**json.loads(said))
            with suppress(psutil.NoSuchProcess), open(transport.home.lock) as pid:
                return psutil.Process(int(pid.read()))
        return None


def become_a_daemon(env, output, database):
    # Building the schema is a tenth of an average daemon's work. A lost database is still rebuilt.
    home = Home(env["THREADLINE_HOME"])
    if not (os.path.lexists(home.lock) or glob.glob(f"{glob.escape(home.database)}*")):
        with suppress(OSError), open(home.database, "xb") as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(database)
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.close(output)
    os.environ.clear()
    os.environ.update(env)
    try:
        runpy.run_module(MODULE, run_name="__main__")
    finally:
        sys.stdout.flush()
        os._exit(0)


def serve():
    gc.disable()  # Imports make little garbage.
    import mcp  # noqa: F401 - A daemon imports the SDK when it first uses Memoir.
    from aiohttp import web

    from threadline.api import tools
    from threadline.daemon import server
    from threadline.store.schema import migrations, open_database

    async def build_once(folder):
        app = server.App(Home(folder), time.time, server.HARNESSES, mock.AsyncMock(), "")
        # These compile each route's pattern.
        server.control_api(app, mock.Mock())
        app.site.add_to(pages := server.control_api(app, None))
        web.Application().add_subapp(server.PREFIX, pages)
        await app.close()

    # These fill caches, and leave no other trace.
    with TemporaryDirectory(dir="/tmp") as folder:
        open_database(path := Path(Home(folder).database), migrations()).close()
        database = path.read_bytes()
        asyncio.run(build_once(folder))
    list(map(tools.schema, tools.TOOLS.values()))
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        source, output = os.pipe()
        if (pid := os.fork()) == 0:
            os.close(source)
            become_a_daemon(json.loads(line), output, database)
        os.close(output)
        with open(source) as said:  # It ends once the daemon listens.
            print(json.dumps(said.read()), flush=True)
        os.waitpid(pid, 0)


if __name__ == "__main__":
    serve()
