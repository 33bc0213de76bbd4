"""The queries for messages, and for the remarks between them."""

from collections.abc import Iterable, Iterator
from sqlite3 import Row

from threadline.core.journal import MessageMoved, Said
from threadline.core.models import OWNER, Cost, Message, Remark
from threadline.core.states import State, check_transition
from threadline.store.charges import summed_cost
from threadline.store.journal import Queries

OPEN = "state IN ('held', 'queued', 'sent', 'delivered')"
_IN_QUEUE = "state = 'queued' AND NOT deferred"
_TOKENS = ", ".join(f"CAST({name} AS INTEGER)" for name in Cost.model_fields if name != "usd")
# Read messages through this. Those that share an answer have only the id of the one that stores it.
SELECT_MESSAGES = (
    "SELECT *, ifnull((SELECT reply FROM messages AS holder WHERE holder.id = messages.reply_in),"
    " reply) AS reply FROM messages"
)


class MessageStore(Queries):
    """Stores messages. `move` is the only way in which a message changes state."""

    def get(self, message: str) -> Message | None:
        return next(self._where("id = ?", message), None)

    def get_all(self, messages: Iterable[str]) -> list[Message]:
        """In the order given. A message that has been deleted is left out."""
        return list(filter(None, map(self.get, messages)))

    def by_prefix(self, prefix: str) -> list[Message]:
        return [*self._where("id >= ?1 AND id < ?1 || '~' LIMIT 4", prefix)]

    def by_key(self, sender: str, key: str) -> Message | None:
        return next(self._where("sender = ? AND key = ?", sender, key), None)

    def latest_retry(self, message: str) -> Message | None:
        return next(self._where("retry_of = ? ORDER BY seq DESC LIMIT 1", message), None)

    def answer_to(self, question: Message, parent: str | None) -> Message | None:
        """The first response since an agent's question, from someone who may answer it."""
        which = "thread = ? AND seq > ? AND created_at > ? AND sender IN (?, ?, ?)"
        values = question.thread, question.seq, question.updated_at, OWNER, question.sender, parent
        since = self._where(f"{which} AND state != 'cancelled' ORDER BY seq", *values)
        return next((one for one in since if one.is_response or one.retry_of == question.id), None)

    def latest_try(self, message: Message) -> Message:
        """The message itself or, if it has been retried, the last of its retries."""
        while again := self.latest_retry(message.id):
            message = again
        return message

    def last_question(self, thread: str) -> Message | None:
        return next(
            self._where("thread = ? AND needs_input ORDER BY seq DESC LIMIT 1", thread), None
        )

    def last_checked(self, thread: str) -> Message | None:
        which = "thread = ? AND json_extract(check_result, '$.passed') NOT NULL"
        return next(self._where(f"{which} ORDER BY seq DESC LIMIT 1", thread), None)

    def oldest(self, thread: str, limit: int = -1) -> list[Message]:
        return [*self._where("thread = ? ORDER BY seq LIMIT ?", thread, limit)]

    def newest(
        self, thread: str, limit: int, *, skip: int = 0, delivered: bool = False
    ) -> list[Message]:
        """In the order sent. With `delivered`, only messages that the agent has read."""
        which = "thread = ? AND input_id NOT NULL" if delivered else "thread = ?"
        found = self._where(f"{which} ORDER BY seq DESC LIMIT ? OFFSET ?", thread, limit, skip)
        return [*found][::-1]

    def last_answered(self, thread: str, before: float = float("inf")) -> Message | None:
        which = "thread = ? AND reply NOT NULL AND updated_at < ?"
        return next(self._where(f"{which} ORDER BY seq DESC LIMIT 1", thread, before), None)

    def last_ended(self, thread: str, skipped: list[str]) -> Message | None:
        """The thread's newest message that has ended, in none of the skipped states."""
        which = f"thread = ? AND NOT {OPEN} AND state NOT IN ({', '.join('?' * len(skipped))})"
        return next(self._where(f"{which} ORDER BY seq DESC LIMIT 1", thread, *skipped), None)

    def queue(self, thread: str) -> Iterator[Message]:
        return self._where(f"thread = ? AND {_IN_QUEUE} ORDER BY ahead DESC, seq", thread)

    def has_queue(self, thread: str) -> bool:
        sql = f"SELECT 1 FROM messages WHERE thread = ? AND {_IN_QUEUE} LIMIT 1"
        return bool(self._db.run(sql, thread))

    def threads_in_line(self, agent: str) -> list[str]:
        """The agent's threads that have a queue, in the order that their messages were sent."""
        sql = (
            "SELECT thread FROM messages INDEXED BY messages_queued"
            f" WHERE {_IN_QUEUE} AND (SELECT agent FROM threads WHERE id = thread) = ?"
            " GROUP BY thread ORDER BY created_at, min(seq)"  # SQLite takes the time from that row.
        )
        return self._db.column(sql, agent)

    def deferred(self, thread: str) -> list[Message]:
        return [*self._where("thread = ? AND deferred ORDER BY seq", thread)]

    def deferred_to_review(self) -> list[str]:
        """The deferred messages that are new or due, or one of whose dependencies has ended."""
        waited_for = "SELECT 1 FROM json_each(m.after) WHERE json_extract(value, '$.answer') ISNULL"
        is_open = f"SELECT 1 FROM messages WHERE id = json_extract(value, '$.message') AND {OPEN}"
        sql = (
            "SELECT id FROM messages AS m INDEXED BY messages_deferred WHERE deferred"
            " AND (waiting_on IS NULL OR iif("
            f" EXISTS ({waited_for}), EXISTS ({waited_for} AND NOT EXISTS ({is_open})),"
            " coalesce(due_at, 0) <= ?)) ORDER BY seq"
        )
        return self._db.column(sql, self._db.now())

    def next_due_at(self) -> float | None:
        sql = "SELECT min(due_at) FROM messages INDEXED BY messages_deferred"
        moment: float | None = self._db.value(
            f"{sql} WHERE deferred AND due_at > ?", self._db.now()
        )
        return moment

    def release(self, message: Message) -> None:
        """Puts a deferred message at the end of its queue, and so of its conversation."""
        message.deferred, message.waiting_on, message.updated_at = False, None, self._db.now()
        self._db.run("DELETE FROM messages WHERE id = ?", message.id)
        self._db.insert("messages", message)
        fields = {"archived": False, "updated_at": message.updated_at}
        self._db.update("threads", message.thread, fields)
        self._db.touch(message.thread)

    def steering(self, thread: str) -> Iterator[Message]:
        """The queued messages that are to join the running turn or to stop it."""
        which = f"thread = ? AND {_IN_QUEUE} AND steer NOT NULL"
        return self._where(f"{which} ORDER BY seq", thread)

    def put_steering_ahead(self, thread: str) -> None:
        which = f"thread = ? AND {_IN_QUEUE} AND steer NOT NULL AND NOT ahead"
        self._db.run(f"UPDATE messages SET ahead = true WHERE {which}", thread)

    def open(self, thread: str) -> list[Message]:
        return [*self._where(f"thread = ? AND {OPEN} ORDER BY seq", thread)]

    def first_delivered(self, thread: str) -> Message | None:
        """The first message of the turn that is running."""
        which = f"thread = ? AND {OPEN} AND state = 'delivered'"
        return next(self._where(f"{which} ORDER BY seq LIMIT 1", thread), None)

    def under_way(self, thread: str) -> list[Message]:
        """The open messages that aren't deferred."""
        return [*self._where(f"thread = ? AND {OPEN} AND NOT deferred ORDER BY seq", thread)]

    def history(self, thread: str, start: int) -> Iterator[Message]:
        """The finished messages that an agent has read, newest first."""
        which = "thread = ? AND seq >= ? AND input_id NOT NULL AND state != 'delivered'"
        return self._where(f"{which} ORDER BY seq DESC", thread, start)

    def answered_inputs(self, thread: str, session: str | None) -> Iterator[Row]:
        """For each message that the session answered: its seq, input_id and history_rebuilt."""
        sql = (
            "SELECT seq, input_id, history_rebuilt FROM messages"
            " WHERE thread = ? AND session_id = ? AND state = 'answered'"
        )
        return self._db.rows(sql, thread, session)

    def count(self, thread: str) -> int:
        return self._db.value("SELECT messages FROM totals WHERE thread = ?", thread) or 0

    def count_after(self, message: Message) -> int:
        return self._count("thread = ? AND seq > ?", message.thread, message.seq)

    def queued_count(self, thread: str) -> int:
        """Deferred messages count too."""
        return self._count("thread = ? AND state = 'queued'", thread)

    def open_count(self, thread: str) -> int:
        return self._count(f"thread = ? AND {OPEN}", thread)

    def under_way_count(self, thread: str) -> int:
        return self._count(f"thread = ? AND {OPEN} AND NOT deferred", thread)

    def open_from(self, sender: str) -> int:
        return self._count(f"sender = ? AND {OPEN}", sender)

    def threads_with_open(self) -> list[str]:
        return self._db.column(f"SELECT DISTINCT thread FROM messages WHERE {OPEN}")

    def totals(self, thread: str) -> tuple[int, int, Cost]:
        """How many messages the thread has, how many answers are unread, and what all has cost."""
        sql = f"SELECT messages, unread, iif(priced, usd, NULL), {_TOKENS} FROM totals"
        for count, unread, *spent in self._db.run(f"{sql} WHERE thread = ?", thread):
            return count, unread, summed_cost(spent)
        return 0, 0, Cost()

    def add(self, message: Message) -> None:
        self._db.insert("messages", message)
        fields = {"archived": False, "updated_at": message.created_at}
        self._db.update("threads", message.thread, fields)
        event = MessageMoved(kind=message.state, sender=message.sender)
        self._journal.record(message.thread, event, message.id)

    def copy_history(self, thread: str, copies: list[Message]) -> None:
        """Stores a fork's earlier messages. They aren't news, so the journal has none of them."""
        holders = {message.reply: message.id for message in copies[::-1] if message.reply}
        for message in copies:
            if (holder := holders.get(message.reply or "", message.id)) == message.id:
                self._db.insert("messages", message)
            else:
                self._db.insert("messages", message.model_copy(update={"reply": ""}))
                self.change(message.id, reply_in=holder)
        self._db.touch(thread)

    def sessions(self, thread: str) -> list[str]:
        """Those in which the thread's turns have run. A fork's copies name another thread's."""
        which = "thread = ? AND turn NOT NULL AND session_id NOT NULL"
        return self._db.column(f"SELECT DISTINCT session_id FROM messages WHERE {which}", thread)

    def first_of_turn(self, thread: str, turn: str) -> Message | None:
        return next(self._where("thread = ? AND turn = ? ORDER BY seq LIMIT 1", thread, turn), None)

    def change(self, message: str, **fields: object) -> None:
        self._db.update("messages", message, fields)

    def move(self, message: str, state: State, **fields: object) -> None:
        """Given the message's present state, this only sets the fields."""
        db = self._db
        with db.transaction():
            thread, old = db.run("SELECT thread, state FROM messages WHERE id = ?", message)[0]
            if state != old:
                check_transition(old, state)
                fields["deferred"] = False
                facts = {k: fields[k] for k in ("route", "error", "joined") if fields.get(k)}
                self._journal.record(thread, MessageMoved(kind=state, **facts), message)
            self.change(message, state=state, updated_at=(now := db.now()), **fields)
            db.update("threads", thread, {"updated_at": now})

    def given_again(self, thread: str, start: int, input_id: str | None) -> None:
        """Notes that the input has given the session these answered messages again, as history."""
        which = "thread = ? AND seq >= ? AND state = 'answered'"
        self._db.run(f"UPDATE messages SET input_id = ? WHERE {which}", input_id, thread, start)

    def mark_read(self, messages: list[str]) -> None:
        sql = "UPDATE messages SET unread = false WHERE id = ? AND unread RETURNING thread"
        with self._db.transaction():
            for message in messages:
                for thread in self._db.column(sql, message):
                    self._db.touch(thread)

    def mark_read_until(self, thread: str, moment: float) -> None:
        """Marks answers and remarks alike."""
        with self._db.transaction():
            for table, column in (("messages", "updated_at"), ("remarks", "at")):
                sql = f"UPDATE {table} SET unread = false WHERE thread = ? AND unread"
                if self._db.run(f"{sql} AND {column} <= ? RETURNING 1", thread, moment):
                    self._db.touch(thread)

    def remarks(self, thread: str) -> list[Remark]:
        sql = "SELECT * FROM remarks WHERE thread = ? ORDER BY seq"
        return self._db.select(Remark, sql, thread)

    def add_remark(self, thread: str, text: str, cost: Cost | None) -> None:
        remark = Remark(thread=thread, at=self._db.now(), cost=cost, text=text)
        self._db.insert("remarks", remark)
        self._db.update("threads", thread, {"updated_at": remark.at})
        self._journal.record(thread, Said(kind="remark", text=text, cost=cost))

    def _where(self, condition: str, *values: object) -> Iterator[Message]:
        return self._db.each(Message, f"{SELECT_MESSAGES} WHERE {condition}", *values)

    def _count(self, condition: str, *values: object) -> int:
        return int(self._db.value(f"SELECT count(*) FROM messages WHERE {condition}", *values))
