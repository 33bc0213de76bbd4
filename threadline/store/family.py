"""The queries for threads that work together: children, questions in flight, and budgets."""

from threadline.core.models import Message, Thread
from threadline.store.database import Tables


class FamilyQueries(Tables):
    def children(self, thread: str) -> list[Thread]:
        sql = "SELECT * FROM threads WHERE parent = ? ORDER BY created_at"
        return list(self.select(Thread, sql, thread))

    def ancestors(self, thread: str) -> list[str]:
        """The nearest first."""
        sql = (
            "WITH RECURSIVE up(id) AS (SELECT parent FROM threads WHERE id = ?"
            " UNION ALL SELECT parent FROM threads JOIN up USING (id))"
            " SELECT id FROM up WHERE id IS NOT NULL"
        )
        return [row[0] for row in self.rows(sql, thread)]

    def works_in(self, path: str) -> bool:
        return bool(
            self.run("SELECT 1 FROM threads WHERE folder >= ?1 AND folder < ?1 || '0'", path)
        )

    def make_root(self, thread: str) -> None:
        """It, and all that stems from it, now have a budget of their own."""
        self.run(
            "WITH RECURSIVE down(id) AS (SELECT ?1 UNION SELECT threads.id FROM threads, down"
            " WHERE parent = down.id OR opener = down.id) UPDATE threads SET root = ?1"
            " WHERE id IN down",
            thread,
        )

    def awaited_by(self, sender: str) -> list[Message]:
        return list(
            self.select(Message, "SELECT * FROM messages WHERE sender = ? AND awaited", sender)
        )

    def awaited_in(self, thread: str) -> list[Message]:
        return list(
            self.select(Message, "SELECT * FROM messages WHERE thread = ? AND awaited", thread)
        )

    def latest(self, thread: str, condition: str, *values: object) -> Message | None:
        sql = f"SELECT * FROM messages WHERE thread = ? AND {condition} ORDER BY seq DESC"
        return self.first(Message, sql, thread, *values)

    def offered(self, thread: str) -> list[Message]:
        """The queued answers that were given to a wait, by tool or by command."""
        sql = (
            "SELECT * FROM messages WHERE thread = ? AND state = 'queued'"
            " AND (offered NOT NULL OR printed_from NOT NULL)"
        )
        return list(self.select(Message, sql, thread))

    def note_printed(self, answer: str, transcript_size: int) -> None:
        self.update("messages", answer, {"printed_from": transcript_size})

    def unqueue(self, message: str) -> None:
        """An answer that its thread has had by waiting."""
        self.run("DELETE FROM messages WHERE id = ? AND state = 'queued'", message)

    def reset_hops(self, thread: str) -> None:
        sql = "UPDATE messages SET hops = 0 WHERE state = 'queued' AND ? IN (thread, sender)"
        self.run(sql, thread)

    def budget(self, scope: str) -> tuple[float, float]:
        """What has been spent, and what the owner has allowed in place of the usual limit."""
        rows = self.run("SELECT spent, allowed FROM budgets WHERE scope = ?", scope)
        return (rows[0][0], rows[0][1]) if rows else (0, 0)

    def spend(self, scope: str, usd: float) -> None:
        sql = "INSERT INTO budgets VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE SET spent = spent + ?2"
        self.run(sql, scope, usd)

    def allow(self, scope: str, usd: float) -> None:
        self.spend(scope, 0)
        self.run("UPDATE budgets SET allowed = ? WHERE scope = ?", usd, scope)
