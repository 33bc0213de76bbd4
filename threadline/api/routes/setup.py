"""Agents, and the daemon itself."""

import asyncio
import os

from pydantic import BaseModel

import threadline
from threadline.api import views
from threadline.api.repeats import once
from threadline.api.routing import Call, Routes
from threadline.core.errors import UsageError
from threadline.core.models import Agent
from threadline.daemon import doctor, health
from threadline.router import agents

routes = Routes()


class Restart(BaseModel):
    python: str


@routes("GET", "/agents", sessions=True)
async def list_agents(call: Call) -> object:
    hidden: dict[str, list[str]] = {"args": [], "env": []} if call.caller.thread else {}
    reached = (one for one in call.store.agents() if call.caller.access_to(call.store, one.name))
    return [views.agent(agent) | hidden for agent in reached]


@routes("POST", "/agents")
async def add_agent(call: Call) -> object:
    return views.agent(agents.add(call.router.hub, await call.body(Agent)))


@routes("DELETE", "/agents/{agent}")
async def remove_agent(call: Call) -> object:
    return await once(call, lambda: views.agent(agents.remove(call.router.hub, call.word("agent"))))


@routes("GET", "/names")
async def names(call: Call) -> object:
    return {
        "threads": call.store.thread_names(),
        "agents": [agent.name for agent in call.store.agents()],
        "peers": [peer.label for peer in call.store.peers()],
        "addresses": [f"{one}@{peer.label}" for peer in call.store.peers() for one in peer.offers],
        "outsiders": [agent.name for agent in call.store.outsiders()],
        "approvals": [approval.id for approval in call.store.pending_approvals()],
    }


@routes("GET", "/doctor", sessions=True)
async def examine(call: Call) -> object:
    checks, running = await asyncio.gather(
        asyncio.to_thread(doctor.examine, call.router.hub.home),
        health.examine(call.router, call.services, for_owner=call.caller.thread is None),
    )
    return checks + running


@routes("GET", "/daemon", sessions=True)
@routes("POST", "/daemon/start", sessions=True)
async def status(call: Call) -> object:
    return {"running": True, "pid": os.getpid(), "version": threadline.__version__}


@routes("POST", "/daemon/stop")
async def stop(call: Call) -> object:
    call.life.leave()
    return await status(call)


@routes("POST", "/daemon/restart")
async def restart(call: Call) -> object:
    python = (await call.body(Restart)).python
    if not (os.path.isfile(python) and os.access(python, os.X_OK)):
        raise UsageError("bad_request", "python must be the path of an interpreter.")
    call.life.successor = python
    return await stop(call)
