"""The queries for change summaries."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from threadline.core.changes import (
    MAX_SUMMARISED,
    Checkpoint,
    Diff,
    DiffSegment,
    FileChange,
    Totals,
    by_file,
)
from threadline.core.journal import ChangesSaved
from threadline.core.outlines import Outline, first_files, totals_of
from threadline.store.journal import Queries
from threadline.system.pacing import Paced

_OF_TURN = "thread = ? AND turn IS ?"
_LISTED = "seq IN (SELECT value FROM json_each(?))"


class EncodedSegment(NamedTuple):
    """A segment as it is stored."""

    seq: int | None
    turn: str | None
    diff: str
    patch: bytes
    outline: str

    @classmethod
    def of(cls, one: DiffSegment) -> "EncodedSegment":
        diff, outline = one.diff.model_dump_json(exclude_defaults=True), Outline.of(one.diff)
        return cls(one.seq, one.turn, diff, one.patch, outline.model_dump_json())


async def encoded(segments: list[DiffSegment]) -> list[EncodedSegment]:
    """Does most of the work of saving ahead of the commit, in which nothing else can run."""
    return [EncodedSegment.of(one) async for one in Paced(segments)]


class ChangeStore(Queries):
    """Stores each turn's diffs and, under the turn None, the whole thread's."""

    def has(self, thread: str, turn: str | None) -> bool:
        return bool(self._db.run(f"SELECT 1 FROM changes WHERE {_OF_TURN} LIMIT 1", thread, turn))

    def segments(
        self, thread: str, turn: str | None, *, patches: bool = False
    ) -> Iterator[DiffSegment]:
        """All of them, which can be many. Where a caller can await, it uses `read`."""
        return self._where(_OF_TURN, thread, turn, patches=patches)

    async def read(
        self, thread: str, turn: str | None, *, patches: bool = False
    ) -> list[DiffSegment]:
        return [one async for one in Paced(self.segments(thread, turn, patches=patches))]

    def numbered(self, seqs: list[int]) -> Iterator[DiffSegment]:
        """Those segments, without their patches."""
        return self._where(_LISTED, json.dumps(seqs), patches=False) if seqs else iter(())

    def outlines(self, thread: str, turn: str | None) -> dict[int, Outline]:
        sql = f"SELECT seq, outline FROM changes JOIN change_outlines USING (seq) WHERE {_OF_TURN}"
        rows = self._db.rows(f"{sql} ORDER BY seq", thread, turn)
        return {seq: Outline.model_validate_json(outline) for seq, outline in rows}

    def totals(self, thread: str, turn: str | None) -> Totals:
        return totals_of(self.outlines(thread, turn))

    def summary(
        self, thread: str, turn: str | None, unsaved: Sequence[DiffSegment] = ()
    ) -> tuple[Totals, list[FileChange]]:
        """The totals and the first files, as they would be once `unsaved` were saved."""
        outlines = self.outlines(thread, turn)
        unused = count(max(outlines, default=0) + 1)
        diffs = {one.seq or next(unused): one.diff for one in unsaved}
        outlines |= {seq: Outline.of(diff) for seq, diff in diffs.items()}
        paths, seqs = first_files(outlines, MAX_SUMMARISED)
        stored = self.numbered([seq for seq in seqs if seq not in diffs])
        diffs |= {one.seq: one.diff for one in stored if one.seq}
        files = by_file(file for seq in seqs for file in diffs[seq].files)
        return totals_of(outlines), [file for file in files if file.path in paths]

    def save(self, thread: str, segments: Sequence[DiffSegment | EncodedSegment]) -> None:
        for given in segments:
            one = EncodedSegment.of(given) if isinstance(given, DiffSegment) else given
            values = one.seq, thread, one.turn, one.diff, one.patch
            self._db.run("REPLACE INTO changes VALUES (?, ?, ?, ?, ?)", *values)
            self._db.run(
                "REPLACE INTO change_outlines VALUES (last_insert_rowid(), ?)", one.outline
            )
        totals = self.totals(thread, None)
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

    def _where(self, condition: str, *values: object, patches: bool) -> Iterator[DiffSegment]:
        """Fetches the rows at once, so that they are of one moment, and parses each when asked."""
        columns = "seq, turn, diff, " + ("patch" if patches else "x''")
        rows = self._db.run(
            f"SELECT {columns} FROM changes WHERE {condition} ORDER BY seq", *values
        )
        return (
            DiffSegment(seq=seq, turn=turn, diff=Diff.model_validate_json(diff), patch=patch)
            for seq, turn, diff, patch in rows
        )
