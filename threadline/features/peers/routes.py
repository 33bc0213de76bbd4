"""The relay, invitations and peers."""

import asyncio
import time

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api.repeats import once
from threadline.api.routing import Call, Routes
from threadline.api.views import Json, public, timestamp
from threadline.core.peers import Invitation, Peer, Trust
from threadline.features.peers import commands
from threadline.features.peers.identity import fingerprint

routes = Routes()


class Use(BaseModel):
    url: str = Field(max_length=1000)
    token: str | None = Field(None, pattern=r"^[!-~]{1,200}$")


class Invite(BaseModel):
    name: str
    trust: Trust
    expires: float = Field(86400, gt=0, le=30 * 86400)


class Join(BaseModel):
    code: str
    name: str
    token: str | None = Field(None, pattern=r"^[!-~]{1,200}$")
    timeout: float = Field(30, ge=0, allow_inf_nan=False)


class Share(BaseModel):
    trust: Trust = Trust()
    remove: list[str] = []


def _spaced(digits: str) -> str:
    return " ".join(digits[at : at + 4] for at in range(0, len(digits), 4))


def _shown(call: Call, peer: Peer | Invitation, reachable: bool | None = None) -> Json:
    usual, trust = call.router.hub.config.peers, peer.trust
    shown: Json = {
        "name": peer.name,
        **public(trust, shapes.Peer),
        "rate": trust.rate or usual.rate,
        "day_usd": trust.day_usd or usual.day_usd,
        "reachable": reachable,
    }
    if isinstance(peer, Invitation):
        nothing = dict.fromkeys(("id", "fingerprint", "relay", "heard_at"))
        return {**shown, **nothing, "via": "relay", "state": "invited", "addresses": {}}
    linked = peer.via == "relay"
    return {
        **shown,
        **peer.model_dump(include={"id", "via", "state"}),
        "relay": peer.relay or None,
        "reachable": reachable if linked else None,
        "fingerprint": _spaced(fingerprint(peer.key)) if linked else None,
        "addresses": {f"{agent}@{peer.label}": access for agent, access in peer.offers.items()},
        "heard_at": peer.heard_at and timestamp(peer.heard_at),
    }


@routes("GET", "/relay")
async def relay(call: Call) -> object:
    url, problem = call.store.setting("relay"), call.exchange.problem
    return {
        "url": url,
        "fingerprint": url and _spaced(fingerprint(call.exchange.identity.key)),
        "error": problem and {"code": problem.code, "message": problem.message},
    }


@routes("POST", "/relay")
async def use_relay(call: Call) -> object:
    asked = await call.body(Use)
    await commands.use_relay(call.exchange, asked.url, asked.token)
    call.exchange.problem = None
    return await relay(call)


@routes("POST", "/invitations")
async def invite(call: Call) -> object:
    asked = await call.body(Invite)
    code = await commands.invite(call.exchange, asked.name, asked.trust, asked.expires)
    return {"code": str(code), "expires_at": timestamp(code.expires_at)}


@routes("POST", "/peers")
async def join(call: Call) -> object:
    asked = await call.body(Join)
    # Checked only the first time: by a repeat, this very request may have used the code.
    await once(call, lambda: commands.check_unused(call.exchange, asked.code))
    peer = await commands.join(call.exchange, asked.code, asked.name, asked.token, asked.timeout)
    return _shown(call, peer, peer.state == "active")


@routes("GET", "/peers")
async def peers(call: Call) -> object:
    before = call.store.peers()
    answers = await asyncio.gather(*(commands.reachable(call.exchange, peer) for peer in before))
    reached = {peer.id for peer, answered in zip(before, answers, strict=True) if answered}
    shown = [_shown(call, peer, peer.id in reached) for peer in call.store.peers()]
    invited = (one for one in call.store.invitations() if one.expires_at > time.time())
    return shown + [_shown(call, invitation, False) for invitation in invited]


@routes("POST", "/peers/{peer}/share")
async def share(call: Call) -> object:
    asked = await call.body(Share)

    def change() -> Json:
        peer = commands.share(call.exchange, call.word("peer"), asked.trust, asked.remove)
        return _shown(call, peer)

    return await once(call, change)


@routes("POST", "/peers/{peer}/revoke")
async def revoke(call: Call) -> object:
    shown = await once(
        call, lambda: _shown(call, commands.revoke(call.exchange, call.word("peer")))
    )
    return {**shown, "state": "revoked", "shares": {}}


@routes("POST", "/identity/reset")
async def reset(call: Call) -> object:
    await commands.reset(call.exchange)
    return await relay(call)
