"""Carries out the owner's commands for peers: choose a relay, invite, join, share and revoke."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError, did_you_mean
from threadline.core.peers import Invitation, Peer, Trust
from threadline.core.text import one_line
from threadline.features.peers.bodies import Bye
from threadline.features.peers.codes import Code, check_relay, link_of
from threadline.features.peers.identity import Forged, check_card, load_identity, peer_id_of
from threadline.features.peers.links import Links
from threadline.features.peers.mailbox import OwnMailbox
from threadline.features.peers.relay_client import RelayError
from threadline.features.peers.store import LinkStore
from threadline.features.peers.transport import find_peer
from threadline.router.service import Router

_SPENT = "That code has been used or has expired. Ask for a new one."


@dataclass
class PeerCommands:
    """Changes this home's relay, invitations and links, on behalf of the routes."""

    _router: Router
    _store: LinkStore
    _mailbox: OwnMailbox
    _links: Links

    async def use_relay(self, url: str, token: str | None) -> None:
        url, settings = check_relay(url), self._store.settings
        if token is None and url == settings.get("relay"):
            token = settings.get("admission")
        try:
            await self._mailbox.register_at(url, token)
        except RelayError as error:
            if error.kind != "not_admitted":
                raise
            why = f"{error.message} Give the token with --token."
            raise ThreadlineError("not_admitted", why) from None
        with self._store.transaction():
            if url != settings.get("relay"):
                self._store.clear_invitations()  # Their codes name the old relay.
            settings.save("relay", url)
            settings.save("admission", token)
            self._links.refresh()

    async def invite(self, name: str, trust: Trust, lasts: float) -> Code:
        """An earlier invitation under that name stops working."""
        name, expires_at = self._router.claim_peer_name(name), int(self._router.clock() + lasts)
        trust.shares, relay = self._router.check_shares(trust.shares), self._mailbox.relay
        trust.worktrees = self._router.check_worktree_shares(trust.worktrees)
        code = Code(self._mailbox.identity.key, os.urandom(16), expires_at, relay)
        invitation = Invitation(name=name, ticket=code.ticket, trust=trust, expires_at=expires_at)
        self._store.add_invitation(invitation)
        try:
            await self._mailbox.register()
        except ThreadlineError:
            self._store.peers.remove_invitation(name)
            raise
        return code

    def check_unused(self, code: Code) -> None:
        """Refuses a code with which this home has already joined."""
        if (peer := self._linked_by(code)) and peer.state != "joining":
            raise ThreadlineError("code_spent", _SPENT)

    async def join(self, code: Code, name: str, token: str | None, wait: float) -> Peer:
        """Returns when the inviter has answered, or after `wait` with the peer still joining."""
        peer_id = (self._linked_by(code) or await self._start_joining(code, name, token)).id
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                while not ((peer := self._links.channel(peer_id).peer).received or peer.ended):
                    await self._store.next_change(None).wait()
        return self._links.channel(peer_id).peer

    def _linked_by(self, code: Code) -> Peer | None:
        peer = self._store.peers.get(peer_id_of(code.inviter))
        return peer if peer and peer.link == link_of(code.ticket) else None

    async def _start_joining(self, code: Code, name: str, token: str | None) -> Peer:
        if self._router.clock() > code.expires_at:
            raise ThreadlineError("code_spent", _SPENT)
        if code.inviter == self._mailbox.identity.key:
            why = "That is your own invitation. Give it to the other person."
            raise UsageError("bad_code", why)
        known, client = self._store.peers.get(peer_id_of(code.inviter)), self._mailbox.client
        name = self._router.claim_peer_name(name, known)
        try:
            check_card(code.inviter, card := await client.card(code.relay, code.inviter))
            # An empty post shows whether the code still opens the mailbox.
            await client.post(code.relay, code.signer, code.inviter, [])
        except Forged:
            raise RelayError(code.relay, "gave a key that isn't the inviter's.") from None
        except RelayError as error:
            spent = error.kind == "not_a_sender"
            raise ThreadlineError("code_spent", _SPENT) if spent else error from None
        if not self._store.settings.get("relay"):
            await self.use_relay(code.relay, token)
        peer = Peer(
            id=peer_id_of(code.inviter),
            name=self._router.claim_peer_name(name, known),
            state="joining",
            trust=known.trust if known else Trust(),
            key=code.inviter,
            card=card,
            relay=code.relay,
            link=link_of(code.ticket),
            code=str(code),
        )
        self._links.begin(peer)
        await self._mailbox.register()  # So that the inviter's answer is let in.
        return peer

    def share(self, name: str, change: Trust, removed: list[str]) -> Peer:
        """Changes only the fields that are set in `change`. Call this in a transaction."""
        if (peer := find_peer(self._store, name)).ended:
            why = f"The link with {peer.label} has ended. Invite them again."
            raise ThreadlineError("revoked", why)
        shares = peer.trust.shares | self._router.check_shares(change.shares)
        for agent in removed:
            if shares.pop(agent.lower(), None) is None:
                why = f"{one_line(agent, 70)} isn't shared with {peer.label}."
                raise NotFoundError("unknown_agent", why + did_you_mean(agent, shares))
        given = change.model_dump(exclude_unset=True)
        worktrees = peer.trust.worktrees | self._router.check_worktree_shares(change.worktrees)
        given |= {
            "shares": shares,
            "worktrees": {k: v for k, v in worktrees.items() if k in shares},
        }
        peer.trust = peer.trust.model_copy(update=given)
        self._store.peers.change(peer.id, trust=peer.trust)
        self._router.enforce_shares(peer)
        return peer

    def revoke(self, name: str) -> Peer | Invitation:
        """Call this in a transaction."""
        for invitation in self._store.peers.invitations():
            if invitation.name == name.lower():
                self._store.peers.remove_invitation(invitation.name)
                self._links.refresh()
                return invitation
        if not (peer := find_peer(self._store, name)).ended:
            self._links.end(peer, "revoked")
            if peer.via == "relay":
                self._links.write_last(peer, Bye(received=peer.received))
        return find_peer(self._store, name)

    def reset(self) -> None:
        """Makes a new key. No peer knows that key, so every link ends."""
        with self._store.transaction():
            for peer in self._store.linked_peers(ended=True):
                self._links.end(peer, "revoked")
                self._links.channel(peer.id).drop_outbox()
            self._store.clear_invitations()
        self._mailbox.key_file.unlink(missing_ok=True)
        self._mailbox.identity = load_identity(self._mailbox.key_file, create=True)
        self._links.refresh()
