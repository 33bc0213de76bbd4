"""Who is at the other end of the socket: the owner, or one of our own sessions."""

import socket
import struct
import sys
from pathlib import Path

import psutil
from aiohttp import web

from threadline.core.entry import Launch, Process
from threadline.harness.base import Files
from threadline.router.launcher import claimant
from threadline.router.permissions import THE_OWNER, Caller
from threadline.router.service import Router
from threadline.system.process import launch_of


def _pid(request: web.Request) -> int:
    if request.transport is None:
        raise ConnectionResetError
    connection = request.transport.get_extra_info("socket")
    if sys.platform == "darwin":
        try:
            return int(connection.getsockopt(0, 2))  # SOL_LOCAL, LOCAL_PEERPID
        except OSError:  # Unlike Linux, macOS forgets a caller that has hung up.
            raise ConnectionResetError from None
    else:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("3i", credentials)[0])


def caller_of(router: Router, request: web.Request) -> Caller:
    """A session's command descends from its process, or has at least kept its mark."""
    launches = router.pool.launches()
    # No pid is told across process namespaces, and none of our sessions is outside ours.
    if not (launches and (pid := _pid(request))):
        return THE_OWNER
    agents = {
        launch: _agent(router, controller.entry.launch) for launch, controller in launches.items()
    }
    try:
        launch = launch_of(pid, agents)
    except psutil.NoSuchProcess:
        raise ConnectionResetError from None  # Gone, and so not known to be the owner.
    return Caller(router.store.thread(launches[launch].thread.id)) if launch else THE_OWNER


def _agent(router: Router, launch: Launch | None) -> Process | None:
    assert launch
    if launch.process:
        return launch.process
    # An agent can call before its worker has seen it start.
    claimed = claimant(Files(Path(router.hub.home.path), launch.id))
    return claimed[0] if claimed else None
