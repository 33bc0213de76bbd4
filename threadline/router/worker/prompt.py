"""Builds what the agent is sent: the messages in their envelopes, with notes and lost history."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from threadline.core import envelope
from threadline.core.attachments import MAX_INLINE_BYTES, image_format, inline_text
from threadline.core.models import Message
from threadline.core.parts import Part
from threadline.core.text import one_line
from threadline.core.turn import INTERRUPTED, Input, Turn
from threadline.harness.base import Image, Prompt
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.extensions import ContextRequest, Extensions, Notes
from threadline.store.store import Store


@dataclass
class PromptBuilder:
    """Reads one thread's stored state only, so any daemon builds the same prompt for an input."""

    _controller: ThreadController
    _store: Store
    _config: CurrentConfig
    _extensions: Extensions
    _built: dict[str, Prompt] = field(default_factory=dict)  # By input.

    def prompt(self, turn: Turn) -> Prompt:
        return self._prompts(turn, turn.inputs[-1:])[0]

    def joining(self, turn: Turn) -> list[Prompt]:
        return self._prompts(turn, turn.joining)

    async def notes(self, *, for_a_message: bool) -> Notes:
        """What the router and the context providers have to say with the next input."""
        thread, notes = self._controller.thread, Notes()
        for name in self._extensions.serving(thread):
            entry = self._controller.entry
            due = next(self._store.messages.queue(thread.id), None) if for_a_message else None
            lost, about = entry.history_from is not None, due.text if due else ""
            request = ContextRequest(thread, entry.delivered_notes, lost, about)
            notes |= await self._extensions.providers[name].notes(request)
        notes |= self._controller.entry.news
        delivered = self._controller.entry.delivered_notes
        return {key: text for key, text in notes.items() if key not in delivered}

    def history(self, input_id: str) -> str | None:
        """The earlier messages that the session lacks."""
        if (start := self._controller.entry.history_from) is None:
            return None
        earlier = self._store.messages.history(self._controller.thread.id, start)
        return envelope.history(input_id, earlier, self._config().threads.history_limit)

    def _prompts(self, turn: Turn, inputs: list[Input]) -> list[Prompt]:
        self._built = {one.id: self._built.get(one.id) or self._build(turn, one) for one in inputs}
        return list(self._built.values())

    def _build(self, turn: Turn, given: Input) -> Prompt:
        thread, tag, again = self._controller.thread, given.id, not given.messages
        messages = self._store.messages.get_all(given.messages or turn.messages)
        # A joined input is built while the turn's own input has its notes.
        notes = [] if given.kind == "joined" else list(filter(None, self._notes(turn, given)))
        for message in () if again else messages:
            notes += envelope.earlier_answers(tag, message)
        body, images = [], []
        if given.kind == "continue" and not turn.failed_check:
            keeps_text, repeated = bool(turn.answer.text), turn.repeats_note and again
            body.append(envelope.continue_note(tag, keeps_text=keeps_text, repeated=repeated))
        for message in () if again else messages:
            sender = self._store.sender_words(message.sender)
            body.append(envelope.wrap_message(tag, sender, thread.label, message))
            for part, start in _files(message):
                if image := image_format(start):
                    images.append(Image(Path(part.path or ""), f"image/{image}"))
                elif (text := inline_text(start)) is not None:
                    name = one_line(part.filename or "file", 200)
                    body.append(envelope.wrap_file(tag, sender, message.id, name, text))
        said, text = "\n".join(notes), "\n".join(notes + body)
        sender = self._store.sender_words(messages[-1].sender)
        return Prompt(tag, text, said, messages, thread.label, sender, again, images)

    def _notes(self, turn: Turn, given: Input) -> Iterator[str | None]:
        thread, entry, tag = self._controller.thread, self._controller.entry, given.id
        first = given.kind == "messages"
        if thread.brief and first and (not entry.used or entry.history_from == 0):
            yield envelope.note(tag, thread.brief)
        yield self.history(tag)
        if turn.notes and first:
            yield envelope.note(tag, "\n".join(turn.notes.values()))
        if turn.failed_check:
            yield envelope.check_failed(tag, turn.failed_check)
        yield entry.reminder and envelope.note(tag, entry.reminder)
        found = self._store.messages.get_all(entry.dropped)
        if stopped := [one.id for one in found if one.error == INTERRUPTED.error]:
            yield envelope.interrupted(tag, stopped)
        if dropped := [one for one in entry.dropped if one not in stopped]:
            yield envelope.dropped(tag, dropped)


def _files(message: Message) -> Iterator[tuple[Part, bytes]]:
    """Each stored file, with enough of its start to tell how to show it."""
    for part in message.parts or ():
        with suppress(OSError):  # The envelope still names a file that has been removed.
            if part.path:
                with open(part.path, "rb") as file:
                    yield part, file.read(MAX_INLINE_BYTES + 1)
