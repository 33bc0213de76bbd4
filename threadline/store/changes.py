"""The queries for change summaries."""

import io

from pydantic import BaseModel

from threadline.core.changes import Diff, FileChange, Totals, summarise
from threadline.store.database import Tables


class DiffSegment(BaseModel):
    seq: int | None = None  # None until it is stored.
    turn: str | None = None  # None for those that make up the whole thread's changes.
    diff: Diff
    patch: bytes = b""

    def by_file(self) -> list[tuple[FileChange, bytes]]:
        source = io.BytesIO(self.patch)
        return [(file, source.read(file.patch_size)) for file in self.diff.files]


class ChangeQueries(Tables):
    def segments(
        self, thread: str, turn: str | None, *, patches: bool = False, last: bool = False
    ) -> list[DiffSegment]:
        columns = "seq, turn, diff" + (", patch" if patches else "")
        order = "seq DESC LIMIT 1" if last else "seq"
        sql = f"SELECT {columns} FROM changes WHERE thread = ? AND turn IS ? ORDER BY {order}"
        return list(self.select(DiffSegment, sql, thread, turn))

    def changes(self, thread: str, turn: str | None) -> tuple[Totals, list[FileChange]]:
        return summarise([segment.diff for segment in self.segments(thread, turn)])

    def save_segments(self, thread: str, segments: list[DiffSegment]) -> None:
        for one in segments:
            values = one.seq, thread, one.turn, one.diff.model_dump_json(), one.patch
            self.run("REPLACE INTO changes VALUES (?, ?, ?, ?, ?)", *values)
        totals, _ = self.changes(thread, None)
        self.update("threads", thread, {"changes": totals})
        self.record(thread, "changes", **totals.model_dump())
