"""The queries for audit sessions."""

from threadline.features.audit.models import Audit
from threadline.store.database import Tables


class AuditQueries(Tables):
    def audit(self, audit: str) -> Audit | None:
        return self.first(Audit, "SELECT * FROM audits WHERE id = ?", audit)

    def audit_by_key(self, key: str) -> Audit | None:
        return self.first(Audit, "SELECT * FROM audits WHERE key = ?1 OR end_key = ?1", key)

    def current_audits(self) -> dict[str, str]:
        """By thread."""
        return {row[0]: row[1] for row in self.rows("SELECT thread, id FROM audits WHERE current")}

    def latest_audit(self, thread: str) -> Audit | None:
        return self.first(
            Audit, "SELECT * FROM audits WHERE thread = ? ORDER BY rowid DESC", thread
        )

    def audits_near(self, thread: str, project: str | None) -> list[Audit]:
        """The thread's and the project's, the latest first."""
        sql = "SELECT * FROM audits WHERE thread = ? OR project = ? ORDER BY rowid DESC"
        return list(self.select(Audit, sql, thread, project))

    def audits_between(self, start: float, end: float) -> list[Audit]:
        sql = "SELECT * FROM audits WHERE active_at >= ? AND started_at < ? ORDER BY rowid"
        return list(self.select(Audit, sql, start, end))

    def unfinished_audits(self, before: float) -> list[Audit]:
        sql = "SELECT * FROM audits WHERE ended_at IS NULL AND started_at < ? ORDER BY rowid"
        return list(self.select(Audit, sql, before))

    def unwritten_audits(self) -> list[Audit]:
        return list(self.select(Audit, "SELECT * FROM audits WHERE pending NOT NULL"))

    def add_audit(self, audit: Audit) -> None:
        self.run("UPDATE audits SET current = false WHERE thread = ?", audit.thread)
        self.insert("audits", audit)
