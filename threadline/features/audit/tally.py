"""Counts records. Every number in a summary or a report is made here."""

from collections import Counter
from typing import Any

from threadline.features.audit.models import Record

# For each count: the kind of record, and then the states that count, if not all do.
COUNTS: dict[str, tuple[str, ...]] = {
    "messages": ("message",),
    "answered": ("outcome", "answered"),
    "unanswered": ("outcome", "failed", "cancelled", "rejected", "expired"),
    "tool_calls": ("tool",),
    "tool_refusals": ("refusal",),
    "file_changes": ("file",),
    "approvals_asked": ("approval", "pending"),
    "approvals_given": ("approval", "approved"),
    "approvals_denied": ("approval", "denied"),
    "review_rounds": ("review", "submitted"),
    "corrections": ("correction",),
    "anomalies": ("anomaly",),
}


def of_kind(records: list[Record], kind: str, *states: str) -> list[Record]:
    found = [one for one in records if one["kind"] == kind]
    return [one for one in found if not states or one["state"] in states]


def counts(records: list[Record]) -> dict[str, int]:
    by_kind: dict[str, list[Record]] = {}
    for one in records:
        by_kind.setdefault(one["kind"], []).append(one)
    return {
        name: len(of_kind(by_kind.get(kind, []), kind, *states))
        for name, (kind, *states) in COUNTS.items()
    }


def operations(records: list[Record]) -> dict[str, Any]:
    tools = Counter(one["tool"] for one in of_kind(records, "tool"))
    return {**counts(records), "tools": dict(tools.most_common())}


def files(records: list[Record]) -> list[dict[str, Any]]:
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for one in of_kind(records, "file"):
        blank = {"changes": 0, "additions": 0, "deletions": 0, "estimated": False}
        row = rows.setdefault((one["folder"], one["path"]), blank)
        row["changes"] += 1
        row["additions"] += one["additions"]
        row["deletions"] += one["deletions"]
        row["estimated"] |= bool(one.get("estimated"))
    return [{"folder": folder, "path": path, **rows[folder, path]} for folder, path in sorted(rows)]
