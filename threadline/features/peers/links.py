"""Begins and ends the links with peers, and keeps a channel for each link."""

from dataclasses import dataclass, field
from typing import Literal

from threadline.core.models import Message, Reason
from threadline.core.peers import Peer
from threadline.core.states import way_to
from threadline.core.turn import Ending, failed
from threadline.features.peers.bodies import FEATURES, Body, Offer
from threadline.features.peers.channel import Channel
from threadline.features.peers.mailbox import OwnMailbox
from threadline.features.peers.store import LinkStore
from threadline.router.service import Router


@dataclass
class Links:
    """The links with all peers. A link is one pairing of two homes, by one invitation."""

    _router: Router
    _store: LinkStore
    _mailbox: OwnMailbox
    _channels: dict[str, Channel] = field(default_factory=dict)

    def channel(self, peer_id: str) -> Channel:
        if peer_id not in self._channels:
            clock, give_up = self._router.clock, lambda peer: self.end(peer, "left")
            self._channels[peer_id] = Channel(peer_id, self._store, self._mailbox, clock, give_up)
        return self._channels[peer_id]

    def close(self) -> None:
        while self._channels:
            self._channels.popitem()[1].task.cancel()

    def ask_to_resend(self) -> None:
        """Whatever the peers sent while the mailbox was out of reach may have been lost."""
        for peer in self._store.linked_peers(ended=True):
            self.channel(peer.id).acknowledge("hello", resend=True)
            self.channel(peer.id).retry_now()

    def refresh(self) -> None:
        """Tells the peers of any change in our relay or our shares, and the relay of our peers."""
        if not (relay := self._store.settings.get("relay")):
            return
        with self._store.transaction():
            for peer in self._store.linked_peers():
                offer = Offer(relay=relay, agents=peer.trust.shares, features=FEATURES)
                if peer.state == "active" and (text := offer.model_dump_json()) != peer.announced:
                    self.channel(peer.id).write(offer)
                    self._store.peers.change(peer.id, announced=text)
        self._mailbox.changed.set()

    def begin(self, peer: Peer) -> None:
        """Ends any earlier link with the same key. The peer keeps its threads."""
        with self._store.transaction():
            if earlier := self._store.peers.get(peer.id):
                self._end_messages_to(earlier, earlier.tried)
                self._store.confirm(earlier.id, earlier.written)
            if channel := self._channels.pop(peer.id, None):
                channel.task.cancel()
            self._store.peers.save(peer)
            self._router.enforce_shares(peer)

    def end(
        self, peer: Peer, state: Literal["revoked", "left"], received: int | None = None
    ) -> None:
        """A revoked peer's outbox stays, so that a last frame can follow in order."""
        with self._store.transaction():
            self._end_messages_to(peer, peer.tried if received is None else received)
            peer.trust.shares = {}
            self._store.peers.change(
                peer.id, trust=peer.trust, offers={}, state=state, code=None, challenge=None
            )
            if state == "left":
                self.channel(peer.id).drop_outbox()
            self._router.enforce_shares(peer)

    def write_last(self, peer: Peer, body: Body) -> None:
        """Tells the peer that the link has ended, and gives up after `peers.keep`."""
        deadline = self._router.clock() + self._router.config.peers.keep
        self.channel(peer.id).write(body, deadline=deadline)

    def end_messages(self, messages: list[Message], ending: Ending) -> None:
        """Ends our messages to a peer, which must all be of one thread."""
        ran = any(message.state in ("sent", "delivered") for message in messages)
        if ran and ending.state in ("rejected", "expired"):
            ending = ending.model_copy(update={"state": "failed"})
        with self._store.transaction():
            for message in messages:
                self._store.withdraw(message.id)
                for state in way_to(message.state, ending.state)[:-1]:
                    self._store.messages.move(message.id, state)
            endings = {message.id: ending for message in messages}
            self._router.end_remote_messages(messages[0].thread, endings)

    def _end_messages_to(self, peer: Peer, reached: int) -> None:
        """The peer may have the frames up to `reached`, and has none after that."""
        ended = f"The link with {peer.label} ended before"
        unknown = failed("outcome_unknown", f"{ended} an answer came.{peer.why_ended}")
        why = Reason(code="revoked", message=f"{ended} the message was collected.{peer.why_ended}")
        for message in self._store.open_messages_to(peer.id):
            unsent = message.deferred or self._store.is_in_outbox(message.id, after=reached)
            self.end_messages([message], Ending(state="rejected", error=why) if unsent else unknown)
