"""Reads a file that a process is still writing, from where the last read ended."""

import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, PrivateAttr

BLOCK_BYTES = 8 * 1024  # Of a spool. Little enough to be dealt with in a few milliseconds.


class Cursor(BaseModel):
    """A session's read position in its spool. A subclass adds what the output has shown so far.

    The cursor is stored in the same commit as the events, so nothing is read twice. The next
    release reads it too, so a renamed field needs an alias.
    """

    offset: int = 0
    # Where an unfinished line starts, and how far it is known to reach.
    _unfinished: tuple[int, int] = PrivateAttr((0, 0))

    def new_blocks(self, spool: Path, *, finished: bool = False) -> Iterator[bytes]:
        """Yields what is there now, a few whole lines at a time, and moves past each block."""
        with spool.open("rb", buffering=0) as file:
            size, (start, reached) = os.fstat(file.fileno()).st_size, self._unfinished
            at = reached if start == self.offset and not finished else self.offset
            while data := os.pread(file.fileno(), max(min(BLOCK_BYTES, size - at), 0), at):
                newline, at = data.rfind(b"\n"), at + len(data)
                # The writer may be in the middle of a line.
                if (is_last := finished and at == size) or newline >= 0:
                    start, self.offset = (
                        self.offset,
                        at - (0 if is_last else len(data) - newline - 1),
                    )
                    yield os.pread(file.fileno(), self.offset - start, start)
            self._unfinished = self.offset, at

    def new_lines(self, spool: Path, *, finished: bool = False) -> list[bytes]:
        blocks = self.new_blocks(spool, finished=finished)
        return [line for block in blocks for line in block.split(b"\n") if line]
