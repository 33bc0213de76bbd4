"""Runs a worker for each local thread that has something to do."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from threadline.core.models import Thread
from threadline.core.slots import SlotNeed, Slots
from threadline.router.config_file import CurrentConfig
from threadline.store.store import Store

CLOSE_TIMEOUT = 10


class Worker(Protocol):
    """What the pool needs of a worker."""

    async def step(self) -> float | None:
        """Returns the seconds until the next step, or None if the worker may end."""

    def close(self) -> None: ...


class WorkerPool:
    """Starts, wakes and ends the workers, and shares the session slots among them."""

    def __init__(
        self, store: Store, config: CurrentConfig, new_worker: Callable[[Thread], Worker]
    ) -> None:
        self._store, self._config, self._new_worker = store, config, new_worker
        self._woken: dict[str, asyncio.Event] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._slots = Slots(config().sessions.max_warm)
        self._notified: set[str] = set()  # Woken already, for a slot that they have won or lost.
        self._closing = False

    def wake(self, thread_id: str) -> None:
        """Has the thread's worker take a step, and starts a worker if there is none."""
        if thread_id in self._woken:
            self._woken[thread_id].set()
        elif (thread := self._store.threads.get(thread_id)) and not thread.remote:
            worker, self._woken[thread_id] = self._new_worker(thread), asyncio.Event()
            self._tasks[thread_id] = asyncio.create_task(self._run(thread_id, worker))

    def wake_all(self) -> None:
        for woken in self._woken.values():
            woken.set()

    def request_slot(self, thread: str, need: SlotNeed) -> bool:
        self._slots.cap = self._config().sessions.max_warm
        return self._slots.request(thread, need)

    async def close(self) -> None:
        """Lets each worker finish its step. The agents go on."""
        self._closing = True
        self.wake_all()
        if tasks := list(self._tasks.values()):
            for task in (await asyncio.wait(tasks, timeout=CLOSE_TIMEOUT))[1]:
                task.cancel()
            await asyncio.wait(tasks)

    async def _run(self, thread: str, worker: Worker) -> None:
        woken = self._woken[thread]
        try:
            while not self._closing:
                woken.clear()
                seconds = await worker.step()
                self._share_slots()
                if woken.is_set():
                    await asyncio.sleep(0)  # A worker that wakes itself mustn't starve the others.
                elif seconds is None:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await woken.wait()
        finally:
            del self._woken[thread], self._tasks[thread]
            worker.close()

    def _share_slots(self) -> None:
        affected = {*self._slots.admitted(), *self._slots.evicted()}
        for thread in affected - self._notified:
            self.wake(thread)
        self._notified = affected
