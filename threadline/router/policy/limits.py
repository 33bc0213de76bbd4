"""The limits at which a thread pauses: hops, children at once, and cost."""

from datetime import date
from typing import NamedTuple

from threadline.core.entry import ResumeEntry
from threadline.core.models import Cost, Reason, Thread
from threadline.core.peers import Peer
from threadline.core.text import dollars
from threadline.router.hub import Hub


class _Budget(NamedTuple):
    name: str
    scope: str  # Its key in the store.
    limit: float  # Before `continue` adds to it.
    words: str


def _budgets(hub: Hub, thread: Thread | None) -> list[_Budget]:
    limits = hub.config.limits
    words = "Today has cost {} (limits.day_usd)"
    day = _Budget("day", f"day {date.today()}", limits.day_usd, words)
    if thread is None:
        return [day]
    words = "This thread's tree has cost {} (limits.tree_usd)"
    tree = _Budget("tree", f"tree {thread.root}", limits.tree_usd, words)
    peer = hub.store.peer(thread.origin)
    return [tree, day, *([_peers_budget(hub, peer)] if peer else [])]


def _peers_budget(hub: Hub, peer: Peer) -> _Budget:
    limit = peer.trust.day_usd or hub.config.peers.day_usd
    words = f"Today, {peer.label} has cost {{}}"
    return _Budget("peer", f"peer {peer.id} {date.today()}", limit, words)


def _has_run_out(hub: Hub, budget: _Budget) -> bool:
    spent, allowed = hub.store.budget(budget.scope)
    return spent >= max(allowed, budget.limit)


def peer_is_spent(hub: Hub, peer: Peer) -> bool:
    return _has_run_out(hub, _peers_budget(hub, peer))


def charge(hub: Hub, thread: Thread | None, cost: Cost | None) -> None:
    if cost and (usd := cost.counted(hub.config.limits.usd_per_million_tokens)):
        for budget in _budgets(hub, thread):
            hub.store.spend(budget.scope, usd)


def over_budget(hub: Hub, thread: Thread | None) -> Reason | None:
    for budget in _budgets(hub, thread):
        if _has_run_out(hub, budget):
            spent, _ = hub.store.budget(budget.scope)
            return Reason(code="cost_limit", message=f"{budget.words.format(dollars(spent))}.")
    return None


def pause(hub: Hub, thread: Thread, entry: ResumeEntry) -> Reason | None:
    """Why the thread's next turn mustn't start."""
    limits, store = hub.config.limits, hub.store
    if not (entry.turn and entry.turn.begun):
        head = next(store.queue(thread.id), None)
        if head and head.hops > limits.hops:
            why = f"A chain of messages between agents has reached {limits.hops} (limits.hops)."
            return Reason(code="hop_limit", message=why)
        if head and head.kind == "task" and not entry.admitted:
            siblings = store.awaited_by(head.sender)
            if (
                sum(one.kind == "task" and one.seq < head.seq for one in siblings)
                >= limits.children
            ):
                why = f"Its parent has {limits.children} children at work (limits.children)."
                return Reason(code="child_limit", message=f"{why} It starts when one is done.")
    return over_budget(hub, thread)


def lift(hub: Hub, thread: Thread, entry: ResumeEntry, budget: float | None) -> dict[str, float]:
    """Starts the chain's count afresh, and adds to each budget that has run out.

    Returns the new totals of those.
    """
    entry.admitted, entry.hops = True, 0
    if entry.turn:
        entry.turn.try_now = True
    hub.store.reset_hops(thread.id)
    budgets = _budgets(hub, thread)
    run_out = [one for one in budgets if _has_run_out(hub, one)]
    raised = {}
    # If none has, an amount goes to the tree's, ahead of need.
    for name, scope, limit, _ in run_out or (budgets[:1] if budget else []):
        raised[name] = max(*hub.store.budget(scope), limit) + (budget or limit)
        hub.store.allow(scope, raised[name])
    hub.pool.wake_all()
    return raised
