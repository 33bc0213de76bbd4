"""The daemon's log: rotated, and with no message text or secrets in it."""

import asyncio
import linecache
import logging
import traceback
from logging.handlers import RotatingFileHandler
from typing import Any

MAX_BYTES = 1024 * 1024
BACKUPS = 3


class RedactingFormatter(logging.Formatter):
    """Leaves out text that Threadline didn't write."""

    def format(self, record: logging.LogRecord) -> str:
        # An exception's text, or another library's message, may quote the data at fault.
        ours = record.name.startswith("threadline")
        said = record.getMessage() if ours else f"{record.filename}:{record.lineno}"
        line = f"{self.formatTime(record)} {record.levelname} {record.name} {said}"
        if record.exc_info and (error := record.exc_info[1]):
            code = getattr(error, "code", None) or getattr(error, "strerror", None) or ""
            frames = "".join(traceback.format_tb(error.__traceback__))
            linecache.clearcache()  # Or the whole source of each frame would stay in memory.
            line += f"\n{frames}{type(error).__name__} {code}"
        return line


def log_to(path: str) -> None:
    handler = RotatingFileHandler(path, maxBytes=MAX_BYTES, backupCount=BACKUPS, encoding="utf-8")
    handler.setFormatter(RedactingFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("threadline").setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk mustn't stop the daemon.


def log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Leaves out the error that Python 3.11.2 reports when a child exits with its input unread."""
    is_pipe = isinstance(context.get("exception"), BrokenPipeError)
    if not (is_pipe and type(context.get("future")) is asyncio.Future):
        loop.default_exception_handler(context)
