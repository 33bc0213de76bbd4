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
from threadline.core.text import append_text, one_line, well_formed
from threadline.core.work import ResumeEntry, WorkState
from threadline.harness.base import Files, Prompt, Session
from threadline.harness.cursor import Cursor
from threadline.harness.feed import Feed
from threadline.harness.rows import Row, parse_one
from threadline.system.pacing import Paced

MAX_EVENTS = 30  # After this many, the rest of the output waits for the next commit.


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
    draft_from: int | None = None  # The draft can be read again from this byte of the spool.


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
        cursor, start, stray = self.cursor, self.cursor.offset, b""
        if cursor.draft_from is not None and not self.draft:
            await self._read_draft_again(cursor.draft_from)
        events: list[Event] = []
        async for block in Paced(cursor.new_blocks(self.files.spool, finished=not alive)):
            block_start, lines = cursor.offset - len(block), iter(self._lines_to_parse(block))
            for raw in lines:
                if row := self._parse(raw):
                    cursor.draft_from = cursor.draft_from if self.draft else block_start
                    events += self._translate(row)
                else:
                    stray = raw or stray
                if len(events) >= MAX_EVENTS:
                    cursor.offset -= len(b"\n".join(lines))  # The rest of the block.
                    break
            if len(events) >= MAX_EVENTS:
                break
        self.behind = len(events) >= MAX_EVENTS
        if one_line(text := stray.decode(errors="replace"), 200):  # Helps the program's author.
            events.append(ToolUsed("printed", text, writes=False))
        self.running, has_read = self._message is not None, cursor.offset > start
        if not (self.running and self.draft):
            self.draft, cursor.draft_from = "", None
        self.only_drafted = bool(self.draft and (has_read or self.only_drafted)) and not events
        self.streaming = has_read and not self.behind and all(map(_may_repeat, events))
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

    async def _read_draft_again(self, start: int) -> None:
        """For a new session. A draft in the cursor would be written whole with every commit."""
        again = Cursor(offset=start)
        async for block in Paced(again.new_blocks(self.files.spool)):
            unread = max(again.offset - self.cursor.offset, 0)
            for row in map(self._parse, self._lines_to_parse(block[: len(block) - unread])):
                match row:
                    case {"type": "text", "text": str(text)}:
                        append_text(self, "draft", well_formed(text))
                    case {"type": "tool"}:
                        self.draft = ""
            if again.offset >= self.cursor.offset:
                return

    def _lines_to_parse(self, block: bytes) -> list[bytes]:
        """Of a block that can't name the message, even with escapes, only the last line counts."""
        if self._message and (self._message.encode() in block or b"\\u00" in block):
            return block.split(b"\n")
        return [block.rstrip(b"\n").rpartition(b"\n")[2]]

    def _parse(self, raw: bytes) -> Row | None:
        """Parses a line, if that line is about the running turn's message."""
        row = parse_one(raw.decode("utf-8-sig", errors="replace")) if b"{" in raw else None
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
            append_text(self, "draft", line.text)
        elif line.type == "tool":
            lead, self.draft = self.draft, ""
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


def _may_repeat(event: Event) -> bool:
    """Whether a program may write thousands of these a second, with nobody waiting for any one."""
    is_stray = isinstance(event, ToolUsed) and event.call is None
    return is_stray or isinstance(event, Produced | Progress)
