"""A database that was restored from a copy has open messages that may have run since.

A file beside it tells how far the journal has been. It is written after the commit, so it may lag,
but it is ahead only of a database that has gone back.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

from threadline.core.turn import failed
from threadline.router.hub import Hub

log = logging.getLogger(__name__)

MARK = "journal.mark"
_UNKNOWN = failed(
    "outcome_unknown",
    "The database was restored from an older copy, so this may have run since. "
    "If it hasn't, send it again with: threadline retry",
)


def settle(hub: Hub) -> None:
    """Before any worker's first step."""
    store, furthest = hub.store, 0
    with suppress(FileNotFoundError, ValueError):
        furthest = int(Path(hub.home.join(MARK)).read_bytes())
    if furthest <= store.journal_count():
        return
    log.warning("the database is older than it was, so its open messages are ended")
    with store.transaction():
        store.skip_journal_to(min(furthest, 2**50))  # So that the mark never has to go back.
        for thread in store.threads_with_open_messages():
            with hub.crew.changing(thread) as ledger:
                remote, found = ledger.thread.remote, store.open_messages(thread)
                if remote is None:
                    for message in (one for one in found if one.state == "held"):
                        store.move(message.id, "queued")  # Only from there can it fail.
                    ledger.stop(_UNKNOWN, queue=True)
                elif remote.via == "a2a":  # Those that went are asked after. A peer knows a repeat.
                    ledger.close({one.id: _UNKNOWN for one in found if one.state == "queued"})


async def keep_mark(hub: Hub) -> None:
    with open(os.open(hub.home.join(MARK), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as mark:
        while True:
            changed = hub.store.next_change(None)
            with suppress(OSError):  # A full disk mustn't end it.
                os.pwrite(mark.fileno(), b"%20d\n" % hub.store.journal_count(), 0)
            await changed.wait()
