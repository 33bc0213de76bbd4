"""Tokens for the A2A server, and the outside agents that sessions may reach."""

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api.repeats import once
from threadline.api.routing import Call, Routes
from threadline.api.views import Json, public
from threadline.core.peers import A2AAgent, Trust
from threadline.features.a2a import tokens

routes = Routes()


class Token(BaseModel):
    name: str
    trust: Trust = Trust()


class Add(BaseModel):
    name: str
    url: str = Field(max_length=1000)
    token: str | None = Field(None, pattern=r"^[!-~]{1,4000}$")


def _shown(agent: A2AAgent) -> Json:
    return {**public(agent, shapes.A2AAgent), "has_token": agent.token is not None}


async def _server(call: Call, agents: list[str] | None = None) -> Json:
    """As the configuration has it now."""
    call.router.hub.reload_config()
    await (listener := call.services.listener).sync()
    served = (agents or call.store.served_agents()) if listener.url else []
    urls = {agent: f"{listener.url}/agents/{agent}" for agent in served}
    return {"url": listener.url, "agents": urls, "error": listener.problem}


@routes("GET", "/a2a")
async def status(call: Call) -> object:
    return {"server": await _server(call), "added": list(map(_shown, call.store.outsiders()))}


@routes("POST", "/a2a/tokens")
async def token(call: Call) -> object:
    asked = await call.body(Token)
    call.router.hub.reload_config()  # A mistake there mustn't come after the old token has gone.
    peer, secret = tokens.issue(call.router.hub, asked.name, asked.trust)
    return {"name": peer.name, "token": secret, "server": await _server(call, [*peer.trust.shares])}


@routes("POST", "/a2a/agents")
async def add(call: Call) -> object:
    asked = await call.body(Add)
    return _shown(await call.services.transport.add(asked.name, asked.url, asked.token))


@routes("DELETE", "/a2a/agents/{agent}")
async def remove(call: Call) -> object:
    return await once(call, lambda: _shown(call.services.transport.remove(call.word("agent"))))
