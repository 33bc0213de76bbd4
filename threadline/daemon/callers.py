"""Who is at the other end of the socket: the owner, or one of our own sessions."""

import socket
import struct
import sys

import psutil
from aiohttp import web

from threadline.router.reach import THE_OWNER, Caller
from threadline.router.router import Router
from threadline.system.process import MARK, lineage


def _pid(request: web.Request) -> int:
    if request.transport is None:
        raise ConnectionResetError
    connection = request.transport.get_extra_info("socket")
    if sys.platform == "darwin":
        return int(connection.getsockopt(0, 2))  # SOL_LOCAL, LOCAL_PEERPID
    else:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("3i", credentials)[0])


def caller_of(router: Router, request: web.Request) -> Caller:
    """A session's command descends from its process, or has at least kept its mark."""
    launches = router.crew.launches()
    try:
        # No pid is told across process namespaces, and none of our sessions is outside ours.
        for mark in lineage(pid, MARK) if launches and (pid := _pid(request)) else ():
            if mark in launches:
                return Caller(router.store.thread(launches[mark].thread.id))
    except psutil.NoSuchProcess:
        raise ConnectionResetError from None  # Gone, and so not known to be the owner.
    return THE_OWNER
