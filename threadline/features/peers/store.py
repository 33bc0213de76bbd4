"""The queries for peers, their invitations, and the mail that they have yet to confirm."""

from collections.abc import Iterator

from pydantic import BaseModel

from threadline.core.models import Message, Reason, Thread
from threadline.core.peers import Invitation, Peer
from threadline.core.states import FINAL
from threadline.store.database import Tables

OPEN = "state IN ('held', 'queued', 'sent', 'delivered')"


class Outgoing(BaseModel):
    peer: str
    place: int
    message: str | None
    deadline: float | None
    body: bytes


class PeerQueries(Tables):
    def setting(self, name: str) -> str | None:
        return next(
            (row[0] for row in self.rows("SELECT value FROM settings WHERE name = ?", name)), None
        )

    def save_setting(self, name: str, value: str | None) -> None:
        self.run("REPLACE INTO settings VALUES (?, ?)", name, value)

    def peers(self) -> list[Peer]:
        return list(self.select(Peer, "SELECT * FROM peers WHERE name NOT NULL ORDER BY name"))

    def linked_peers(self) -> list[Peer]:
        """Not the A2A clients."""
        return [peer for peer in self.peers() if peer.via == "relay"]

    def peer(self, peer_id: str) -> Peer | None:
        return self.first(Peer, "SELECT * FROM peers WHERE id = ?", peer_id)

    def peer_named(self, name: str) -> Peer | None:
        return self.first(Peer, "SELECT * FROM peers WHERE name = ?", name.lower())

    def save_peer(self, peer: Peer) -> None:
        """A peer that has ended gives its name up."""
        with self.transaction():
            self.run("UPDATE peers SET name = NULL WHERE name = ? AND id != ?", peer.name, peer.id)
            self.run("DELETE FROM peers WHERE id = ?", peer.id)
            self.insert("peers", peer)

    def move_peer(self, peer_id: str, **places: int) -> None:
        """Moves the journal on too, so that a database from before this is known to be older."""
        with self.transaction():
            self.update("peers", peer_id, places)
            self.skip_journal_to(self.journal_count() + 1)
            self.touch(peer_id)

    def invitations(self) -> list[Invitation]:
        return list(self.select(Invitation, "SELECT * FROM invitations ORDER BY name"))

    def remove_invitation(self, name: str) -> None:
        self.run("DELETE FROM invitations WHERE name = ?", name)

    def threads_from(self, origin: str) -> list[Thread]:
        return list(self.select(Thread, "SELECT * FROM threads WHERE origin = ?", origin))

    def thread_by_handle(self, opener: str, handle: str) -> Thread | None:
        sql = "SELECT * FROM threads WHERE opener = ? AND handle = ?"
        return self.first(Thread, sql, opener, handle)

    def open_messages(self, thread: str) -> list[Message]:
        sql = f"SELECT * FROM messages WHERE thread = ? AND {OPEN} ORDER BY seq"
        return list(self.select(Message, sql, thread))

    def threads_with_open_messages(self) -> list[str]:
        return [row[0] for row in self.rows(f"SELECT DISTINCT thread FROM messages WHERE {OPEN}")]

    def open_count(self, thread: str) -> int:
        return int(
            self.run(f"SELECT count(*) FROM messages WHERE thread = ? AND {OPEN}", thread)[0][0]
        )

    def open_from(self, sender: str) -> int:
        return int(
            self.run(f"SELECT count(*) FROM messages WHERE sender = ? AND {OPEN}", sender)[0][0]
        )

    def open_to(self, peer: str) -> list[Message]:
        sql = (
            f"SELECT * FROM messages WHERE {OPEN} AND (SELECT json_extract(remote, '$.peer')"
            " FROM threads WHERE id = thread) = ? ORDER BY seq"
        )
        return list(self.select(Message, sql, peer))

    def ended_since(self, after: int) -> bool:
        """Whether any message has, after that place in the journal."""
        sql = f"SELECT 1 FROM events WHERE seq > ? AND kind IN {tuple(sorted(FINAL))} LIMIT 1"
        return bool(self.run(sql, after))

    def outbox(self, peer: str, after: int) -> Iterator[Outgoing]:
        sql = "SELECT * FROM outbox WHERE peer = ? AND place > ? ORDER BY place"
        return self.select(Outgoing, sql, peer, after)

    def outgoing(self, message: str) -> Outgoing | None:
        return self.first(Outgoing, "SELECT * FROM outbox WHERE message = ?", message)

    def overdue(self, now: float) -> list[Outgoing]:
        return list(self.select(Outgoing, "SELECT * FROM outbox WHERE deadline < ?", now))

    def blank_outgoing(self, message: str, body: bytes) -> None:
        sql = "UPDATE outbox SET message = NULL, deadline = NULL, body = ? WHERE message = ?"
        self.run(sql, body, message)

    def clear_outbox(self, peer: str, up_to: int) -> None:
        self.run("DELETE FROM outbox WHERE peer = ? AND place <= ?", peer, up_to)

    def explain_outbox(self, peer: str, reason: Reason) -> None:
        """Says why each message that the peer hasn't confirmed is waiting."""
        with self.transaction():
            for (thread,) in self.run(
                "UPDATE messages SET waiting_on = ?2 WHERE waiting_on IS NOT ?2"
                " AND id IN (SELECT message FROM outbox WHERE peer = ?1) RETURNING thread",
                *(peer, reason.model_dump_json()),
            ):
                self.touch(thread)

    def explain_thread(self, thread: str, reason: Reason | None) -> None:
        """The same for those that it has."""
        self.run(
            f"UPDATE messages SET waiting_on = ? WHERE thread = ? AND {OPEN} AND state != 'held'"
            " AND NOT EXISTS (SELECT 1 FROM outbox WHERE message = messages.id)",
            *(reason and reason.model_dump_json(), thread),
        )
        self.touch(thread)
