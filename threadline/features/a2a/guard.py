"""Keeps push notifications away from addresses that only this machine can reach."""

import errno
import socket
from collections.abc import Callable
from ipaddress import ip_address, ip_network

import aiohttp

from threadline.core.config import Config


def allowed(host: str, networks: list[str]) -> bool:
    address = ip_address(host.partition("%")[0])
    if any(address in ip_network(network) for network in networks):
        return True
    # These can stand for any IPv4 address, or are private without Python saying so.
    if address.version == 6 and (address.ipv4_mapped or address.sixtofour or address.is_site_local):
        return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def session(config: Callable[[], Config]) -> aiohttp.ClientSession:
    """A session that checks each address as it connects, so no DNS name or redirect evades it."""

    def open_socket(info: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = info
        if not allowed(address[0], config().a2a.push_networks):
            raise OSError(errno.EACCES, "a private address")
        return socket.socket(family, kind, protocol)

    connector = aiohttp.TCPConnector(socket_factory=open_socket, force_close=True, limit_per_host=8)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
