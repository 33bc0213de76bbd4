"""The queries for A2A: clients, tasks, push targets and outside agents."""

from pydantic import BaseModel

from threadline.core.models import Message
from threadline.core.peers import A2AAgent, Peer
from threadline.store.database import Tables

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


class NewTask(BaseModel):
    id: str
    client: str
    agent: str
    context: str
    thread: str
    latest: str
    dismissed_at: float | None = None


class Task(NewTask):
    state: str
    at: float


class Push(BaseModel):
    task: str
    id: str
    url: str
    token: str
    scheme: str
    credentials: str
    legacy: bool
    after: int | None


class A2AQueries(Tables):
    def client_with(self, key: str) -> Peer | None:
        sql = "SELECT * FROM peers WHERE key = ? AND via = 'a2a' AND state = 'active'"
        return self.first(Peer, sql, key)

    def served_agents(self) -> list[str]:
        """Those that some client may reach, the oldest first."""
        sql = (
            "SELECT name FROM agents WHERE name IN (SELECT share.key FROM peers,"
            " json_each(trust, '$.shares') AS share WHERE via = 'a2a') ORDER BY rowid"
        )
        return [row[0] for row in self.rows(sql)]

    def task(self, task: str) -> Task | None:
        return self.first(Task, f"SELECT * FROM {_TASKS} WHERE id = ?", task)

    def tasks(
        self, alike: dict[str, str], since: float, before: tuple[float, str], limit: int
    ) -> tuple[list[Task], int]:
        """A page of those with the given fields, the latest first; and how many there are."""
        where = f"FROM {_TASKS} WHERE {''.join(f'{name} = ? AND ' for name in alike)} at >= ?"
        page = f"SELECT * {where} AND (at, id) < (?, ?) ORDER BY at DESC, id DESC LIMIT ?"
        found = list(self.select(Task, page, *alike.values(), since, *before, limit))
        return found, self.run(f"SELECT count(*) {where}", *alike.values(), since)[0][0]

    def chain(self, last: str) -> list[Message]:
        """A task's messages, up to that one."""
        sql = (
            "WITH RECURSIVE back(id) AS (SELECT ? UNION SELECT in_reply_to FROM messages"
            " JOIN back USING (id)) SELECT * FROM messages WHERE id IN back ORDER BY seq"
        )
        return list(self.select(Message, sql, last))

    def last_event(self, thread: str, message: str) -> int:
        sql = (
            "SELECT seq FROM events WHERE thread = ? AND message = ? AND kind != 'approval'"
            " ORDER BY seq DESC LIMIT 1"
        )
        return int(self.run(sql, thread, message)[0][0])

    def pushes(self, task: str) -> list[Push]:
        return list(self.select(Push, "SELECT * FROM pushes WHERE task = ? ORDER BY rowid", task))

    def pending_pushes(self) -> list[Push]:
        return list(self.select(Push, "SELECT * FROM pushes WHERE after NOT NULL"))

    def remove_push(self, task: str, push: str) -> None:
        self.run("DELETE FROM pushes WHERE task = ? AND id = ?", task, push)

    def move_push(self, push: Push) -> None:
        sql = "UPDATE pushes SET after = ? WHERE task = ? AND id = ?"
        self.run(sql, push.after, push.task, push.id)

    def outsiders(self) -> list[A2AAgent]:
        return list(self.select(A2AAgent, "SELECT * FROM outsiders ORDER BY name"))

    def outsider(self, name_or_url: str) -> A2AAgent | None:
        return self.first(A2AAgent, "SELECT * FROM outsiders WHERE ? IN (name, url)", name_or_url)

    def remove_outsider(self, name: str) -> None:
        self.run("DELETE FROM outsiders WHERE name = ?", name)

    def open_errands(self) -> list[str]:
        """The threads with unfinished messages for A2A agents."""
        sql = (
            "SELECT id FROM threads WHERE json_extract(remote, '$.via') = 'a2a' AND id IN"
            " (SELECT thread FROM messages WHERE state IN ('held', 'queued', 'sent', 'delivered'))"
        )
        return [row[0] for row in self.rows(sql)]

    def credentials(self) -> list[str]:
        """Those that we show to others."""
        sql = (
            "SELECT token FROM outsiders WHERE token NOT NULL"
            " UNION SELECT token FROM pushes UNION SELECT credentials FROM pushes"
        )
        return [row[0] for row in self.rows(sql)]
