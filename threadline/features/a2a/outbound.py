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
from threadline.features.a2a.models import A2AAgent, OutboundTask
from threadline.features.a2a.outcomes import Outcome
from threadline.features.a2a.remote import Remote, Trouble
from threadline.features.a2a.store import A2AStore
from threadline.router.service import Router

OBEY = 15  # Seconds for the agent to heed a cancel.
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 5.0
_LAPSED = ("TASK_NOT_FOUND", "UNSUPPORTED_OPERATION", "INVALID_PARAMS", "INVALID_REQUEST")
CANCELLED = cancelled("cancelled", "The message was cancelled.")


def not_added(url: str) -> Reason:
    why = (
        f"The owner hasn't added {one_line(url, 200)}. They can, with: threadline a2a add NAME URL"
    )
    return Reason(code="not_allowed", message=why)


class Runner:
    def __init__(
        self,
        router: Router,
        store: A2AStore,
        http: aiohttp.ClientSession,
        url: str,
        message: Message,
    ) -> None:
        self._router, self._store, self._url = router, store, url
        self._remote = Remote(http, A2AAgent(name="", url=url))
        self._id, self._thread = message.id, message.thread
        self._limit = asyncio.Timeout(None)
        self._hurried, self._told_to_cancel = asyncio.Event(), False

    async def run(self) -> None:
        limit = self._router.config.turns.time_limit
        try:
            async with self._limit:
                self._allow(OBEY if self._errand.cancel == self._id else limit)
                await self._see_through()
        except TimeoutError:
            if self._message.state not in FINAL:
                self._close(
                    Outcome(await self._give_up(f"{format_duration(limit)} (turns.time_limit)"))
                )

    def hurry(self, message: str) -> None:
        """It has been cancelled."""
        if message == self._id and not (self._hurried.is_set() or self._limit.expired()):
            self._hurried.set()
            self._allow(OBEY if self._message.state not in FINAL else 0)

    def _allow(self, seconds: float) -> None:
        self._limit.reschedule(asyncio.get_running_loop().time() + seconds)

    @property
    def _message(self) -> Message:
        gone = Message(id="", thread="", sender="", text="", created_at=0, updated_at=0)
        return self._store.messages.get(self._id) or gone.model_copy(update={"state": "cancelled"})

    @property
    def _errand(self) -> OutboundTask:
        return self._store.outbound_task(self._thread)

    async def _give_up(self, limit: str) -> Ending:
        errand = self._errand
        if self._message.state == "queued":
            why = f"{self._url} didn't take it in {limit}."
            return Ending(state="expired", error=Reason(code="expired", message=why))
        if errand.cancel == self._id:
            return failed(
                "outcome_unknown", f"{self._url} didn't confirm the cancel. It may run on."
            )
        if self._remote.way and errand.message == self._id and errand.task:
            with suppress(Trouble, TimeoutError):
                await asyncio.wait_for(self._remote.cancel(errand.task), OBEY)
        return failed("turn_timeout", f"{self._url} gave no answer in {limit}.")

    async def _see_through(self) -> None:
        pause = FIRST_PAUSE
        while self._message.state not in FINAL:
            try:
                await self._step()
            except Trouble as trouble:
                self._remote.way = None
                self._troubled(trouble)
            if self._message.state not in FINAL:
                hurried = self._hurried.is_set()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._hurried.wait(), pause)
                await asyncio.sleep(0.2 * hurried)
                pause = min(pause * 1.5, LONGEST_PAUSE)

    async def _step(self) -> None:
        remote, added = self._remote, self._store.outsider(self._url)
        message, errand = self._message, self._errand
        if message.state == "queued" and errand.cancel == self._id:
            self._close(Outcome(CANCELLED))
        elif message.state == "queued" and not added and message.sender != OWNER:
            self._close(Outcome(Ending(state="rejected", error=not_added(self._url))))
        elif not remote.way:
            remote.agent = added or A2AAgent(name="", url=self._url)
            await remote.connect()
            if self._message.state not in FINAL:
                await self._step()
        elif message.state == "queued":
            await self._send(message, errand)
        elif errand.message != self._id:
            await self._look_for_it(errand)
        else:
            assert errand.task
            if errand.cancel == self._id and not self._told_to_cancel:
                with suppress(Trouble):  # It may have ended, which the task will show.
                    await remote.cancel(errand.task)
                    self._told_to_cancel = True
            self._read(await remote.get(errand.task))

    async def _send(self, message: Message, errand: OutboundTask) -> None:
        ids = {"messageId": message.id, "contextId": errand.context, "taskId": errand.task}
        body = {k: v for k, v in ids.items() if v} | {"role": "ROLE_USER"}
        self._move(
            "sent", Reason(code="confirmation", message="The agent hasn't confirmed it yet.")
        )
        try:
            sent = await self._remote.send({**body, "parts": [{"text": message.text}]})
        except Trouble as trouble:
            if not trouble.untouched:
                raise
            self._store.messages.move(self._id, "queued")
            if errand.task and trouble.reason in _LAPSED:
                return self._note(task=None, seen=[])  # Its question has lapsed.
            raise
        if sent.task:
            self._read(sent.task)
        elif sent.message:
            with self._store.transaction():
                self._note(context=sent.message.context_id or errand.context)
                self._close(outcomes.of_message(sent.message))

    async def _look_for_it(self, errand: OutboundTask) -> None:
        """The send broke off, and may or may not have arrived."""
        remote = self._remote
        tasks = (
            [await remote.get(errand.task)] if errand.task else await remote.latest(errand.context)
        )
        for task in tasks:
            if any(one.message_id == self._id for one in task.history):
                return self._read(await remote.get(task.id))
        raise Trouble("It shows no task for it.", untouched=False, passing=False)

    def _read(self, task: wire.Task) -> None:
        errand = self._errand
        with self._store.transaction():
            self._note(context=task.context_id or errand.context, task=task.id, message=self._id)
            if outcome := outcomes.of_task(task, errand.seen):
                asks = outcome.ending.needs_input
                self._note(task=task.id if asks else None, seen=outcomes.digests(task) * asks)
                self._close(outcome)
            elif task.status.state == wire.WORKING:
                self._move("delivered", None)
                if (seen := outcomes.moved_on(errand.seen)) != errand.seen:
                    self._note(seen=seen)
            else:
                said = one_line(outcomes.words(task.status.message), 200)
                why = f"The agent has yet to start on it. {said}".strip()
                self._move(None, Reason(code="peer_waiting", message=why))

    def _troubled(self, trouble: Trouble) -> None:
        message, errand = self._message, self._errand
        reason = Reason(code=trouble.code, message=trouble.message)
        # An address that was typed and has never answered is most likely mistyped.
        known = errand.message or errand.context or self._store.outsider(self._url)
        if message.state in FINAL:
            return
        if trouble.passing and (known or message.state != "queued"):
            self._move(None, Reason(code=reason.code, message=f"{reason.message} Trying again."))
        elif message.state == "queued":
            if errand.context and trouble.reason == "INVALID_PARAMS":
                hint = "If it has forgotten this conversation, start a new thread."
                reason = Reason(code=reason.code, message=f"{reason.message} {hint}")
            self._close(Outcome(Ending(state="rejected", error=reason)))
        else:
            why = f"{self._url} may have run it, but gives no outcome. {trouble.message}"
            self._close(Outcome(failed("outcome_unknown", why)))

    def _note(self, **fields: object) -> None:
        self._store.change_outbound_task(self._thread, **fields)

    def _move(self, state: State | None, waiting_on: Reason | None) -> None:
        message = self._message
        if (state or message.state, waiting_on) != (message.state, message.waiting_on):
            with self._store.transaction():
                self._store.messages.move(self._id, state or message.state, waiting_on=waiting_on)
                self._store.touch(self._thread)

    def _close(self, outcome: Outcome) -> None:
        with self._store.transaction():
            if not outcome.ending.needs_input and self._message.state != "queued":
                self._note(task=None, seen=[])
            for one in outcome.artifacts:
                one.parts = self._router.keep_files(self._thread, one.parts)
            self._store.messages.change(self._id, artifacts=outcome.artifacts)
            for state in way_to(self._message.state, outcome.ending.state)[:-1]:
                self._store.messages.move(self._id, state)
            self._router.end_remote_messages(self._thread, {self._id: outcome.ending})
