"""The daemon's life: one for each home, from taking the lock to letting go."""

import asyncio
import fcntl
import logging
import os
import signal
import time
from collections.abc import Callable

from aiohttp import web

import threadline
from threadline.core.errors import ThreadlineError
from threadline.daemon.api import Api
from threadline.daemon.logs import log_to
from threadline.daemon.notify import Notifier
from threadline.home import Home
from threadline.router.router import Router
from threadline.transport import Transport

log = logging.getLogger(__name__)

LOCK_WAIT = 60


class AlreadyRunning(ThreadlineError):
    def __init__(self) -> None:
        why = "A daemon already runs for this home. Stop it with: threadline daemon stop"
        super().__init__("already_running", why)


def run(home: Home, on_ready: Callable[[], None], lock: int | None = None) -> None:
    """Serves until told to stop. `lock` is the home's lock, if this process has it already."""
    # Agents get the user's own mask back; all that the daemon makes is private.
    umask = os.umask(0o077)
    try:
        home.create()
        lock = _take_lock(home) if lock is None else lock
        os.set_inheritable(lock, False)
        log_to(home.log)
        successor = asyncio.run(_serve(home, umask, on_ready))
    except OSError as error:
        raise home.explain(error) from error
    if successor:
        os.umask(umask)
        os.set_inheritable(lock, True)
        os.environ["THREADLINE_HOME"] = home.path
        os.execv(successor, [successor, "-P", "-m", "threadline.daemon", "--lock", str(lock)])


def _take_lock(home: Home) -> int:
    lock = os.open(home.lock, os.O_RDWR | os.O_CREAT)
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # The holder is starting, and will listen; or stopping, and will let go.
            if Transport(home).listening():
                raise AlreadyRunning from None
            if time.monotonic() > deadline:
                why = (
                    f"A daemon has the home but doesn't listen. Kill it: its pid is in {home.lock}."
                )
                raise ThreadlineError("no_daemon", why) from None
            time.sleep(0.02)
        else:
            os.write(lock, f"{os.getpid():<10}\n".encode())
            return lock


async def _serve(home: Home, umask: int, on_ready: Callable[[], None]) -> str | None:
    """Returns the interpreter that should take over, if any."""
    router = Router(home, umask)
    api = Api(router)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, api.leave)
    runner = web.AppRunner(api.app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    notifier = asyncio.create_task(Notifier(router.hub).follow(), name="notifier")
    try:
        await web.UnixSite(runner, home.socket, backlog=1024).start()
        log.info("Threadline %s listens, as pid %d", threadline.__version__, os.getpid())
        on_ready()
        await api.leaving.wait()
    finally:
        notifier.cancel()
        await runner.cleanup()
        await router.close()
        log.info("stopped")
    return api.successor
