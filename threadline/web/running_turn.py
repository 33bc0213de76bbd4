"""Streams the parts of a running turn that aren't stored: its draft, and its changes so far."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from threadline.api import views
from threadline.api.step_views import draft_lines
from threadline.core.errors import ThreadlineError
from threadline.router.service import Router

# Nothing reports a write to the folder, so the changes are polled. Each poll stores the files that
# have changed, so the polls grow rarer during a long step.
SHORTEST_INTERVAL, LONGEST_INTERVAL = 1.0, 30.0
MOST_LOAD = 0.1  # The share of the time that polling may take in a large folder.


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

        store, shown = self._router.store, None
        while thread := store.threads.get(thread_id):
            started, stepped_at = time.monotonic(), store.states.work(thread_id).stepped_at
            with suppress(ThreadlineError):  # The turn's receipt will say what is known.
                unsaved = await self._router.unsaved_changes(thread)
                changes = views.changes(*store.changes.summary(thread.id, None, unsaved))
                html = render("changes.html", changes=changes)
                yield [] if html == shown else [{"changes": (shown := html)}]
            await asyncio.sleep(max((time.monotonic() - started) / MOST_LOAD, SHORTEST_INTERVAL))
            await self._until_next_step(thread_id, stepped_at)

    async def _until_next_step(self, thread: str, stepped_at: float) -> None:
        """Waits for half as long as the present step has lasted, at most."""
        store, lasted = self._router.store, self._router.clock() - stepped_at
        with suppress(TimeoutError):
            async with asyncio.timeout(min(lasted / 2, LONGEST_INTERVAL)):
                await store.until(
                    thread, lambda: store.states.work(thread).stepped_at != stepped_at
                )
