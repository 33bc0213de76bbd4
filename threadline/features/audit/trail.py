"""Reads and writes an audit's folder: the trail, and the files beside it."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from threadline import shapes
from threadline.api.views import timestamp
from threadline.features.audit.models import Audit, Record
from threadline.harness import rows
from threadline.home import Home

TRAIL = "trail.jsonl"


class Trail(NamedTuple):
    records: list[Record]
    intact: bool


def folder_of(home: Home, audit: str) -> Path:
    return Path(home.join("audit", audit))


def view(home: Home, audit: Audit) -> shapes.Audit:
    return {
        "id": audit.id,
        "thread": audit.thread,
        "thread_name": audit.thread_name,
        "project": audit.project,
        "task": audit.task,
        "current": audit.current,
        "status": "completed" if audit.ended_at else "in_progress",
        "started_at": timestamp(audit.started_at),
        "ended_at": timestamp(audit.ended_at) if audit.ended_at else None,
        "summary": audit.summary or None,
        "folder": str(folder_of(home, audit.id)),
    }


def documents(home: Home, audit: Audit) -> dict[str, object]:
    """What the audit's JSON files should hold, by file name."""
    session = {k: v for k, v in view(home, audit).items() if k not in ("current", "folder")}
    anomalies = {"anomalies.json": audit.anomalies} if audit.ended_at else {}
    return {"session.json": session, **anomalies}


def add(audit: Audit, records: Iterable[Record], at: float) -> None:
    """Adds records to the audit's pending lines. The caller stores the audit."""
    hold(audit, [next_line(audit, record, at) for record in records])


def next_line(audit: Audit, given: Record, at: float) -> bytes:
    """Counts the record in the audit, and returns its line for `hold`."""
    audit.records, audit.active_at = audit.records + 1, max(audit.active_at, at)
    record = {"n": audit.records, "at": timestamp(at), "thread": audit.thread} | given
    line = f"{json.dumps(record, ensure_ascii=False)}\n".encode()
    audit.digest = _chain(audit.digest, line)
    if record["kind"] == "correction":
        audit.corrections.append(record)
    elif record["kind"] == "anomaly":
        audit.anomalies.append(record)
    return line


def hold(audit: Audit, lines: Iterable[bytes]) -> None:
    audit.pending = b"".join([audit.pending or b"", *lines]) or None


def append(home: Home, audit: Audit) -> int:
    """Writes the pending lines, or the part that a crash left unwritten. Returns the new size."""
    folder = folder_of(home, audit.id)
    folder.mkdir(parents=True, exist_ok=True)
    pending = audit.pending or b""
    with (folder / TRAIL).open("a+b") as file:
        start = max(file.seek(0, os.SEEK_END) - len(pending) - 1, 0)
        file.seek(start)
        file.write(_unwritten(pending, file.read() if start else b"\n" + file.read()))
        file.flush()
        os.fsync(file.fileno())
        return os.fstat(file.fileno()).st_size


def _unwritten(pending: bytes, tail: bytes) -> bytes:
    """What a file that ends with `tail` lacks of the pending lines.

    The file's content decides and not its size, since someone may have edited the file.
    """
    for newline in re.finditer(b"\n", tail):
        if pending.startswith(written := memoryview(tail)[newline.end() :]):
            return pending[len(written) :]
    # The last line is unfinished and isn't ours. A record joined to that line is unreadable.
    return b"\n" + pending if pending else b""


def write_file(home: Home, audit: Audit, name: str, content: object) -> None:
    text = content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"
    path = folder_of(home, audit.id) / name
    with (draft := path.with_name("draft")).open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def read(home: Home, audit: Audit, *, whole: bool = False) -> Trail:
    """Reads and verifies a trail. May block.

    A current audit's trail may be growing, so only `audit.records` lines count, unless `whole`.
    """
    try:
        with (folder_of(home, audit.id) / TRAIL).open("rb") as file:
            lines = list(file)
    except OSError:
        lines = []
    known = lines if whole or not audit.current else lines[: audit.records]
    if reduce(_chain, known, "") == audit.digest:
        return Trail(list(rows.parse(known)), intact=True)
    # An edit may have added lines, so the records may go on past that count.
    return Trail(list(filter(_is_valid, rows.parse(lines))), intact=False)


_FIELDS: dict[str, dict[str, type]] = {
    "message": {"sender": str, "text": str},
    "outcome": {"state": str, "text": str},
    "remark": {"text": str},
    "tool": {"tool": str, "text": str},
    "refusal": {"tool": str},
    "file": {"folder": str, "path": str, "status": str, "additions": int, "deletions": int},
    "approval": {"state": str, "tool": str, "text": str},
    "review": {"id": str, "state": str},
    "correction": {"source": str, "text": str},
    "anomaly": {"code": str, "text": str},
}


def _is_valid(record: Record) -> bool:
    """Whether the record has its kind's fields. In an edited trail, a line may be anything."""
    needed = {"n": int, "at": str, "kind": str} | _FIELDS.get(str(record.get("kind")), {})
    return all(isinstance(record.get(name), kind) for name, kind in needed.items())


def _chain(digest: str, line: bytes) -> str:
    return hashlib.sha256(digest.encode() + line).hexdigest()
