"""Streams an answer to an A2A client while the agent writes it."""

from dataclasses import dataclass

from threadline.features.a2a import views
from threadline.features.a2a.models import Task
from threadline.features.a2a.wire import Json

# Text that leads up to a tool call isn't the client's to see, and only that call gives it away.
# Such text is short as a rule, so it is over within this many seconds.
HOLD_BACK = 1.0


@dataclass
class DraftStream:
    """Turns a task's draft into chunks of its `answer` artifact, for one stream."""

    _task: Task
    _message: str = ""
    _sent: str = ""
    _seen: str = ""
    _since: float = 0  # When the agent began this text.

    def updates(self, message: str, draft: str, now: float) -> list[Json]:
        found = []
        if not (self._seen and draft.startswith(self._seen)):
            found, self._since = self.withdraw(), now
        self._message, self._seen = message, draft
        if draft != self._sent and now >= self._since + HOLD_BACK:
            added, append = draft.removeprefix(self._sent), bool(self._sent)
            found.append(views.answer_chunk(self._task, message, added, append=append))
            self._sent = draft
        return found

    def due_in(self, now: float) -> float | None:
        """The seconds until text that is held back is to be sent."""
        return self._since + HOLD_BACK - now if self._seen != self._sent else None

    def before(self, update: Json) -> list[Json]:
        """The whole answer replaces its chunks. If the task ends with none, they are withdrawn."""
        if views.is_answer(update):
            self._sent = self._seen = ""
        return self.withdraw() if views.ends_stream(update) else []

    def withdraw(self) -> list[Json]:
        sent, self._sent, self._seen = self._sent, "", ""
        return [views.answer_chunk(self._task, self._message, "", append=False)] if sent else []
