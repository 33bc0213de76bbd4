"""Audit sessions, as they are stored."""

from typing import Any

from pydantic import BaseModel

from threadline.core.models import Access

Record = dict[str, Any]  # A line of a trail. It has `n`, `at`, `thread` and `kind`.
ACTIONS = ("message", "outcome", "remark", "tool", "file", "approval", "review", "correction")


class Watched(BaseModel):
    """The files that an audit checks at its end, as the settings named them at its start."""

    critical: list[str]
    prompts: list[str]
    before: dict[str, str] = {}  # The files' fingerprints at the start.
    after: dict[str, str] | None = None  # The same, when a later audit superseded this one.


class Audit(BaseModel):
    id: str
    thread: str
    thread_name: str | None
    project: str  # The thread's folder.
    origin: str
    access: Access
    task: str
    key: str | None = None  # The idempotency keys of the start and the end.
    end_key: str | None = None
    current: bool = True
    started_at: float
    active_at: float
    ended_at: float | None = None
    summary: str = ""
    # The count and the hash chain of all the trail's records, including the pending ones.
    records: int = 0
    digest: str = ""
    size: int = 0  # Of the trail's file, without the pending lines.
    pending: bytes | None = None  # Lines that are committed, but may not be in the file yet.
    corrections: list[Record] = []
    anomalies: list[Record] = []
    watched: Watched
