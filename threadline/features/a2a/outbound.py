"""Takes one message to an outside A2A agent, and follows its task to the end.

A2A doesn't promise that a repeated messageId is harmless. So a message is `sent` before it goes,
and goes again only if it surely never arrived.
"""

import asyncio
from contextlib import suppress

import aiohttp

from threadline.core.durations import format_duration
from threadline.core.models import OWNER, Message, Reason
from threadline.core.states import FINAL, State, way_to
from threadline.core.text import one_line
from threadline.core.turn import Ending, cancelled, failed
from threadline.features.a2a import outcomes, wire
from threadline.features.a2a.client import AgentClient, RemoteError
from threadline.features.a2a.models import A2AAgent, OutboundTask
from threadline.features.a2a.outcomes import Outcome
from threadline.features.a2a.store import A2AStore
from threadline.router.service import Router

CANCEL_TIMEOUT = 15  # Seconds for the agent to heed a cancel.
MIN_POLL_INTERVAL, MAX_POLL_INTERVAL = 0.05, 5.0
_TASK_GONE = ("TASK_NOT_FOUND", "UNSUPPORTED_OPERATION", "INVALID_PARAMS", "INVALID_REQUEST")
CANCELLED = cancelled("cancelled", "The message was cancelled.")


def not_added(url: str) -> Reason:
    why = (
        f"The owner hasn't added {one_line(url, 200)}. They can, with: threadline a2a add NAME URL"
    )
    return Reason(code="not_allowed", message=why)


class Delivery:
    def __init__(
        self,
        router: Router,
        store: A2AStore,
        http: aiohttp.ClientSession,
        url: str,
        message: Message,
    ) -> None:
        self._router, self._store, self._url = router, store, url
        self._client = AgentClient(http, A2AAgent(name="", url=url))
        self._id, self._thread = message.id, message.thread
        self._limit = asyncio.Timeout(None)
        self._cancelled, self._cancel_sent = asyncio.Event(), False

    async def run(self) -> None:
        limit = self._router.config.turns.time_limit
        try:
            async with self._limit:
                self._set_deadline(CANCEL_TIMEOUT if self._outbound.cancel == self._id else limit)
                await self._poll()
        except TimeoutError:
            if self._message.state not in FINAL:
                self._finish(
                    Outcome(await self._give_up(f"{format_duration(limit)} (turns.time_limit)"))
                )

    def on_cancel(self, message: str) -> None:
        """It has been cancelled."""
        if message == self._id and not (self._cancelled.is_set() or self._limit.expired()):
            self._cancelled.set()
            self._set_deadline(CANCEL_TIMEOUT if self._message.state not in FINAL else 0)

    def _set_deadline(self, seconds: float) -> None:
        self._limit.reschedule(asyncio.get_running_loop().time() + seconds)

    @property
    def _message(self) -> Message:
        gone = Message(id="", thread="", sender="", text="", created_at=0, updated_at=0)
        return self._store.messages.get(self._id) or gone.model_copy(update={"state": "cancelled"})

    @property
    def _outbound(self) -> OutboundTask:
        return self._store.outbound_task(self._thread)

    async def _give_up(self, limit: str) -> Ending:
        outbound = self._outbound
        if self._message.state == "queued":
            why = f"{self._url} didn't take it in {limit}."
            return Ending(state="expired", error=Reason(code="expired", message=why))
        if outbound.cancel == self._id:
            return failed(
                "outcome_unknown", f"{self._url} didn't confirm the cancel. It may run on."
            )
        if self._client.interface and outbound.message == self._id and outbound.task:
            with suppress(RemoteError, TimeoutError):
                await asyncio.wait_for(self._client.cancel(outbound.task), CANCEL_TIMEOUT)
        return failed("turn_timeout", f"{self._url} gave no answer in {limit}.")

    async def _poll(self) -> None:
        pause = MIN_POLL_INTERVAL
        while self._message.state not in FINAL:
            try:
                await self._step()
            except RemoteError as error:
                self._client.interface = None
                self._handle_error(error)
            if self._message.state not in FINAL:
                cancelling = self._cancelled.is_set()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._cancelled.wait(), pause)
                await asyncio.sleep(0.2 * cancelling)
                pause = min(pause * 1.5, MAX_POLL_INTERVAL)

    async def _step(self) -> None:
        client, added = self._client, self._store.outside_agent(self._url)
        message, outbound = self._message, self._outbound
        if message.state == "queued" and outbound.cancel == self._id:
            self._finish(Outcome(CANCELLED))
        elif message.state == "queued" and not added and message.sender != OWNER:
            self._finish(Outcome(Ending(state="rejected", error=not_added(self._url))))
        elif not client.interface:
            client.agent = added or A2AAgent(name="", url=self._url)
            await client.connect()
            if self._message.state not in FINAL:
                await self._step()
        elif message.state == "queued":
            await self._send(message, outbound)
        elif outbound.message != self._id:
            await self._find_lost_send(outbound)
        else:
            assert outbound.task
            if outbound.cancel == self._id and not self._cancel_sent:
                with suppress(RemoteError):  # It may have ended, which the task will show.
                    await client.cancel(outbound.task)
                    self._cancel_sent = True
            self._apply(await client.get(outbound.task))

    async def _send(self, message: Message, outbound: OutboundTask) -> None:
        ids = {"messageId": message.id, "contextId": outbound.context, "taskId": outbound.task}
        body = {k: v for k, v in ids.items() if v} | {"role": "ROLE_USER"}
        self._move(
            "sent", Reason(code="confirmation", message="The agent hasn't confirmed it yet.")
        )
        try:
            sent = await self._client.send({**body, "parts": [{"text": message.text}]})
        except RemoteError as error:
            if not error.no_effect:
                raise
            self._store.messages.move(self._id, "queued")
            if outbound.task and error.reason in _TASK_GONE:
                return self._save(task=None, seen=[])  # Its question has lapsed.
            raise
        if sent.task:
            self._apply(sent.task)
        elif sent.message:
            with self._store.transaction():
                self._save(context=sent.message.context_id or outbound.context)
                self._finish(outcomes.of_message(sent.message))

    async def _find_lost_send(self, outbound: OutboundTask) -> None:
        """The send broke off, and may or may not have arrived."""
        client = self._client
        tasks = (
            [await client.get(outbound.task)]
            if outbound.task
            else await client.list_tasks(outbound.context)
        )
        for task in tasks:
            if any(one.message_id == self._id for one in task.history):
                return self._apply(await client.get(task.id))
        raise RemoteError("It shows no task for it.", no_effect=False, transient=False)

    def _apply(self, task: wire.Task) -> None:
        outbound = self._outbound
        with self._store.transaction():
            self._save(context=task.context_id or outbound.context, task=task.id, message=self._id)
            if outcome := outcomes.of_task(task, outbound.seen):
                asks = outcome.ending.needs_input
                self._save(task=task.id if asks else None, seen=outcomes.digests(task) * asks)
                self._finish(outcome)
            elif task.status.state == wire.WORKING:
                self._move("delivered", None)
                if (seen := outcomes.without_status(outbound.seen)) != outbound.seen:
                    self._save(seen=seen)
            else:
                said = one_line(outcomes.text_of(task.status.message), 200)
                why = f"The agent has yet to start on it. {said}".strip()
                self._move(None, Reason(code="peer_waiting", message=why))

    def _handle_error(self, error: RemoteError) -> None:
        message, outbound = self._message, self._outbound
        reason = Reason(code=error.code, message=error.message)
        # An address that was typed and has never answered is most likely mistyped.
        known = outbound.message or outbound.context or self._store.outside_agent(self._url)
        if message.state in FINAL:
            return
        if error.transient and (known or message.state != "queued"):
            self._move(None, Reason(code=reason.code, message=f"{reason.message} Trying again."))
        elif message.state == "queued":
            if outbound.context and error.reason == "INVALID_PARAMS":
                hint = "If it has forgotten this conversation, start a new thread."
                reason = Reason(code=reason.code, message=f"{reason.message} {hint}")
            self._finish(Outcome(Ending(state="rejected", error=reason)))
        else:
            why = f"{self._url} may have run it, but gives no outcome. {error.message}"
            self._finish(Outcome(failed("outcome_unknown", why)))

    def _save(self, **fields: object) -> None:
        self._store.change_outbound_task(self._thread, **fields)

    def _move(self, state: State | None, waiting_on: Reason | None) -> None:
        message = self._message
        if (state or message.state, waiting_on) != (message.state, message.waiting_on):
            with self._store.transaction():
                self._store.messages.move(self._id, state or message.state, waiting_on=waiting_on)
                self._store.touch(self._thread)

    def _finish(self, outcome: Outcome) -> None:
        with self._store.transaction():
            if not outcome.ending.needs_input and self._message.state != "queued":
                self._save(task=None, seen=[])
            for one in outcome.artifacts:
                one.parts = self._router.keep_files(self._thread, one.parts)
            self._store.messages.change(self._id, artifacts=outcome.artifacts)
            for state in way_to(self._message.state, outcome.ending.state)[:-1]:
                self._store.messages.move(self._id, state)
            self._router.end_remote_messages(self._thread, {self._id: outcome.ending})
