"""Reads a message's text from an argument, from files or from standard input."""

import codecs
import fcntl
import os
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from threadline.core.errors import UsageError
from threadline.core.text import MAX_MESSAGE_BYTES, not_text, too_large
from threadline_cli.output import warn

_STDIN = 0
_NOT_READ = (
    "Standard input holds data that wasn't sent. To send it, put the whole message there"
    " and give - as the text. To leave it without this note, add: </dev/null"
)


def read_text(text: str | None, files: Sequence[BinaryIO]) -> str:
    if files and text is not None:
        raise UsageError("bad_usage", "Give the text or --file, not both.")
    if files:
        return _read_files(files)
    if text is None:
        raise UsageError("bad_usage", "Give the text, or - to read it from a pipe, or --file FILE.")
    return _read(sys.stdin.buffer, MAX_MESSAGE_BYTES) if text == "-" else text


def _read_files(files: Sequence[BinaryIO]) -> str:
    """Joins the files in order, with a blank line between two."""
    message = ""
    for file in files:
        text = _read(file, MAX_MESSAGE_BYTES - len(message.encode())).replace("\r\n", "\n")
        if message and text:
            message += "\n" if message.endswith("\n") else "\n\n"
        message += text
    return message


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
