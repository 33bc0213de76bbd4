"""Turns a template into a response."""

from collections.abc import Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from threadline.web.auth import PREFIX

Pages = Mapping[str, Handler]  # By the path after the token.


async def page(request: web.Request, template: str, **values: object) -> web.Response:
    # Imported late, as few daemons need the rendering libraries.
    from threadline.web.templating import render_paced

    root = f"{PREFIX}/{request.match_info['token']}"
    text = await render_paced(template, root=root, **values)
    return web.Response(text=text, content_type="text/html")
