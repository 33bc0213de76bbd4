"""The limits at which a thread pauses: hops, children at once, and cost."""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from threadline.core.models import Cost, Reason, Thread
from threadline.core.peers import Peer
from threadline.core.text import dollars
from threadline.core.work import WorkState
from threadline.router.config_file import CurrentConfig
from threadline.store.database import Clock
from threadline.store.store import Store


class _Budget(NamedTuple):
    name: str
    scope: str  # The budget's key in the store.
    limit: float  # Before `continue` adds to it.
    words: str


@dataclass
class Limits:
    """Charges costs to budgets, and says which limit a thread has reached."""

    _store: Store
    _config: CurrentConfig
    _clock: Clock

    def reached(self, thread: Thread, work: WorkState) -> Reason | None:
        """Why the thread's turn mustn't start."""
        limits, begun = self._config().limits, work.turn and work.turn.begun
        head = None if begun else next(self._store.messages.queue(thread.id), None)
        if head and head.hops > limits.hops:
            why = f"A chain of messages between agents has reached {limits.hops} (limits.hops)."
            return Reason(code="hop_limit", message=why)
        if head and head.kind == "task" and not work.admitted:
            tasks = self._store.questions.tasks_of(head.sender)
            if sum(one.seq < head.seq for one in tasks) >= limits.children:
                why = f"Its parent has {limits.children} children at work (limits.children)."
                return Reason(code="child_limit", message=f"{why} It starts when one is done.")
        return self.over_budget(thread)

    def over_budget(self, thread: Thread | None) -> Reason | None:
        for budget in filter(self._has_run_out, self._budgets(thread)):
            spent, _ = self._store.budgets.get(budget.scope)
            return Reason(code="cost_limit", message=f"{budget.words.format(dollars(spent))}.")
        return None

    def allowed_today(self) -> float:
        [day] = self._budgets(None)
        return self._spent_and_allowed(day)[1]

    def peer_is_over_budget(self, peer: Peer) -> bool:
        return self._has_run_out(self._peer_budget(peer))

    def charge(self, thread: Thread | None, cost: Cost | None) -> None:
        if cost and (usd := cost.counted(self._config().limits.usd_per_million_tokens)):
            for budget in self._budgets(thread):
                self._store.budgets.spend(budget.scope, usd)
        if cost and any(amount for _, amount in cost):
            self._store.charges.add(thread, cost)

    def lift(self, thread: Thread, usd: float | None) -> dict[str, float]:
        """Counts hops afresh, and adds to each budget that has run out. Returns the new totals."""
        self._store.questions.reset_hops(thread.id)
        raised = {}
        for budget, more in self._raises(thread, usd):
            raised[budget.name] = max(*self._store.budgets.get(budget.scope), budget.limit) + more
            self._store.budgets.allow(budget.scope, raised[budget.name])
        return raised

    def continue_would_add(self, thread: Thread) -> dict[str, float]:
        """The dollars that `lift` adds to each budget, when it is given no amount."""
        return {budget.name: more for budget, more in self._raises(thread, None)}

    def _raises(self, thread: Thread, usd: float | None) -> list[tuple[_Budget, float]]:
        budgets = self._budgets(thread)
        # If none has run out, an amount goes to the tree's budget, ahead of need.
        raised = list(filter(self._has_run_out, budgets)) or (budgets[:1] if usd else [])
        return [(budget, usd or budget.limit) for budget in raised]

    def _budgets(self, thread: Thread | None) -> list[_Budget]:
        limits, today = self._config().limits, date.fromtimestamp(self._clock())
        day = _Budget("day", f"day {today}", limits.day_usd, "Today has cost {} (limits.day_usd)")
        if thread is None:
            return [day]
        words = "This thread's tree has cost {} (limits.tree_usd)"
        tree = _Budget("tree", f"tree {thread.root}", limits.tree_usd, words)
        peer = self._store.peers.get(thread.origin)
        return [tree, day, *([self._peer_budget(peer)] if peer else [])]

    def _peer_budget(self, peer: Peer) -> _Budget:
        scope = f"peer {peer.id} {date.fromtimestamp(self._clock())}"
        limit = peer.trust.day_usd or self._config().peers.day_usd
        return _Budget("peer", scope, limit, f"Today, {peer.label} has cost {{}}")

    def _has_run_out(self, budget: _Budget) -> bool:
        spent, allowed = self._spent_and_allowed(budget)
        return spent >= allowed

    def _spent_and_allowed(self, budget: _Budget) -> tuple[float, float]:
        spent, raised_to = self._store.budgets.get(budget.scope)
        return spent, max(raised_to, budget.limit)
