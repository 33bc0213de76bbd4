"""The queries for A2A's clients, tasks, push targets and outside agents."""

from threadline.core.models import Message, Thread
from threadline.core.peers import Peer
from threadline.core.states import FINAL
from threadline.features.a2a.models import A2AAgent, OutboundTask, Push, Task, TaskDismissed
from threadline.features.a2a.wire import SUBMITTED
from threadline.store.messages import OPEN, SELECT_MESSAGES
from threadline.store.store import Store

# A task's state follows from the state of its latest message.
_TASKS = """(
    SELECT tasks.*, coalesce(dismissed_at, updated_at) AS at, 'TASK_STATE_' || CASE
        WHEN dismissed_at OR state = 'cancelled' THEN 'CANCELED'
        WHEN state = 'answered' THEN iif(needs_input, 'INPUT_REQUIRED', 'COMPLETED')
        WHEN state IN ('rejected', 'expired') THEN 'REJECTED'
        WHEN state = 'failed' THEN 'FAILED'
        WHEN state = 'delivered' OR latest != tasks.id THEN 'WORKING'
        ELSE 'SUBMITTED' END AS state
    FROM tasks JOIN messages ON messages.id = latest
)"""

# A push target gets the end of its task even if it is added later, and the task's events since
# its last. An abandoned task mustn't keep the later events of its thread.
NEEDED_EVENTS = f"""
    (kind IN {(*FINAL, "dismissed")} AND message IN (SELECT latest FROM tasks))
    OR EXISTS (
        SELECT 1 FROM pushes INDEXED BY pushes_pending CROSS JOIN tasks ON tasks.id = task
        WHERE after NOT NULL AND after < events.seq AND tasks.thread = events.thread
            AND events.at <= (SELECT updated_at FROM messages WHERE id = latest)
    )
"""


class A2AStore(Store):
    """Adds the A2A feature's queries to the core's."""

    def client_by_key(self, key: str) -> Peer | None:
        return self._db.cached_peer("key = ? AND via = 'a2a' AND state = 'active'", key)

    def served_agents(self) -> list[str]:
        """The agents that some client may reach, oldest first."""
        sql = (
            "SELECT name FROM agents WHERE name IN (SELECT share.key FROM peers,"
            " json_each(trust, '$.shares') AS share WHERE via = 'a2a') ORDER BY rowid"
        )
        return self._db.column(sql)

    def task(self, task: str) -> Task | None:
        return self._db.first(Task, f"SELECT * FROM {_TASKS} WHERE id = ?", task)

    def add_task(self, first: Message, agent: str, context: str) -> Task:
        sql = "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?1, NULL)"
        self._db.run(sql, first.id, first.sender, agent, context, first.thread)
        ids = {"id": first.id, "client": first.sender, "thread": first.thread, "latest": first.id}
        return Task(**ids, agent=agent, context=context, state=SUBMITTED, at=first.updated_at)

    def continue_task(self, task: str, latest: str) -> None:
        self._db.update("tasks", task, {"latest": latest})

    def dismiss_task(self, task: Task) -> None:
        with self.transaction():
            self._db.update("tasks", task.id, {"dismissed_at": self._db.now()})
            self.journal.record(task.thread, TaskDismissed(), task.latest)

    def tasks(
        self, filters: dict[str, str], since: float, before: tuple[float, str], limit: int
    ) -> tuple[list[Task], int]:
        """One page of the matching tasks, newest first, and the number of all matches."""
        where = f"FROM {_TASKS} WHERE {''.join(f'{name} = ? AND ' for name in filters)} at >= ?"
        page = f"SELECT * {where} AND (at, id) < (?, ?) ORDER BY at DESC, id DESC LIMIT ?"
        found = self._db.select(Task, page, *filters.values(), since, *before, limit)
        return found, self._db.value(f"SELECT count(*) {where}", *filters.values(), since)

    def chain(self, last: str) -> list[Message]:
        """A task's messages in order, up to the message `last`."""
        sql = (
            "WITH RECURSIVE back(id) AS (SELECT ? UNION SELECT in_reply_to FROM messages"
            f" JOIN back USING (id)) {SELECT_MESSAGES} WHERE id IN back ORDER BY seq"
        )
        return self._db.select(Message, sql, last)

    def last_event_seq(self, thread: str, message: str) -> int:
        sql = (
            "SELECT seq FROM events WHERE thread = ? AND message = ? AND kind != 'approval'"
            " ORDER BY seq DESC LIMIT 1"
        )
        return int(self._db.value(sql, thread, message))

    def pushes(self, task: str) -> list[Push]:
        return self._db.select(Push, "SELECT * FROM pushes WHERE task = ? ORDER BY rowid", task)

    def pending_pushes(self) -> list[Push]:
        return self._db.select(Push, "SELECT * FROM pushes WHERE after NOT NULL")

    def save_push(self, push: Push) -> None:
        self.remove_push(push.task, push.id)
        self._db.insert("pushes", push)

    def remove_push(self, task: str, push: str) -> None:
        self._db.run("DELETE FROM pushes WHERE task = ? AND id = ?", task, push)

    def save_push_position(self, push: Push) -> None:
        sql = "UPDATE pushes SET after = ? WHERE task = ? AND id = ?"
        self._db.run(sql, push.after, push.task, push.id)

    def outside_agents(self) -> list[A2AAgent]:
        return self._db.select(A2AAgent, "SELECT * FROM outsiders ORDER BY name")

    def outside_agent(self, name_or_url: str) -> A2AAgent | None:
        sql = "SELECT * FROM outsiders WHERE ? IN (name, url)"
        return self._db.first(A2AAgent, sql, name_or_url)

    def add_outside_agent(self, agent: A2AAgent) -> None:
        self._db.insert("outsiders", agent)

    def remove_outside_agent(self, name: str) -> None:
        self._db.run("DELETE FROM outsiders WHERE name = ?", name)

    def outbound_task(self, thread: str) -> OutboundTask:
        sql = "SELECT * FROM outbound_tasks WHERE thread = ?"
        return self._db.first(OutboundTask, sql, thread) or OutboundTask(thread=thread)

    def change_outbound_task(self, thread: str, **fields: object) -> None:
        old = self.outbound_task(thread)
        if (new := old.model_copy(update=fields)) != old:
            self._db.insert("outbound_tasks", new, replace=True)

    def outbound_threads(self) -> list[Thread]:
        """The threads with unfinished messages for outside agents."""
        sql = "SELECT * FROM threads WHERE json_extract(location, '$.via') = 'a2a' AND id IN"
        return self._db.select(Thread, f"{sql} (SELECT thread FROM messages WHERE {OPEN})")

    def credentials(self) -> list[str]:
        """The secrets that we send to outside agents and push targets."""
        sql = (
            "SELECT token FROM outsiders WHERE token NOT NULL"
            " UNION SELECT token FROM pushes UNION SELECT credentials FROM pushes"
        )
        return self._db.column(sql)
