"""The queries for threads."""

from collections.abc import Iterator

from threadline.core.journal import Archived
from threadline.core.models import Thread
from threadline.store.journal import Queries
from threadline.store.messages import OPEN
from threadline.store.search import conditions, matching_messages

_UNSEARCHED = ("text", "tool", "typed_tool", "tool_result", "progress", "artifact")


class ThreadStore(Queries):
    """Stores threads, and finds them by name, by relation or by search."""

    def get(self, name_or_id: str) -> Thread | None:
        sql = "SELECT * FROM threads WHERE id = ?1 OR name = ?1"
        return self._db.first(Thread, sql, name_or_id)

    def by_prefix(self, prefix: str) -> list[Thread]:
        return self._where("id >= ?1 AND id < ?1 || '~' LIMIT 4", prefix)

    def by_handle(self, opener: str, handle: str) -> Thread | None:
        return next(iter(self._where("opener = ? AND handle = ?", opener, handle)), None)

    def of_agent(self, agent: str) -> list[Thread]:
        return self._where("agent = ?", agent)

    def of_origin(self, origin: str) -> list[Thread]:
        return self._where("origin = ?", origin)

    def children(self, thread: str) -> list[Thread]:
        return self._where("parent = ? ORDER BY created_at", thread)

    def ancestors(self, thread: str) -> list[str]:
        """The nearest first."""
        return self._db.column(
            "WITH RECURSIVE up(id) AS (SELECT parent FROM threads WHERE id = ?"
            " UNION ALL SELECT parent FROM threads JOIN up USING (id))"
            " SELECT id FROM up WHERE id IS NOT NULL",
            thread,
        )

    def names(self) -> list[str]:
        return self._db.column("SELECT name FROM threads WHERE name IS NOT NULL ORDER BY name")

    def recent_folders(self, most: int) -> list[str]:
        """The folders on which the owner has started threads, the most recently active first."""
        latest = "SELECT folder, updated_at FROM threads INDEXED BY threads_by_time"
        latest += " WHERE opener = 'owner' AND folder NOT NULL ORDER BY updated_at DESC LIMIT 500"
        sql = f"SELECT folder FROM ({latest}) GROUP BY folder ORDER BY max(updated_at) DESC LIMIT ?"
        return self._db.column(sql, most)

    def within(self, path: str) -> list[Thread]:
        """Those that were started on that folder, or on a folder in it."""
        return self._where("folder = ?1 OR (folder > ?1 || '/' AND folder < ?1 || '0')", path)

    def latest(
        self,
        limit: int,
        *,
        archived: bool,
        folder: str | None = None,
        since: float | None = None,
        search: str | None = None,
        parent: str | None = None,
        owners: bool = False,
        unread: bool = False,
        session: str | None = None,
    ) -> list[Thread]:
        """The most recently active first. With `session`, only those that the session owns."""
        where = ["true" if archived else "NOT archived"]
        values: list[object] = []
        if owners:  # Not those that agents opened.
            where.append("+opener = 'owner'")
        if unread:
            where.append(
                "id IN (SELECT thread FROM messages WHERE unread AND state = 'answered'"
                " UNION SELECT thread FROM remarks WHERE unread)"
            )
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
        for sql, given in conditions(self._db, (search or "").split()):
            where.append(sql)
            values += given
        return self._where(
            f"{' AND '.join(where)} ORDER BY updated_at DESC LIMIT ?", *values, limit
        )

    def search_hits(self, search: str, threads: list[Thread]) -> dict[str, str]:
        """The id of a message that matches the search, for each of the threads that has one."""
        return matching_messages(self._db, search.split(), {thread.id for thread in threads})

    def search_stamp(self) -> tuple[object, ...]:
        """Changes whenever a search could find more. A running turn's steps don't change it."""
        latest = f"SELECT seq FROM events WHERE kind NOT IN {_UNSEARCHED} ORDER BY seq DESC LIMIT 1"
        rows = "(SELECT max(rowid) FROM threads), (SELECT max(seq) FROM messages)"
        return tuple(self._db.run(f"SELECT ({latest}), {rows}")[0])

    def known_to(self, session: str, origin: str) -> Iterator[Thread]:
        """The other current threads that have a name or that the session opened, latest first."""
        sql = (
            "SELECT * FROM threads WHERE NOT archived AND id != ?1"
            " AND (name NOT NULL OR opener = ?1) AND ?2 IN ('owner', origin)"
        )
        return self._db.each(Thread, f"{sql} ORDER BY updated_at DESC", session, origin)

    def add(self, thread: Thread) -> None:
        self._db.insert("threads", thread)
        self._db.run("INSERT INTO resume_entries VALUES (?, false, '{}', '{}')", thread.id)

    def change(self, thread: str, **fields: object) -> None:
        self._db.update("threads", thread, fields)

    def make_root(self, thread: str) -> None:
        """Gives the thread, and all that stems from it, a budget of their own."""
        self._db.run(
            "WITH RECURSIVE down(id) AS (SELECT ?1 UNION SELECT threads.id FROM threads, down"
            " WHERE parent = down.id OR opener = down.id) UPDATE threads SET root = ?1"
            " WHERE id IN down",
            thread,
        )

    def archive_idle(self, before: float) -> None:
        with self._db.transaction():
            for thread in self._db.column(
                "UPDATE threads SET archived = true"
                " WHERE NOT archived AND NOT pinned AND name IS NULL AND updated_at < ?"
                " AND id NOT IN (SELECT thread FROM resume_entries WHERE live)"
                " AND id NOT IN (SELECT sender FROM messages WHERE awaited)"
                f" AND id NOT IN (SELECT thread FROM messages WHERE {OPEN}) RETURNING id",
                before,
            ):
                self._journal.record(thread, Archived())

    def delete(self, thread: str) -> None:
        with self._db.transaction():
            self._db.run("DELETE FROM threads WHERE id = ?", thread)
            self._db.touch(thread)

    def _where(self, condition: str, *values: object) -> list[Thread]:
        return self._db.select(Thread, f"SELECT * FROM threads WHERE {condition}", *values)
