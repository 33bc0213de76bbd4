"""Shows the journal's entries as a thread's steps, and as a live stream of one message's turn."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from threadline import shapes
from threadline.api import views
from threadline.core import journal
from threadline.core.journal import MAX_STEP_TEXT, JournalEntry
from threadline.core.models import Message, Thread
from threadline.core.states import FINAL
from threadline.core.text import cut_middle, one_line
from threadline.router.secrets import Scrubber
from threadline.store.store import Store


@dataclass
class StepViews:
    """The agent's own steps are stored masked. The other kinds are masked here."""

    _store: Store
    _scrub: Scrubber

    def steps(self, thread: Thread, entries: Iterable[JournalEntry]) -> list[shapes.Step]:
        """Each tool call has its result folded in, and each approval its outcome."""
        found: list[shapes.Step] = []
        earlier: dict[str | None, shapes.Step] = {}  # By the call's or the approval's id.
        self._scrub.learn(thread)
        for entry in entries:
            match event := entry.event:
                case journal.ToolReturned() if call := earlier.get(event.call):
                    _add_result(call, event)
                case journal.ApprovalChanged() if asked := earlier.get(event.id):
                    asked["state"] = event.state
                case _ if step := self.step(entry):
                    if step["parent"] and (start := earlier.get(step["parent"])):
                        step["turn"], step["message"] = start["turn"], start["message"]
                    if key := step["call"] or entry.data.get("id"):
                        earlier[key] = step
                    found.append(step)
        return found

    def step(self, entry: JournalEntry) -> shapes.Step | None:
        """One entry as a step. A tool's result isn't a step of its own."""
        step = _blank(entry)
        match event := entry.event:
            case journal.TextWritten():
                step["text"] = event.text
                return step
            case journal.ToolCalled(kind="tool") if "turn" in entry.data:
                step["tool"], step["call"], step["text"] = event.tool, event.call, event.whole or ""
                return step
            case journal.ToolCalled(kind="tool"):  # Release 0.1.0 stored it unmasked, with no turn.
                step["tool"], step["text"] = event.tool, self._mask_detail(event.detail)
            case journal.ApprovalChanged() if event.tool != "message":
                step["tool"], step["state"] = event.tool, event.state
                step["text"] = self._mask_detail(event.detail)
            case journal.Said(kind="progress"):
                step["text"] = one_line(self._scrub(event.text), 1000)
            case journal.MessageMoved(kind="delivered", joined=True):
                step["kind"] = "message"
            case _:
                return None
        if message := self._store.messages.get(entry.message or ""):
            step["turn"] = message.turn
            if step["kind"] == "message":
                text = self._scrub(message.text)
                step["text"] = cut_middle(text, MAX_STEP_TEXT)
                step["cut"] = len(text) > MAX_STEP_TEXT
        return step

    def _mask_detail(self, detail: str) -> str:
        """Masks a text that may have been cut in the middle of a secret."""
        cut = detail.endswith("…")
        return self._scrub.unfinished(detail[:-1]) + "…" if cut else self._scrub(detail)


def _add_result(step: shapes.Step, result: journal.ToolReturned) -> None:
    step["output"], step["ok"], step["exit_code"] = result.output, result.ok, result.exit_code
    step["seconds"], step["cut"] = result.seconds, step["cut"] or result.cut


def _blank(entry: JournalEntry) -> shapes.Step:
    return {
        "kind": entry.kind,
        "at": views.timestamp(entry.at),
        "turn": entry.data.get("turn"),
        "message": entry.message,
        "parent": entry.data.get("parent"),
        "text": "",
        "cut": entry.data.get("cut", False),
        "tool": None,
        "call": None,
        "output": None,
        "ok": None,
        "exit_code": None,
        "seconds": None,
        "state": None,
    }


def draft_lines(shown: str, draft: str) -> list[object]:
    """The reader keeps the first `keep` characters of what it shows, and adds the text."""
    keep = len(shown) if draft.startswith(shown) else 0
    return [] if draft == shown else [{"draft": {"keep": keep, "text": draft[keep:]}}]


@dataclass
class TurnStream:
    """Makes one reader's lines for a message's turn. The reader's pace affects nobody else."""

    _steps: StepViews
    _message: str
    _inside: bool  # The entries that come next are from the message's turn.
    _draft: str = ""  # What the reader has of the text that is being written.

    def lines(self, entries: list[JournalEntry], message: Message) -> Iterator[object]:
        for entry in entries:
            if entry.message == self._message and entry.kind in ("delivered", *FINAL):
                self._inside = entry.kind == "delivered"
            elif self._inside and (step := self._shown(entry)) and step["turn"] == message.turn:
                if step["kind"] == "text" and not step["parent"]:
                    self._draft = ""
                yield {"after": entry.seq, "step": step}

    def draft_lines(self, draft: str) -> list[object]:
        lines, self._draft = draft_lines(self._draft, draft), draft
        return lines

    def _shown(self, entry: JournalEntry) -> shapes.Step | None:
        if not isinstance(done := entry.event, journal.ToolReturned):
            return self._steps.step(entry)
        step = _blank(entry)
        step["tool"], step["call"], step["text"] = done.tool, done.call, done.detail
        _add_result(step, done)
        return step
