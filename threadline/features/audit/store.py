"""The queries for audits."""

from typing import Any

from threadline.core.models import Thread
from threadline.core.states import FINAL
from threadline.features.audit.models import Audit
from threadline.features.review.store import ReviewStore
from threadline.store.messages import OPEN

_COUNTED = ("queued", "held", "tool", "approval", "review", *FINAL)
_COUNTED_KEYS = ("sender", "state", "tool")


class AuditStore(ReviewStore):
    """Stores audits. An audit also reads reviews, since it records them."""

    def audit(self, audit: str) -> Audit | None:
        return self._first("id = ?", audit)

    def audit_by_key(self, key: str | None) -> Audit | None:
        return self._first("key = ?1 OR end_key = ?1", key)

    def latest_audit(self, thread: str) -> Audit | None:
        return self._first("thread = ? ORDER BY rowid DESC", thread)

    def current_audits(self) -> dict[str, str]:
        """The id of each thread's current audit, by thread."""
        return {audit.thread: audit.id for audit in self._all("current")}

    def related_audits(self, thread: str, project: str | None) -> list[Audit]:
        """The thread's audits and the project's, the latest first."""
        return self._all("thread = ? OR project = ? ORDER BY rowid DESC", thread, project)

    def audits_between(self, start: float, end: float) -> list[Audit]:
        return self._all("active_at >= ? AND started_at < ? ORDER BY rowid", start, end)

    def unfinished_audits(self, before: float) -> list[Audit]:
        return self._all("ended_at IS NULL AND started_at < ? ORDER BY rowid", before)

    def unwritten_audits(self) -> list[Audit]:
        return self._all("pending NOT NULL")

    def add_audit(self, audit: Audit) -> None:
        self._db.run("UPDATE audits SET current = false WHERE thread = ?", audit.thread)
        self._db.insert("audits", audit)

    def change_audit(self, audit: str, **fields: object) -> None:
        self._db.update("audits", audit, fields)

    def threads_active_since(self, start: float) -> list[Thread]:
        which = "updated_at >= ? OR id IN (SELECT thread FROM resume_entries WHERE live)"
        return self._db.select(Thread, f"SELECT * FROM threads WHERE {which}", start)

    def counted_events(self, thread: str, start: float, end: float) -> list[dict[str, Any]]:
        """The journal's entries that a report counts, without their text."""
        keys = ", ".join(f"json_extract(data, '$.{one}') AS {one}" for one in _COUNTED_KEYS)
        turn = "(SELECT turn FROM messages WHERE id = events.message) AS turn"
        sql = f"SELECT at, kind, {keys}, {turn} FROM events WHERE thread = ? AND at >= ? AND at < ?"
        return [*map(dict, self._db.rows(f"{sql} AND kind IN {_COUNTED}", thread, start, end))]

    def is_last_to_end(self, thread: str, turn: str | None, message: str) -> bool:
        sql = "SELECT id = ? FROM messages WHERE thread = ? AND turn = ?"
        order = f"ORDER BY {OPEN} DESC, updated_at DESC, seq DESC LIMIT 1"
        return bool(self._db.value(f"{sql} {order}", message, thread, turn))

    def _first(self, condition: str, value: str | None) -> Audit | None:
        return self._db.first(Audit, f"SELECT * FROM audits WHERE {condition}", value)

    def _all(self, condition: str, *values: object) -> list[Audit]:
        return self._db.select(Audit, f"SELECT * FROM audits WHERE {condition}", *values)
