"""Keeps a message out of its thread's queue until its time, and until earlier ones are answered."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from threadline.core import envelope, inbox
from threadline.core.days import format_moment
from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER, Message, Reason, Thread
from threadline.core.states import FINAL
from threadline.core.text import check_message, one_line, quoted
from threadline.core.turn import Ending, failed
from threadline.router import attachments, steering
from threadline.router.extensions import Extensions
from threadline.router.permissions import THE_OWNER, Caller
from threadline.router.pool import WorkerPool
from threadline.router.replies import Replies, outcome
from threadline.router.targets import find_thread
from threadline.store.database import Clock
from threadline.store.journal import OUTCOMES
from threadline.store.store import Store

CLOCK_INTERVAL = 5.0  # Timers stand still while a machine sleeps, so the clock is read this often.


@dataclass
class Schedule:
    """Releases or ends deferred messages. Each step is one commit, so it happens once."""

    _store: Store
    _clock: Clock
    _pool: WorkerPool
    _extensions: Extensions
    _replies: Replies

    async def run(self) -> None:
        messages = self._store.messages
        while True:
            changed, due_at = self._store.next_change(OUTCOMES), messages.next_due_at()
            for message in messages.deferred_to_review():
                self.review(message)
                await asyncio.sleep(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(due_at and min(due_at - self._clock(), CLOCK_INTERVAL)):
                    await changed.wait()

    def review(self, message_id: str) -> None:
        """Takes a deferred message as far as it can go now."""
        store = self._store
        if not ((message := store.messages.get(message_id)) and message.deferred):
            return
        thread = find_thread(store, message.thread)
        try:
            with store.transaction():
                before = message.model_copy(deep=True)
                message.waiting_on = self._obstacle(message)
                if message.waiting_on is None:
                    self._release(thread, message)
                elif message != before:
                    fields = {"after": message.after, "waiting_on": message.waiting_on}
                    store.messages.change(message.id, **fields)
                    store.touch(thread.id)
        except ThreadlineError as error:
            if error.code.startswith(("disk_", "database_")):  # The message isn't at fault.
                raise
            if error.code == "queue_full":  # The next message that ends makes room.
                return store.messages.change(message.id, waiting_on=Reason.of(error))
            self.end(message, failed(error.code, error.message))

    def end(self, message: Message, ending: Ending) -> None:
        with self._store.transaction():
            self._replies.end_messages(message.thread, {message.id: ending})
        self._pool.wake(message.thread)  # A child may have waited for this message.

    def _obstacle(self, message: Message) -> Reason | None:
        """Copies in the answers that have come. Raises if one never will."""
        reasons = []
        for dependency in (one for one in message.after if one.answer is None):
            if isinstance(found := self._finished(dependency.message, message.sender), Reason):
                reasons.append(found)
            else:
                dependency.answerer = self._store.sender_words(found.thread)
                dependency.answer = outcome(self._store, found)
        if message.due_at and message.due_at > self._clock():
            why = f"The message is due on {format_moment(message.due_at)}."
            reasons.append(Reason(code="at", message=why))
        return next(iter(reasons), None)

    def _finished(self, message_id: str, asker: str) -> Message | Reason:
        """The message that has the work's final answer, or else what that answer waits for."""
        store = self._store
        if (message := store.messages.get(message_id)) is None:
            raise _dependency_failed(f"{message_id} was deleted.")
        thread = find_thread(store, message.thread)
        name = f"{message_id} in thread {thread.label}"
        waiting = Reason(code="after", message=f"The message waits for the answer to {name}.")
        checked = message
        if message.kind == "task" and thread.delegated:  # The child's result is the answer.
            if thread.state in ("active", "completing"):
                return waiting
            if thread.state == "abandoned":
                raise _dependency_failed(f"{name} was abandoned.")
            checked = store.messages.last_checked(thread.id) or message
            message = store.questions.last_failed_work(thread.id) or message
        elif message.needs_input:
            if (answer := self._after_questions(thread, message, asker, name)) is None:
                why = f"The message waits for {name}, whose agent has asked a question."
                return Reason(code="after", message=why)
            message = checked = answer
        if message.state not in FINAL:
            return waiting
        if error := message.error:
            if error.code == "dependency_failed":  # A whole chain gives its first cause.
                raise ThreadlineError(error.code, error.message)
            raise _dependency_failed(
                f"{name} ended as {message.state}: {one_line(error.message, 300)}"
            )
        if check := checked.failed_check:
            raise _dependency_failed(f"{name} failed its check {quoted(check.command, 200)}.")
        return message

    def _after_questions(
        self, thread: Thread, message: Message, asker: str, name: str
    ) -> Message | None:
        """The message with which the work went on. None while a question is open."""
        store = self._store
        while message.needs_input:
            if (answer := store.messages.answer_to(message, thread.parent)) is None:
                if inbox.is_for_owner(message, thread) and not store.inbox.has_question(thread.id):
                    raise _dependency_failed(
                        f"{name} asked a question, which was dropped unanswered."
                    )
                return None
            message = store.messages.latest_try(answer)
            reader = THE_OWNER if asker == OWNER else Caller(find_thread(store, asker))
            if message.sender != asker and not reader.owns(store, thread):
                raise _dependency_failed(
                    f"someone else answered the question of {name}, and has the reply."
                )
        return message

    def _release(self, thread: Thread, message: Message) -> None:
        store = self._store
        self._check_sender(thread, message)
        turn = store.states.work(thread.id).turn
        if message.steer and not steering.is_allowed(store, message.sender, thread, turn):
            message.steer = None  # The message waits for a turn of its own.
        message.ahead = bool(message.steer and turn and turn.begun)
        store.messages.release(message)
        if thread.remote:
            check_message(envelope.for_remote(message))
            whole = message.model_copy(update={"parts": attachments.read(message)})
            self._extensions.transports[thread.remote.via].post(thread, whole)
        else:
            self._pool.wake(thread.id)

    def _check_sender(self, thread: Thread, message: Message) -> None:
        """A session's access may have been lowered while its message waited."""
        if message.sender == OWNER:
            return
        sender = self._store.threads.get(message.sender)
        caller = Caller(sender) if sender and sender.state != "abandoned" else None
        allowed = caller and caller.may_write_to(self._store, thread)
        if not (caller and allowed and (caller.access == "full" or not message.check_result)):
            why = (
                "The message's sender was deleted or abandoned, or has lost the access to send it."
            )
            raise ThreadlineError("not_allowed", why)


def _dependency_failed(why: str) -> ThreadlineError:
    return ThreadlineError("dependency_failed", f"The message didn't run, because {why}")
