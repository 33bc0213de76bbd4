"""Makes records from the journal, so that a report also counts what no audit has recorded."""

import asyncio
from collections.abc import Iterator
from typing import Any

from threadline.api.views import timestamp
from threadline.core.changes import summarise
from threadline.core.models import Thread
from threadline.core.states import FINAL
from threadline.features.audit.models import Record
from threadline.features.audit.store import AuditStore
from threadline.system.pacing import Paced


async def records(store: AuditStore, start: float, end: float) -> list[Record]:
    """Those of all threads. They have only the keys that `tally` reads."""
    found = []
    for thread in store.threads_active_since(start):
        turns: set[str] = set()
        async for event in Paced(list(store.counted_events(thread.id, start, end))):
            if record := _record(event):
                found.append(record | {"thread": thread.id, "at": timestamp(event["at"])})
            if event["kind"] in FINAL and event["turn"] and event["turn"] not in turns:
                turns.add(event["turn"])
                found[-1]["files"] = await _files(store, thread, event["turn"])
        await asyncio.sleep(0)
    return found


def missing_from_trails(audited: list[Record], journal: list[Record]) -> Iterator[Record]:
    """The journal's records that no trail has, each with the files of the turn that it ends."""
    known = {(one["thread"], one["at"], one["kind"]) for one in audited}
    for record in journal:
        if (record["thread"], record["at"], record["kind"]) not in known:
            yield record
            yield from (record | file for file in record.get("files", ()))


def _record(event: dict[str, Any]) -> Record | None:
    match event["kind"]:
        case "queued" | "held":
            return {"kind": "message"} if event["sender"] else None
        case "tool":  # "printed" stands for a stray line of a command agent.
            return None if event["tool"] == "printed" else {"kind": "tool", "tool": event["tool"]}
        case "approval" | "review" as kind:
            return {"kind": kind, "state": event["state"]}
        case state:
            return {"kind": "outcome", "state": state}


async def _files(store: AuditStore, thread: Thread, turn: str) -> list[Record]:
    totals, files = summarise([one.diff for one in await store.changes.read(thread.id, turn)])
    where = {"folder": thread.agent if thread.remote else thread.profile.folder}
    counts = (file.model_dump(include={"path", "additions", "deletions"}) for file in files)
    return [
        {"kind": "file", **where, **one, "estimated": totals.estimated}
        async for one in Paced(counts)
    ]
