"""Moves a turn's messages to the states that the turn's inputs have reached."""

from dataclasses import dataclass

from threadline.core.turn import TAKEN_OVER, Endings, Input, Turn
from threadline.router import steering
from threadline.router.replies import Replies
from threadline.store.store import Store


@dataclass
class TurnReceipts:
    """A part of one thread's controller, which calls these methods inside its commits."""

    _thread: str
    _store: Store
    _replies: Replies

    def mark_delivered(self, turn: Turn, given: Input) -> None:
        messages = self._store.messages
        found = messages.get_all(turn.messages) if given.messages else []
        late = any(message.state == "delivered" for message in found)
        for message in (one for one in found if one.id in given.messages):
            joined = message.joined or (late and message.state == "sent")
            messages.move(message.id, "delivered", input_id=given.id, turn=turn.id, joined=joined)
        if any(message.steer for message in found):
            taken_over = dict.fromkeys(steering.taken_over(self._store, turn), TAKEN_OVER)
            turn.release(taken_over)
            self._replies.end_messages(self._thread, taken_over)

    def requeue_missing(self, turn: Turn) -> None:
        """Puts back the messages that the agent has never had."""
        missing = self._store.messages.get_all(turn.missing)
        unread = [message.id for message in missing if message.state == "sent"]
        self.requeue(unread)
        turn.release(unread)

    def requeue(self, messages: list[str]) -> None:
        for message in messages:
            self._store.messages.move(message, "queued", route=None, session_id=None, turn=None)

    def end(self, turn: Turn, endings: Endings) -> list[str]:
        """Returns the messages that the session has read, and still takes for work to do."""
        dropped, last = [], not turn.messages
        for index, (message, ending) in enumerate(endings.items()):
            # The messages that stay to the end share the cost.
            cost = turn.cost.share(index, len(endings)) if turn.cost and last else None
            input_id = (given := turn.input_with(message)) and given.id
            self._store.messages.change(message, cost=cost, denied=turn.denied, input_id=input_id)
            if input_id and ending.error and ending.error.code != "taken_over":
                dropped.append(message)
        self._replies.end_messages(self._thread, endings)
        return dropped
