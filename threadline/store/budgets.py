"""The queries for what has been spent: dollars, messages or bytes."""

from threadline.store.journal import Queries


class BudgetStore(Queries):
    """Counts amounts by scope, such as "day 2026-12-25"."""

    def get(self, scope: str) -> tuple[float, float]:
        """What has been spent, and what the owner has allowed in place of the usual limit."""
        rows = self._db.run("SELECT spent, allowed FROM budgets WHERE scope = ?", scope)
        return (rows[0][0], rows[0][1]) if rows else (0, 0)

    def spend(self, scope: str, amount: float) -> None:
        sql = "INSERT INTO budgets VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE SET spent = spent + ?2"
        self._db.run(sql, scope, amount)

    def allow(self, scope: str, amount: float) -> None:
        self.spend(scope, 0)
        self._db.run("UPDATE budgets SET allowed = ? WHERE scope = ?", amount, scope)
