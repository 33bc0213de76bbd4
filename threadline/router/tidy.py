"""Clears away what no worker is responsible for."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from threadline.core.errors import ThreadlineError
from threadline.core.models import Approval, Verdict
from threadline.router.hub import Hub
from threadline.tmux import panes

log = logging.getLogger(__name__)


async def keep_tidy(hub: Hub) -> None:
    def at_work() -> set[str]:
        return {one.thread.profile.folder for one in hub.pool.controllers() if one.entry.span}

    while True:
        # A pane whose launch was given up as it opened.
        with suppress(ThreadlineError):  # There may be no server.
            socket = hub.home.tmux_socket
            await panes.remove_dead_panes(socket, lambda name: name in hub.pool.launches())
        age = hub.config.threads.archive_after
        try:
            hub.store.archive_idle(time.time() - age)
            hub.store.expire_requests()
            await hub.snapshot_cache.trim(hub.config.changes.max_store_mb * 10**6, at_work)
        except (ThreadlineError, OSError):
            log.exception("tidying failed")
        await asyncio.sleep(min(age, 3600))


async def expire_held_messages(hub: Hub, settle: Callable[[Approval, Verdict], None]) -> None:
    """Ends the messages that have waited too long for the owner's approval."""
    while True:
        await asyncio.sleep(max(min(hub.config.peers.keep / 4, 60), 1))
        for approval in hub.store.pending_approvals():
            if approval.kind == "message" and approval.expires_at < time.time():
                settle(approval, "expired")
