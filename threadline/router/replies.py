"""Ends messages, and returns each outcome to the thread that asked, as a message."""

import json
from dataclasses import dataclass
from itertools import groupby

from threadline.core import inbox
from threadline.core.changes import describe
from threadline.core.models import OWNER, Kind, Message, Thread, new_id
from threadline.core.parts import Artifact, Part, describe_artifacts
from threadline.core.text import MAX_MESSAGE_BYTES
from threadline.core.turn import Ending, Endings
from threadline.router import schemas
from threadline.router.pool import WorkerPool
from threadline.store.database import Clock
from threadline.store.journal import OUTCOMES
from threadline.store.store import Store


@dataclass
class Replies:
    """Call these methods inside a transaction, so that an outcome is returned exactly once."""

    _store: Store
    _pool: WorkerPool
    _clock: Clock

    def end_messages(self, thread: str, endings: Endings) -> None:
        if not endings:
            return
        store = self._store
        store.touch(OUTCOMES)
        holders: dict[str, str] = {}  # By answer: the first of its messages, which stores it.
        for message, given in endings.items():
            store.artifacts.assemble(message)
            ending = self._fitted(message, given)
            reply = ending.model_dump(exclude={"state", "error"}, exclude_defaults=True)
            if ending.reply and (holder := holders.setdefault(ending.reply, message)) != message:
                reply |= {"reply": "", "reply_in": holder}
            unread = ending.state != "cancelled"
            store.messages.move(message, ending.state, error=ending.error, unread=unread, **reply)
            self._update_inbox(message)
        for approval in store.approvals.held_messages(thread):
            if approval.message in endings:
                store.approvals.save(approval.model_copy(update={"state": "withdrawn"}))
        self.send_back([one for one in store.questions.asked_of(thread) if one.id in endings])

    def send_back(self, ended: list[Message]) -> None:
        """Requests that shared a turn share one answer. A task gets its child's result instead."""
        asked = [message for message in ended if message.awaited and message.kind == "request"]
        alike = groupby(asked, lambda one: (one.thread, one.sender, outcome(self._store, one)))
        for (thread, sender, text), group in alike:
            self.post(thread, sender, "answer", text, list(group))

    def post(self, source: str, to: str, kind: Kind, text: str, asked: list[Message]) -> None:
        """Skips the checks of `accept`: an answer may go to more access, and into a full queue."""
        store, now = self._store, self._clock()
        answer = Message(
            id=new_id("m"),
            thread=to,
            sender=source,
            kind=kind,
            in_reply_to=asked[-1].id if asked else None,
            hops=max((message.hops for message in asked), default=0) + (kind == "answer"),
            text=text,
            created_at=now,
            updated_at=now,
        )
        if wanted := _takes(asker := store.threads.get(to), kind):
            store.messages.add(answer)
            self._pool.wake(to)
        for message in asked:
            returned_as = answer.id if wanted else None
            unread = bool(asker and asker.is_client and kind == "answer")  # Until it is collected.
            store.messages.change(message.id, awaited=False, returned_as=returned_as, unread=unread)

    def _update_inbox(self, message_id: str) -> None:
        store, message = self._store, self._store.messages.get(message_id)
        if not (message and (thread := store.threads.get(message.thread))):
            return
        # The owner wrote this message after those failures, and so has gone on from them.
        if message.sender == OWNER and message.state == "answered" and message.is_response:
            store.inbox.settle(thread.id, ["failed"], before=message.created_at)
        if message.check_result and message.check_result.passed:
            store.inbox.settle(thread.id, ["check_failed"], before=message.created_at)
        if message.state == "cancelled":
            store.inbox.settle_denials(thread.id, message.id)
        item = inbox.of_outcome(message, thread) if inbox.is_for_owner(message, thread) else None
        if item and item.kind == "question":
            store.inbox.put_question(item, message.turn)
        else:
            store.inbox.put(item)

    def _fitted(self, message_id: str, ending: Ending) -> Ending:
        """Checks an answer against the message's schema. One that doesn't fit is kept to read."""
        message = self._store.messages.get(message_id) if ending.state == "answered" else None
        if message is None or message.answer_schema is None:
            return ending
        if (fitted := schemas.apply(message.answer_schema, ending)).error:
            said = Artifact(id="reply", name="reply", parts=[Part(text=ending.reply or "")])
            self._store.messages.change(message.id, artifacts=[*message.artifacts, said])
        return fitted

    def release(self, asked: list[Message]) -> None:
        """Notes that nothing will come back for these messages."""
        for message in asked:
            self._store.messages.change(message.id, awaited=False)
            self._store.touch(message.thread)
            self._pool.wake(message.sender)


def _takes(asker: Thread | None, kind: Kind) -> bool:
    if asker is None or asker.is_client:
        return False
    return kind == "result" or asker.state == "active" or not asker.archived


def outcome(store: Store, message: Message) -> str:
    """What a sender is told of its finished message."""
    thread = store.threads.get(message.thread)
    if message.kind == "task" and thread:
        if thread.state == "abandoned":
            return f"Child {thread.label} was abandoned, and has no result."
        if thread.result is not None:
            return thread.result
        if question := store.messages.get(message.returned_as or ""):
            return question.text
    said = message.reply
    if said is None:
        said = f"No answer ({message.state}). {message.error.message if message.error else ''}"
    if len(said) > MAX_MESSAGE_BYTES and thread and thread.remote:
        said = said[:MAX_MESSAGE_BYTES]
        said += f"\n\n(Cut here. All of it is in: threadline show {thread.label})"
    said += describe_artifacts(message.artifacts)
    said += "\n\nIt needs your input. Send that to its thread." if message.needs_input else ""
    said += describe_check(message) + describe_timeouts(message)
    totals, files = store.changes.summary(message.thread, message.own_turn or "")
    return f"{said}\n\n{describe(totals, files)}" if files or totals.estimated else said


def describe_timeouts(message: Message) -> str:
    """An answer can read like a success, although its tests were never allowed to run."""
    late = (one for one in message.denied if one.reason and one.reason.code == "approval_timeout")
    calls = ", ".join(json.dumps(f"{one.tool} {one.detail}", ensure_ascii=False) for one in late)
    return calls and f"\n\nDenied, because the owner didn't answer in time: {calls}"


def describe_check(message: Message) -> str:
    if not (check := message.check_result) or check.passed is None:
        return ""
    name = f"\n\nThe check {json.dumps(check.command)}"
    return f"{name} passed." if check.passed else f"{name} still fails:\n{check.output}"
