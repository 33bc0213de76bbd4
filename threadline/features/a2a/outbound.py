"""Takes one message to an outside A2A agent, and polls its task until the task ends.

A2A doesn't promise that a repeated messageId is harmless. So a message is marked `sent` before it
is sent, and is sent again only if it surely never arrived.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from threadline.core import envelope
from threadline.core.durations import format_duration
from threadline.core.models import OWNER, Message, Reason
from threadline.core.parts import Artifact
from threadline.core.states import FINAL, State, way_to
from threadline.core.text import one_line
from threadline.core.turn import CANCELLED, Ending, failed
from threadline.features.a2a import outcomes, views, wire
from threadline.features.a2a.client import AgentClient, RemoteError
from threadline.features.a2a.models import A2AAgent, OutboundTask
from threadline.features.a2a.store import A2AStore
from threadline.router.service import Router

CANCEL_TIMEOUT = 15
MIN_POLL_INTERVAL, MAX_POLL_INTERVAL, CANCEL_POLL_INTERVAL = 0.05, 5.0, 0.2
_TASK_GONE = ("TASK_NOT_FOUND", "UNSUPPORTED_OPERATION", "INVALID_PARAMS", "INVALID_REQUEST")
_UNCONFIRMED = Reason(code="confirmation", message="The agent hasn't confirmed the message yet.")


def not_added(url: str) -> str:
    remedy = "They can, with: threadline a2a add NAME URL"
    return f"The owner hasn't added {one_line(url, 200)}. {remedy}"


class Delivery:
    """One message's delivery. Each step reads the store, so a new daemon can take it over."""

    def __init__(self, router: Router, store: A2AStore, url: str, message: Message) -> None:
        self._router, self._store, self._url = router, store, url
        self._message, self._id, self._thread = message, message.id, message.thread
        self._client = AgentClient(A2AAgent(name="", url=url))
        self._save = partial(store.change_outbound_task, message.thread)
        self._deadline = asyncio.Timeout(None)
        self._cancelled, self._cancel_sent = asyncio.Event(), False

    async def run(self) -> None:
        limit = self._router.config.turns.time_limit
        try:
            async with self._deadline:
                self._set_deadline(CANCEL_TIMEOUT if self._outbound.cancel == self._id else limit)
                await self._poll()
        except TimeoutError:
            if self._state not in FINAL:
                self._finish(await self._give_up(f"{format_duration(limit)} (turns.time_limit)"))

    def on_cancel(self, message: str) -> None:
        """Polls at once and brings the deadline forward, if that is this delivery's message."""
        if message == self._id and not (self._cancelled.is_set() or self._deadline.expired()):
            self._cancelled.set()
            self._set_deadline(0 if self._state in FINAL else CANCEL_TIMEOUT)

    def _set_deadline(self, seconds: float) -> None:
        self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    @property
    def _state(self) -> State:
        """The message's present state. A deleted message counts as cancelled."""
        return message.state if (message := self._store.messages.get(self._id)) else "cancelled"

    @property
    def _outbound(self) -> OutboundTask:
        return self._store.outbound_task(self._thread)

    async def _give_up(self, limit: str) -> Ending:
        outbound = self._outbound
        if self._state == "queued":
            why = f"{self._url} didn't accept the message in {limit}."
            return Ending(state="expired", error=Reason(code="expired", message=why))
        if outbound.cancel == self._id:
            why = f"{self._url} didn't confirm the cancel. The task may still be running."
            return failed("outcome_unknown", why)
        if self._client.interface and outbound.message == self._id and outbound.task:
            with suppress(RemoteError, TimeoutError):
                await asyncio.wait_for(self._client.cancel(outbound.task), CANCEL_TIMEOUT)
        return failed("turn_timeout", f"{self._url} gave no answer in {limit}.")

    async def _poll(self) -> None:
        pause = MIN_POLL_INTERVAL
        while self._state not in FINAL:
            try:
                await self._step()
            except RemoteError as error:
                self._client.interface = None
                self._handle_error(error)
            if self._state in FINAL:
                return
            if self._cancelled.is_set():
                await asyncio.sleep(CANCEL_POLL_INTERVAL)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._cancelled.wait(), pause)
            pause = min(pause * 1.5, MAX_POLL_INTERVAL)

    async def _step(self) -> None:
        client, added = self._client, self._store.outside_agent(self._url)
        queued, outbound = self._state == "queued", self._outbound
        if queued and outbound.cancel == self._id:
            self._finish(CANCELLED)
        elif queued and not added and self._message.sender != OWNER:
            self._reject("not_allowed", not_added(self._url))
        elif not client.interface:
            client.agent = added or A2AAgent(name="", url=self._url)
            await client.connect()
            if self._state not in FINAL:
                await self._step()
        elif queued:
            await self._send(outbound)
        elif outbound.message != self._id:
            await self._find_lost_send(outbound)
        else:
            assert outbound.task
            if outbound.cancel == self._id and not self._cancel_sent:
                with suppress(RemoteError):  # If the task has ended, the next request shows that.
                    await client.cancel(outbound.task)
                    self._cancel_sent = True
            self._apply(await client.poll(outbound.task))

    async def _send(self, outbound: OutboundTask) -> None:
        ids = {"messageId": self._id, "contextId": outbound.context, "taskId": outbound.task}
        body = {k: v for k, v in ids.items() if v} | {"role": "ROLE_USER"}
        parts = [{"text": envelope.for_remote(self._message)}]
        parts += [views.part(part) for part in self._message.parts or () if part.path]
        self._move("sent", _UNCONFIRMED)
        try:
            sent = await self._client.send({**body, "parts": parts})
        except RemoteError as error:
            if not error.no_effect:
                raise
            self._store.messages.move(self._id, "queued")
            if outbound.task and error.reason in _TASK_GONE:
                return self._save(task=None, seen=[])  # The next step starts a new task.
            raise
        if sent.task:
            self._apply(sent.task)
        elif sent.message:
            with self._store.transaction():
                self._save(context=sent.message.context_id or outbound.context)
                self._finish(*outcomes.of_message(sent.message))

    async def _find_lost_send(self, outbound: OutboundTask) -> None:
        """Looks for the message in the agent's tasks, after a send that broke off."""
        if outbound.task:
            tasks = [await self._client.get(outbound.task)]
        else:
            tasks = await self._client.list_tasks(outbound.context)
        for task in tasks:
            if any(one.message_id == self._id for one in task.history):
                return self._apply(await self._client.get(task.id))
        raise RemoteError("None of its tasks has the message.")

    def _apply(self, task: wire.Task) -> None:
        """Brings the stored message up to date with the agent's task."""
        outbound = self._outbound
        with self._store.transaction():
            self._save(context=task.context_id or outbound.context, task=task.id, message=self._id)
            if outcome := outcomes.of_task(task, outbound.seen):
                self._save(seen=outcomes.digests(task))
                self._finish(*outcome)
            elif task.status.state == wire.WORKING:
                self._save(seen=outcomes.without_status(outbound.seen))
                self._move("delivered", None)
            else:
                said = one_line(outcomes.text_of(task.status.message), 200)
                why = f"The agent hasn't started on the message yet. {said}".strip()
                self._move(self._state, Reason(code="peer_waiting", message=why))

    def _handle_error(self, error: RemoteError) -> None:
        state, outbound = self._state, self._outbound
        # An address that was typed and has never answered is most likely mistyped.
        known = outbound.message or outbound.context or self._store.outside_agent(self._url)
        if state in FINAL:
            return
        if error.transient and (known or state != "queued"):
            self._move(state, Reason(code=error.code, message=f"{error.message} Trying again."))
        elif state != "queued":
            why = f"{self._url} may have run the message, but gives no outcome. {error.message}"
            self._finish(failed("outcome_unknown", why))
        elif outbound.context and error.reason == "INVALID_PARAMS":
            hint = "If the agent has forgotten this conversation, start a new thread."
            self._reject(error.code, f"{error.message} {hint}")
        else:
            self._reject(error.code, error.message)

    def _move(self, state: State, waiting_on: Reason | None) -> None:
        message = self._store.messages.get(self._id)
        if message and (state, waiting_on) != (message.state, message.waiting_on):
            with self._store.transaction():
                self._store.messages.move(self._id, state, waiting_on=waiting_on)
                self._store.touch(self._thread)

    def _reject(self, code: str, why: str) -> None:
        self._finish(Ending(state="rejected", error=Reason(code=code, message=why)))

    def _finish(self, ending: Ending, artifacts: Sequence[Artifact] = ()) -> None:
        with self._store.transaction():
            if not ending.needs_input and self._state != "queued":
                self._save(task=None, seen=[])
            for artifact in artifacts:
                artifact.parts = self._router.keep_files(self._thread, artifact.parts)
            self._store.messages.change(self._id, artifacts=list(artifacts))
            for state in way_to(self._state, ending.state)[:-1]:
                self._store.messages.move(self._id, state)
            self._router.end_remote_messages(self._thread, {self._id: ending})
