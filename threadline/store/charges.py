"""The queries for what each run and each model task has cost."""

from typing import Literal

from threadline.core.models import OWNER, Cost, Thread
from threadline.store.journal import Queries

Grouping = Literal["day", "thread", "agent", "peer"]

_COST_SUMS = ", ".join(f"sum(json_extract(cost, '$.{name}'))" for name in Cost.model_fields)


def summed_cost(sums: list[float | None]) -> Cost:
    """Takes a sum for each field of `Cost`, in order."""
    known = {k: v for k, v in zip(Cost.model_fields, sums, strict=True) if v is not None}
    return Cost() + Cost(**known)


class ChargeStore(Queries):
    """Stores charges, and adds them up."""

    def add(self, thread: Thread | None, cost: Cost) -> None:
        peer = thread.origin if thread and thread.origin != OWNER else None
        values = thread and thread.id, thread and thread.agent, peer, cost.model_dump_json()
        self._db.run("INSERT INTO charges VALUES (?, ?, ?, ?, ?)", self._db.now(), *values)

    def sums(
        self, by: Grouping, start: float, end: float = float("inf"), utc_offset: int = 0
    ) -> dict[str | None, list[Cost]]:
        """For each group, the sum of its charges with a price, and the sum of those without."""
        key = f"date(at + {utc_offset:d}, 'unixepoch')" if by == "day" else by
        sql = (
            f"SELECT {key}, {_COST_SUMS} FROM charges WHERE at >= ? AND at < ?"
            " GROUP BY 1, json_extract(cost, '$.usd') IS NULL ORDER BY 1"
        )
        found: dict[str | None, list[Cost]] = {}
        for group, *sums in self._db.rows(sql, start, end):
            found.setdefault(group, []).append(summed_cost(sums))
        return found
