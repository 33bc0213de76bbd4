"""What the owner does about peers: choose a relay, invite, join, share and revoke."""

import asyncio
import os
import time
from contextlib import suppress

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError, did_you_mean
from threadline.core.peers import Invitation, Peer, Trust
from threadline.core.text import one_line
from threadline.features.peers import identity, reports
from threadline.features.peers.asking import find_peer
from threadline.features.peers.bodies import Bye
from threadline.features.peers.codes import Code, check_relay, link_of, parse_code
from threadline.features.peers.exchange import Exchange
from threadline.features.peers.relays import RelayError
from threadline.router.policy import trust

PING_WAIT = 3


async def use_relay(exchange: Exchange, url: str, token: str | None) -> None:
    url, store = check_relay(url), exchange.store
    if token is None and url == store.setting("relay"):
        token = store.setting("admission")
    try:
        await exchange.register(url, token)
    except RelayError as error:
        if error.kind != "not_admitted":
            raise
        raise ThreadlineError("not_admitted", f"{error.message} Give it with --token.") from None
    with store.transaction():
        if store.position(reports.NAME) is None:
            store.save_position(reports.NAME, store.journal_end())
        if url != store.setting("relay"):
            store.run("DELETE FROM invitations")  # Their codes name the old one.
        store.save_setting("relay", url)
        store.save_setting("admission", token)
        exchange.refresh()


async def invite(exchange: Exchange, name: str, granted: Trust, lasts: float) -> Code:
    """An earlier invitation under that name stops working."""
    store, name = exchange.store, trust.free_name(exchange.store, name)
    granted.shares = trust.check_shares(store, granted.shares)
    relay, expires_at = exchange.relay, int(time.time() + lasts)
    code = Code(exchange.identity.key, os.urandom(16), expires_at, relay)
    with store.transaction():
        store.remove_invitation(name)
        store.run("DELETE FROM invitations WHERE expires_at < ?", time.time())
        invitation = Invitation(name=name, ticket=code.ticket, trust=granted, expires_at=expires_at)
        store.insert("invitations", invitation)
    try:
        await exchange.register(relay, store.setting("admission"))
    except ThreadlineError:
        store.remove_invitation(name)
        raise
    return code


def check_unused(exchange: Exchange, text: str) -> None:
    """Refuses a code with which this home has already joined."""
    code = parse_code(text)
    known = exchange.store.peer(f"p-{identity.fingerprint(code.inviter)}")
    if known and known.link == link_of(code.ticket) and known.state != "joining":
        raise _spent()


async def join(exchange: Exchange, text: str, name: str, token: str | None, wait: float) -> Peer:
    """Returns when the inviter has answered, or with the peer still joining."""
    store, code = exchange.store, parse_code(text)
    peer_id = f"p-{identity.fingerprint(code.inviter)}"
    known = store.peer(peer_id)
    if not (known and known.link == link_of(code.ticket)):
        await _start_joining(exchange, code, peer_id, name, token)
    with suppress(TimeoutError):
        async with asyncio.timeout(wait):
            while not ((peer := exchange.channel(peer_id).peer).received or peer.ended):
                await store.next_change(None).wait()
    return exchange.channel(peer_id).peer


async def _start_joining(
    exchange: Exchange, code: Code, peer_id: str, name: str, token: str | None
) -> None:
    store = exchange.store
    if time.time() > code.expires_at:
        raise _spent()
    if code.inviter == exchange.identity.key:
        raise UsageError("bad_code", "That is your own invitation. Give it to the other person.")
    known = store.peer(peer_id)
    name = trust.free_name(store, name, known)
    try:
        card = await exchange.relays.card(code.relay, code.inviter)
        identity.check_card(code.inviter, card)
        # An empty post shows whether the code still opens the mailbox.
        await exchange.relays.post(code.relay, code.signer, code.inviter, [])
    except identity.Forged:
        raise RelayError(code.relay, "gave a key that isn't the inviter's.") from None
    except RelayError as error:
        raise _spent() if error.kind == "not_a_sender" else error from None
    if not store.setting("relay"):
        await use_relay(exchange, code.relay, token)
    peer = Peer(
        id=peer_id,
        name=trust.free_name(store, name, known),
        state="joining",
        trust=known.trust if known else Trust(),
        key=code.inviter,
        card=card,
        relay=code.relay,
        link=link_of(code.ticket),
        code=str(code),
    )
    exchange.begin(peer)
    await exchange.register(exchange.relay, store.setting("admission"))  # Before they answer.


def share(exchange: Exchange, name: str, change: Trust, removed: list[str]) -> Peer:
    """Only the fields that `change` was given are changed."""
    store, peer = exchange.store, find_peer(exchange.store, name)
    if peer.ended:
        raise ThreadlineError(
            "revoked", f"The link with {peer.label} has ended. Invite them again."
        )
    shares = peer.trust.shares | trust.check_shares(store, change.shares)
    for agent in removed:
        if shares.pop(agent.lower(), None) is None:
            why = f"{one_line(agent, 70)} isn't shared with {peer.label}."
            raise NotFoundError("unknown_agent", why + did_you_mean(agent, shares))
    given = change.model_dump(exclude_unset=True)
    peer.trust = peer.trust.model_copy(update={**given, "shares": shares})
    with store.transaction():
        store.update("peers", peer.id, {"trust": peer.trust})
        trust.enforce(exchange.hub, peer)
    return peer


def revoke(exchange: Exchange, name: str) -> Peer | Invitation:
    store = exchange.store
    with store.transaction():
        for invitation in store.invitations():
            if invitation.name == name.lower():
                store.remove_invitation(invitation.name)
                exchange.refresh()
                return invitation
        if not (peer := find_peer(store, name)).ended:
            exchange.end(peer, "revoked")
            if peer.via == "relay":
                deadline = time.time() + exchange.hub.config.peers.keep
                exchange.channel(peer.id).write(Bye(received=peer.received), deadline=deadline)
    return find_peer(store, name)


async def reset(exchange: Exchange) -> None:
    """A new key. No peer knows it, so every link ends."""
    store = exchange.store
    with store.transaction():
        for peer in store.linked_peers():
            exchange.end(peer, "revoked")
            exchange.channel(peer.id).forget()
        store.run("DELETE FROM invitations")
    exchange.key_file.unlink(missing_ok=True)
    exchange.identity = identity.load(exchange.key_file, create=True)
    exchange.asking.refresh()


async def reachable(exchange: Exchange, peer: Peer) -> bool:
    """Whether its daemon answers now, all the way there and back."""
    if peer.state != "active" or peer.via != "relay":
        return False
    pongs, nonce = exchange.inbound.pongs, os.urandom(8).hex()
    pongs[nonce] = asyncio.Event()
    try:
        exchange.channel(peer.id).acknowledge("ping", ping=nonce)
        exchange.channel(peer.id).hurry()
        return await asyncio.wait_for(pongs[nonce].wait(), PING_WAIT)
    except TimeoutError:
        return False
    finally:
        del pongs[nonce]


def _spent() -> ThreadlineError:
    return ThreadlineError(
        "code_spent", "That code has been used or has expired. Ask for a new one."
    )
