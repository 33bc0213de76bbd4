"""The queries for requests for permission, and for what the owner has allowed for good."""

from threadline.core.journal import ApprovalChanged
from threadline.core.models import Approval
from threadline.store.journal import Queries
from threadline.store.threads import ThreadStore


class ApprovalStore(Queries):
    """Stores approvals, and the rules that `approve --always` adds."""

    def by_prefix(self, prefix: str) -> list[Approval]:
        return self._where("id >= ?1 AND id < ?1 || '~' LIMIT 4", prefix)

    def pending(self) -> list[Approval]:
        return self._where("state = 'pending' ORDER BY created_at")

    def held_messages(self, thread: str) -> list[Approval]:
        return self._where("thread = ? AND state = 'pending' AND kind = 'message'", thread)

    def open(self, thread: str) -> list[Approval]:
        """The requests whose answer the agent still waits for."""
        return self._where("thread = ? AND open = 1 ORDER BY created_at", thread)

    def save(self, approval: Approval) -> None:
        with self._db.transaction():
            old = self._db.value("DELETE FROM approvals WHERE id = ? RETURNING state", approval.id)
            self._db.insert("approvals", approval)
            if old != approval.state:
                event = ApprovalChanged(**approval.model_dump(exclude={"kind"}))
                self._journal.record(approval.thread, event, approval.message)

    def rules(self, thread: str) -> list[str]:
        """The thread's own, and its ancestors'. No rule holds once its access has been lowered."""
        sql = "SELECT json_extract(location, '$.access') FROM threads WHERE id = ?"
        if self._db.value(sql, thread) != "full":
            return []
        sql = "SELECT rule FROM rules WHERE thread = ?"
        line = [thread, *ThreadStore(self._db).ancestors(thread)]
        return sorted({rule for one in line for rule in self._db.column(sql, one)})

    def add_rules(self, thread: str, rules: list[str]) -> None:
        for rule in rules:
            self._db.run("REPLACE INTO rules VALUES (?, ?)", thread, rule)

    def remove_rules(self, thread: str) -> None:
        self._db.run("DELETE FROM rules WHERE thread = ?", thread)

    def _where(self, condition: str, *values: object) -> list[Approval]:
        return self._db.select(Approval, f"SELECT * FROM approvals WHERE {condition}", *values)
