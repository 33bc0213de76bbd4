"""The queries for requests for permission, and for what the owner has allowed for good."""

from threadline.core import inbox
from threadline.core.journal import ApprovalChanged
from threadline.core.models import Approval
from threadline.store.inbox import InboxStore
from threadline.store.journal import Queries
from threadline.store.messages import OPEN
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

    def timed_out(self, thread: str) -> list[Approval]:
        return self._where("thread = ? AND state = 'expired' AND kind = 'tool'", thread)

    def grants(self, thread: str) -> list[Approval]:
        """The late approvals that are still to be used."""
        open_messages = f"SELECT id FROM messages WHERE thread = ?1 AND {OPEN}"
        return self._where(f"thread = ?1 AND granted_for IN ({open_messages})", thread)

    def save(self, approval: Approval) -> None:
        with self._db.transaction():
            old = self._db.value("DELETE FROM approvals WHERE id = ? RETURNING state", approval.id)
            self._db.insert("approvals", approval)
            if old != approval.state:
                event = ApprovalChanged(**approval.model_dump(exclude={"kind"}))
                self._journal.record(approval.thread, event, approval.message)
                InboxStore(self._db).remove(approval.id)
                InboxStore(self._db).put(inbox.of_approval(approval))

    def rules(self, thread: str) -> list[str]:
        return sorted({rule for rule, _ in self.rules_with_threads(thread)})

    def rules_with_threads(self, thread: str) -> list[tuple[str, str]]:
        """The thread's own rules, and those of its ancestors that run on the same agent.

        No rule holds once the thread's access has been lowered.
        """
        sql = "SELECT json_extract(location, '$.access') FROM threads WHERE id = ?"
        if self._db.value(sql, thread) != "full":
            return []
        sql = (
            "SELECT rule FROM rules JOIN threads ON id = thread"
            " WHERE thread = ? AND agent IS (SELECT agent FROM threads WHERE id = ?)"
        )
        line = [thread, *ThreadStore(self._db).ancestors(thread)]
        return sorted((rule, one) for one in line for rule in self._db.column(sql, one, thread))

    def add_rules(self, thread: str, rules: list[str]) -> None:
        for rule in rules:
            self._db.run("REPLACE INTO rules VALUES (?, ?)", thread, rule)

    def remove_rules(self, thread: str, only: str | None = None) -> None:
        with self._db.transaction():
            sql = "DELETE FROM rules WHERE thread = ? AND rule = coalesce(?, rule)"
            self._db.run(sql, thread, only)
            self._db.touch(thread)

    def _where(self, condition: str, *values: object) -> list[Approval]:
        return self._db.select(Approval, f"SELECT * FROM approvals WHERE {condition}", *values)
