"""A running command agent: a message goes in as a line, and lines with its id come out."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from threadline.core.models import Cost, Reason
from threadline.core.parts import Artifact, Part, as_text
from threadline.core.session_events import (
    Confirmed,
    Ended,
    Event,
    Produced,
    Progress,
    ToolDone,
    ToolUsed,
    Wrote,
)
from threadline.core.text import one_line, well_formed
from threadline.core.work import ResumeEntry, WorkState
from threadline.harness.base import Cursor, Files, Prompt, Session
from threadline.harness.feed import Feed
from threadline.harness.rows import Row, parse_one


class OutputPart(Part):
    """One part of an artifact that the program produces."""

    model_config = ConfigDict(extra="forbid", val_json_bytes="base64")  # Standard or URL-safe.

    @model_validator(mode="after")
    def _has_one_content(self) -> "OutputPart":
        if self.path or len(self.model_fields_set & {"text", "data", "url", "raw"}) != 1:
            raise ValueError("a part has one of text, data, url and raw")
        return self


class OutputLine(BaseModel):
    """One line of the program's output, as docs/reference/command-agents.md defines it."""

    model_config = ConfigDict(extra="forbid")  # A misspelt key mustn't give an empty answer.

    id: str
    type: Literal[
        "confirm", "progress", "text", "tool", "result", "artifact", "ask", "answer", "fail"
    ]
    text: str = ""
    usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    direct: bool = False
    name: str = Field("artifact", min_length=1, max_length=200)
    parts: list[OutputPart] = []
    append: bool = False
    last: bool = True
    call: str = Field("", max_length=200)
    exit_code: int | None = None

    @model_validator(mode="after")
    def _loses_nothing(self) -> "OutputLine":
        if self.type != "artifact" and self.parts:
            raise ValueError("only an artifact has parts")
        if self.parts and self.text:
            raise ValueError("an artifact has text or parts, not both")
        if self.type == "artifact" and self.name in ("answer", "changes"):
            raise ValueError(f"the name {self.name} is Threadline's own")
        return self


class ProgramCursor(Cursor):
    draft: str = ""  # The program's text since its last tool call.


class ProgramSession(Session):
    """Gives the program one message at a time, and turns its lines into events."""

    cursor: ProgramCursor
    capacity = 0  # One message a turn.
    cancels_unconfirmed = True

    def __init__(self, work: WorkState, files: Files, record: Path) -> None:
        assert work.launch
        super().__init__(work.launch, files)
        self.cursor = ProgramCursor.model_validate(work.launch.cursor)
        self._feed, self._record = Feed(files), record
        turn = work.running_turn
        self._input_id = turn.active_id if turn else None
        self._message = turn.messages[-1] if turn else None  # Until the program ends the turn.
        self._confirmed = bool(turn and turn.confirmed)

    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        events: list[Event] = []
        stray = b""
        for raw in (lines := self.cursor.new_lines(self.files.spool, finished=not alive)):
            if row := self._parse(raw):
                events += self._translate(row)
            else:
                stray = raw
        if one_line(text := stray.decode(errors="replace"), 200):  # Helps the program's author.
            events.append(ToolUsed("printed", text, writes=False))
        self.running = self._message is not None
        self.draft = self.cursor.draft = self.cursor.draft if self.running else ""
        self.only_drafted = bool(self.draft and (lines or self.only_drafted)) and not events
        return events

    async def offer(self, prompt: Prompt) -> Reason | None:
        message = prompt.messages[-1]
        self._input_id, self._message, self._confirmed = prompt.id, message.id, False
        parts = message.parts or [Part(text=message.text)]
        line = {
            "type": "continue" if prompt.again else "message",
            **message.model_dump(include={"id", "key", "kind", "in_reply_to", "metadata"}),
            "thread": prompt.thread,
            "sender": prompt.sender,
            "text": as_text(parts),
            "parts": [part.shown() for part in parts],
            "schema": message.answer_schema,
            "notes": prompt.notes,
        }
        await self._feed.give(prompt.id, line)
        return None

    async def interrupt(self) -> None:
        await self._feed.give(f"cancel-{self._input_id}", {"type": "cancel", "id": self._message})

    async def withdraw(self, input_id: str) -> bool:
        return self.files.withdraw(input_id)

    def _parse(self, raw: bytes) -> Row | None:
        """Parses a line, if that line is about the running turn's message."""
        row = parse_one(raw.decode("utf-8-sig", errors="replace"))
        return row if row and self._message and row.get("id") == self._message else None

    def _translate(self, row: Row) -> Iterator[Event]:
        assert self._input_id
        if not self._confirmed:
            self._confirmed = True
            with suppress(FileNotFoundError), self._record.open("a") as record:
                record.write(f"{self._input_id}\n")
            yield Confirmed(self._input_id)
        try:
            line = OutputLine.model_validate_json(well_formed(json.dumps(row, ensure_ascii=False)))
        except ValidationError as error:
            first, self._message = error.errors()[0], None
            where = ".".join(map(str, first["loc"])) or "it"
            why = f"The program wrote a line that isn't in the protocol: {where}: {first['msg']}"
            yield Ended(self._input_id, "bad_output", why)
            return
        if line.type == "progress":
            yield Progress(line.text[:1000])
        elif line.type == "text":
            self.cursor.draft += line.text
        elif line.type == "tool":
            lead, self.cursor.draft = self.cursor.draft, ""
            yield Wrote(lead)
            name = line.name if "name" in line.model_fields_set else "tool"
            yield ToolUsed(name, line.text, writes=False, call=f"{line.id}.{line.call}")
        elif line.type == "result":
            yield ToolDone(f"{line.id}.{line.call}", line.text, not line.exit_code, line.exit_code)
        elif line.type == "artifact":
            parts = [Part(**dict(part)) for part in line.parts] or [Part(text=line.text)]
            artifact = Artifact(id=line.name, name=line.name, parts=parts)
            yield Produced(artifact, line.append, line.last)
        elif line.type != "confirm":
            self._message = None
            cost = None if line.usd is None else Cost(usd=line.usd)
            if line.type == "fail":
                yield Ended(self._input_id, "agent_failed", line.text or "The agent failed", cost)
            else:
                ended = Ended(self._input_id, "answered", line.text, cost)
                yield replace(ended, needs_input=line.type == "ask", direct=line.direct)
