"""The queries for change summaries."""

from threadline.core.changes import DiffSegment, FileChange, Totals, summarise
from threadline.core.journal import ChangesSaved
from threadline.store.journal import Queries


class ChangeStore(Queries):
    """Stores each turn's diffs and, under the turn None, the whole thread's."""

    def segments(
        self, thread: str, turn: str | None, *, patches: bool = False, last: bool = False
    ) -> list[DiffSegment]:
        columns = "seq, turn, diff" + (", patch" if patches else "")
        order = "seq DESC LIMIT 1" if last else "seq"
        sql = f"SELECT {columns} FROM changes WHERE thread = ? AND turn IS ? ORDER BY {order}"
        return self._db.select(DiffSegment, sql, thread, turn)

    def summary(self, thread: str, turn: str | None) -> tuple[Totals, list[FileChange]]:
        return summarise([segment.diff for segment in self.segments(thread, turn)])

    def save(self, thread: str, segments: list[DiffSegment]) -> None:
        for one in segments:
            values = one.seq, thread, one.turn, one.diff.model_dump_json(), one.patch
            self._db.run("REPLACE INTO changes VALUES (?, ?, ?, ?, ?)", *values)
        totals, _ = self.summary(thread, None)
        self._db.update("threads", thread, {"changes": totals})
        self._journal.record(thread, ChangesSaved(**dict(totals)))
