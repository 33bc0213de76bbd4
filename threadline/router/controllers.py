"""Finds a thread's controller, so that no thread ever has two."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from threadline.core.changes import Span
from threadline.core.models import Message, Thread
from threadline.core.work import Launch
from threadline.router.controller import ThreadController
from threadline.router.pool import WorkerPool
from threadline.store.store import Store


@dataclass
class Controllers:
    """The controllers of the threads that have a worker. Each worker adds and removes its own."""

    _pool: WorkerPool
    _live: dict[str, ThreadController] = field(default_factory=dict)

    def add(self, controller: ThreadController) -> None:
        self._live[controller.thread.id] = controller

    def remove(self, thread: str) -> None:
        del self._live[thread]

    def __iter__(self) -> Iterator[ThreadController]:
        return iter(list(self._live.values()))

    def of(self, thread: str) -> ThreadController:
        """Also wakes the thread's worker. The thread must exist, and be local."""
        self._pool.wake(thread)
        self._live[thread].refresh()
        return self._live[thread]

    @contextmanager
    def changing(self, thread: str) -> Iterator[ThreadController]:
        """The thread's controller, in a commit. Its worker then takes a step."""
        with (controller := self.of(thread)).commit():
            yield controller

    def launches(self) -> list[tuple[Thread, Launch]]:
        return [(one.thread, one.work.launch) for one in self if one.work.launch]

    def in_a_run(self, thread: str) -> bool:
        return thread in self._live and self._live[thread].in_a_run

    def is_busy(self, store: Store, thread: str) -> bool:
        """Whether it has a run or a message under way, or its files are being changed."""
        busy = store.messages.under_way_count(thread) or store.states.work(thread).folder.busy
        return bool(busy or self.in_a_run(thread))

    def neighbours(self, thread: Thread) -> Iterator[tuple[ThreadController, Span]]:
        """The other threads that are at work in its folder, or in one above or below it."""
        mine = Path(thread.profile.folder)
        for other in self:
            if other.thread.id != thread.id and other.work.span:
                theirs = Path(other.thread.profile.folder)
                nested = mine.is_relative_to(theirs) or theirs.is_relative_to(mine)
                apart = thread.worktree or other.thread.worktree
                if mine == theirs or (nested and not apart):
                    yield other, other.work.span

    def writer_beside(self, thread: Thread) -> Thread | None:
        """A neighbour whose run may change the thread's files."""
        writers = (other.thread for other, span in self.neighbours(thread) if not span.read_only)
        return next(writers, None)

    def draft_in(self, thread: str) -> str:
        """The text that the thread's agent is writing in a turn."""
        controller = self._live.get(thread)
        return controller.draft if controller and controller.work.confirmed_turn else ""

    def draft_for(self, message: Message) -> str:
        """The text that the agent is writing in the message's turn."""
        controller = self._live.get(message.thread)
        if not (controller and message.state == "delivered"):
            return ""
        turn = controller.work.confirmed_turn
        return controller.draft if turn and message.id in turn.messages else ""

    def message_added(self, thread: str) -> None:
        """Wakes the worker, unless it is in a turn or waiting for a slot."""
        work = self._live[thread].work if thread in self._live else None
        in_line = work and work.waiting_on and work.waiting_on.code == "capacity"
        if not (in_line or (work and work.running_turn)):
            self._pool.wake(thread)
