"""Turns a template into a response."""

from collections.abc import Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from threadline.web.auth import PREFIX

Pages = Mapping[str, Handler]  # By the path after the token.


def page(request: web.Request, template: str, **values: object) -> web.Response:
    # Imported late, as few daemons need the rendering libraries.
    from threadline.web.templating import render

    root = f"{PREFIX}/{request.match_info['token']}"
    return web.Response(text=render(template, root=root, **values), content_type="text/html")
