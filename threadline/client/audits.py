"""Audit sessions and their reports. All of these need `[audit] enabled`."""

import os
import time
from typing import cast

from threadline.client.base import Base, path_of, query_of
from threadline.shapes import AuditEnd, AuditRecord, AuditReport, AuditStart, Recovery


class Audits(Base):
    """Where it says `audit`, give an audit's id, or a thread for its latest."""

    def start_audit(self, thread: str, task: str) -> AuditStart:
        body = {"task": task, "id": os.urandom(12).hex(), "utc_offset": time.localtime().tm_gmtoff}
        path = path_of("threads", thread, "/audit")
        return cast(AuditStart, self._transport.call("POST", path, body))

    def correct(self, audit: str, text: str) -> AuditRecord:
        path, body = path_of("audits", audit, "/corrections"), {"id": os.urandom(12).hex()}
        return cast(AuditRecord, self._transport.call("POST", path, body | {"text": text}))

    def end_audit(self, audit: str) -> AuditEnd:
        path, body = path_of("audits", audit, "/end"), {"id": os.urandom(12).hex()}
        return cast(AuditEnd, self._transport.call("POST", path, body))

    def recover(self, audit: str, what: str | None = None, *, level: int = 1) -> Recovery:
        """`what` is "full" or another audit's id. Level 0 is the index, and 2 the corrections."""
        path = path_of("audits", audit, query_of(what=what, level=level))
        return cast(Recovery, self._transport.call("GET", path))

    def audit_report(self, day: str = "today", *, review: bool = False) -> AuditReport:
        """Of a day in this process's time zone: "yesterday", "2026-12-25" or "20261225"."""
        from threadline.core.days import midnights, parse_day

        date = parse_day(day)
        body = {"date": str(date), "review": review, "midnights": midnights(date)}
        return cast(AuditReport, self._transport.call("POST", "/v1/audit-report", body))
