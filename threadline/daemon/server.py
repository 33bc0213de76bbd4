"""The daemon's life: one for each home, from taking the lock to letting go."""

import asyncio
import fcntl
import gc
import logging
import os
import signal
import time
from collections.abc import Callable, Coroutine

from aiohttp import web

import threadline
from threadline.core.errors import ThreadlineError
from threadline.daemon import titles
from threadline.daemon.api import control_api
from threadline.daemon.logs import log_to
from threadline.daemon.loopback import Loopback, bind
from threadline.daemon.notify import Notifier
from threadline.daemon.routes.base import Life, Services
from threadline.home import Home
from threadline.router import rewind
from threadline.router.router import Router
from threadline.transport import Transport
from threadline.web.gate import PREFIX
from threadline.web.site import Site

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
    listener = bind(home)
    router = Router(home, umask, f"http://127.0.0.1:{listener.getsockname()[1]}")
    life, services = Life(router), Services(router)
    rewind.settle(router.hub)  # Once the couriers are there, to tell the senders.
    loopback = Loopback(router, services)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, life.leave)
    pages = control_api(router, services, life, page=True)
    Site(router.hub, services.reviews, services.gate, life.leaving).add_to(pages)
    loopback.app.add_subapp(PREFIX, pages)
    control, local = runners = [
        web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        for app in (control_api(router, services, life), loopback.app)
    ]
    await services.listener.sync()
    jobs = [
        rewind.keep_mark(router.hub),
        Notifier(router.hub).follow(),
        titles.follow(router.hub),
        services.exchange.run(),
        services.listener.run(),
        services.courier.run(),
        services.reviews.run(),
        services.audits.recorder.run(),
        services.memories.run(),
        loopback.host_tools(),
    ]
    tasks = [asyncio.create_task(_supervised(job)) for job in jobs]
    try:
        for runner in runners:
            await runner.setup()
        await web.SockSite(local, listener).start()
        await web.UnixSite(control, home.socket, backlog=1024).start()
        log.info("Threadline %s listens, as pid %d", threadline.__version__, os.getpid())
        on_ready()
        gc.freeze()  # What is there by now stays, and needn't be searched for garbage again.
        await life.leaving.wait()
    finally:
        await asyncio.gather(*(runner.cleanup() for runner in runners))
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await router.close()
        log.info("stopped")
    return life.successor


async def _supervised(job: Coroutine[None, None, None]) -> None:
    try:
        await job
    except Exception:
        log.exception("a background job has failed")
