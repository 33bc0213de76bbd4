"""The queries for links through a relay, and for the frames that peers have yet to confirm."""

from collections.abc import Iterator

from pydantic import BaseModel

from threadline.core.models import Message, Reason
from threadline.core.peers import Invitation, Peer
from threadline.core.states import FINAL
from threadline.features.peers.bodies import Skip, encode
from threadline.store.messages import OPEN
from threadline.store.store import Store

# The last delivery in each thread with a peer, for `any_delivered`.
NEEDED_EVENTS = """
    kind = 'delivered'
    AND (SELECT json_extract(location, '$.peer') FROM threads WHERE id = events.thread) NOT NULL
    AND NOT EXISTS (
        SELECT 1 FROM events AS later INDEXED BY events_by_thread
        WHERE later.thread = events.thread AND later.seq > events.seq AND later.kind = 'delivered'
    )
"""


class Outgoing(BaseModel):
    peer: str
    place: int  # The frame's sequence number in its link.
    message: str | None
    deadline: float | None
    body: bytes


class LinkStore(Store):
    """Adds the outbox to the core's stores."""

    def linked_peers(self, *, ended: bool = False) -> list[Peer]:
        """Leaves out A2A clients and, without `ended`, the peers whose link has ended."""
        return [one for one in self.peers.all() if one.via == "relay" and (ended or not one.ended)]

    def advance_peer(self, peer: str, **places: int) -> None:
        """Advances the journal too, so that a database from before this is known to be older."""
        with self.transaction():
            self.peers.change(peer, **places)
            self.journal.skip_to(self.journal.count() + 1)
            self.touch(peer)

    def add_invitation(self, invitation: Invitation) -> None:
        with self.transaction():
            self._db.run("DELETE FROM invitations WHERE expires_at < ?", self._db.now())
            self._db.insert("invitations", invitation, replace=True)

    def valid_invitations(self) -> list[Invitation]:
        return [one for one in self.peers.invitations() if one.expires_at > self._db.now()]

    def clear_invitations(self) -> None:
        self._db.run("DELETE FROM invitations")

    def open_messages_to(self, peer: str) -> list[Message]:
        to = "SELECT json_extract(location, '$.peer') FROM threads WHERE id = thread"
        sql = f"SELECT * FROM messages WHERE {OPEN} AND ({to}) = ? ORDER BY seq"
        return self._db.select(Message, sql, peer)

    def any_delivered(self, thread: str) -> bool:
        sql = "SELECT 1 FROM events WHERE thread = ? AND kind = 'delivered' LIMIT 1"
        return bool(self._db.run(sql, thread))

    def any_ended_after(self, seq: int) -> bool:
        sql = f"SELECT 1 FROM events WHERE seq > ? AND kind IN {tuple(sorted(FINAL))} LIMIT 1"
        return bool(self._db.run(sql, seq))

    def add_outgoing(self, row: Outgoing) -> None:
        self.advance_peer(row.peer, written=row.place)
        self._db.insert("outbox", row)

    def outbox(self, peer: str, after: int, limit: int) -> Iterator[Outgoing]:
        sql = "SELECT * FROM outbox WHERE peer = ? AND place > ? ORDER BY place LIMIT ?"
        return self._db.each(Outgoing, sql, peer, after, limit)

    def is_in_outbox(self, message: str, *, after: int) -> bool:
        sql = "SELECT 1 FROM outbox WHERE message = ? AND place > ?"
        return bool(self._db.run(sql, message, after))

    def overdue(self, now: float) -> list[Outgoing]:
        return self._db.select(Outgoing, "SELECT * FROM outbox WHERE deadline < ?", now)

    def withdraw(self, message: str) -> None:
        """Empties the message's frame, which keeps its place."""
        sql = "UPDATE outbox SET message = NULL, deadline = NULL, body = ? WHERE message = ?"
        self._db.run(sql, encode(Skip()), message)

    def confirm(self, peer: str, up_to: int) -> None:
        self.peers.change(peer, confirmed=up_to)
        self._db.run("DELETE FROM outbox WHERE peer = ? AND place <= ?", peer, up_to)

    def explain_outbox(self, peer: str, reason: Reason) -> None:
        """Sets why the messages that the peer hasn't confirmed are waiting."""
        sql = (
            "UPDATE messages SET waiting_on = ?2 WHERE waiting_on IS NOT ?2"
            " AND id IN (SELECT message FROM outbox WHERE peer = ?1) RETURNING thread"
        )
        with self.transaction():
            for thread in self._db.column(sql, peer, reason.model_dump_json()):
                self.touch(thread)

    def explain_thread(self, thread: str, reason: Reason | None) -> None:
        """Sets why the thread's messages that have reached the peer are waiting."""
        sql = (
            f"UPDATE messages SET waiting_on = ? WHERE thread = ? AND {OPEN} AND state != 'held'"
            " AND NOT deferred AND NOT EXISTS (SELECT 1 FROM outbox WHERE message = messages.id)"
        )
        self._db.run(sql, reason and reason.model_dump_json(), thread)
        self.touch(thread)
