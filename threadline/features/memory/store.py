"""The queries for captures, and for the cached copy of each memory branch."""

import json

from threadline.core.models import Message
from threadline.features.memory.models import Capture, Fact, Facts, KnownFact, Site
from threadline.store.messages import SELECT_MESSAGES
from threadline.store.store import Store


class MemoryStore(Store):
    """Stores captures, cached facts and each turn's site. An argument `store` is a Memoir store."""

    def facts(self, store: str, branch: str) -> Facts | None:
        sql = "SELECT facts FROM memory_copies WHERE store = ? AND branch = ?"
        if (stored := self._db.value(sql, store, branch)) is None:
            return None
        return {path: KnownFact(*known) for path, known in json.loads(stored).items()}

    def fact_count(self, site: Site) -> int | None:
        sql = "SELECT count FROM memory_copies WHERE store = ? AND branch = ?"
        return next(iter(self._db.column(sql, site.store, site.branch)), None)

    def save_facts(self, site: Site, facts: Facts) -> None:
        values = site.store, site.branch, len(facts), json.dumps(facts)
        self._db.run("REPLACE INTO memory_copies VALUES (?, ?, ?, ?)", *values)

    def drop_facts(self, store: str) -> None:
        self._db.run("DELETE FROM memory_copies WHERE store = ?", store)

    def note_change(self, site: Site, path: str, content: str | None) -> None:
        """Keeps what is remembered or forgotten on a worktree's branch, for its merge."""
        if site.is_in_a_worktree:
            sql = "REPLACE INTO memory_changes VALUES (?, ?, ?, ?)"
            self._db.run(sql, site.store, site.branch, path, content)

    def changes_on(self, store: str, branch: str) -> dict[str, str | None]:
        sql = "SELECT path, content FROM memory_changes WHERE store = ? AND branch = ?"
        return {row[0]: row[1] for row in self._db.rows(sql, store, branch)}

    def drop_changes(self, store: str, branch: str) -> None:
        self._db.run("DELETE FROM memory_changes WHERE store = ? AND branch = ?", store, branch)

    def site(self, thread: str, turn: str | None = None) -> Site | None:
        """The site of the thread's latest turn. With `turn`, only if that turn is the latest."""
        sql = "SELECT site FROM memory_sites WHERE thread = ? AND turn = coalesce(?, turn)"
        stored = self._db.value(sql, thread, turn)
        return Site.model_validate_json(stored) if stored else None

    def save_site(self, thread: str, turn: str, site: Site) -> None:
        sql = "REPLACE INTO memory_sites VALUES (?, ?, ?)"
        self._db.run(sql, thread, turn, site.model_dump_json())

    def answered_in(self, thread: str, turn: str) -> list[Message]:
        sql = f"{SELECT_MESSAGES} WHERE thread = ? AND turn = ? AND state = 'answered'"
        return self._db.select(Message, f"{sql} ORDER BY seq", thread, turn)

    def add_capture(self, capture: Capture) -> None:
        if self.capture(capture.id) is None:
            self._db.insert("captures", capture)

    def change_capture(self, capture: str, **fields: object) -> None:
        self._db.update("captures", capture, fields)

    def end_capture(self, capture: Capture) -> None:
        """Stores the outcome, and drops the text. The writes were stored as they happened."""
        outcome = {"state": capture.state, "error": capture.error, "cost": capture.cost}
        self.change_capture(capture.id, **outcome, ended_at=self._db.now(), text="")

    def capture(self, capture: str) -> Capture | None:
        return next(iter(self._captures("id = ?", capture)), None)

    def stores_with_captures_due(self) -> list[str]:
        return self._db.column("SELECT DISTINCT store FROM captures WHERE ended_at IS NULL")

    def next_capture(self, store: str) -> Capture | None:
        found = self._captures("store = ? AND ended_at IS NULL ORDER BY seq LIMIT 1", store)
        return next(iter(found), None)

    def running_captures(self) -> list[Capture]:
        return self._captures("ended_at IS NULL AND state = 'running'")

    def latest_captures(self, store: str, limit: int) -> list[Capture]:
        return self._captures("store = ? ORDER BY seq DESC LIMIT ?", store, limit)

    def late_writes(self, store: str, branch: str, moment: float) -> list[Fact]:
        """The facts that were captured after that moment, from the branch's turns before it."""
        which = (
            "store = ?1 AND json_extract(site, '$.branch') = ?2"
            " AND asked_at < ?3 AND coalesce(ended_at, ?3) >= ?3 ORDER BY seq"
        )
        return [fact for one in self._captures(which, store, branch, moment) for fact in one.writes]

    def _captures(self, condition: str, *values: object) -> list[Capture]:
        return self._db.select(Capture, f"SELECT * FROM captures WHERE {condition}", *values)
