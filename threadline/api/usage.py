"""Adds up what has been spent."""

from threadline import shapes
from threadline.api import views
from threadline.core.models import Cost
from threadline.router.service import Router
from threadline.store.charges import Grouping


def spend(costs: list[Cost], usd_per_million: float) -> shapes.Spend:
    """Tokens with no price count as they do toward the limits."""
    estimate = round(sum(one.counted(usd_per_million) for one in costs if one.usd is None), 10)
    total = sum(costs, Cost(usd=estimate))
    return {**views.cost(total), "estimated": estimate > 0, "estimated_usd": estimate}


def report(router: Router, since: float, utc_offset: int) -> shapes.Usage:
    store, rate = router.store, router.config.limits.usd_per_million_tokens

    def name_of(by: Grouping, key: str | None) -> str | None:
        return store.speaker(key)[1] if key and by in ("thread", "peer") else key

    def rows(by: Grouping, sums: dict[str | None, list[Cost]]) -> list[shapes.UsageRow]:
        return [
            {"id": key, "name": name_of(by, key), **spend(costs, rate)}
            for key, costs in sums.items()
        ]

    def by_cost(by: Grouping) -> list[shapes.UsageRow]:
        return sorted(rows(by, store.charges.sums(by, since)), key=lambda row: -(row["usd"] or 0))

    days = store.charges.sums("day", since, utc_offset=utc_offset)
    return {
        "since": views.timestamp(since),
        "total": spend([cost for costs in days.values() for cost in costs], rate),
        "days": rows("day", days),
        "threads": by_cost("thread"),
        "agents": by_cost("agent"),
        "peers": [row for row in by_cost("peer") if row["id"]],
        "day_limit_usd": router.allowed_today(),
        "limits": [
            {"message": pause.message, "resets_at": views.timestamp(pause.until)}
            for pause in router.usage_limits()
        ],
    }
