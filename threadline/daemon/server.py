"""Runs a home's one daemon, from taking the lock until it stops or is replaced."""

import asyncio
import gc
import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

import threadline
from threadline.daemon.api import control_api
from threadline.daemon.callers import caller_of
from threadline.daemon.control_socket import ControlSocket
from threadline.daemon.lock import HomeLock, identity
from threadline.daemon.logs import log_loop_error, log_to
from threadline.daemon.loopback import bind, loopback_app
from threadline.daemon.wiring import App
from threadline.harness.builtin import HARNESSES
from threadline.home import Home
from threadline.router.launcher import Launcher
from threadline.router.service import Router
from threadline.system import allocator, descriptors
from threadline.tmux.server import TmuxError, restore_socket
from threadline.web.auth import PREFIX

log = logging.getLogger(__name__)

FILE_CHECK_INTERVAL = 0.5


def run(home: Home, on_ready: Callable[[], None], lock: int | None = None) -> None:
    """Serves until told to stop. `lock` is the home's lock, if this process has it already."""
    # Agents get the user's own mask back; all that the daemon makes is private.
    umask = os.umask(0o077)
    descriptors.raise_limit()
    allocator.use_one_arena()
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
    asyncio.get_running_loop().set_exception_handler(log_loop_error)
    listener = bind(home)
    url, launcher = f"http://127.0.0.1:{listener.getsockname()[1]}", Launcher(home, umask)
    app = App(home, time.time, HARNESSES, launcher, url)
    router, loopback = app.router, loopback_app(app.toolsets)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, router.leave)
    pages = control_api(app, None)
    app.site.add_to(pages)
    loopback.add_subapp(PREFIX, pages)
    control, local = runners = [
        web.AppRunner(served, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        for served in (control_api(app, partial(caller_of, router, launcher)), loopback)
    ]
    await app.start()
    socket = None
    try:
        for runner in runners:
            await runner.setup()
        await web.SockSite(local, listener).start()
        assert control.server
        socket = ControlSocket(home, control.server)
        restore = partial(_restore_files, home, identity(home.database), lock, socket, router)
        app.jobs.start("files", restore)
        app.jobs.start("free memory", allocator.keep_trimming)
        log.info("Threadline %s listens, as pid %d", threadline.__version__, os.getpid())
        on_ready()
        gc.freeze()  # What is there by now stays, and needn't be searched for garbage again.
        await router.leaving.wait()
    finally:
        if socket:
            await socket.close()
        await asyncio.gather(*(runner.cleanup() for runner in runners))
        await app.close()
        log.info("stopped")
    return app.daemon.successor


async def _restore_files(
    home: Home,
    database: tuple[int, int] | None,
    lock: HomeLock,
    socket: ControlSocket,
    router: Router,
) -> None:
    """Makes the lock and the sockets again when a person or a cleaner of /tmp deletes them."""
    had_tmux = False
    while not router.leaving.is_set():
        if identity(home.database) != database:
            # What this daemon accepted from now on would be stored in a file that has no name.
            log.warning("the database was deleted or replaced, so the daemon stops")
            return router.leave()
        lock.restore()
        socket.restore()
        if had_tmux and not os.path.exists(home.tmux_socket):
            with suppress(TmuxError):  # The next command for tmux tries again, and reports it.
                await restore_socket(home.tmux_socket)
        had_tmux = os.path.exists(home.tmux_socket)
        await asyncio.sleep(FILE_CHECK_INTERVAL)
