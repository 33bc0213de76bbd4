"""The queries for the owner's inbox."""

from collections.abc import Collection

from threadline.core.inbox import UNFINISHED, Item, ItemKind
from threadline.store.inbox_count import LISTED
from threadline.store.journal import OUTCOMES, Queries


class InboxStore(Queries):
    """Stores what needs the owner. Call `put` just after recording the event that brings it."""

    def listed(self) -> list[Item]:
        """The oldest first."""
        return self._where(LISTED)

    def listed_in(self, thread: str) -> list[Item]:
        return self._where(f"thread = ? AND {LISTED}", thread)

    def left_by(self, parent: str) -> list[Item]:
        """The listed items of the thread's children that the owner hasn't been told of."""
        return self._where(f"parent = ? AND event NOT NULL AND {LISTED}", parent)

    def mark_told(self, item: Item) -> None:
        self._db.run("UPDATE inbox SET event = NULL WHERE id = ?", item.id)

    def has_question(self, thread: str) -> bool:
        return bool(self._where("thread = ? AND kind = 'question'", thread))

    def take_from_parent(self, thread: str) -> None:
        self._db.run("UPDATE inbox SET parent = NULL WHERE thread = ?", thread)

    def by_prefix(self, prefix: str) -> list[Item]:
        return self._where("id >= ?1 AND id < ?1 || '~'", prefix)

    def put(self, item: Item | None) -> None:
        if item:
            item.at, item.event = self._db.now(), self._journal.end()
            with self._db.transaction():
                self._db.insert("inbox", item, replace=True)
                self._db.touch(item.thread)

    def put_only(self, item: Item) -> None:
        """Replaces the thread's other items of that kind."""
        with self._db.transaction():
            self.settle(item.thread, [item.kind])
            self.put(item)

    def put_question(self, item: Item, turn: str | None) -> None:
        """A turn's messages share its question."""
        same_turn = "(SELECT turn FROM messages WHERE id = inbox.message) = ?"
        self._delete(f"thread = ? AND kind = 'question' AND {same_turn}", item.thread, turn)
        self.put(item)

    def settle_denials(self, thread: str, message: str) -> None:
        self._delete("thread = ? AND kind = 'denied' AND message = ?", thread, message)

    def reword(self, item: Item) -> None:
        """Gives the thread's item of that kind the new text, unless it has been dismissed."""
        sql = "UPDATE inbox SET text = ? WHERE thread = ? AND kind = ?"
        self._db.run(sql, item.text, item.thread, item.kind)

    def remove(self, item: str) -> None:
        self._delete("id = ?", item)

    def settle(
        self, thread: str, kinds: Collection[ItemKind], before: float = float("inf")
    ) -> None:
        marks = ", ".join("?" * len(kinds))
        self._delete(f"thread = ? AND at < ? AND kind IN ({marks})", thread, before, *kinds)

    def settle_outcomes(self, thread: str) -> None:
        """For a thread whose work the owner has merged, discarded or put away."""
        self.settle(thread, (*UNFINISHED, "denied", "unmerged"))

    def _delete(self, condition: str, *values: object) -> None:
        with self._db.transaction():
            sql = f"DELETE FROM inbox WHERE {condition} RETURNING thread"
            for thread in self._db.column(sql, *values):
                self._db.touch(thread)
                self._db.touch(OUTCOMES)  # A deferred message may wait on a question.

    def _where(self, condition: str, *values: object) -> list[Item]:
        sql = f"SELECT * FROM inbox WHERE {condition} ORDER BY at, rowid"
        return self._db.select(Item, sql, *values)
