"""Finds the environment's proxy. aiohttp's `trust_env` would also send ~/.netrc to any host."""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

# `getproxies` and `proxy_bypass` also ask macOS's system settings, through a framework that can
# crash a process that has forked without exec, as the daemon has.
from urllib.request import (  # type: ignore[attr-defined]
    getproxies_environment,
    proxy_bypass_environment,
)


def proxy_for(url: str) -> str | None:
    """The proxy for the daemon's own request. This machine is never reached by proxy."""
    parts, proxies = urlsplit(url), getproxies_environment()
    proxy = proxies.get(parts.scheme)
    if not proxy or _is_this_machine(parts.hostname or ""):
        return None
    if proxy_bypass_environment(parts.netloc.rpartition("@")[2], proxies):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"  # curl accepts a bare HOST:PORT too.


def _is_this_machine(host: str) -> bool:
    host = host.removesuffix(".")
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # Expands short forms such as 127.1.
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
