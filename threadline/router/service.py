"""Carries out commands on messages and threads."""

import asyncio
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from threadline.changes import worktrees
from threadline.core.entry import ResumeEntry
from threadline.core.errors import ThreadlineError
from threadline.core.models import Approval, Message, Thread, Verdict, Worktree
from threadline.core.states import FINAL, State
from threadline.core.turn import Ending, SessionAddress, cancelled
from threadline.harness.registry import harness_named
from threadline.home import Home
from threadline.router import attachments, launcher, replies, retries, screens
from threadline.router.accept import Send, accept
from threadline.router.hub import Hub
from threadline.router.permissions import Caller
from threadline.router.policy import approvals, limits
from threadline.router.policy.waits import Waits
from threadline.router.pool import WorkerPool
from threadline.router.threads import check_local
from threadline.tmux import panes

CANCEL_WAIT = 20  # Seconds. After that the request stands, and the receipt shows it pending.


class Leftovers(BaseModel):
    """What a deleted thread still has outside the database."""

    thread: str
    harness: str | None
    entry: ResumeEntry
    worktree: Worktree | None


class Router:
    def __init__(self, home: Home, umask: int, url: str) -> None:
        self.hub = hub = Hub(home, umask, url)
        self.store = hub.store
        self.pool = hub.pool = WorkerPool(hub)
        hub.waits = Waits(hub)
        for thread in self.store.unfinished_threads():
            launch = self.pool.worker(thread).controller.entry.launch
            if launch and not launch.interactive:
                hub.slots.hold(thread, idle=False)
        launcher.remove_strays(Path(home.path), set(self.pool.launches()))

    async def close(self) -> None:
        await self.pool.close()
        with suppress(ThreadlineError):
            await panes.let_exit(self.hub.home.tmux_socket)
        self.hub.close()

    # Messages

    async def send(self, caller: Caller, send: Send) -> str:
        return await self._start(accept(self.hub, caller, send), await_worktree=send.worktree)

    async def retry(self, caller: Caller, message: Message, key: str | None) -> str:
        again = retries.retry(self.hub, caller, message, key)
        return await self._start(again, await_worktree=again.kind == "task")

    async def _start(self, message: Message, *, await_worktree: bool) -> str:
        self.pool.wake(message.thread)
        await asyncio.sleep(0)  # Gives the worker its turn, so that the receipt says what is next.

        def copied() -> bool:
            thread = self.store.thread(message.thread)
            return not (thread and thread.awaits_worktree) or self._is_final(message)

        if await_worktree:  # The sender's next edit mustn't get into the copy.
            await self.pool.until(message.thread, copied)
        return message.id

    async def cancel(self, caller: Caller, message: Message) -> None:
        self.ask_to_cancel(caller, message)
        with suppress(TimeoutError):
            async with asyncio.timeout(CANCEL_WAIT):
                await self.pool.until(message.thread, lambda: self._is_final(message))

    def ask_to_cancel(self, caller: Caller, message: Message) -> None:
        if message.state in FINAL:
            return
        ending = cancelled("cancelled", "The message was cancelled.")
        with self.pool.changing(message.thread) as controller:
            if caller.id == message.sender and message.kind == "request" and message.awaited:
                replies.release(self.hub, [message])
            if remote := controller.thread.remote:
                self.hub.transports[remote.via].cancel(controller.thread, message)
            elif message.state in ("held", "queued"):
                controller.close({message.id: ending})
            elif controller.entry.turn:
                controller.entry.turn.end(ending, only=message.id)

    def settle(self, approval: Approval, verdict: Verdict) -> None:
        with self.pool.changing(approval.thread) as controller:
            held = approval.kind == "message" and approval.state == "pending"
            turn = controller.entry.turn if approval.kind == "tool" else None
            approvals.settle(self.store, turn, approval, verdict)
            if held and approval.message and verdict == "approved":
                self.store.move(approval.message, "queued")
            elif held and approval.message:
                state: State = "expired" if verdict == "expired" else "rejected"
                controller.close(
                    {approval.message: Ending(state=state, error=approvals.refusal(approval))}
                )
        self.pool.wake_all()  # Its children share its rules.

    # Threads

    # A change is a plain method, so that a route can store it with its request in one commit.
    # The wait for its effect is a separate method, which is safe to call again.

    def stop(self, thread: Thread, *, cancel_queued: bool = False) -> None:
        with self.pool.changing(thread.id) as controller:
            controller.stop(cancelled("stopped", "The thread was stopped."), queue=cancel_queued)

    def reset(self, thread: Thread) -> None:
        """Closes the thread's session. The next one is new, and is given the thread's history."""
        check_local(thread)
        with self.pool.changing(thread.id) as controller:
            controller.reset()

    async def until_stopped(self, thread: Thread) -> None:
        """Returns once the process that was asked to end is gone, and its turn has ended."""
        launch = self.store.entry(thread.id).launch

        def gone() -> bool:
            now = self.store.entry(thread.id)
            running = launch and launch.closing and now.launch and now.launch.id == launch.id
            return not running and not (now.turn and now.turn.ending)

        await self.pool.until(thread.id, gone)

    async def open(self, thread: Thread, asked: screens.Open) -> list[str] | None:
        """Returns once it is on screen, or with the command that puts it in the caller's pane."""
        worker, opening = self.pool.worker(thread.id), screens.Opening(asked)
        worker.openings.append(opening)
        worker.wake()
        try:
            return await opening.command
        finally:
            worker.wake()

    def revoke(self, thread: Thread) -> None:
        self.store.remove_rules(thread.id)
        self.pool.wake_all()

    def go_on(self, thread: Thread, budget: float | None) -> dict[str, float]:
        """Ends a pause or a back-off now. Returns the budgets that it has raised."""
        self.hub.reload_config()
        with self.pool.changing(thread.id) as controller:
            raised = limits.lift(self.hub, thread, controller.entry, budget)
            if controller.entry.turn:
                controller.entry.turn.not_before = 0
                controller.wait_for(None)
        return raised

    async def until_finished(self, thread: Thread) -> None:
        """Returns once the child's parent has the result in its queue."""

        def ended() -> bool:
            return (now := self.store.thread(thread.id)) is None or now.state != "completing"

        await self.pool.until(thread.id, ended)

    def archive(self, thread: Thread) -> None:
        """Call `quiesce` first."""
        with self.store.transaction():
            self.store.change_thread(thread.id, archived=True)
            self.store.record(thread.id, "archived")

    def pin(self, thread: Thread, *, pinned: bool) -> None:
        self.store.change_thread(thread.id, pinned=pinned, archived=thread.archived and not pinned)

    def check_deletable(self, thread: Thread) -> None:
        for child in self.store.children(thread.id):
            if child.state in ("active", "completing"):
                why = f"Thread {thread.label} has an active child, {child.label}."
                raise ThreadlineError("thread_busy", f"{why} Finish, abandon or promote it first.")

    def delete(self, thread: Thread) -> Leftovers:
        """Call `check_deletable` and `quiesce` first, and `remove_leftovers` afterwards."""
        # Only where its session is. The rest may quote the thread, and the result is stored.
        address = self.store.entry(thread.id).model_dump(include=set(SessionAddress.model_fields))
        entry = ResumeEntry(**address)
        with self.store.transaction():
            replies.release(self.hub, self.store.awaited_in(thread.id))
            self.store.delete_thread(thread.id)
        harness = None if thread.remote else thread.profile.harness
        return Leftovers(thread=thread.id, harness=harness, entry=entry, worktree=thread.worktree)

    async def remove_leftovers(self, left: Leftovers) -> bool:
        """Returns whether it left a worktree behind, for its unmerged work."""
        attachments.remove(self.hub, left.thread)
        if left.harness:
            harness_named(left.harness).forget(left.entry)
        if not (left.worktree and left.worktree.base and Path(left.worktree.path).exists()):
            return False
        shared = self.store.works_in(left.worktree.path)  # As a child of it does.
        return shared or not await worktrees.remove_if_merged(left.worktree)

    def _is_final(self, message: Message) -> bool:
        return (now := self.store.message(message.id)) is None or now.state in FINAL

    async def quiesce(self, thread: Thread) -> None:
        """Returns with no process and no open message, even if one came during the stop."""
        while True:
            entry = self.store.entry(thread.id)
            if self.store.open_count(thread.id):
                raise ThreadlineError(
                    "thread_busy",
                    f"Thread {thread.label} has unfinished messages. Wait for them, or run: "
                    f"threadline stop {thread.label} --cancel-queued",
                )
            if entry.launch is None:
                return
            self.stop(thread)
            await self.until_stopped(thread)
