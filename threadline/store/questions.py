"""The queries for messages between threads: those that await an answer, and the answers."""

from threadline.core.models import OWN_WORK, OWNER, Message
from threadline.store.journal import Queries
from threadline.store.messages import SELECT_MESSAGES

# As `Message.is_own_work`, but without a wake-up call that never ran.
_OWN_WORK = f"(kind IN {OWN_WORK} OR (sender = thread AND input_id NOT NULL))"


class QuestionStore(Queries):
    """Finds what threads have asked each other, and what a child has made of its task."""

    def asked_by(self, sender: str) -> list[Message]:
        """The messages whose outcome the sender has yet to get."""
        return self._where("sender = ? AND awaited", sender)

    def tasks_of(self, parent: str) -> list[Message]:
        """The tasks that the parent's children have, or are in line for."""
        return self._where("sender = ? AND awaited AND kind = 'task' AND NOT deferred", parent)

    def asked_of(self, thread: str) -> list[Message]:
        return self._where("thread = ? AND awaited", thread)

    def returned_by_waits(self, thread: str) -> list[Message]:
        """The queued answers that were also given to a wait, by tool or by command."""
        which = "state = 'queued' AND (offered NOT NULL OR printed_from NOT NULL)"
        return self._where(f"thread = ? AND {which}", thread)

    def unqueue(self, answer: str) -> None:
        self._db.run("DELETE FROM messages WHERE id = ? AND state = 'queued'", answer)

    def reset_hops(self, thread: str) -> None:
        sql = "UPDATE messages SET hops = 0 WHERE state = 'queued' AND ? IN (thread, sender)"
        self._db.run(sql, thread)

    def last_failed_work(self, child: str) -> Message | None:
        failed = "error NOT NULL AND json_extract(error, '$.code') != 'abandoned'"
        return self._last(child, f"{_OWN_WORK} AND {failed}")

    def last_work(self, child: str, or_in_turn: str | None) -> Message | None:
        return self._last(child, f"({_OWN_WORK} OR turn = ?)", or_in_turn)

    def last_answered_after(self, earlier: Message, sender: str | None) -> Message | None:
        which = "seq > ? AND reply NOT NULL AND sender = ?"
        return self._last(earlier.thread, which, earlier.seq, sender)

    def last_read_from_owner(self, child: str) -> Message | None:
        return self._last(child, "sender = ? AND input_id NOT NULL", OWNER)

    def _where(self, condition: str, *values: object) -> list[Message]:
        return self._db.select(Message, f"{SELECT_MESSAGES} WHERE {condition}", *values)

    def _last(self, thread: str, condition: str, *values: object) -> Message | None:
        found = self._where(
            f"thread = ? AND {condition} ORDER BY seq DESC LIMIT 1", thread, *values
        )
        return next(iter(found), None)
