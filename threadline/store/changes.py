"""The queries for change summaries."""

from threadline.core.changes import Checkpoint, DiffSegment, FileChange, Totals, summarise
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

    def last_turn(self, thread: str) -> tuple[str, int] | None:
        """The latest turn or undo that has changes, and their `seq`."""
        which = "thread = ? AND turn NOT NULL AND turn NOT LIKE 'd-%'"
        sql = f"SELECT turn, seq FROM changes WHERE {which} ORDER BY seq DESC LIMIT 1"
        return next(((row[0], row[1]) for row in self._db.rows(sql, thread)), None)

    def move(self, thread: str, old: str | None, new: str | None) -> None:
        """Sets the whole thread's changes aside under a discard's id, or brings them back."""
        sql = "UPDATE changes SET turn = ? WHERE thread = ? AND turn IS ?"
        self._db.run(sql, new, thread, old)
        self.save(thread, [])

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._db.insert("checkpoints", checkpoint)

    def expire_checkpoints(self, before: float) -> None:
        self._db.run("DELETE FROM checkpoints WHERE json_extract(snapshot, '$.at') < ?", before)

    def checkpoint_after(self, thread: str, turn: str, ended_at: float) -> Checkpoint | None:
        """The files at the turn's end or, if that wasn't recorded, at the next run's start."""
        select = "SELECT * FROM checkpoints WHERE thread = ? AND"
        at_end = self._db.first(Checkpoint, f"{select} turn = ? ORDER BY seq DESC", thread, turn)
        later = f"{select} turn IS NULL AND json_extract(snapshot, '$.at') >= ? ORDER BY seq"
        return at_end or self._db.first(Checkpoint, later, thread, ended_at)
