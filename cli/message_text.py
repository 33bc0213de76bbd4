"""Reads a message's text, attachments and schema from arguments, files or standard input."""

import codecs
import fcntl
import json
import os
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from threadline.core.attachments import MAX_BYTES
from threadline.core.errors import UsageError
from threadline.core.text import MAX_MESSAGE_BYTES, not_text, too_large
from threadline_cli.output import warn

_STDIN = 0
_NOT_READ = (
    "Standard input holds data that wasn't sent. To send it, add: --attach -\n"
    "To leave it without this note, add: </dev/null"
)


def read_text(text: str | None, files: Sequence[BinaryIO]) -> str:
    """The text and then each file, with a blank line between two."""
    if text is None and not files:
        raise UsageError("bad_usage", "Give the text, or - to read it from a pipe, or --file FILE.")
    message = _read(sys.stdin.buffer, MAX_MESSAGE_BYTES) if text == "-" else text or ""
    for file in files:
        room = MAX_MESSAGE_BYTES - len(message.encode(errors="replace"))
        more = _read(file, room).replace("\r\n", "\n")
        if message and more:
            message += "\n" if message.endswith("\n") else "\n\n"
        message += more
    return message


def read_attachments(paths: Sequence[str]) -> list[str | tuple[str, bytes]]:
    """Reads standard input for a dash. The client reads the other files."""
    return [
        ("stdin", sys.stdin.buffer.read(MAX_BYTES + 1)) if path == "-" else path for path in paths
    ]


def read_schema(file: BinaryIO) -> dict[str, object]:
    try:
        schema = json.loads(file.read(MAX_MESSAGE_BYTES))
    except (ValueError, RecursionError) as error:
        why = f"The schema isn't JSON: {error}. Correct the file, and send again."
        raise UsageError("bad_schema", why) from None
    if not isinstance(schema, dict):
        raise UsageError("bad_schema", 'A schema is a JSON object, such as {"type": "string"}.')
    return schema


def check_one_use_of_stdin(*sources: object) -> None:
    if sum(source == "-" or getattr(source, "name", "") == "<stdin>" for source in sources) > 1:
        raise UsageError("bad_usage", "Standard input can be read only once. Give - only once.")


def _read(source: BinaryIO, room: int) -> str:
    """Reads text, and stops just past `room` bytes because the source may be endless."""
    limit = max(room, 0) + len(codecs.BOM_UTF8)
    data = source.read(limit + 1)
    if len(data) > limit:
        raise too_large()
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_text() from None


@contextmanager
def noting_unread_input(files: Sequence[BinaryIO]) -> Iterator[None]:
    """Warns once if standard input holds unread data, before the block or else after it.

    The data stays where it is, because a `while read` loop around the command relies on that.
    The second check is for a program that is slow to write to the pipe.
    """
    if noted := _holds_unread_data(files):
        warn(_NOT_READ)
    yield
    if not noted and _holds_unread_data(files):
        warn(_NOT_READ)


def _holds_unread_data(files: Sequence[BinaryIO]) -> bool:
    with suppress(OSError):  # Standard input is closed, or is a device such as /dev/null.
        # A redirected file that was opened again, as /dev/stdin, has a position of its own.
        if not (os.isatty(_STDIN) or any(os.path.sameopenfile(_STDIN, f.fileno()) for f in files)):
            return any(fcntl.ioctl(_STDIN, termios.FIONREAD, bytes(4)))
    return False
