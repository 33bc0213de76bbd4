"""Reads the numbered lines of a patch. Bytes that aren't UTF-8 are kept, as lone surrogates."""

import io
import re
from functools import lru_cache

from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchSet

from threadline.core.errors import ThreadlineError
from threadline.features.review.models import Side


def decode(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def bare(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


def readable(line: str) -> str:
    """The line as it can be stored and sent: without its end, and with stray bytes spelled out."""
    return encode(bare(line)).decode(errors="backslashreplace")


@lru_cache(maxsize=2)
def hunks(patch: bytes) -> list[Hunk]:
    # The paths are known already, and a header can't hold every one of them unambiguously.
    plain = re.sub(rb"(?m)^diff --git .*\n(?:[^@].*\n)*", b"--- a\n+++ b\n", patch)
    try:
        files = PatchSet(io.StringIO(decode(plain), newline="\n"))
    except UnidiffParseError:  # A peer can send anything.
        why = "A file's patch is damaged. Review the other files, with --files F,G"
        raise ThreadlineError("not_tracked", why) from None
    return [hunk for file in files for hunk in file]


def in_patch(patch: bytes, side: Side) -> dict[int, str]:
    """The lines of one side, with their ends."""
    found = {}
    for hunk in hunks(patch):
        for line, following in zip(hunk, [*hunk[1:], None], strict=True):
            if number := line.source_line_no if side == "old" else line.target_line_no:
                unended = following and following.line_type == "\\"
                found[number] = line.value.removesuffix("\n") if unended else line.value
    return found


def changed_in(patch: bytes, side: Side) -> set[int]:
    """The numbers of the removed lines, or of the added ones."""
    changed = (line for hunk in hunks(patch) for line in hunk if not line.is_context)
    numbers = (line.source_line_no if side == "old" else line.target_line_no for line in changed)
    return set(filter(None, numbers))


def removes_any(patch: bytes, numbers: range) -> bool:
    return not changed_in(patch, "old").isdisjoint(numbers)


def split_patches(series: bytes) -> list[bytes]:
    return re.split(rb"(?m)^(?=diff --git )", series)[1:]


def blob_id(patch: bytes, side: Side) -> str | None:
    """Git's abbreviated id for one side. A patch that only moves a file or sets a mode has none."""
    ids = re.findall(rb"(?m)^index ([0-9a-f]+)\.\.([0-9a-f]+)", patch)
    return (ids[0][0] if side == "old" else ids[-1][1]).decode() if ids else None


def new_mode(patch: bytes) -> str:
    modes = re.findall(rb"(?m)^(?:new mode|new file mode|index \S+) (\d+)$", patch)
    return str(modes[-1].decode()) if modes else "100644"
