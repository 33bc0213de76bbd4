"""Builds the parts that talk to peers, and serves the routes for the relay and for peers."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from textwrap import wrap

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api import views
from threadline.api.feature import Feature, Job
from threadline.api.routing import Call, route
from threadline.core.models import Reason
from threadline.core.peers import Invitation, Peer, Trust
from threadline.features.peers.codes import parse_code
from threadline.features.peers.commands import PeerCommands
from threadline.features.peers.identity import fingerprint
from threadline.features.peers.links import Links
from threadline.features.peers.mailbox import OwnMailbox
from threadline.features.peers.receiver import Receiver
from threadline.features.peers.reporter import Reporter
from threadline.features.peers.restores import RestoreDetector
from threadline.features.peers.store import NEEDED_EVENTS, LinkStore
from threadline.features.peers.transport import NAME, RelayTransport
from threadline.router.service import Router
from threadline.store.database import Database


class UseRelay(BaseModel):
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


class PeersFeature(Feature):
    """Lets this home and other people's homes send to each other's agents, through a relay."""

    def __init__(self, router: Router, db: Database) -> None:
        self._router = router
        self._store = store = LinkStore(db)
        self._mailbox = mailbox = OwnMailbox(router.home, store, router.clock)
        self._links = links = Links(router, store, mailbox)
        restores = RestoreDetector(store, links)
        self._transport = RelayTransport(router, store, mailbox, links, restores)
        self._receiver = Receiver(router, store, mailbox, links, restores, self._transport)
        self._commands = PeerCommands(router, store, mailbox, links)
        router.add_transport(NAME, self._transport)
        router.keep_events(NEEDED_EVENTS)

    def jobs(self) -> dict[str, Job]:
        return {"peers": self._run}

    async def _run(self) -> None:
        try:
            while not self._store.settings.get("relay"):
                await self._mailbox.changed.wait()
                self._mailbox.changed.clear()
            for peer in self._store.linked_peers(ended=True):
                self._links.channel(peer.id)
            self._links.refresh()  # An upgrade may have brought features to announce.
            async with asyncio.TaskGroup() as jobs:
                jobs.create_task(Reporter(self._store, self._links).follow())
                jobs.create_task(self._transport.expire_messages())
                await self._mailbox.collect(self._receiver.receive, self._links.ask_to_resend)
        finally:
            self._links.close()
            await self._mailbox.client.close()

    def names(self) -> dict[str, list[str]]:
        return {"addresses": list(self._transport.agents())}

    def secrets(self) -> Iterator[str]:
        yield self._store.settings.get("admission") or ""
        with suppress(OSError, ValueError):
            yield self._mailbox.key_file.read_text("utf-8-sig")

    @route("GET", "/relay")
    async def relay(self, call: Call) -> shapes.Relay:
        url, problem = self._store.settings.get("relay"), self._mailbox.problem
        return {
            "url": url,
            "fingerprint": url and _spaced_fingerprint(self._mailbox.identity.key),
            "error": views.reason(Reason.of(problem)) if problem else None,
        }

    @route("POST", "/relay")
    async def use_relay(self, call: Call) -> shapes.Relay:
        asked = call.body(UseRelay)
        await self._commands.use_relay(asked.url, asked.token)
        self._mailbox.problem = None
        return await self.relay(call)

    @route("POST", "/identity/reset")
    async def reset(self, call: Call) -> shapes.Relay:
        self._commands.reset()
        return await self.relay(call)

    @route("POST", "/invitations")
    async def invite(self, call: Call) -> shapes.Invitation:
        asked = call.body(Invite)
        code = await self._commands.invite(asked.name, asked.trust, asked.expires)
        return {"code": str(code), "expires_at": views.timestamp(code.expires_at)}

    @route("POST", "/peers")
    async def join(self, call: Call) -> shapes.Peer:
        code = parse_code((asked := call.body(Join)).code)
        # Checked only the first time: by a repeat, this very request may have used the code.
        call.once(lambda: self._commands.check_unused(code))
        peer = await self._commands.join(code, asked.name, asked.token, asked.timeout)
        return self._view(peer, peer.state == "active")

    @route("GET", "/peers")
    async def peers(self, call: Call) -> list[shapes.Peer]:
        active = [peer.id for peer in self._store.linked_peers() if peer.state == "active"]
        answers = await asyncio.gather(*map(self._receiver.ping, active))
        reached = {peer for peer, answered in zip(active, answers, strict=True) if answered}
        shown = [self._view(peer, peer.id in reached) for peer in self._store.peers.all()]
        return shown + [self._view(one, False) for one in self._store.valid_invitations()]

    @route("POST", "/peers/{peer}/share")
    async def share(self, call: Call) -> object:
        name, asked = call.words["peer"], call.body(Share)
        return call.once(lambda: self._view(self._commands.share(name, asked.trust, asked.remove)))

    @route("POST", "/peers/{peer}/revoke")
    async def revoke(self, call: Call) -> object:
        shown = call.once(lambda: self._view(self._commands.revoke(call.words["peer"])))
        return {**shown, "state": "revoked", "shares": {}}

    def _view(self, stored: Peer | Invitation, reachable: bool | None = None) -> shapes.Peer:
        defaults, trust = self._router.config.peers, stored.trust
        peer = stored if isinstance(stored, Peer) else None
        via = peer.via if peer else "relay"
        return {
            "id": peer.id if peer else None,
            "name": stored.label if isinstance(stored, Peer) else stored.name,
            "via": via,
            "state": peer.state if peer else "invited",
            "fingerprint": _spaced_fingerprint(peer.key) if peer and via == "relay" else None,
            "relay": peer.relay if peer and peer.relay else None,
            "reachable": reachable if via == "relay" else None,
            "heard_at": views.timestamp(peer.heard_at) if peer and peer.heard_at else None,
            "addresses": dict(peer.addresses) if peer else {},
            "shares": dict(trust.shares),
            "worktrees": [agent for agent in trust.shares if trust.worktrees.get(agent)],
            "hold": trust.hold,
            "rate": trust.rate or defaults.rate,
            "day_usd": trust.day_usd or defaults.day_usd,
        }


def _spaced_fingerprint(key: str) -> str:
    return " ".join(wrap(fingerprint(key), 4))
