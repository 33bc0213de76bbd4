"""The queries for change summaries."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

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

T = TypeVar("T")

STAGED_AT_ONCE = 8  # Segments, in one commit.

_SAVED = "seq NOT IN (SELECT seq FROM staged_changes)"
_OF_TURN = f"thread = ? AND turn IS ? AND {_SAVED}"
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


class StagedSegment(NamedTuple):
    """A segment whose rows are written, and hidden until it is saved."""

    seq: int


PreparedSegment = EncodedSegment | StagedSegment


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
        """The same as `segments`, while other tasks go on."""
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

    async def prepare(self, thread: str, segments: list[DiffSegment]) -> list[PreparedSegment]:
        """Does most of the work of `save` ahead of its commit, in which nothing else can run."""
        sql = "SELECT seq FROM staged_changes CROSS JOIN changes USING (seq) WHERE thread = ?"
        async for left_by_a_crash in Paced(_batches(self._db.column(sql, thread))):
            self._db.run(f"DELETE FROM changes WHERE {_LISTED}", json.dumps(left_by_a_crash))
        encoded = [EncodedSegment.of(one) async for one in Paced(segments)]
        if len(new := [one for one in encoded if one.seq is None]) <= STAGED_AT_ONCE:
            return [*encoded]
        prepared: list[PreparedSegment] = [one for one in encoded if one.seq is not None]
        async for batch in Paced(_batches(new)):
            with self._db.transaction():
                for one in batch:
                    prepared.append(StagedSegment(seq := self._write(thread, one)))
                    self._db.run("INSERT INTO staged_changes VALUES (?)", seq)
        return prepared

    def save(self, thread: str, segments: Sequence[DiffSegment | PreparedSegment]) -> None:
        for one in segments:
            if isinstance(one, StagedSegment):
                self._db.run("DELETE FROM staged_changes WHERE seq = ?", one.seq)
            else:
                self._write(thread, EncodedSegment.of(one) if isinstance(one, DiffSegment) else one)
        totals = self.totals(thread, None)
        self._db.update("threads", thread, {"changes": totals})
        self._journal.record(thread, ChangesSaved(**dict(totals)))

    def last_turn(self, thread: str) -> tuple[str, int] | None:
        """The latest turn or undo that has changes, and their `seq`."""
        which = f"thread = ? AND turn NOT NULL AND turn NOT LIKE 'd-%' AND {_SAVED}"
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

    def _write(self, thread: str, one: EncodedSegment) -> int:
        sql = "REPLACE INTO changes VALUES (?, ?, ?, ?, ?) RETURNING seq"
        seq: int = self._db.value(sql, one.seq, thread, one.turn, one.diff, one.patch)
        self._db.run("REPLACE INTO change_outlines VALUES (?, ?)", seq, one.outline)
        return seq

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


def _batches(items: list[T]) -> Iterator[list[T]]:
    return (items[at : at + STAGED_AT_ONCE] for at in range(0, len(items), STAGED_AT_ONCE))
