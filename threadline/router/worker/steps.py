"""Records what an agent does as steps in the journal, and passes on the text that it is writing."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from threadline.core import session_events as said
from threadline.core.journal import MAX_STEP_TEXT, Said, Step, TextWritten, ToolCalled, ToolReturned
from threadline.core.text import cut_middle, one_line, well_formed
from threadline.core.work import OpenCall
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.extensions import Extensions
from threadline.router.secrets import DraftMask, Scrubber
from threadline.store.database import Clock
from threadline.store.store import Store


@dataclass
class StepRecorder:
    """Masks and shortens each step. Call its methods in the commit that reads the events."""

    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _extensions: Extensions
    _scrub: Scrubber
    _masks: WeakKeyDictionary[ThreadController, DraftMask] = field(
        default_factory=WeakKeyDictionary
    )

    def text(self, controller: ThreadController, event: said.Wrote) -> None:
        if event.text.strip():
            text, cut = self._kept(controller, event.text.strip("\n"), MAX_STEP_TEXT)
            step = TextWritten(text=text, cut=cut, turn=_turn_id(controller), parent=event.parent)
            self._record(controller, step, event.at)

    def tool(self, controller: ThreadController, event: said.ToolUsed) -> None:
        thread = controller.thread.id
        if not event.step or (event.private and not self._extensions.want_details(thread)):
            return
        whole, cut = self._kept(controller, event.detail, MAX_STEP_TEXT)
        step = ToolCalled(
            kind="typed_tool" if event.private else "tool",
            call=event.call,
            tool=one_line(event.tool, 200),
            detail=one_line(whole, 200),
            whole=whole,
            cut=cut,
            turn=None if event.private else _turn_id(controller),
            parent=event.parent,
        )
        if event.private:
            return self._store.journal.record(thread, step)
        self._record(controller, step, at := event.at or self._clock())
        if event.call:
            controller.open_call(event.call, OpenCall(at=at, **dict(step)))

    def result(self, controller: ThreadController, event: said.ToolDone) -> None:
        if call := controller.close_call(event.call):
            output, cut = self._kept(controller, event.output, self._config().steps.max_output)
            step = ToolReturned(
                **call.model_dump(exclude={"at"}),
                call=event.call,
                output=output,
                cut=cut,
                ok=event.ok,
                exit_code=event.exit_code,
                seconds=round(max((event.at or self._clock()) - call.at, 0), 3),
            )
            self._record(controller, step, event.at)

    def progress(self, controller: ThreadController, message: str, text: str) -> None:
        text, _ = self._kept(controller, text, MAX_STEP_TEXT)
        self._store.journal.record(controller.thread.id, Said(kind="progress", text=text), message)
        controller.note_step(self._clock(), one_line(text, 200))

    def draft(self, controller: ThreadController, text: str) -> None:
        """Shows the text that the agent is writing. Nothing is stored."""
        if text and not controller.draft:
            self._scrub.learn(controller.thread)
        mask = self._masks.setdefault(controller, DraftMask(self._scrub))
        controller.show_draft(mask(text).strip("\n"))

    def _kept(self, controller: ThreadController, text: str, length: int) -> tuple[str, bool]:
        """The text to store, and whether it was cut. A cut could split a secret, so it is last."""
        self._scrub.learn(controller.thread)
        text = self._scrub(well_formed(text))
        return cut_middle(text, length), len(text) > length

    def _record(self, controller: ThreadController, step: Step, at: float | None) -> None:
        turn = controller.work.running_turn
        message = turn.messages[0] if turn and turn.id == step.turn else None
        self._store.journal.record(controller.thread.id, step, message, at)
        controller.note_step(at or self._clock())


def _turn_id(controller: ThreadController) -> str | None:
    turn = controller.work.confirmed_turn
    return turn.id if turn else None
