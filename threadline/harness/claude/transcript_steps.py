"""Reads the steps of our turn on screen from its growing transcript, and from its subagents'."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from pydantic import BaseModel, Field

from threadline.core.answer import Answer
from threadline.core.session_events import Blocked, Confirmed, Event, ToolDone, ToolUsed
from threadline.harness import rows
from threadline.harness.claude import transcripts
from threadline.harness.claude.messages import blocks_of
from threadline.harness.claude.run_record import has_typed_text, is_past_the_run, joined_input
from threadline.harness.claude.steps import steps_of
from threadline.harness.cursor import Cursor
from threadline.harness.rows import Row

_SUBAGENT_TOOLS = ("Agent", "Task")
_FLUSH_TIMEOUT = 5.0  # A subagent's last rows may be written after it is marked as finished.


class TurnSteps(BaseModel):
    """Follows one turn, up to the point at which a person types into it."""

    place: Cursor | None = None  # None until the transcript has the turn's input.
    over: bool = False
    private: bool = False  # A person's words have joined the turn.
    answer: Answer = Field(default_factory=Answer)
    recorded: list[str] = []  # The latest calls in the transcript. A call's hook may come later.
    announced: dict[str, tuple[str, str]] = {}  # The calls that only a hook has shown so far.
    joining: list[str] = []  # The inputs that only a hook has shown to be joining.

    def announce(self, call: str, used: ToolUsed) -> None:
        if call not in self.recorded:
            self.announced[call] = used.tool, used.detail

    def read(self, transcript: str | None, input_id: str | None) -> Iterator[Event]:
        if (
            self.place is None
            and (offset := transcripts.offset_of(transcript, input_id)) is not None
        ):
            self.place = Cursor(offset=offset)
            for first in _new_rows(self.place.model_copy(), Path(transcript or ""))[:1]:
                self.over = self.private = joined_input(first) is not None  # Into a person's turn.
        if self.place and not self.over:
            for row in _new_rows(self.place, Path(transcript or "")):
                self.private = has_typed_text(row)
                if self.private or (is_past_the_run(row) and not _holds_input(row, input_id)):
                    self.over = True
                    break
                yield from self._events_of(row)
        for waiting in list(self.joining):
            if why := transcripts.why_blocked(transcript, waiting):
                self.joining.remove(waiting)
                yield Blocked(waiting, why)

    def leftovers(self) -> Iterator[Event]:
        """At the turn's end: what the hooks have shown, and the transcript hasn't."""
        yield from map(Confirmed, self.joining)
        for tool, detail in self.announced.values():
            yield ToolUsed(tool, detail, writes=False, private=self.private)

    def _events_of(self, row: Row) -> Iterator[Event]:
        if joined := joined_input(row):
            self.joining = [one for one in self.joining if one != joined]
            yield Confirmed(joined)
        for step in () if row.get("isSidechain") else _steps(row, self.answer, None):
            if isinstance(step, ToolUsed) and step.call:
                self.recorded = [*self.recorded[-49:], step.call]
                self.announced.pop(step.call, None)
            yield step


class Subagents(BaseModel):
    """Follows the subagents that our turns have started. They may outlast those turns."""

    places: dict[str, Cursor] = {}  # By the call that started each.
    names: dict[str, str] = {}  # By the same, once found: the start of its files' names.

    def has(self, agent_id: str | None) -> bool:
        return f"agent-{agent_id}" in self.names.values()

    def files(self, transcript: str | None) -> list[Path]:
        return [_folder(transcript) / f"{name}.jsonl" for name in self.names.values()]

    def note(self, event: Event) -> None:
        match event:
            case ToolUsed(call=str(call)) if event.tool in _SUBAGENT_TOOLS:
                self.places[call] = Cursor()
            case ToolDone(ok=False) if event.call not in self.names:
                self.places.pop(event.call, None)

    def read(self, transcript: str | None) -> Iterator[Event]:
        folder = _folder(transcript)
        for path in folder.glob("*.meta.json") if self.places.keys() - self.names.keys() else ():
            if (call := _facts(path).get("toolUseId")) in self.places:
                self.names[call] = path.name.removesuffix(".meta.json")
        for call, name in list(self.names.items()):
            finished = _facts(folder / f"{name}.meta.json").get("finished")
            found = _new_rows(self.places[call], path := folder / f"{name}.jsonl")
            shown = list(takewhile(lambda row: not _is_typed(row), found))
            for step in (step for row in shown for step in _steps(row, Answer(), call)):
                self.note(step)
                yield step
            if len(shown) < len(found) or (finished and not found and _is_quiet(path)):
                del self.places[call], self.names[call]


def _steps(row: Row, answer: Answer, parent: str | None) -> Iterator[Event]:
    """The hooks have told the change tracker of each call already."""
    for step in steps_of(row, answer, parent):
        yield replace(step, writes=False, edit=None) if isinstance(step, ToolUsed) else step


def _holds_input(row: Row, input_id: str | None) -> bool:
    return f"threadline-{input_id}" in str(row.get("message"))


def _is_typed(row: Row) -> bool:
    """Whether a subagent's row is a later prompt, as a person can give it on screen."""
    is_prompt = row.get("type") == "user" and row.get("parentUuid") and not row.get("isMeta")
    has_text = any(block.get("type") == "text" for block in blocks_of(row))
    return bool(is_prompt and has_text) or has_typed_text(row)


def _new_rows(place: Cursor, path: Path) -> list[Row]:
    with suppress(FileNotFoundError):
        return list(rows.parse(place.new_lines(path)))
    return []


def _is_quiet(path: Path) -> bool:
    return not path.exists() or time.time() - path.stat().st_mtime > _FLUSH_TIMEOUT


def _folder(transcript: str | None) -> Path:
    return Path((transcript or "").removesuffix(".jsonl"), "subagents")


def _facts(path: Path) -> Row:
    with suppress(FileNotFoundError):
        return rows.parse_one(path.read_bytes()) or {}
    return {}
