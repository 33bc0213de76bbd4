"""Ends a link when either home has been restored from an older copy.

A restored home numbers new frames with places that it has used already, and its peer drops them as
repeats. It also waits for frames that its peer no longer has. Neither side can mend that.
"""

import logging
import os
import time
from typing import TYPE_CHECKING, Literal, NamedTuple

from threadline.core.peers import Peer
from threadline.features.peers.bodies import LAST_PLACE, Ack
from threadline.features.peers.channel import FIRST_PROBE

if TYPE_CHECKING:
    from threadline.features.peers.exchange import Exchange

log = logging.getLogger(__name__)


class Ping(NamedTuple):
    """A question to a peer whose acknowledgement went backwards."""

    word: str
    confirmed: int  # What the peer had confirmed before it was asked.
    sent_at: float


class Restores:
    """Notices a restore from the home's own files, or from a peer's acknowledgements."""

    def __init__(self, exchange: "Exchange") -> None:
        self._exchange, self._store = exchange, exchange.store
        self._pings: dict[str, Ping] = {}  # By link.

    def end_all_links(self) -> None:
        """This home's database is known to be older than it was."""
        self._store.run("DELETE FROM invitations")  # Their codes may have been used since.
        for peer in self._open_links():
            peer.challenge = None  # One in the copy may have been answered since.
            self._end(peer, "ours")

    def challenge_all_peers(self) -> None:
        """This home was moved or restored whole, and only its peers can tell which."""
        for peer in self._open_links():
            if peer.state == "active":
                # A frame that waited in the copy may have been posted after the copy was made.
                fields = {"tried": peer.written, "challenge": os.urandom(8).hex()}
                fields["copied"] = peer.copied if peer.challenge else peer.written
                self._store.update("peers", peer.id, fields)

    def check(self, peer: Peer, ack: Ack) -> bool:
        """Returns whether the link goes on."""
        ping = self._pings.get(peer.link)
        if ack.restored:
            self._end(peer, "theirs" if ack.restored == "sender" else "ours", tell=False)
        elif ack.received > (peer.copied if peer.challenge else peer.tried):
            self._end(peer, "ours")
        elif ping and ack.pong == ping.word and ack.received < ping.confirmed:
            self._end(peer, "theirs")
        else:
            if peer.challenge and ack.pong == peer.challenge:
                self._exchange.channel(peer.id).pass_challenge()
            if ack.received < peer.confirmed:
                self._ask(peer, ping)
            return True
        return False

    def _ask(self, peer: Peer, last: Ping | None) -> None:
        """The relay may have replayed an old acknowledgement, so only a new one is evidence."""
        if last is None or time.monotonic() - last.sent_at > FIRST_PROBE:
            same = last and last.confirmed == peer.confirmed  # Its answer may be on the way.
            word = last.word if last and same else os.urandom(8).hex()
            self._pings[peer.link] = Ping(word, peer.confirmed, time.monotonic())
            self._exchange.channel(peer.id).acknowledge("check", ping=word)

    def _open_links(self) -> list[Peer]:
        return [peer for peer in self._store.linked_peers() if not peer.ended]

    def _end(self, peer: Peer, whose: Literal["ours", "theirs"], *, tell: bool = True) -> None:
        log.warning("%s: the link ends, as a home was restored (%s)", peer.id, whose)
        exchange = self._exchange
        with self._store.transaction():
            if whose == "ours" and not peer.challenge:
                peer.tried = peer.written  # Any frame may have been posted before the restore.
            peer.restored = whose
            self._store.update("peers", peer.id, {"restored": whose})
            exchange.end(peer, "left")
            if tell:
                # Release 0.1.0 doesn't know `restored`, but ends a link at such a `received`.
                side: Literal["sender", "recipient"] = "sender" if whose == "ours" else "recipient"
                farewell = Ack(received=LAST_PLACE, restored=side)
                deadline = time.time() + exchange.hub.config.peers.keep
                exchange.channel(peer.id).write(farewell, deadline=deadline)
