"""The queries for captures, and for the copy of each memory branch."""

import json

from threadline.features.memory.models import Capture, Fact, Facts, Known, Site
from threadline.store.database import Tables


class MemoryQueries(Tables):
    def facts(self, store: str, branch: str) -> Facts | None:
        sql = "SELECT facts FROM memory_copies WHERE store = ? AND branch = ?"
        for (stored,) in self.run(sql, store, branch):
            return {path: Known(*known) for path, known in json.loads(stored).items()}
        return None

    def fact_count(self, site: Site) -> int | None:
        sql = "SELECT count FROM memory_copies WHERE store = ? AND branch = ?"
        return next((row[0] for row in self.run(sql, site.store, site.branch)), None)

    def save_facts(self, site: Site, facts: Facts) -> None:
        values = site.store, site.branch, len(facts), json.dumps(facts)
        self.run("REPLACE INTO memory_copies VALUES (?, ?, ?, ?)", *values)

    def drop_facts(self, store: str) -> None:
        self.run("DELETE FROM memory_copies WHERE store = ?", store)

    def site(self, thread: str, turn: str | None = None) -> Site | None:
        """That of the thread's latest turn, if it is this one."""
        sql = "SELECT site FROM memory_sites WHERE thread = ? AND turn = coalesce(?, turn)"
        return next((Site.model_validate_json(row[0]) for row in self.run(sql, thread, turn)), None)

    def save_site(self, thread: str, turn: str, site: Site) -> None:
        self.run("REPLACE INTO memory_sites VALUES (?, ?, ?)", thread, turn, site.model_dump_json())

    def capture(self, capture: str) -> Capture | None:
        return self.first(Capture, "SELECT * FROM captures WHERE id = ?", capture)

    def stores_with_captures_due(self) -> list[str]:
        sql = "SELECT DISTINCT store FROM captures WHERE ended_at IS NULL"
        return [row[0] for row in self.rows(sql)]

    def next_capture(self, store: str) -> Capture | None:
        sql = "SELECT * FROM captures WHERE store = ? AND ended_at IS NULL ORDER BY seq"
        return self.first(Capture, sql, store)

    def running_captures(self) -> list[Capture]:
        sql = "SELECT * FROM captures WHERE ended_at IS NULL AND state = 'running'"
        return list(self.select(Capture, sql))

    def latest_captures(self, store: str, limit: int) -> list[Capture]:
        sql = "SELECT * FROM captures WHERE store = ? ORDER BY seq DESC LIMIT ?"
        return list(self.select(Capture, sql, store, limit))

    def late_writes(self, store: str, branch: str, moment: float) -> list[Fact]:
        """What was captured after that moment, of the branch's turns from before it."""
        sql = (
            "SELECT * FROM captures WHERE store = ?1 AND json_extract(site, '$.branch') = ?2"
            " AND asked_at < ?3 AND coalesce(ended_at, ?3) >= ?3 ORDER BY seq"
        )
        return [f for one in self.select(Capture, sql, store, branch, moment) for f in one.writes]
