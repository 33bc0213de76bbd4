"""Adds A2A to the daemon: the server, its clients' tokens, and the list of outside agents."""

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api import views
from threadline.api.feature import Feature, Job
from threadline.api.routing import Call, route
from threadline.core.peers import Trust
from threadline.features.a2a import tokens
from threadline.features.a2a.listener import Listener
from threadline.features.a2a.models import A2AAgent
from threadline.features.a2a.store import NEEDED_EVENTS, A2AStore
from threadline.features.a2a.transport import A2ATransport
from threadline.harness.base import Check
from threadline.router.service import Router
from threadline.store.database import Database


class TokenRequest(BaseModel):
    name: str
    trust: Trust = Trust()


class AgentRequest(BaseModel):
    name: str
    url: str = Field(max_length=1000)
    token: str | None = Field(None, pattern=r"^[!-~]{1,4000}$")


class A2AFeature(Feature):
    """Serves our agents to A2A clients, and carries messages to outside agents."""

    def __init__(self, router: Router, db: Database) -> None:
        self._router, self._store = router, A2AStore(db)
        self._listener = Listener(router, self._store)
        self._transport = A2ATransport(router, self._store)
        router.add_transport("a2a", self._transport)
        router.keep_events(NEEDED_EVENTS)

    async def start(self) -> None:
        await self._listener.sync()

    def jobs(self) -> dict[str, Job]:
        return {"a2a server": self._listener.run, "a2a client": self._transport.run}

    def names(self) -> dict[str, list[str]]:
        return {"outsiders": list(self._transport.agents())}

    def checks(self) -> list[Check]:
        if problem := self._listener.problem:
            return [Check(name="a2a", status="failed", message=problem.message)]
        return [Check(name="a2a", status="ok", message=url)] if (url := self._listener.url) else []

    def secrets(self) -> list[str]:
        return self._store.credentials()

    @route("GET", "/a2a")
    async def status(self, call: Call) -> shapes.A2AStatus:
        server = await self._server()
        return {"server": server, "added": list(map(_shown, self._store.outside_agents()))}

    @route("POST", "/a2a/tokens")
    async def token(self, call: Call) -> shapes.A2AToken:
        asked = call.body(TokenRequest)
        self._router.reload_config()  # A bad config must fail before the old token is replaced.
        peer, token = tokens.issue(self._router, asked.name, asked.trust)
        server = await self._server(*peer.trust.shares)
        return {"name": peer.label, "token": token, "server": server}

    @route("POST", "/a2a/agents")
    async def add(self, call: Call) -> shapes.A2AAgent:
        asked = call.body(AgentRequest)
        return _shown(await self._transport.add(asked.name, asked.url, asked.token))

    @route("DELETE", "/a2a/agents/{agent}")
    async def remove(self, call: Call) -> object:
        return call.once(lambda: _shown(self._transport.remove(call.words["agent"])))

    async def _server(self, *agents: str) -> shapes.A2AServer:
        """Applies the present config, and describes the server. By default it lists all agents."""
        self._router.reload_config()
        await self._listener.sync()
        url = self._listener.url
        served = (agents or self._store.served_agents()) if url else ()
        urls = {agent: f"{url}/agents/{agent}" for agent in served}
        return {"url": url, "agents": urls, "error": views.reason(self._listener.problem)}


def _shown(agent: A2AAgent) -> shapes.A2AAgent:
    has_token = agent.token is not None
    return {"name": agent.name, "url": agent.url, "origin": agent.origin, "has_token": has_token}
