"""Looks for anomalies at an audit's end."""

import os
from collections.abc import Iterator

from threadline.features.audit import files
from threadline.features.audit.files import ABSENT, UNKNOWN
from threadline.features.audit.models import ACTIONS, Audit, Record
from threadline.features.audit.trail import Trail

Step = list[str]  # A file's fingerprints, before and after.


def anomalies(
    audit: Audit, trail: Trail, now: dict[str, str], committed: list[str]
) -> Iterator[Record]:
    """`now` has the watched files' fingerprints. `committed` has those in the audit's commits."""
    if not trail.intact:
        counts = f"{audit.records} records were written, and {len(trail.records)} are there"
        yield _anomaly("trail_altered", f"The trail isn't as it was written: {counts}.")
    if not any(record["kind"] in ACTIONS for record in trail.records):
        yield _anomaly("no_records", "Nothing was recorded.")
    stored = [record for record in trail.records if record["kind"] == "correction"]
    for lost in (one for one in audit.corrections if one not in stored):
        yield _anomaly("correction_lost", f"The trail lacks this correction: {lost['text']}")
    yield from _files(audit, trail.records, now, committed)


def _files(
    audit: Audit, records: list[Record], now: dict[str, str], committed: list[str]
) -> Iterator[Record]:
    watched = audit.watched
    is_critical, is_prompt = files.matcher(watched.critical), files.matcher(watched.prompts)
    reviews = [record for record in records if record["kind"] == "review"]
    submitted = {one["id"] for one in reviews if one["state"] == "submitted"}
    shown = [row for one in reviews if one["id"] in submitted for row in one.get("shown", ())]
    for path in sorted(watched.before.keys() | now.keys()):
        first, last = watched.before.get(path, ABSENT), now.get(path, ABSENT)
        if first == last:
            continue
        key = files.key(audit.project, path)
        steps = [one["steps"][key] for one in records if key in one.get("steps", ())]
        if is_critical(path) and not _accounted_for(first, steps, last):
            why = "A critical file changed, and no record covers all of the change."
            yield _anomaly("uncovered_change", why, path)
        if is_prompt(path):
            later = {*committed, *(version for step in steps for version in step)} - {first}
            seen = _reviewed(later, [row[1:] for row in shown if row[0] == key])
            # The user's git may have shown the file with other line endings.
            plain = files.fingerprint(os.path.join(audit.project, path), as_committed=True)
            if not any(form.startswith(one) for form in (last, plain) for one in seen):
                why = "A prompt file changed, and no submitted review showed all of the change."
                yield _anomaly("unreviewed_prompt", why, path)


def _accounted_for(version: str, steps: list[Step], last: str) -> bool:
    """Whether the steps lead from the first version to the last, with no gap."""
    for before, after in steps:
        if before not in (version, UNKNOWN) and after != version:
            return False
        version = after
    return version == last


def _reviewed(unseen: set[str], patches: list[Step]) -> list[str]:
    """The versions of a file that reviews showed in full. Ids in patches are abbreviated."""
    seen = []
    for old, new in patches:
        # A patch that starts from an unreviewed version hides how that version came about.
        if not any(version.startswith(old) for version in unseen):
            unseen = {version for version in unseen if not version.startswith(new)}
            seen.append(new)
    return seen


def _anomaly(code: str, text: str, path: str | None = None) -> Record:
    return {"kind": "anomaly", "code": code, "path": path, "text": text}
