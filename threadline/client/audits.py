"""Audit sessions and their reports. All of these need `[audit] enabled`."""

import time

from threadline.client.base import Base, path_of, query_of, random_id
from threadline.shapes import AuditEnd, AuditRecord, AuditReport, AuditStart, Recovery


class Audits(Base):
    """Runs audits. An `audit` argument is an audit's id, or a thread for its latest audit."""

    def start_audit(self, thread: str, task: str) -> AuditStart:
        body = {"task": task, "id": random_id(), "utc_offset": time.localtime().tm_gmtoff}
        return self._request("POST", path_of("threads", thread, "/audit"), body)

    def correct(self, audit: str, text: str) -> AuditRecord:
        body = {"id": random_id(), "text": text}
        return self._request("POST", path_of("audits", audit, "/corrections"), body)

    def end_audit(self, audit: str) -> AuditEnd:
        return self._request("POST", path_of("audits", audit, "/end"), {"id": random_id()})

    def recover(self, audit: str, what: str | None = None, *, level: int = 1) -> Recovery:
        """`what` is "full" or another audit's id. Level 0 is the index, and 2 the corrections."""
        return self._request("GET", path_of("audits", audit, query_of(what=what, level=level)))

    def audit_report(self, day: str = "today", *, review: bool = False) -> AuditReport:
        """Reports on a local day: "today", "yesterday", "2026-12-25" or "20261225"."""
        from threadline.core.days import midnights, parse_day

        date = parse_day(day)
        body = {"date": str(date), "review": review, "midnights": midnights(date)}
        return self._request("POST", "/v1/audit-report", body)
