"""Codex's own record of a session, one JSON row a line, and the lock of its one writer."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from threadline.core.work import ResumeEntry
from threadline.harness.rows import find_transcript, parse
from threadline.system.process_table import UNREADABLE, all_processes, open_paths


def find(entry: ResumeEntry) -> Path | None:
    return find_transcript(entry, f"sessions/*/*/*/*-{entry.session_id}.jsonl")


def input_ids(path: Path) -> Iterator[str]:
    """Those that the model has been given whole."""
    with path.open("rb") as file:
        for row in parse(line for line in file if b"<threadline-" in line):
            match row:
                case {"type": "response_item", "payload": {"role": "user", "content": said}}:
                    pass
                # An answer that a wait has shown. Codex cuts the middle out of a long one.
                case {"type": "response_item", "payload": {"output": said}}:
                    if re.search(r"…\d+ \w+ truncated…", str(said)):
                        continue
                case _:
                    continue
            yield from re.findall(r"<threadline-([0-9a-f]{12}) ", str(said))


def writer(entry: ResumeEntry) -> int | None:
    """The pid that holds the session's lock. If we miss one, Codex itself refuses to resume."""
    lock = Path(entry.config_dir or "", "thread-writer-locks", f"{entry.session_id}.lock")
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        for process in all_processes():
            with suppress(*UNREADABLE):
                # The system gives an open file's real path, as /private/tmp for /tmp on macOS.
                if "codex" in process.name() and str(lock.resolve()) in open_paths(process):
                    return process.pid
    except OSError:
        pass
    return None
