"""Keeps a worker for each thread that needs one."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from threadline.router.controller import ThreadController
from threadline.router.hub import Hub
from threadline.router.worker.loop import Worker


class WorkerPool:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._workers: dict[str, tuple[Worker, asyncio.Task[None]]] = {}
        self._leaving = False

    def worker(self, thread_id: str) -> Worker:
        if thread_id not in self._workers:
            thread = self._hub.store.thread(thread_id)
            assert thread
            worker = Worker(self._hub, thread)
            worker.leaving = self._leaving
            task = asyncio.create_task(self._run(worker), name=thread_id)
            self._workers[thread_id] = worker, task
        return self._workers[thread_id][0]

    def wake(self, thread: str) -> None:
        if thread in self._workers or self._hub.store.thread(thread):
            self.worker(thread).wake()

    def tell_of_message(self, thread: str) -> None:
        """One that is in a turn, or in line for a slot, will come to its queue by itself."""
        entry = self._workers[thread][0].controller.entry if thread in self._workers else None
        in_line = entry and entry.waiting_on and entry.waiting_on.code == "capacity"
        if not (in_line or (entry and entry.turn and entry.turn.handoff)):
            self.wake(thread)

    def wake_all(self) -> None:
        for worker, _ in self._workers.values():
            worker.wake()

    @contextmanager
    def changing(self, thread: str) -> Iterator[ThreadController]:
        """The thread's controller, in a commit. Its worker then looks again."""
        worker = self.worker(thread)
        worker.wake()
        with worker.controller.commit():
            yield worker.controller

    def controllers(self) -> list[ThreadController]:
        return [worker.controller for worker, _ in self._workers.values()]

    def launches(self) -> dict[str, ThreadController]:
        """The threads that have a process, by the id of its launch."""
        return {one.entry.launch.id: one for one in self.controllers() if one.entry.launch}

    async def until(self, thread: str, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._hub.store.next_change(thread).wait()

    async def close(self) -> None:
        """Lets each worker finish its step. The agents go on."""
        self._leaving = True
        tasks = [task for _, task in self._workers.values()]
        for worker, _ in self._workers.values():
            worker.leaving = True
            worker.wake()
        if tasks:
            for task in (await asyncio.wait(tasks, timeout=10))[1]:
                task.cancel()
            await asyncio.wait(tasks)

    async def _run(self, worker: Worker) -> None:
        try:
            await worker.run()
        finally:
            del self._workers[worker.id]
