"""Decides whether a session may give a check by tool, where its harness sees no command."""

import asyncio

from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER, Thread
from threadline.harness.registry import Harnesses
from threadline.store.store import Store


async def permit_check(store: Store, harnesses: Harnesses, thread: Thread, command: str) -> None:
    harness, entry = harnesses[thread.profile.harness], store.states.entry(thread.id)
    if thread.origin != OWNER:
        why = "A session that works for a peer can't give a check."
    elif not await asyncio.to_thread(harness.may_run, thread, entry, command):
        why = "The owner's settings don't let you run that command unasked."
    else:
        return
    raise ThreadlineError("not_allowed", f"{why} Leave the check out.")
