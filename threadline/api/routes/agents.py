"""The routes for agents, and for the names that a shell completes."""

from dataclasses import dataclass

from threadline import shapes
from threadline.api import views
from threadline.api.feature import Feature
from threadline.api.routing import Call, route
from threadline.core.models import Agent
from threadline.router.service import Router
from threadline.store.store import Store


@dataclass
class AgentRoutes:
    """Lists, adds and removes agents."""

    _router: Router
    _store: Store
    _features: list[Feature]

    @route("GET", "/agents", sessions=True)
    async def agents(self, call: Call) -> list[shapes.Agent]:
        store = self._store
        shown = [
            views.agent(one) for one in store.agents.all() if call.caller.access_to(store, one.name)
        ]
        return [{**one, "args": [], "env": []} for one in shown] if call.caller.thread else shown

    @route("POST", "/agents")
    async def add(self, call: Call) -> shapes.Agent:
        return views.agent(self._router.add_agent(call.body(Agent)))

    @route("DELETE", "/agents/{agent}")
    async def remove(self, call: Call) -> object:
        return call.once(lambda: views.agent(self._router.remove_agent(call.words["agent"])))

    @route("GET", "/names")
    async def names(self, call: Call) -> dict[str, list[str]]:
        return {
            "threads": self._store.threads.names(),
            "agents": [agent.name for agent in self._store.agents.all()],
            "peers": [peer.label for peer in self._store.peers.all()],
            "approvals": [approval.id for approval in self._store.approvals.pending()],
            "items": [item.id for item in self._store.inbox.listed()],
        } | {kind: names for one in self._features for kind, names in one.names().items()}
