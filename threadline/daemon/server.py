"""The daemon's life: one for each home, from taking the lock to letting go."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

import threadline
from threadline.api.routing import Life, Services
from threadline.daemon.api import control_api
from threadline.daemon.control_socket import ControlSocket
from threadline.daemon.jobs import Job
from threadline.daemon.lock import HomeLock, identity
from threadline.daemon.logs import log_to
from threadline.daemon.loopback import Loopback, bind
from threadline.features import titles
from threadline.features.notify import Notifier
from threadline.home import Home
from threadline.router import restore_detection, tidy
from threadline.router.service import Router
from threadline.system import descriptors
from threadline.tmux.server import TmuxError, restore_socket
from threadline.web.auth import PREFIX
from threadline.web.site import Site

log = logging.getLogger(__name__)

FILE_CHECK_INTERVAL = 0.5


def run(home: Home, on_ready: Callable[[], None], lock: int | None = None) -> None:
    """Serves until told to stop. `lock` is the home's lock, if this process has it already."""
    # Agents get the user's own mask back; all that the daemon makes is private.
    umask = os.umask(0o077)
    descriptors.raise_limit()
    try:
        home.create()
        held = HomeLock(home, lock)
        log_to(home.log)
        successor = asyncio.run(_serve(home, held, umask, on_ready))
    except OSError as error:
        raise home.explain(error) from error
    if successor:
        os.umask(umask)
        descriptors.restore_limit()
        os.set_inheritable(held.file, True)
        os.environ["THREADLINE_HOME"] = home.path
        os.execv(successor, [successor, "-P", "-m", "threadline.daemon", "--lock", str(held.file)])


async def _serve(
    home: Home, lock: HomeLock, umask: int, on_ready: Callable[[], None]
) -> str | None:
    """Returns the interpreter that should take over, if any."""
    listener = bind(home)
    router = Router(home, umask, f"http://127.0.0.1:{listener.getsockname()[1]}")
    life, services = Life(router), Services(router)
    restore_detection.settle(router.hub)  # Once the couriers are there, to tell the senders.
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
    jobs: dict[str, Job] = {
        "tidy": partial(tidy.keep_tidy, router.hub),
        "expiry": partial(tidy.expire_held_messages, router.hub, router.settle),
        "journal mark": partial(restore_detection.keep_mark, router.hub),
        "notify": Notifier(router.hub).follow,
        "titles": partial(titles.follow, router.hub),
        "peers": services.exchange.run,
        "a2a server": services.listener.run,
        "a2a client": services.transport.run,
        "reviews": services.reviews.run,
        "audit": services.audits.recorder.run,
        "memory": services.memories.run,
        "tools": loopback.host_tools,
    }
    for name, job in jobs.items():
        services.jobs.start(name, job)
    socket = None
    try:
        for runner in runners:
            await runner.setup()
        await web.SockSite(local, listener).start()
        assert control.server
        socket = ControlSocket(home, control.server)
        restore = partial(_restore_files, home, identity(home.database), lock, socket, life)
        services.jobs.start("files", restore)
        log.info("Threadline %s listens, as pid %d", threadline.__version__, os.getpid())
        on_ready()
        gc.freeze()  # What is there by now stays, and needn't be searched for garbage again.
        await life.leaving.wait()
    finally:
        if socket:
            await socket.close()
        await asyncio.gather(*(runner.cleanup() for runner in runners))
        await services.jobs.close()
        await router.close()
        log.info("stopped")
    return life.successor


async def _restore_files(
    home: Home, database: tuple[int, int] | None, lock: HomeLock, socket: ControlSocket, life: Life
) -> None:
    """Makes the lock and the sockets again when a person or a cleaner of /tmp deletes them."""
    had_tmux = False
    while not life.leaving.is_set():
        if identity(home.database) != database:
            # What this daemon accepted from now on would be stored in a file that has no name.
            log.warning("the database was deleted or replaced, so the daemon stops")
            return life.leave()
        lock.restore()
        socket.restore()
        if had_tmux and not os.path.exists(home.tmux_socket):
            with suppress(TmuxError):  # The next command for tmux tries again, and reports it.
                await restore_socket(home.tmux_socket)
        had_tmux = os.path.exists(home.tmux_socket)
        await asyncio.sleep(FILE_CHECK_INTERVAL)
