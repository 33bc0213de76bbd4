"""The queries for peers, and for invitations to become one."""

from threadline.core.models import Access
from threadline.core.peers import Invitation, Peer
from threadline.store.journal import Queries


class PeerStore(Queries):
    """Stores who else may send here, and what the owner shares with them."""

    def get(self, peer: str) -> Peer | None:
        return self._db.first(Peer, "SELECT * FROM peers WHERE id = ?", peer)

    def shared(self, peer: str, agent: str) -> Access | None:
        """The access that the peer has to the agent, if any."""
        found = self._db.cached_peer("id = ?", peer)
        return found.trust.shares.get(agent) if found else None

    def named(self, name: str) -> Peer | None:
        return self._db.first(Peer, "SELECT * FROM peers WHERE name = ?", name.lower())

    def all(self) -> list[Peer]:
        return self._db.select(Peer, "SELECT * FROM peers WHERE name NOT NULL ORDER BY name")

    def save(self, peer: Peer) -> None:
        """An earlier peer of that name, whose link has ended, gives the name up."""
        with self._db.transaction():
            sql = "UPDATE peers SET name = NULL WHERE name = ? AND id != ?"
            self._db.run(sql, peer.name, peer.id)
            self._db.insert("peers", peer, replace=True)

    def change(self, peer: str, **fields: object) -> None:
        self._db.update("peers", peer, fields)

    def invitations(self) -> list[Invitation]:
        return self._db.select(Invitation, "SELECT * FROM invitations ORDER BY name")

    def remove_invitation(self, name: str) -> None:
        self._db.run("DELETE FROM invitations WHERE name = ?", name)
