"""Builds what the agent is sent: the messages in their envelopes, with notes and lost history."""

from dataclasses import dataclass

from threadline.core import envelope
from threadline.core.turn import Turn
from threadline.harness.base import Prompt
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
    _latest: Prompt | None = None

    def prompt(self, turn: Turn) -> Prompt:
        if not (self._latest and self._latest.id == turn.active_id):
            self._latest = self._build(turn)
        return self._latest

    async def notes(self, *, for_a_message: bool) -> Notes:
        """What the context providers have to tell the session with its next input."""
        thread, notes = self._controller.thread, Notes()
        for name in self._extensions.serving(thread):
            entry = self._controller.entry
            due = next(self._store.messages.queue(thread.id), None) if for_a_message else None
            lost, about = entry.history_from is not None, due.text if due else ""
            request = ContextRequest(thread, entry.delivered_notes, lost, about)
            notes |= await self._extensions.providers[name].notes(request)
        delivered = self._controller.entry.delivered_notes
        return {key: text for key, text in notes.items() if key not in delivered}

    def history(self, input_id: str) -> str | None:
        """The earlier messages that the session lacks."""
        if (start := self._controller.entry.history_from) is None:
            return None
        earlier = self._store.messages.history(self._controller.thread.id, start)
        return envelope.history(input_id, earlier, self._config().threads.history_limit)

    def _build(self, turn: Turn) -> Prompt:
        thread, entry = self._controller.thread, self._controller.entry
        tag, again = turn.inputs[-1].id, turn.inputs[-1].kind == "continue"
        messages = list(filter(None, map(self._store.messages.get, turn.messages)))
        sender, notes = self._store.sender_words(messages[0].sender), [self.history(tag)]
        if thread.brief and not again and (not entry.used or entry.history_from == 0):
            notes.insert(0, envelope.note(tag, thread.brief))
        if turn.notes and not again:
            notes.append(envelope.note(tag, "\n".join(turn.notes.values())))
        if entry.dropped:
            notes.append(envelope.dropped(tag, entry.dropped))
        if again:
            keeps_text = bool(turn.answer.text)
            body = [envelope.continue_note(tag, keeps_text=keeps_text, repeated=turn.repeats_note)]
        else:
            body = [
                envelope.wrap_message(tag, sender, thread.label, message) for message in messages
            ]
        said, text = ("\n".join(filter(None, lines)) for lines in (notes, notes + body))
        return Prompt(tag, text, said, messages, thread.label, sender, again)
