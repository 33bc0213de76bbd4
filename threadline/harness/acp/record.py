"""What Threadline knows of an ACP session between its processes.

The protocol shows a session's history only to a running agent, but the router must know it before
a launch. So the harness keeps this record as the session's transcript, and checks it against the
agent's replay at each launch.
"""

import hashlib
import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from threadline.core.text import one_line
from threadline.harness import rows
from threadline.harness.rows import Row

FILE_NAME = "record.jsonl"
# Every known agent shows its model a tool's output whole up to this size.
_MAX_WHOLE_OUTPUT = 15_000


class Record:
    """A file of rows, in a folder of the session's own. Adding a row twice changes nothing."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def begin(self, session: str, folder: str, *, resumable: bool) -> str:
        """Notes the agent's id for a new session, and returns the id that Threadline uses.

        Goose numbers its sessions, so two of its installations give the same ids.
        """
        claim, ours = self._claim(session), self.path.parent.name
        claim.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            claim.symlink_to(ours)
        self.add(session=session, folder=folder, resumable=resumable)
        return one_line(session, 200) + ("" if os.readlink(claim) == ours else f"~{ours[:8]}")

    def add(self, **row: object) -> None:
        with self.path.open("a") as file:
            file.write(f"\n{json.dumps(row)}\n")  # A full disk may have cut the last row short.

    def add_output(self, text: str) -> None:
        """Keeps a tool's output, if it may show the model an answer that it has waited for."""
        if len(text.encode()) <= _MAX_WHOLE_OUTPUT and re.search(r"<threadline-| in thread ", text):
            self.add(tool_output=text)

    def header(self) -> Row:
        with suppress(FileNotFoundError):
            return next(rows.read(self.path, containing=b'{"session"'), {})
        return {}

    def inputs(self) -> list[str]:
        """Those that the agent has confirmed and still has, in order."""
        found: dict[str, None] = {}
        for row in rows.read(self.path):
            if "input" in row:
                found[row["input"]] = None
            for lost in row.get("lost", ()):
                found.pop(lost, None)
        return list(found)

    def has_inputs(self) -> bool:
        """Whether `inputs` has any. As a rule, only the record's end has to be read."""
        lost: set[str] = set()
        for _, row in rows.backwards(self.path, '{"'):
            lost.update(row.get("lost", ()))
            if "input" in row and row["input"] not in lost:
                return True
        return False

    def has_lost_inputs_in(self, launch: str) -> bool:
        """Whether that launch has corrected the record, after the router had read it."""
        return any(row["launch"] == launch for row in rows.read(self.path, containing=b'{"lost"'))

    def shown_by_tools(self) -> set[str]:
        outputs = rows.read(self.path, containing=b'{"tool_output"')
        closed = r"</threadline-([0-9a-f]{12})>"
        return {tag for row in outputs for tag in re.findall(closed, row["tool_output"])}

    def usd(self) -> float:
        """The session's total price, as last charged."""
        return next((float(row["usd"]) for _, row in rows.backwards(self.path, '{"usd"')), 0)

    def remove(self) -> None:
        if session := self.header().get("session"):
            with suppress(OSError):
                if os.readlink(self._claim(session)) == self.path.parent.name:
                    self._claim(session).unlink()
        shutil.rmtree(self.path.parent, ignore_errors=True)

    def _claim(self, session: str) -> Path:
        return _claim_in(self.path.parent.parent, session)


def find_record(sessions: Path, session_id: str) -> str | None:
    """The record's path, by the id that `Record.begin` has returned."""
    with suppress(OSError):
        return str(sessions / os.readlink(_claim_in(sessions, session_id)) / FILE_NAME)
    shared_id = re.search(r"~([0-9a-f]{8})$", session_id)
    return (
        next(map(str, sessions.glob(f"{shared_id[1]}-*/{FILE_NAME}")), None) if shared_id else None
    )


def _claim_in(sessions: Path, session: str) -> Path:
    return sessions / "acp-ids" / hashlib.sha256(ascii(session).encode()).hexdigest()
