"""Notices at start-up that the database or the whole home was restored from a copy.

The mark is a file beside the database that tells how far the journal has been. It is written after
the commit, so it may lag, but it is ahead only of a database that has gone back.

A restore of the whole home takes the mark back too. So the stamp holds the mark's change time,
which no copy can keep. That shows a copy, but not whether the copy is older than the original.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from threadline.core.models import OWNER, Thread
from threadline.core.turn import Ending, failed
from threadline.home import Home
from threadline.router.controllers import Controllers
from threadline.router.extensions import Extensions
from threadline.router.replies import Replies
from threadline.store.store import Store

log = logging.getLogger(__name__)

MARK, STAMP = "journal.mark", "journal.stamp"


def ending_for(thread: Thread) -> Ending:
    """How a message ends that was open in the copy."""
    why = "The database was restored from an older copy, so this may have run since."
    remedy = " If it hasn't, send it again with: threadline retry" if thread.origin == OWNER else ""
    return failed("outcome_unknown", why + remedy)


def settle(
    home: Home, store: Store, controllers: Controllers, extensions: Extensions, replies: Replies
) -> None:
    """Call this before any worker's first step."""
    furthest = _number_in(home.join(MARK)) or 0
    with store.transaction():
        if furthest > store.journal.count():
            log.warning("the database is older than it was, so its open messages and links end")
            store.journal.skip_to(min(furthest, 2**50))  # So that the mark never has to go back.
            _end_open_messages(store, controllers, replies)
            for transport in extensions.transports.values():
                transport.database_restored()
        elif _is_a_copy(home, store):
            log.info("the home's files are copies")
            for transport in extensions.transports.values():
                transport.home_copied()


def _number_in(path: str) -> int | None:
    with suppress(FileNotFoundError, ValueError):
        return int(Path(path).read_bytes())
    return None


def _is_a_copy(home: Home, store: Store) -> bool:
    try:
        mark = os.stat(home.join(MARK))
    except FileNotFoundError:  # A new home, or a copy of only some files.
        return store.journal.count() > 0
    # Release 0.1.0 wrote no stamp. A mark that only the daemon has touched has equal times.
    return mark.st_ctime_ns != (_number_in(home.join(STAMP)) or mark.st_mtime_ns)


def _end_open_messages(store: Store, controllers: Controllers, replies: Replies) -> None:
    for thread in filter(None, map(store.threads.get, store.messages.threads_with_open())):
        deferred = (message.id for message in store.messages.deferred(thread.id))
        replies.end_messages(thread.id, dict.fromkeys(deferred, ending_for(thread)))
        if thread.remote is None:
            with controllers.changing(thread.id) as controller:
                for message in store.messages.open(thread.id):
                    if message.state == "held":
                        store.messages.move(message.id, "queued")  # A held message can't fail.
                controller.stop(ending_for(thread), queue=True)


async def keep_mark(home: Home, store: Store) -> None:
    with _opened(home.join(MARK)) as mark, _opened(home.join(STAMP)) as stamp:
        written = None
        while True:
            changed, count = store.next_change(None), store.journal.count()
            with suppress(OSError):  # A full disk mustn't end it.
                if count != written:
                    os.pwrite(mark.fileno(), b"%20d\n" % count, 0)
                    os.pwrite(stamp.fileno(), b"%20d\n" % os.fstat(mark.fileno()).st_ctime_ns, 0)
                    written = count
            await changed.wait()


def _opened(path: str) -> BinaryIO:
    """Opens the file without emptying it, so that a crash can't lose its number."""
    return open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb")
