"""Who is at the other end of the socket: the owner, or one of our own sessions."""

import socket
import struct
import sys

from aiohttp import web

from threadline.core.errors import ThreadlineError
from threadline.core.models import Thread
from threadline.router.launcher import MARK
from threadline.router.router import Router
from threadline.system.process import lineage


def _pid(request: web.Request) -> int:
    assert request.transport
    connection = request.transport.get_extra_info("socket")
    if sys.platform == "darwin":
        return int(connection.getsockopt(0, 2))  # SOL_LOCAL, LOCAL_PEERPID
    else:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("3i", credentials)[0])


def calling_thread(router: Router, request: web.Request) -> Thread | None:
    """A session's command descends from its process, or has at least kept its mark."""
    launches = router.launches()
    for mark in lineage(_pid(request), MARK) if launches else ():
        if mark in launches:
            return launches[mark].thread
    return None


def require_owner(router: Router, request: web.Request) -> None:
    if calling_thread(router, request):
        why = "A session can't do this. Its owner can, from a terminal of their own."
        raise ThreadlineError("owner_only", why)
