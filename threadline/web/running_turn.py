"""Streams the parts of a running turn that aren't stored: its draft, and its changes so far."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from threadline.api import views
from threadline.api.step_views import draft_lines
from threadline.core.changes import summarise
from threadline.core.errors import ThreadlineError
from threadline.router.service import Router

CHANGES_INTERVAL = 1  # Nothing reports a write to the folder, so the changes are polled.
CHANGES_LOAD = 0.1  # The most of the time that the polling may take in a large folder.


@dataclass
class RunningTurn:
    """Each stream yields batches of JSON values for one page, until its thread is deleted."""

    _router: Router

    async def drafts(self, thread: str) -> AsyncIterator[list[object]]:
        shown = ""
        while self._router.store.threads.get(thread):
            changed = self._router.store.next_change(thread)
            yield draft_lines(shown, shown := self._router.draft_in(thread))
            await changed.wait()

    async def changes(self, thread_id: str) -> AsyncIterator[list[object]]:
        from threadline.web.templating import render

        shown = None
        while thread := self._router.store.threads.get(thread_id):
            started = time.monotonic()
            with suppress(ThreadlineError):  # The turn's receipt will say what is known.
                segments = await self._router.changes_so_far(thread)
                changes = views.changes(*summarise([one.diff for one in segments]))
                html = render("changes.html", changes=changes)
                yield [] if html == shown else [{"changes": (shown := html)}]
            await asyncio.sleep(max((time.monotonic() - started) / CHANGES_LOAD, CHANGES_INTERVAL))
