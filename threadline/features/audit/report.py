"""Builds one day's report from the trails."""

import asyncio
import json
from datetime import date, timedelta
from itertools import pairwise
from statistics import mean
from typing import Any

from threadline import shapes
from threadline.api.views import timestamp
from threadline.features.audit import tally, trail
from threadline.features.audit.models import Audit, Record
from threadline.features.audit.store import AuditStore
from threadline.home import Home
from threadline.router.secrets import Scrubber

UNUSUAL_MARGIN = 5  # An unusual count is at least twice the mean, and this far above it.


async def build(
    home: Home, store: AuditStore, scrub: Scrubber, day: date, midnights: list[float]
) -> shapes.AuditReport:
    """The last two midnights bound the day. Any before them bound the days to compare it with."""
    audits = store.audits_between(midnights[0], midnights[-1])
    findings = store.findings_open_at(midnights[-1])
    scrub.learn(*map(store.threads.get, {one.thread for one in findings}))
    shown = [
        one.model_dump(include={"id", "thread", "severity"})
        | {"path": scrub(one.path), "comment": scrub(one.comment)}
        for one in findings
    ]
    unfinished = [trail.view(home, one) for one in store.unfinished_audits(midnights[-1])]
    backlog = {"open_findings": shown, "unfinished_audits": unfinished}
    return await asyncio.to_thread(_count, home, audits, day, midnights, backlog)


def _count(
    home: Home, audits: list[Audit], day: date, midnights: list[float], backlog: dict[str, Any]
) -> shapes.AuditReport:
    bounds = list(pairwise(map(timestamp, midnights)))
    days: list[list[Record]] = [[] for _ in bounds]
    tasks, integrity = list[shapes.Audit](), []
    for audit in audits:
        found = trail.read(home, audit)
        parts = [[one for one in found.records if a <= one["at"] < b] for a, b in bounds]
        for records, part in zip(days, parts, strict=True):
            records += (one | {"audit": audit.id} for one in part)
        if audit.active_at >= midnights[-2]:
            tasks.append({**trail.view(home, audit), "records": len(parts[-1])})
            estimated = len(tally.of_kind(parts[-1], "estimate"))
            integrity.append(_integrity(home, audit, found) | {"estimated_runs": estimated})
    *before, records = days
    return {
        "date": day.isoformat(),
        "tasks": tasks,
        "operations": tally.operations(records),
        "file_changes": tally.files(records),
        "anomalies": tally.of_kind(records, "anomaly"),
        "user_feedback": tally.of_kind(records, "correction"),
        "backlog": backlog,
        "data_integrity": integrity,
        "review": _review(day, before, records) if before else None,
    }


def _integrity(home: Home, audit: Audit, found: trail.Trail) -> dict[str, Any]:
    def holds(name: str, expected: object) -> bool:
        try:
            stored = json.loads((trail.folder_of(home, audit.id) / name).read_bytes())
        except (OSError, ValueError, RecursionError):
            return False
        return bool(stored == expected)

    expected = trail.documents(home, audit)
    damaged = [name for name, content in expected.items() if not holds(name, content)]
    counts = {"written": audit.records, "found": len(found.records)}
    return {"id": audit.id, "intact": found.intact, **counts, "damaged": damaged}


def _review(day: date, before: list[list[Record]], records: list[Record]) -> dict[str, Any]:
    dates = (day - timedelta(days=back) for back in range(len(before), 0, -1))
    earlier = {str(one): found for one, found in zip(dates, before, strict=True) if found}
    days = {one: tally.counts(found) for one, found in earlier.items()}
    trends = {}
    for name, count in tally.counts(records).items() if days else ():
        usual = round(mean(counts[name] for counts in days.values()), 1)
        unusual = count >= max(2 * usual, usual + UNUSUAL_MARGIN)
        trends[name] = {"count": count, "mean": usual, "unusual": unusual}
    recurring = []
    for code, path in _anomalies(records):
        if seen := [one for one, found in earlier.items() if (code, path) in _anomalies(found)]:
            recurring.append({"code": code, "path": path, "days": seen})
    return {"days": days, "trends": trends, "recurring": recurring}


def _anomalies(records: list[Record]) -> list[tuple[str, str | None]]:
    found = [(one["code"], one.get("path")) for one in tally.of_kind(records, "anomaly")]
    return [one for index, one in enumerate(found) if one not in found[:index]]
