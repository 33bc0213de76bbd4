"""The queries for agents, threads, messages and approvals, by name."""

import sqlite3
import time
from collections.abc import Iterator

from threadline.core.entry import ResumeEntry
from threadline.core.models import OWNER, Agent, Approval, Cost, Message, Remark, Thread
from threadline.core.states import State, check_transition
from threadline.features.a2a.store import A2AQueries
from threadline.features.audit.store import AuditQueries
from threadline.features.memory.store import MemoryQueries
from threadline.features.review.store import ReviewQueries
from threadline.store.changes import ChangeQueries
from threadline.store.family import FamilyQueries
from threadline.store.peers import OPEN, PeerQueries
from threadline.store.requests import RequestQueries
from threadline.store.search import conditions


class Store(
    A2AQueries,
    AuditQueries,
    ChangeQueries,
    FamilyQueries,
    MemoryQueries,
    PeerQueries,
    RequestQueries,
    ReviewQueries,
):
    # Agents and names

    def agent(self, name: str) -> Agent | None:
        return self.first(Agent, "SELECT * FROM agents WHERE name = ?", name)

    def agents(self) -> list[Agent]:
        return list(self.select(Agent, "SELECT * FROM agents ORDER BY name"))

    def add_agent(self, agent: Agent) -> None:
        self.insert("agents", agent)

    def remove_agent(self, name: str) -> None:
        self.run("DELETE FROM agents WHERE name = ?", name)

    def thread_names(self) -> list[str]:
        sql = "SELECT name FROM threads WHERE name IS NOT NULL ORDER BY name"
        return [row[0] for row in self.rows(sql)]

    # Threads

    def thread(self, name_or_id: str) -> Thread | None:
        return self.first(Thread, "SELECT * FROM threads WHERE id = ?1 OR name = ?1", name_or_id)

    def threads_of_agent(self, agent: str) -> list[Thread]:
        return list(self.select(Thread, "SELECT * FROM threads WHERE agent = ?", agent))

    def threads_by_prefix(self, prefix: str) -> list[Thread]:
        sql = "SELECT * FROM threads WHERE id >= ?1 AND id < ?1 || '~' LIMIT 4"
        return list(self.select(Thread, sql, prefix))

    def threads(
        self,
        limit: int,
        *,
        archived: bool,
        folder: str | None = None,
        since: float | None = None,
        search: str | None = None,
        parent: str | None = None,
        owners: bool = False,
        session: str | None = None,
    ) -> list[Thread]:
        """The most recently active first. With `session`, only the threads that it owns."""
        where = ["true" if archived else "NOT archived"]
        values: list[object] = []
        if owners:  # Not those that agents opened.
            where.append("+opener = 'owner'")
        if session:
            where.append(
                "id IN (WITH RECURSIVE down(id) AS (SELECT ? UNION ALL"
                " SELECT threads.id FROM threads JOIN down ON parent = down.id)"
                " SELECT id FROM down UNION SELECT id FROM threads WHERE opener = ?)"
            )
            values += [session, session]
        if folder:
            where.append("folder = ?")
            values.append(folder)
        if parent:
            where.append("parent = ?")
            values.append(parent)
        if since:
            where.append("updated_at >= ?")
            values.append(since)
        for sql, given in conditions(self, (search or "").split()):
            where.append(sql)
            values += given
        sql = f"SELECT * FROM threads WHERE {' AND '.join(where)} ORDER BY updated_at DESC LIMIT ?"
        return list(self.select(Thread, sql, *values, limit))

    def threads_known_to(self, session: str, origin: str) -> Iterator[Thread]:
        """The other current threads that have a name or that it opened, the latest first."""
        sql = (
            "SELECT * FROM threads WHERE NOT archived AND id != ?1"
            " AND (name NOT NULL OR opener = ?1) AND ?2 IN ('owner', origin)"
        )
        return self.select(Thread, f"{sql} ORDER BY updated_at DESC", session, origin)

    def add_thread(self, thread: Thread) -> None:
        self.insert("threads", thread)
        self.run("INSERT INTO resume_entries VALUES (?, false, '{}')", thread.id)

    def change_thread(self, thread: str, **fields: object) -> None:
        self.update("threads", thread, fields)

    def delete_thread(self, thread: str) -> None:
        with self.transaction():
            self.run("DELETE FROM threads WHERE id = ?", thread)
            self.touch(thread)

    def archive_idle(self, before: float) -> None:
        with self.transaction():
            for (thread,) in self.run(
                "UPDATE threads SET archived = true"
                " WHERE NOT archived AND NOT pinned AND name IS NULL AND updated_at < ?"
                " AND id NOT IN (SELECT thread FROM resume_entries WHERE live)"
                " AND id NOT IN (SELECT sender FROM messages WHERE awaited)"
                f" AND id NOT IN (SELECT thread FROM messages WHERE {OPEN}) RETURNING id",
                before,
            ):
                self.record(thread, "archived")

    # Resume entries

    def entry(self, thread: str) -> ResumeEntry:
        rows = self.run("SELECT entry FROM resume_entries WHERE thread = ?", thread)
        return ResumeEntry.model_validate_json(rows[0][0] if rows else "{}")

    def save_entry(self, thread: str, entry: ResumeEntry) -> None:
        self.run(
            "UPDATE resume_entries SET live = ?1, entry = ?2 WHERE thread = ?3 AND entry != ?2",
            *(bool(entry.launch or entry.turn), entry.model_dump_json(), thread),
        )

    def thread_of_session(self, session: str) -> Thread | None:
        sql = "SELECT threads.* FROM threads JOIN resume_entries ON thread = id WHERE session = ?"
        return self.first(Thread, sql, session)

    def unfinished_threads(self) -> list[str]:
        """Those with a process, a turn or a queue, in the order that their queues formed."""
        sql = (
            "SELECT thread FROM ("
            " SELECT thread, NULL AS seq FROM resume_entries WHERE live UNION ALL"
            " SELECT id, NULL FROM threads"
            "  WHERE state = 'completing' OR (state = 'active' AND delegated) UNION ALL"
            " SELECT thread, seq FROM messages INDEXED BY messages_queued WHERE state = 'queued')"
            " GROUP BY thread ORDER BY min(seq)"
        )
        return [row[0] for row in self.rows(sql)]

    # Messages

    def message(self, message: str) -> Message | None:
        return self.first(Message, "SELECT * FROM messages WHERE id = ?", message)

    def messages_by_prefix(self, prefix: str) -> list[Message]:
        sql = "SELECT * FROM messages WHERE id >= ?1 AND id < ?1 || '~' LIMIT 4"
        return list(self.select(Message, sql, prefix))

    def message_by_key(self, sender: str, key: str) -> Message | None:
        sql = "SELECT * FROM messages WHERE sender = ? AND key = ?"
        return self.first(Message, sql, sender, key)

    def is_retried(self, message: str) -> bool:
        return bool(self.run("SELECT 1 FROM messages WHERE retry_of = ? LIMIT 1", message))

    def messages(self, thread: str, *, first: int = -1, last: int = 0) -> list[Message]:
        """All, or the first few, or the last few that the agent has read."""
        if last:
            sql = "SELECT * FROM messages WHERE thread = ? AND carrier NOT NULL ORDER BY seq DESC"
            return list(self.select(Message, f"{sql} LIMIT ?", thread, last))[::-1]
        sql = "SELECT * FROM messages WHERE thread = ? ORDER BY seq LIMIT ?"
        return list(self.select(Message, sql, thread, first))

    def newest_messages(self, thread: str, limit: int) -> list[Message]:
        sql = "SELECT * FROM messages WHERE thread = ? ORDER BY seq DESC LIMIT ?"
        return list(self.select(Message, sql, thread, limit))[::-1]

    def answered_in(self, thread: str, turn: str) -> list[Message]:
        sql = "SELECT * FROM messages WHERE thread = ? AND turn = ? AND state = 'answered'"
        return list(self.select(Message, f"{sql} ORDER BY seq", thread, turn))

    def last_to_end(self, thread: str, turn: str | None) -> str | None:
        sql = "SELECT id FROM messages WHERE thread = ? AND turn = ?"
        order = f"ORDER BY {OPEN} DESC, updated_at DESC, seq DESC LIMIT 1"
        return next((row[0] for row in self.run(f"{sql} {order}", thread, turn)), None)

    def latest_state(self, thread: str, skipped: list[str]) -> str | None:
        """The state of the thread's newest message that isn't in one of the skipped states."""
        marks = ", ".join("?" * len(skipped))
        sql = f"SELECT state FROM messages WHERE thread = ? AND state NOT IN ({marks})"
        rows = self.run(f"{sql} ORDER BY seq DESC LIMIT 1", thread, *skipped)
        return rows[0][0] if rows else None

    def message_count(self, thread: str) -> int:
        return int(self.run("SELECT count(*) FROM messages WHERE thread = ?", thread)[0][0])

    def queue(self, thread: str) -> Iterator[Message]:
        sql = "SELECT * FROM messages WHERE thread = ? AND state = 'queued' ORDER BY seq"
        return self.select(Message, sql, thread)

    def queue_length(self, thread: str) -> int:
        sql = "SELECT count(*) FROM messages WHERE thread = ? AND state = 'queued'"
        return int(self.run(sql, thread)[0][0])

    def history(self, thread: str, start: int = 0) -> Iterator[Message]:
        """The finished messages that an agent has read, newest first."""
        sql = (
            "SELECT * FROM messages WHERE thread = ? AND seq >= ?"
            " AND carrier IS NOT NULL AND state != 'delivered' ORDER BY seq DESC"
        )
        return self.select(Message, sql, thread, start)

    def carriers(self, thread: str, session: str | None) -> Iterator[sqlite3.Row]:
        """Of what that session has answered: its seq, its carrier, and whether history came too."""
        sql = (
            "SELECT seq, carrier, history_rebuilt FROM messages"
            " WHERE thread = ? AND session_id = ? AND state = 'answered'"
        )
        return self.rows(sql, thread, session)

    def recarry(self, thread: str, start: int, handoff: str | None) -> None:
        """The session has been given these messages again, as history."""
        sql = "UPDATE messages SET carrier = ? WHERE thread = ? AND seq >= ? AND state = 'answered'"
        self.run(sql, handoff, thread, start)

    def totals(self, thread: str) -> tuple[int, int, Cost]:
        """How many messages, how many of them unread, and what they cost."""
        sums = ", ".join(f"sum(json_extract(cost, '$.{name}'))" for name in Cost.model_fields)
        sql = (
            f"SELECT total(counts), total(unread), {sums} FROM ("
            " SELECT 1 AS counts, unread, cost FROM messages WHERE thread = ?1 UNION ALL"
            " SELECT 0, unread, cost FROM remarks WHERE thread = ?1)"
        )
        count, unread, *spent = self.run(sql, thread)[0]
        known = {k: v for k, v in zip(Cost.model_fields, spent, strict=True) if v is not None}
        return int(count), int(unread), Cost() + Cost(**known)

    def speaker(self, sender: str) -> tuple[str, str | None]:
        """What kind of sender it is, and its name if it has one."""
        if peer := self.peer(sender):
            return "peer", peer.name
        thread = self.thread(sender)
        if thread and thread.remote:
            return "outside agent", thread.agent
        return "thread", thread.name if thread else None

    def sender_words(self, sender: str) -> str:
        """With the kind in front, no name can pass for the owner."""
        if sender == OWNER:
            return OWNER
        kind, name = self.speaker(sender)
        return f"{kind} {name or sender}"

    def add_message(self, message: Message) -> None:
        self.insert("messages", message)
        self.change_thread(message.thread, archived=False, updated_at=message.created_at)
        self.record(message.thread, message.state, message.id, sender=message.sender)

    def move(self, message: str, state: State, **fields: object) -> None:
        """The only way in which a message changes state. Given its present state, sets fields."""
        with self.transaction():
            thread, old = self.run("SELECT thread, state FROM messages WHERE id = ?", message)[0]
            now = time.time()
            if state != old:
                check_transition(old, state)
                told = {name: fields[name] for name in ("route", "error") if fields.get(name)}
                self.record(thread, state, message, **told)
            self.update("messages", message, {"state": state, "updated_at": now, **fields})
            self.change_thread(thread, updated_at=now)

    def mark_read(self, messages: list[str]) -> None:
        with self.transaction():
            for message in messages:
                sql = "UPDATE messages SET unread = false WHERE id = ? AND unread RETURNING thread"
                for (thread,) in self.run(sql, message):
                    self.touch(thread)

    def mark_read_until(self, thread: str, moment: float) -> None:
        with self.transaction():
            for table, column in (("messages", "updated_at"), ("remarks", "at")):
                sql = f"UPDATE {table} SET unread = false WHERE thread = ? AND unread"
                if self.run(f"{sql} AND {column} <= ? RETURNING 1", thread, moment):
                    self.touch(thread)

    # Remarks

    def remarks(self, thread: str) -> list[Remark]:
        sql = "SELECT * FROM remarks WHERE thread = ? ORDER BY seq"
        return list(self.select(Remark, sql, thread))

    def add_remark(self, thread: str, text: str, cost: Cost | None) -> None:
        remark = Remark(thread=thread, at=time.time(), cost=cost, text=text)
        self.insert("remarks", remark)
        self.change_thread(thread, updated_at=remark.at)
        self.record(thread, "remark", text=text, cost=cost)

    def mark_remarks_read(self, thread: str) -> None:
        self.run("UPDATE remarks SET unread = false WHERE thread = ? AND unread", thread)

    # Approvals

    def approvals_by_prefix(self, prefix: str) -> list[Approval]:
        sql = "SELECT * FROM approvals WHERE id >= ?1 AND id < ?1 || '~' LIMIT 4"
        return list(self.select(Approval, sql, prefix))

    def pending_approvals(self) -> list[Approval]:
        sql = "SELECT * FROM approvals WHERE state = 'pending' ORDER BY created_at"
        return list(self.select(Approval, sql))

    def holds(self, thread: str) -> list[Approval]:
        sql = "SELECT * FROM approvals WHERE thread = ? AND state = 'pending' AND kind = 'message'"
        return list(self.select(Approval, sql, thread))

    def open_approvals(self, thread: str) -> list[Approval]:
        sql = "SELECT * FROM approvals WHERE thread = ? AND open = 1 ORDER BY created_at"
        return list(self.select(Approval, sql, thread))

    def save_approval(self, approval: Approval) -> None:
        with self.transaction():
            old = self.run("DELETE FROM approvals WHERE id = ? RETURNING state", approval.id)
            self.insert("approvals", approval)
            if not old or old[0][0] != approval.state:
                told = approval.model_dump(include={"id", "state", "tool", "detail", "note"})
                self.record(approval.thread, "approval", approval.message, **told)

    def rules(self, thread: str) -> list[str]:
        """Its own, and those of its ancestors. None holds once its access has been lowered."""
        sql = "SELECT 1 FROM threads WHERE id = ? AND json_extract(profile, '$.access') = 'full'"
        if not self.run(sql, thread):
            return []
        sql = "SELECT rule FROM rules WHERE thread = ?"
        line = [thread, *self.ancestors(thread)]
        return sorted({row[0] for one in line for row in self.rows(sql, one)})

    def add_rules(self, thread: str, rules: list[str]) -> None:
        for rule in rules:
            self.run("REPLACE INTO rules VALUES (?, ?)", thread, rule)

    def remove_rules(self, thread: str) -> None:
        self.run("DELETE FROM rules WHERE thread = ?", thread)
