"""Sessions that wait for an answer within a turn. A wait isn't stored: the answer comes anyway."""

import asyncio
from contextlib import suppress

from threadline.core.errors import ThreadlineError
from threadline.core.models import Message, Reason
from threadline.core.states import FINAL
from threadline.router.hub import Hub
from threadline.router.targets import find_message


def settled(message: Message) -> bool:
    return message.state in FINAL and not message.awaited


class Waits:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._store = hub, hub.store
        self._waits: list[tuple[str, str]] = []  # A thread, and the message that it waits on.
        self.cut_short = False  # The daemon is leaving.

    async def wait(self, asker: str, message_id: str, timeout: float | None = None) -> Message:
        """Returns the message when it is settled, or when the time is up."""
        limit = self._hub.config.limits.wait
        self._waits.append((asker, message_id))
        self._hub.pool.wake(asker)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(limit if timeout is None else min(timeout, limit)):
                    while not settled(message := find_message(self._store, message_id)):
                        if self.cut_short:
                            break
                        if self._needs(message, asker, set()):
                            raise _cycle(message)
                        await self._store.next_change(None).wait()
            return find_message(self._store, message_id)
        finally:
            self._waits.remove((asker, message_id))
            self._hub.pool.wake(asker)

    def reason(self, thread: str) -> Reason | None:
        for message in self._awaited(thread):
            other = self._store.thread(message.thread)
            code, what = ("child", "its child") if message.kind == "task" else ("answer", "thread")
            return Reason(code=code, message=f"It waits for {what} {other and other.label}.")
        return None

    def about_to_end(self, thread: str) -> bool:
        return any(map(settled, self._awaited(thread)))

    def _awaited(self, thread: str) -> list[Message]:
        ids = (message for asker, message in self._waits if asker == thread)
        return list(filter(None, map(self._store.message, ids)))

    def _needs(self, message: Message, asker: str, seen: set[str]) -> bool:
        """Whether it can't be settled until the asker's turn has ended."""
        if settled(message) or message.id in seen:
            return False
        seen = {*seen, message.id}
        reason = self._store.entry(message.thread).waiting_on
        if reason and reason.code == "child_limit":  # It needs a sibling to be done.
            tasks = (one for one in self._store.awaited_by(message.sender) if one.kind == "task")
            at_work = list(tasks)[: self._hub.config.limits.children]
            return all(self._needs(one, asker, seen) for one in at_work)
        ahead = self._awaited(message.thread)
        if message.kind == "task":
            ahead += self._store.awaited_by(message.thread)
        return message.thread == asker or any(self._needs(other, asker, seen) for other in ahead)


def _cycle(message: Message) -> ThreadlineError:
    why = f"You can't wait for {message.id}: its thread is waiting for you."
    return ThreadlineError("wait_cycle", f"{why} End your turn; its answer will come as a message.")
