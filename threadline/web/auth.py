"""Decides who may see the pages, and what a page may load.

The token is in the path. A cookie would also go to every other server on 127.0.0.1.
"""

import hmac
import re
import secrets
import time
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from threadline.api.feature import Feature
from threadline.api.routing import Call, route
from threadline.core.errors import ThreadlineError, UsageError
from threadline.router.service import Router

PREFIX = "/ui"
LINK_TIMEOUT = 120

_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Ui(BaseModel):
    new_token: bool = False


class Link(BaseModel):
    url: str


class PageAuth(Feature):
    """Issues the pages' token and links, and admits only requests that have either."""

    def __init__(self, router: Router) -> None:
        self._router, self._store, self._url = router, router.store, router.url
        self._links: dict[str, tuple[str, float]] = {}  # By ticket: the path, and its expiry.
        # Drop the token if the port has changed: open pages send it to whoever has the old port.
        url, _, token = (router.store.settings.get("ui_token") or "").partition(" ")
        self._token = token if url == router.url else None

    @route("POST", "/ui")
    async def ui(self, call: Call) -> object:
        self._router.reload_config()
        if call.body(Ui).new_token:
            call.once(self._renew)
        return {"url": self.url(), "public_url": self.public_url()}

    @route("POST", "/ui/links")
    async def link(self, call: Call) -> object:
        return {"url": self._link_to(call.body(Link).url)}

    def secrets(self) -> list[str]:
        return [(self._store.settings.get("ui_token") or "").partition(" ")[2]]

    def url(self, page: str = "") -> str:
        if not self._token:
            self._renew()
        return f"{self._url}{PREFIX}/{self._token}/{page}"

    def public_url(self, page: str = "") -> str | None:
        """The page's URL through the owner's tunnel or proxy, if ui.url names one."""
        origin = self._router.config.ui.url
        return origin + self.url(page).removeprefix(self._url) if origin else None

    def _renew(self) -> None:
        token = secrets.token_urlsafe(24)
        self._store.settings.save("ui_token", f"{self._url} {token}")
        self._token, self._links = token, {}
        self._store.notify_all()

    def _link_to(self, url: str) -> str:
        """Makes a link that works once, since other users can read a browser's command line."""
        if not (url.startswith(self.url()) and url.isprintable()):
            raise UsageError("bad_request", "That isn't the URL of one of these pages.")
        now, ticket = time.monotonic(), secrets.token_urlsafe(24)
        self._links = {key: link for key, link in self._links.items() if link[1] > now}
        self._links[ticket] = url.removeprefix(self._url), now + LINK_TIMEOUT
        return f"{self._url}{PREFIX}/{ticket}/"

    def admits(self, request: web.Request) -> bool:
        """An open socket asks again at each change, since the token or ui.url may be new."""
        given = request.match_info.get("token", "").encode(errors="replace")
        has_token = self._token is not None and hmac.compare_digest(given, self._token.encode())
        return has_token and _refusal(request, self._router.config.ui.url) is None

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if _refusal(request, public=""):  # Setting or removing ui.url counts at once.
            with suppress(ThreadlineError):  # The next command reports a bad file.
                self._router.reload_config()
        if why := _refusal(request, self._router.config.ui.url):
            raise web.HTTPForbidden(text=why)
        path, good_until = self._links.pop(request.match_info.get("token", ""), ("", 0))
        if time.monotonic() < good_until:
            return web.Response(status=303, headers={"Location": path})
        if not self.admits(request):
            why = "This URL is wrong or out of date. Get one with: threadline ui"
            raise web.HTTPForbidden(text=why)
        return await handler(request)


def _refusal(request: web.Request, public: str) -> str | None:
    """Why the request's Host or Origin isn't ours. `public` is the setting ui.url."""
    host = request.headers.get("Host", "").lower()
    origins = [public] if public else []  # A proxy may put its target's name in Host.
    if _HOST.fullmatch(host):  # Any port will do, since SSH may forward from another.
        origins.append(f"http://{host}")
    elif f"https://{host.removesuffix(':443')}" != public:
        return "This page is served only as 127.0.0.1, as localhost, or at the setting ui.url."
    if request.headers.get("Origin", origins[0]) not in origins:
        return "Another site can't use this page. If that site is your own proxy, set ui.url."
    return None


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
