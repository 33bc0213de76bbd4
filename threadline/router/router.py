"""Keeps a worker for each thread that needs one, and carries out the owner's commands."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError, did_you_mean
from threadline.core.models import (
    OWNER,
    Agent,
    Approval,
    Message,
    Profile,
    Thread,
    Verdict,
    exceeds,
)
from threadline.core.states import FINAL
from threadline.core.text import check_name, one_line
from threadline.core.turn import cancelled
from threadline.harness.registry import harness_named
from threadline.home import Home
from threadline.router import approvals, launcher, screens
from threadline.router.accept import Send, accept, check_name_is_free
from threadline.router.hub import Hub
from threadline.router.ledger import Ledger
from threadline.router.targets import find_folder
from threadline.router.worker import Worker
from threadline.tmux import panes

log = logging.getLogger(__name__)

CANCEL_WAIT = 20  # Seconds. After that the request stands, and the receipt shows it pending.


class Router:
    def __init__(self, home: Home, umask: int) -> None:
        self.hub = Hub(home, umask, self._wake, self._changing)
        self.store = self.hub.store
        self._workers: dict[str, tuple[Worker, asyncio.Task[None]]] = {}
        for thread in self.store.unfinished_threads():
            if (launch := self._worker(thread).ledger.entry.launch) and not launch.interactive:
                self.hub.slots.hold(thread, idle=False)
        launcher.remove_strays(Path(home.path), set(self.launches()))
        self._tidier = asyncio.create_task(self._tidy(), name="tidier")

    async def close(self) -> None:
        """Lets each worker finish its step. The agents go on."""
        self._tidier.cancel()
        tasks = [task for _, task in self._workers.values()]
        for worker, _ in self._workers.values():
            worker.leaving = True
            worker.wake()
        if tasks:
            for task in (await asyncio.wait(tasks, timeout=10))[1]:
                task.cancel()
            await asyncio.wait(tasks)
        with suppress(ThreadlineError):
            await panes.let_exit(self.hub.home.tmux_socket)
        self.hub.close()

    def launches(self) -> dict[str, Ledger]:
        """The threads that have a process, by the id of its launch."""
        ledgers = (worker.ledger for worker, _ in self._workers.values())
        return {ledger.entry.launch.id: ledger for ledger in ledgers if ledger.entry.launch}

    async def send(self, sender: str, send: Send, retry_of: str | None = None) -> str:
        message = accept(self.hub, sender, send, retry_of)
        self._worker(message.thread).wake()
        await asyncio.sleep(0)  # Gives the worker its turn, so that the receipt says what is next.
        return message.id

    async def retry(self, message: Message, key: str | None) -> str:
        if message.state not in FINAL:
            why = f"Message {message.id} is still {message.state}. Wait for it, or cancel it first."
            raise ThreadlineError("not_final", why)
        again = Send(target=message.thread, text=message.text, id=key)
        return await self.send(OWNER, again, message.id)

    async def cancel(self, message: Message) -> None:
        if message.state in FINAL:
            return
        ending = cancelled("cancelled", "The message was cancelled.")
        with self._changing(message.thread) as ledger:
            if message.state == "queued":
                ledger.close(message.id, ending)
            elif ledger.entry.turn:
                ledger.entry.turn.end(ending, only=message.id)

        def final() -> bool:
            return (now := self.store.message(message.id)) is None or now.state in FINAL

        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(message.thread, final), CANCEL_WAIT)

    async def stop(self, thread: Thread, *, cancel_queued: bool = False) -> None:
        """Returns once the process is gone."""
        ending = cancelled("stopped", "The thread was stopped.")
        with self._changing(thread.id) as ledger:
            turn, launch = ledger.entry.turn, ledger.entry.launch
            if turn and turn.begun:
                turn.end(ending)
            for message in list(self.store.queue(thread.id)) if cancel_queued else ():
                ledger.close(message.id, ending)
            if launch:
                launch.closing = True

        def gone() -> bool:
            now = self.store.entry(thread.id)
            running = launch and now.launch and now.launch.id == launch.id
            return not running and not (now.turn and now.turn.ending)

        await self._until(thread.id, gone)

    async def open(self, asked: screens.Open) -> tuple[Thread, list[str] | None]:
        """Returns once it is on screen, or with the command that puts it in the caller's pane."""
        thread, terms = screens.plan(self.store, asked)
        worker, opening = self._worker(thread.id), screens.Opening(terms)
        worker.openings.append(opening)
        worker.wake()
        try:
            return thread, await opening.command
        finally:
            worker.wake()

    def settle(self, approval: Approval, verdict: Verdict) -> None:
        with self._changing(approval.thread) as ledger:
            approvals.settle(self.store, ledger.entry.turn, approval, verdict)

    def revoke(self, thread: Thread) -> None:
        with self._changing(thread.id):
            self.store.remove_rules(thread.id)

    def go_on(self, thread: Thread) -> None:
        """Ends a pause or a back-off now."""
        self.hub.reload_config()
        with self._changing(thread.id) as ledger:
            if ledger.entry.turn:
                ledger.entry.turn.not_before = 0
                ledger.wait_for(None)

    async def archive(self, thread: Thread) -> None:
        await self._quiesce(thread)
        with self.store.transaction():
            self.store.change_thread(thread.id, archived=True)
            self.store.record(thread.id, "archived")

    def pin(self, thread: Thread, *, pinned: bool) -> None:
        self.store.change_thread(thread.id, pinned=pinned, archived=thread.archived and not pinned)

    async def delete(self, thread: Thread) -> None:
        await self._quiesce(thread)
        self.store.delete_thread(thread.id)

    def add_agent(self, agent: Agent) -> Agent:
        agent.name, agent.profile.personal = check_name(agent.name), False
        agent.profile.folder = find_folder(agent.profile.folder)
        for name in filter(lambda name: not launcher.is_variable(name), agent.profile.env):
            why = f"{one_line(name, 40)!r} can't name a variable. Use letters, digits and _."
            raise UsageError("bad_usage", why)
        harness_named(agent.profile.harness).validate(agent.profile)
        if self.store.agent(agent.name) != agent:  # The same again is no mistake.
            check_name_is_free(self.store, agent.name)
            with self.store.transaction():
                self.store.add_agent(agent)
                for thread in self.store.threads_of_agent(agent.name):
                    if exceeds(thread.profile.access, agent.profile.access):
                        self._lower(thread, agent.profile)
        return agent

    def remove_agent(self, name: str) -> Agent:
        if (agent := self.store.agent(name.lower())) is None:
            hint = did_you_mean(name, (agent.name for agent in self.store.agents()))
            raise NotFoundError("unknown_agent", f"There is no agent {one_line(name, 70)}.{hint}")
        self.store.remove_agent(agent.name)
        return agent

    def _lower(self, thread: Thread, to: Profile) -> None:
        """A running turn goes on in a new process, under the new limits."""
        with self._changing(thread.id) as ledger:
            profile = thread.profile.model_copy(update={"access": to.access, "args": to.args})
            self.store.change_thread(thread.id, profile=profile)
            ledger.thread.profile = profile
            if ledger.entry.launch:
                ledger.entry.launch.closing = True

    async def _quiesce(self, thread: Thread) -> None:
        """Returns with no process and no open message, even if one came during the stop."""
        while True:
            entry = self.store.entry(thread.id)
            if self.store.queue_length(thread.id) or (entry.turn and entry.turn.begun):
                raise ThreadlineError(
                    "thread_busy",
                    f"Thread {thread.label} has unfinished messages. Wait for them, or run: "
                    f"threadline stop {thread.label} --cancel-queued",
                )
            if entry.launch is None:
                return
            await self.stop(thread)

    async def _until(self, thread: str, condition: Callable[[], bool]) -> None:
        while not condition():
            await self.store.next_change(thread).wait()

    @contextmanager
    def _changing(self, thread: str) -> Iterator[Ledger]:
        worker = self._worker(thread)
        worker.wake()
        with worker.ledger.commit():
            yield worker.ledger

    def _wake(self, thread: str) -> None:
        if thread in self._workers:
            self._workers[thread][0].wake()

    def _worker(self, thread_id: str) -> Worker:
        if thread_id not in self._workers:
            thread = self.store.thread(thread_id)
            assert thread
            worker = Worker(self.hub, thread)
            self._workers[thread_id] = (
                worker,
                asyncio.create_task(self._run(worker), name=thread_id),
            )
        return self._workers[thread_id][0]

    async def _run(self, worker: Worker) -> None:
        try:
            await worker.run()
        finally:
            del self._workers[worker.id]

    async def _tidy(self) -> None:
        while True:
            # A pane whose launch was given up as it opened has no worker to remove it.
            with suppress(ThreadlineError):  # There may be no server.
                socket = self.hub.home.tmux_socket
                await panes.remove_dead_panes(socket, lambda name: name in self.launches())
            age = self.hub.config.threads.archive_after
            try:
                self.store.archive_idle(time.time() - age)
            except ThreadlineError:
                log.exception("archiving failed")
            await asyncio.sleep(min(age, 3600))
