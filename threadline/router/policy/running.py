"""The cap on an agent's threads at work (`max_running`)."""

from dataclasses import dataclass, field

from threadline.core.models import Reason
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.policy.waits import Waits
from threadline.router.pool import WorkerPool
from threadline.store.store import Store

# A thread that is at a limit of its own lets later threads go first.
_OWN_LIMITS = {"hop_limit", "cost_limit", "child_limit"}


@dataclass
class RunningCap:
    """Gives each turn one of its agent's places, in the order sent, until that turn ends.

    A thread that waits for another keeps its place, but lends it to a thread that is waited for.
    Otherwise a lead with the last place would wait for a child that can never start.
    """

    _store: Store
    _pool: WorkerPool
    _controllers: Controllers
    _waits: Waits
    _agents_with_a_line: set[str] = field(default_factory=set)  # A line may have emptied since.

    def take_place(self, controller: ThreadController) -> Reason | None:
        """For a thread whose turn is due. Returns why it must wait, if it gets no place."""
        if _has_place(controller):
            return None
        agent, cap = controller.thread.agent or "", self._cap(controller.thread.agent)
        if not cap:
            return None
        if controller.thread.id in self._startable(agent, cap, asking=controller):
            with controller.commit():
                controller.take_place()
            return None
        self._agents_with_a_line.add(agent)
        why = f"Agent {agent} runs {cap} at a time (--max-running). This thread is in line."
        return Reason(code="max_running", message=why)

    def wake_next(self) -> None:
        """Call this when a turn has ended, or what a thread waits for has changed."""
        for agent in list(self._agents_with_a_line):
            if not ((cap := self._cap(agent)) and self._store.messages.threads_in_line(agent)):
                self._agents_with_a_line.remove(agent)
                continue
            for thread in self._startable(agent, cap):
                self._pool.wake(thread)

    def _cap(self, name: str | None) -> int | None:
        return agent.max_running if name and (agent := self._store.agents.get(name)) else None

    def _startable(self, agent: str, cap: int, asking: ThreadController | None = None) -> list[str]:
        """The threads in line that may start now."""
        threads = [one for one in self._controllers if one.thread.agent == agent]
        running = {one.thread.id for one in threads if _has_place(one)}
        awaited = [self._waits.needed_by(thread) - {thread} for thread in running]
        # A waiting thread and the running thread that it waits for share one place.
        free = max(cap - sum(others.isdisjoint(running) for others in awaited), 0)
        spare = cap - sum(not others for others in awaited)  # Also the places that can be lent.
        if spare <= 0:
            return []
        paused = {one.thread.id for one in threads if one is not asking and _is_at_own_limit(one)}
        line = self._store.messages.threads_in_line(agent)
        line = [thread for thread in line if thread not in running and thread not in paused]
        needed = self._waits.needed_by(None) if spare > free else set()
        return [*line[:free], *(thread for thread in line[free:] if thread in needed)][:spare]


def _is_at_own_limit(controller: ThreadController) -> bool:
    return bool((reason := controller.work.waiting_on) and reason.code in _OWN_LIMITS)


def _has_place(controller: ThreadController) -> bool:
    return bool((turn := controller.work.turn) and (turn.has_place or turn.begun))
