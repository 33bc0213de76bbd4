"""Builds one day's report from the trails, the journal and the charges."""

import asyncio
import json
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import pairwise
from statistics import mean
from typing import Any

from threadline import shapes
from threadline.api import usage
from threadline.api.views import timestamp
from threadline.core.models import Cost
from threadline.features.audit import tally, trail, unaudited
from threadline.features.audit.models import Audit, Record
from threadline.features.audit.store import AuditStore
from threadline.home import Home
from threadline.router.service import Router

UNUSUAL_MARGIN = 5  # An unusual count is at least twice the mean, and this far above it.


async def build(
    router: Router, store: AuditStore, day: date, midnights: list[float]
) -> shapes.AuditReport:
    """The last two midnights bound the day. Any before them bound the days to compare it with."""
    home, scrub = router.home, router.scrubber
    journal = await unaudited.records(store, midnights[0], midnights[-1])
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
    days, tasks, integrity = await asyncio.to_thread(_read, home, audits, journal, midnights)
    *before, records = map(_for_totals, days)
    costs = store.charges.sums("thread", midnights[-2], midnights[-1])
    rate = router.config.limits.usd_per_million_tokens
    return {
        "date": day.isoformat(),
        "threads": list(_threads(router, days[-1], costs)),
        "cost": usage.spend([cost for group in costs.values() for cost in group], rate),
        "tasks": tasks,
        "operations": tally.operations(records),
        "file_changes": tally.files(records),
        "anomalies": tally.of_kind(records, "anomaly"),
        "user_feedback": tally.of_kind(records, "correction"),
        "backlog": backlog,
        "data_integrity": integrity,
        "journal_pruned": store.journal.is_pruned_since(midnights[0]),
        "review": _review(day, before, records) if before else None,
    }


def _read(
    home: Home, audits: list[Audit], journal: list[Record], midnights: list[float]
) -> tuple[list[list[Record]], list[shapes.Audit], list[dict[str, Any]]]:
    """Returns each day's records, and the last day's audits with the state of their trails."""
    bounds = list(pairwise(map(timestamp, midnights)))
    days: list[list[Record]] = [[] for _ in bounds]
    tasks, integrity = list[shapes.Audit](), []
    for audit in audits:
        found = trail.read(home, audit)
        parts = [[one for one in found.records if a <= one["at"] < b] for a, b in bounds]
        for records, part in zip(days, parts, strict=True):
            records += ({"thread": audit.thread} | one | {"audit": audit.id} for one in part)
        if audit.active_at >= midnights[-2]:
            tasks.append({**trail.view(home, audit), "records": len(parts[-1])})
            estimated = len(tally.of_kind(parts[-1], "estimate"))
            integrity.append(_integrity(home, audit, found) | {"estimated_runs": estimated})
    for records, (a, b) in zip(days, bounds, strict=True):
        records += list(
            unaudited.missing_from_trails(records, [one for one in journal if a <= one["at"] < b])
        )
    return days, tasks, integrity


def _for_totals(records: list[Record]) -> list[Record]:
    """An audited thread counts by its trail alone, so that its numbers can be checked."""
    audited = {one["thread"] for one in records if "audit" in one}
    return [one for one in records if "audit" in one or one["thread"] not in audited]


def _threads(
    router: Router, records: list[Record], costs: dict[str | None, list[Cost]]
) -> Iterator[shapes.ReportedThread]:
    by_thread: dict[str, list[Record]] = {}
    for record in sorted(records, key=lambda one: one["at"]):
        by_thread.setdefault(record["thread"], []).append(record)
    for name in dict.fromkeys([*by_thread, *filter(None, costs)]):
        thread, own = router.store.threads.get(name), by_thread.get(name, [])
        counts = tally.counts(own)
        router.scrubber.learn(thread)
        yield {
            "id": name,
            "name": thread.name if thread else None,
            "title": router.scrubber(thread.title) if thread else None,
            "messages": counts["messages"],
            "answered": counts["answered"],
            "unanswered": counts["unanswered"],
            "timed_out": len(tally.of_kind(own, "approval", "expired")),
            "cost": usage.spend(costs.get(name, []), router.config.limits.usd_per_million_tokens),
            "audits": list(dict.fromkeys(one["audit"] for one in own if "audit" in one)),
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
