"""Ends a link when either home has been restored from an older copy.

A restored home gives new frames sequence numbers that it has used already, so its peer drops them
as repeats. It also waits for frames that its peer has deleted. Neither side can mend that.
"""

import logging
import os
import time
from typing import Literal, NamedTuple

from threadline.core.peers import Peer
from threadline.features.peers.bodies import MAX_SEQ, Ack
from threadline.features.peers.channel import MIN_PROBE_INTERVAL
from threadline.features.peers.links import Links
from threadline.features.peers.store import LinkStore

log = logging.getLogger(__name__)


class Ping(NamedTuple):
    """A question to a peer whose acknowledgement went backwards."""

    nonce: str
    confirmed: int  # What the peer had confirmed before it was asked.
    sent_at: float


class RestoreDetector:
    """Notices a restore from the home's own files, or from a peer's acknowledgements."""

    def __init__(self, store: LinkStore, links: Links) -> None:
        self._store, self._links = store, links
        self._pings: dict[str, Ping] = {}  # By link.

    def end_all_links(self) -> None:
        """For a database that is known to be an older copy."""
        self._store.clear_invitations()  # Their codes may have been used since.
        for peer in self._store.linked_peers():
            peer.challenge = None  # A challenge in the copy may have been answered since.
            self._end(peer, "ours")

    def challenge_all_peers(self) -> None:
        """For a home that was moved or restored whole. Only its peers can tell which."""
        for peer in self._store.linked_peers():
            if peer.state == "active":
                copied, nonce = peer.copied if peer.challenge else peer.written, os.urandom(8).hex()
                # A frame that waited in the copy may have been posted after the copy was made.
                self._store.peers.change(
                    peer.id, tried=peer.written, challenge=nonce, copied=copied
                )

    def check(self, peer: Peer, ack: Ack) -> bool:
        """Ends the link if the acknowledgement shows a restore. True if the link goes on."""
        ping = self._pings.get(peer.link)
        if ack.restored:
            self._end(peer, "theirs" if ack.restored == "sender" else "ours", tell=False)
        elif ack.received > (peer.copied if peer.challenge else peer.tried):
            self._end(peer, "ours")
        elif ping and ack.pong == ping.nonce and ack.received < ping.confirmed:
            self._end(peer, "theirs")
        else:
            if peer.challenge and ack.pong == peer.challenge:
                self._links.channel(peer.id).pass_challenge()
            if ack.received < peer.confirmed:
                self._ping(peer, ping)
            return True
        return False

    def _ping(self, peer: Peer, last: Ping | None) -> None:
        """The relay may have replayed an old acknowledgement, so only a fresh one is evidence."""
        if last is None or time.monotonic() - last.sent_at > MIN_PROBE_INTERVAL:
            same = last and last.confirmed == peer.confirmed  # Its answer may be on the way.
            nonce = last.nonce if last and same else os.urandom(8).hex()
            self._pings[peer.link] = Ping(nonce, peer.confirmed, time.monotonic())
            self._links.channel(peer.id).acknowledge("check", ping=nonce)

    def _end(self, peer: Peer, whose: Literal["ours", "theirs"], *, tell: bool = True) -> None:
        log.warning("%s: the link ends, as a home was restored (%s)", peer.id, whose)
        with self._store.transaction():
            if whose == "ours" and not peer.challenge:
                peer.tried = peer.written  # Any frame may have been posted before the restore.
            peer.restored = whose
            self._store.peers.change(peer.id, restored=whose)
            self._links.end(peer, "left")
            if tell:
                # Release 0.1.0 doesn't know `restored`, but ends a link at such a `received`.
                side: Literal["sender", "recipient"] = "sender" if whose == "ours" else "recipient"
                self._links.write_last(peer, Ack(received=MAX_SEQ, restored=side))
