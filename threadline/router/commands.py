"""Carries out commands on messages and threads.

A change is a plain method, so that a route can store it with its request in one commit. The wait
for its effect is a separate method, which is safe to call again.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from threadline.core import envelope
from threadline.core.errors import ThreadlineError
from threadline.core.journal import Titled
from threadline.core.models import Approval, Message, Thread, Verdict
from threadline.core.states import FINAL
from threadline.core.turn import CANCELLED, Ending, cancelled
from threadline.router import retries
from threadline.router.accept import Intake
from threadline.router.config_file import ConfigFile
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.extensions import Extensions
from threadline.router.permissions import THE_OWNER, Caller
from threadline.router.policy.approvals import Approvals, refusal
from threadline.router.policy.limits import Limits
from threadline.router.pool import WorkerPool
from threadline.router.replies import Replies
from threadline.router.schedule import Schedule
from threadline.router.send import Send
from threadline.router.targets import check_has_agent, check_local, find_thread
from threadline.store.database import Clock
from threadline.store.store import Store

CANCEL_TIMEOUT = 20  # After that the request stands, and the receipt shows it as pending.


@dataclass
class Commands:
    """Sends, cancels, approves, stops, resets and continues."""

    _store: Store
    _config: ConfigFile
    _clock: Clock
    _pool: WorkerPool
    _controllers: Controllers
    _extensions: Extensions
    _intake: Intake
    _replies: Replies
    _approvals: Approvals
    _limits: Limits
    _schedule: Schedule

    async def send(self, caller: Caller, send: Send) -> str:
        return await self._start(self._intake.accept(caller, send), await_worktree=send.worktree)

    async def retry(self, caller: Caller, message: Message, key: str | None) -> str:
        again = retries.retry(self._store, self._intake, caller, message, key, self._clock())
        return await self._start(again, await_worktree=again.kind == "task")

    async def _start(self, message: Message, *, await_worktree: bool) -> str:
        def copied() -> bool:
            thread = self._store.threads.get(message.thread)
            why = self._store.states.work(message.thread).waiting_on
            given_up = self._is_final(message.id) or bool(why and why.code == "fault")
            return given_up or not (thread and thread.awaits_worktree)

        self._pool.wake(message.thread)
        await asyncio.sleep(0)  # Lets the worker take a step, so the receipt says what is next.
        # The sender's next edit mustn't get into the copy.
        if await_worktree and not message.deferred:
            await self._store.until(message.thread, copied)
        return message.id

    async def cancel(self, caller: Caller, message: Message) -> None:
        self.ask_to_cancel(caller, message)
        await self.until_cancelled(message.thread, [message.id])

    async def until_cancelled(self, thread: str, messages: list[str]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CANCEL_TIMEOUT):
                await self._store.until(thread, lambda: all(map(self._is_final, messages)))

    def ask_to_cancel_turn(self, caller: Caller, thread: Thread) -> list[str]:
        """Returns the turn's messages. Until a turn has begun, that is the next in the queue."""
        messages = self._store.messages
        running = [one for one in messages.open(thread.id) if one.state in ("sent", "delivered")]
        waiting = chain(messages.queue(thread.id), messages.deferred(thread.id))
        if not (found := running or list(islice(waiting, 1))):
            why = f"Thread {thread.label} has no message in progress."
            raise ThreadlineError(
                "no_turn", f"{why} To end its process: threadline stop {thread.label}"
            )
        for message in found:
            self.ask_to_cancel(caller, caller.sent_message(self._store, message.id))
        return [message.id for message in found]

    def ask_to_cancel(self, caller: Caller, message: Message) -> None:
        if message.state in FINAL:
            return
        thread = find_thread(self._store, message.thread)
        with self._store.transaction():
            if caller.id == message.sender and message.kind == "request" and message.awaited:
                self._replies.release([message])
            if message.deferred:
                return self._schedule.end(message, CANCELLED)
            if thread.remote:
                return self._extensions.transports[thread.remote.via].cancel(thread, message)
            with self._controllers.changing(thread.id) as controller:
                if message.state in ("held", "queued"):
                    self._replies.end_messages(thread.id, {message.id: CANCELLED})
                else:
                    controller.request_end(CANCELLED, only=message.id)

    def settle(self, approval: Approval, verdict: Verdict) -> None:
        held = approval.kind == "message" and approval.state == "pending" and approval.message
        with self._controllers.changing(approval.thread) as controller:
            if approval.timed_out:
                self._settle_late(controller, approval, verdict)
            self._approvals.settle(controller, approval, verdict)
            if held and verdict == "approved":
                self._store.messages.move(held, "queued")
            elif held:
                why = refusal(approval)
                ending = Ending(state="expired" if verdict == "expired" else "rejected", error=why)
                self._replies.end_messages(approval.thread, {held: ending})
        self._pool.wake_all()  # The thread's children share its rules.

    def _settle_late(
        self, controller: ThreadController, approval: Approval, verdict: Verdict
    ) -> None:
        """The agent was told no long ago, so a message asks the agent to repeat the call."""
        store, thread, call = self._store, controller.thread, approval.call
        if verdict != "approved":
            if approval.note:
                controller.tell(f"The owner denied {json.dumps(call)}: {approval.note}")
            return
        if thread.access != "full":
            why = f"Thread {thread.label} has {thread.access} access now, which can't be widened."
            raise ThreadlineError("not_allowed", why)
        for again in filter(approval.is_same_call, store.approvals.open(thread.id)):
            if again.state == "pending":  # The agent is asking for the same call already.
                return self._approvals.settle(controller, again, verdict)
        send = Send(target=thread.id, text=envelope.approved_late(call))
        approval.granted_for = self._intake.accept(THE_OWNER, send, late=approval).id

    def stop(self, thread: Thread, *, cancel_queued: bool = False) -> None:
        if thread.remote is None:
            with self._controllers.changing(thread.id) as controller:
                ending = cancelled("stopped", "The thread was stopped.")
                return controller.stop(ending, queue=cancel_queued)
        with self._store.transaction():
            for message in reversed(self._store.messages.open(thread.id)):
                if cancel_queued or message.state not in ("held", "queued"):
                    self.ask_to_cancel(THE_OWNER, message)

    def reset(self, thread: Thread) -> None:
        """Closes the thread's session. The next session is new, and gets the thread's history."""
        with self._controllers.changing(check_has_agent(check_local(thread)).id) as controller:
            controller.reset()

    async def until_stopped(self, thread: Thread) -> None:
        """Returns once the process that was asked to end is gone, and its turn has ended."""
        launch = self._store.states.work(thread.id).launch

        def gone() -> bool:
            now = self._store.states.work(thread.id)
            running = launch and launch.closing and now.launch and now.launch.id == launch.id
            return not running and not (now.turn and now.turn.ending)

        await self._store.until(thread.id, gone)

    def continue_thread(self, thread: Thread, budget: float | None) -> dict[str, float]:
        """Ends a pause or a back-off now. Returns the new total of each budget that was raised."""
        self._config.reload()
        self._pool.wake_all()
        with self._store.transaction():
            if thread.remote is None:
                with self._controllers.changing(thread.id) as controller:
                    controller.lift_limits()
            return self._limits.lift(thread, budget)

    def revoke(self, thread: Thread, rule: str | None) -> None:
        self._store.approvals.remove_rules(thread.id, rule)
        self._pool.wake_all()

    def pin(self, thread: Thread, *, pinned: bool) -> None:
        archived = thread.archived and not pinned
        self._store.threads.change(thread.id, pinned=pinned, archived=archived)

    def set_title(self, thread: Thread, title: str, source: str) -> None:
        with self._store.transaction():
            self._store.threads.change(thread.id, title=title, title_source=source)
            self._store.journal.record(thread.id, Titled(title=title))

    def _is_final(self, message: str) -> bool:
        return (now := self._store.messages.get(message)) is None or now.state in FINAL
