"""Reads the numbered lines of a frozen patch, or of a file as it is now."""

import io
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from unidiff.patch import Hunk, PatchSet

from threadline.features.review.anchors import Lines
from threadline.features.review.models import Side

MAX_READ = 20 * 1024 * 1024


@lru_cache(maxsize=2)
def hunks(patch: bytes) -> list[Hunk]:
    # The paths are known already, and a header can't hold every one of them unambiguously.
    bare = re.sub(rb"(?m)^diff --git .*\n(?:[^@].*\n)*", b"--- a\n+++ b\n", patch)
    files = PatchSet(io.StringIO(bare.decode(errors="replace"), newline="\n"))
    return [hunk for file in files for hunk in file]


def in_patch(patch: bytes, side: Side) -> Lines:
    return {
        number: line.value.rstrip("\r\n")
        for hunk in hunks(patch)
        for line in hunk
        if (number := line.source_line_no if side == "old" else line.target_line_no)
    }


def in_file(folder: str | None, path: str) -> Lines | None:
    """None if the file is gone, and empty if unreadable. Follows no link out of the folder."""
    if folder is None:  # The files are a peer's.
        return {}
    file = Path(folder, path)
    if not os.path.lexists(file):
        return {} if "\\x" in path else None  # An escaped, non-UTF-8 name can't be looked up.
    with suppress(OSError):
        if file.is_symlink():
            return {1: os.readlink(file)}
        if file.is_dir() and not (file / ".git").exists():
            return None
        inside = file.resolve().is_relative_to(os.path.realpath(folder))
        if inside and file.is_file() and file.stat().st_size < MAX_READ:
            text = file.read_bytes().decode(errors="replace").removesuffix("\n")
            return {n: line.rstrip("\r") for n, line in enumerate(text.split("\n"), 1)}
    return {}
