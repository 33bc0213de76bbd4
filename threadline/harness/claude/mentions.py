"""Finds the rows of a transcript that name an input, and reads each part of the file only once."""

import asyncio
import os
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from threading import Lock
from typing import BinaryIO

from threadline.harness import rows
from threadline.harness.rows import Row

_MENTION = re.compile(rb"threadline-([0-9a-f]{12})")
_ENTRY_BYTES = 13  # An input's id and a space.
_CHECKED_BYTES = 4096
_QUICK_BYTES = 1024 * 1024  # This much is searched in about a millisecond.


class _Index:
    """Where the rows start that name each input. Claude only appends, but a person may not."""

    def __init__(self) -> None:
        self._lock = Lock()
        # Packed, since they grow with every turn. The nth id is in the row at the nth offset.
        self._ids, self._offsets = bytearray(), array("Q")
        self._end, self._last_bytes, self._inode = 0, b"", 0

    def lags(self, path: str) -> bool:
        return abs(os.path.getsize(path) - self._end) > _QUICK_BYTES

    def offsets(self, file: BinaryIO, input_id: str | None) -> list[int]:
        with self._lock:
            unfinished = self._catch_up(file)
            found = set(self._offsets_of(input_id) if input_id else self._offsets)
            if f"threadline-{input_id or ''}".encode() in unfinished:
                found.add(self._end)
        return sorted(found, reverse=True)

    def _offsets_of(self, input_id: str) -> Iterator[int]:
        at, entry = -1, f"{input_id} ".encode()
        while (at := self._ids.find(entry, at + 1)) >= 0:
            yield self._offsets[at // _ENTRY_BYTES]

    def _catch_up(self, file: BinaryIO) -> bytes:
        """Returns the last line, if it has no end yet."""
        inode = os.fstat(file.fileno()).st_ino
        if (inode, self._before_the_end(file)) != (self._inode, self._last_bytes):
            self._ids, self._offsets, self._end, self._inode = bytearray(), array("Q"), 0, inode
        file.seek(self._end)
        unfinished = b""
        while not unfinished and (block := file.read(rows.BLOCK_BYTES) + file.readline()):
            whole = block.rfind(b"\n") + 1
            for hit in _MENTION.finditer(block, 0, whole):
                start = self._end + block.rfind(b"\n", 0, hit.start()) + 1
                entry = hit[1] + b" "
                if not (self._ids.endswith(entry) and self._offsets[-1] == start):
                    self._ids += entry
                    self._offsets.append(start)
            self._end, unfinished = self._end + whole, block[whole:]
        self._last_bytes = self._before_the_end(file)
        return unfinished

    def _before_the_end(self, file: BinaryIO) -> bytes:
        length = min(self._end, _CHECKED_BYTES)
        return os.pread(file.fileno(), length, self._end - length)


@lru_cache(maxsize=64)
def _index_of(path: str) -> _Index:
    return _Index()


async def read_ahead(path: str | None) -> None:
    """Goes through a long transcript in a thread, so that the searches of a poll are quick."""
    with suppress(FileNotFoundError):
        if path and _index_of(path).lags(path):
            await asyncio.to_thread(lambda: next(rows_naming(path, None), None))


def rows_naming(path: str | None, input_id: str | None) -> Iterator[tuple[int, Row]]:
    """Yields the rows that name the input, or any input if None: last first, with their offsets."""
    with suppress(FileNotFoundError), open(path or "", "rb") as file:
        for offset in _index_of(path).offsets(file, input_id):
            file.seek(offset)
            if row := rows.parse_one(file.readline()):
                yield offset, row
