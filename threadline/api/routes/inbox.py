"""The routes for what needs the owner, and for what has been spent."""

import time
from dataclasses import dataclass

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api import usage, views
from threadline.api.routing import Call, route
from threadline.router.service import Router
from threadline.store.store import Store


class Period(BaseModel):
    since: float = Field(0, ge=0, lt=2**35)
    utc_offset: int | None = Field(None, gt=-86400, lt=86400)


@dataclass
class InboxRoutes:
    """Lists and dismisses the inbox's items, and reports usage."""

    _router: Router
    _store: Store

    @route("GET", "/inbox")
    async def inbox(self, call: Call) -> list[shapes.InboxItem]:
        return [views.inbox_item(self._store, item) for item in await self._router.inbox.items()]

    @route("POST", "/inbox/{item}/dismiss", page=True)
    async def dismiss(self, call: Call) -> object:
        def dismiss() -> list[shapes.InboxItem]:
            items = self._router.inbox.dismiss(call.words["item"])
            return [views.inbox_item(self._store, item) for item in items]

        return call.once(dismiss, erased={"text", "thread_title", "input", "detail", "rules"})

    @route("GET", "/usage")
    async def usage(self, call: Call) -> shapes.Usage:
        asked = call.query(Period)
        offset = time.localtime().tm_gmtoff if asked.utc_offset is None else asked.utc_offset
        self._router.reload_config()
        return usage.report(self._router, asked.since, offset)
