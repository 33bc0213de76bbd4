"""Sessions that wait for an answer within a turn. A wait isn't stored: the answer comes anyway."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, field

from threadline.core.errors import ThreadlineError
from threadline.core.models import Message, Reason, Thread
from threadline.harness.registry import Harnesses
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.policy.seen import find_seen
from threadline.router.pool import WorkerPool
from threadline.router.targets import find_message
from threadline.store.store import Store


@dataclass
class Waits:
    """Runs sessions' waits, refuses those that could never end, and notes what they return."""

    _store: Store
    _config: CurrentConfig
    _harnesses: Harnesses
    _pool: WorkerPool
    _controllers: Controllers
    _leaving: asyncio.Event
    _waits: list[tuple[str, str]] = field(default_factory=list)  # A thread, and a message's id.

    async def wait(self, asker: str, message_id: str, timeout: float | None = None) -> Message:
        """Returns the message when it is settled, or when the time is up."""
        limit = self._config().limits.wait
        self._waits.append((asker, message_id))
        self._pool.wake(asker)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(limit if timeout is None else min(timeout, limit)):
                    while not (message := find_message(self._store, message_id)).settled:
                        if self._leaving.is_set():
                            break
                        if self._needs(message, asker, set()):
                            raise _cycle(message)
                        await self._store.next_change(None).wait()
            return find_message(self._store, message_id)
        finally:
            self._waits.remove((asker, message_id))
            self._pool.wake(asker)

    def reason(self, thread: str) -> Reason | None:
        for message in self._awaited(thread):
            other = self._store.threads.get(message.thread)
            code, what = ("child", "its child") if message.kind == "task" else ("answer", "thread")
            return Reason(code=code, message=f"It waits for {what} {other and other.label}.")
        return None

    def needed_by(self, thread: str | None) -> set[str]:
        """The threads that must work before the waits of this thread, or of any, can end."""
        ids = (message for asker, message in self._waits if thread in (None, asker))
        messages = self._store.messages.get_all(ids)
        for message in messages:  # The loop also visits the messages that it appends.
            known = {one.id for one in messages}
            ahead = [*self._ahead_of(message), *self._siblings_ahead(message)]
            messages += [one for one in ahead if one.id not in known]
        return {message.thread for message in messages if not message.settled}

    def note_returned(self, asked: Message, envelope_tag: str) -> None:
        """Notes that a tool is returning the outcome of `asked` to its sender."""
        self._count_as_received(asked)
        self._store.messages.mark_read([asked.id])
        self._store.messages.change(asked.returned_as or "", offered=envelope_tag)

    def note_printed(self, asker: Thread, asked: Message) -> None:
        """Notes that a command in the asker's session is being given the outcome of `asked`."""
        self._count_as_received(asked)
        harness, answer, size = self._harnesses[asker.profile.harness], asked.returned_as or "", 0
        if not harness.capabilities.records_tool_output:
            return self._store.questions.unqueue(answer)  # The wait was the agent's own call.
        with suppress(OSError):
            size = os.path.getsize(harness.transcript(self._store.states.entry(asker.id)) or "")
        self._store.messages.change(answer, printed_from=size)

    async def seen_answers(self, controller: ThreadController) -> list[str]:
        """Between turns: the queued answers that waits have shown to the model."""
        if controller.work.running_turn:
            return []
        harness = self._harnesses[controller.thread.profile.harness]
        return await find_seen(self._store, harness, controller.thread.id, controller.entry)

    def answer_in_flight(self, thread: str, seen: list[str], *, running: bool) -> bool:
        """Drops the answers that have been seen. True if a wait may be showing one now."""
        for answer in seen:
            self._store.questions.unqueue(answer)
        in_doubt = running and self._store.questions.returned_by_waits(thread)
        return bool(in_doubt) or any(one.settled for one in self._awaited(thread))

    def _count_as_received(self, asked: Message) -> None:
        if (
            answer := self._store.messages.get(asked.returned_as or "")
        ) and answer.state == "queued":
            with self._controllers.changing(answer.thread) as controller:
                controller.note_waited_for(answer)

    def _awaited(self, thread: str) -> list[Message]:
        ids = (message for asker, message in self._waits if asker == thread)
        return self._store.messages.get_all(ids)

    def _needs(self, message: Message, asker: str, seen: set[str]) -> bool:
        """Whether the message can't be settled until the asker's turn has ended."""
        if message.settled or message.id in seen:
            return False
        seen = {*seen, message.id}
        if siblings := self._siblings_ahead(message):
            return all(self._needs(one, asker, seen) for one in siblings)
        ahead = self._ahead_of(message)
        return message.thread == asker or any(self._needs(other, asker, seen) for other in ahead)

    def _siblings_ahead(self, task: Message) -> list[Message]:
        """For a child at limits.children: the tasks of which one must be done before it starts."""
        reason = self._store.states.work(task.thread).waiting_on
        if not (reason and reason.code == "child_limit"):
            return []
        return self._store.questions.tasks_of(task.sender)[: self._config().limits.children]

    def _ahead_of(self, message: Message) -> list[Message]:
        """The messages that must be settled before this one can be."""
        if message.settled:
            return []
        ahead = self._awaited(message.thread)
        if message.kind == "task":
            ahead += self._store.questions.asked_by(message.thread)
        pending = (one.message for one in message.after if one.answer is None)
        return ahead + self._store.messages.get_all(pending)


def _cycle(message: Message) -> ThreadlineError:
    why = f"You can't wait for {message.id}: its thread is waiting for you."
    return ThreadlineError("wait_cycle", f"{why} End your turn; its answer will come as a message.")
