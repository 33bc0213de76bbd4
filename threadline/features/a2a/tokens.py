"""Issues and reads bearer tokens. A token's holder is a peer, whose key is the token's digest."""

import hashlib
import secrets

from aiohttp import web

from threadline.core.errors import UsageError
from threadline.core.models import new_id
from threadline.core.peers import Peer, Trust
from threadline.router.service import Router


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def key_of(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return _digest(token.strip()) if scheme.lower() == "bearer" else ""


def issue(router: Router, name: str, granted: Trust) -> tuple[Peer, str]:
    """Makes a client's token. An existing client's token is replaced, and its threads are kept."""
    store, token = router.store, f"tla_{secrets.token_urlsafe(32)}"
    peer = store.peers.named(name)
    if not (peer and peer.via == "a2a" and not peer.ended):
        peer = Peer(id=new_id("c"), name=None, via="a2a", state="active", key="")
    changed = granted.model_dump(exclude_unset=True, exclude={"shares", "worktrees"})
    peer.trust = peer.trust.model_copy(update=changed)
    peer.trust.shares = router.check_shares(granted.shares) or peer.trust.shares
    peer.trust.worktrees |= router.check_worktree_shares(granted.worktrees)
    if not peer.trust.shares:
        raise UsageError("bad_usage", "Say which agents the token opens, with --agent.")
    with store.transaction():
        peer.name, peer.key = router.claim_peer_name(name, peer), _digest(token)
        store.peers.save(peer)
        router.enforce_shares(peer)
    return peer, token
