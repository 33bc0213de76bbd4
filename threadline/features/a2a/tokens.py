"""Bearer tokens. Each makes its holder a peer; only its digest is stored."""

import hashlib
import secrets

from aiohttp import web

from threadline.core.errors import UsageError
from threadline.core.models import new_id
from threadline.core.peers import Peer, Trust
from threadline.router.hub import Hub
from threadline.router.policy import trust


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def key_of(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return _digest(token.strip()) if scheme.lower() == "bearer" else ""


def issue(hub: Hub, name: str, granted: Trust) -> tuple[Peer, str]:
    """A client that has one already gets a new one in its place, and keeps its threads."""
    store, token = hub.store, f"tla_{secrets.token_urlsafe(32)}"
    peer = store.peer_named(name)
    if not (peer and peer.via == "a2a" and not peer.ended):
        peer = Peer(id=new_id("c"), name=None, via="a2a", state="active", key="")
    changed = granted.model_dump(exclude_unset=True, exclude={"shares"})
    peer.trust = peer.trust.model_copy(update=changed)
    peer.trust.shares = trust.check_shares(store, granted.shares) or peer.trust.shares
    if not peer.trust.shares:
        raise UsageError("bad_usage", "Say which agents the token opens, with --agent.")
    with store.transaction():
        peer.name, peer.key = trust.free_name(store, name, peer), _digest(token)
        store.save_peer(peer)
        trust.enforce(hub, peer)
    return peer, token
