"""The A2A server's operations, which are the same in every binding."""

import asyncio
import math
import re
from collections.abc import AsyncIterator

from pydantic_core import to_json

from threadline.core.models import Message, new_id
from threadline.core.parts import as_text
from threadline.core.peers import Peer
from threadline.features.a2a import views, wire
from threadline.features.a2a.drafts import DraftStream
from threadline.features.a2a.errors import A2AError
from threadline.features.a2a.models import Push, Task
from threadline.features.a2a.pushes import Pusher
from threadline.features.a2a.store import A2AStore
from threadline.features.a2a.wire import Json
from threadline.router.accept import Content
from threadline.router.permissions import Caller
from threadline.router.send import Send
from threadline.router.service import Router

KEEP_ALIVE_INTERVAL = 15  # Under the idle limit of ordinary proxies.
MAX_METADATA = 64 * 1024
MAX_PUSHES = 10
PAGE_BYTES = 8 * 1024 * 1024
_OUR_CONTEXT = re.compile(r"ctx-[0-9a-f]{24}")

Stream = AsyncIterator[Json | None]  # None stands for a keep-alive.
Accepted = tuple[Task, list[Message] | None]  # A new task comes with its message.


def _invalid(why: str) -> A2AError:
    return A2AError("INVALID_PARAMS", why)


class Service:
    """Carries out one request, from the client with that key to that agent."""

    def __init__(self, router: Router, store: A2AStore, pusher: Pusher, key: str, agent: str):
        self._router, self._store, self._pusher = router, store, pusher
        self._key, self._agent = key, agent.lower()
        self.legacy = False  # The client speaks 0.3.

    def client(self) -> Peer:
        """Checks the client's access. Called after every wait, so a revocation applies at once."""
        if (peer := self._store.client_by_key(self._key)) is None:
            raise A2AError("UNAUTHENTICATED", "Send a valid token, as: Authorization: Bearer TOKEN")
        if self._agent not in peer.trust.shares:
            reach = ", ".join(peer.trust.shares) or "nothing"
            raise A2AError("PERMISSION_DENIED", f"That isn't shared with you. You reach: {reach}.")
        return peer

    # Tasks

    async def send(self, asked: wire.SendMessage) -> Json:
        (task, messages), options = await self._accept(asked), asked.configuration
        if messages and options.return_immediately:
            return {"task": views.task(self._store, task, options.history_length, messages)}
        while task.state in wire.RUNNING and not options.return_immediately:
            await self._store.next_change(task.thread).wait()
            task = self._task(task.id)
        last = self._store.messages.get(task.latest) if task.state == wire.COMPLETED else None
        shown = self._show(task, options.history_length)
        if last and last.direct and len(shown["artifacts"]) == 1 and not last.artifacts:
            return {"message": views.direct(task, last)}
        return {"task": shown}

    async def stream(self, asked: wire.SendMessage) -> Stream:
        task, _ = await self._accept(asked)
        return self._follow(task, asked.configuration.history_length, task.state in wire.RUNNING)

    async def subscribe(self, asked: wire.TaskQuery) -> Stream:
        if (task := self._task(asked.id)).state in wire.TERMINAL:
            raise A2AError("UNSUPPORTED_OPERATION", "That task has ended. Read it with GetTask.")
        return self._follow(task, None, True)

    async def get(self, asked: wire.TaskQuery) -> Json:
        return self._show(self._task(asked.id), asked.history_length)

    async def list_tasks(self, asked: wire.ListTasks) -> Json:
        filters = {"client": self.client().id, "agent": self._agent}
        optional = {"context": asked.context_id, "state": asked.status}
        filters |= {column: value for column, value in optional.items() if value}
        since = asked.status_timestamp_after.timestamp() if asked.status_timestamp_after else 0
        at, _, last = asked.page_token.partition("~")
        before = (float(at) if at else math.inf, last)
        found, total = self._store.tasks(filters, since, before, asked.page_size + 1)
        page, size, token = [], 0, ""
        for task in found[: asked.page_size]:
            whole = asked.include_artifacts
            page.append(views.task(self._store, task, asked.history_length, artifacts=whole))
            token = f"{task.at!r}~{task.id}" if len(found) > len(page) else ""
            if (size := size + len(to_json(page[-1]))) > PAGE_BYTES:
                break
        sizes = {"pageSize": asked.page_size, "totalSize": total}
        return {"tasks": page, "nextPageToken": token, **sizes}

    async def cancel(self, asked: wire.TaskQuery) -> Json:
        store, before = self._store, self._task(asked.id)
        if before.state in wire.RUNNING and (message := store.messages.get(before.latest)):
            await self._router.cancel(Caller(peer=self.client()), message)
        task = self._task(asked.id)
        if task.state == wire.INPUT_REQUIRED:
            store.dismiss_task(task)
        elif before.state in wire.TERMINAL or task.state in wire.TERMINAL - {wire.CANCELED}:
            raise A2AError("TASK_NOT_CANCELABLE", f"That task has ended, as {task.state}.")
        return await self.get(asked)

    # Push notifications

    async def create_push(self, asked: wire.PushConfig) -> Json:
        self._task(asked.task_id)
        await self._pusher.check(asked.url)
        with self._store.transaction():
            return views.push(self._add_push(self._task(asked.task_id), asked))

    async def get_push(self, asked: wire.PushQuery) -> Json:
        for push in self._store.pushes(self._task(asked.task_id).id):
            if asked.id in (push.id, ""):
                return views.push(push)
        raise A2AError("TASK_NOT_FOUND", "That task has no such push configuration.")

    async def list_pushes(self, asked: wire.TaskQuery) -> Json:
        pushes = self._store.pushes(self._task(asked.id).id)
        return {"configs": list(map(views.push, pushes)), "nextPageToken": ""}

    async def delete_push(self, asked: wire.PushQuery) -> Json:
        self._store.remove_push(self._task(asked.task_id).id, asked.id)
        self._pusher.stop(asked.task_id, asked.id)
        return {}

    async def extended_card(self, asked: wire.Wire) -> Json:
        raise A2AError("UNSUPPORTED_OPERATION", "The public card is the only one.")

    def _task(self, task_id: str) -> Task:
        """Finds the client's task. Another client's task gets the same error as a missing task."""
        client, task = self.client(), self._store.task(task_id)
        if task is None or (task.client, task.agent) != (client.id, self._agent):
            raise A2AError("TASK_NOT_FOUND", "You have no task with that id.")
        return task

    def _show(self, task: Task, history: int | None) -> Json:
        if task.state not in wire.RUNNING:
            self._store.messages.mark_read([task.latest])
        return views.task(self._store, task, history)

    async def _accept(self, asked: wire.SendMessage) -> Accepted:
        given = asked.message
        if push := asked.configuration.task_push_notification_config:
            await self._pusher.check(push.url)
        if len(to_json([given.metadata, *(part.metadata for part in given.parts)])) > MAX_METADATA:
            raise _invalid("The metadata is over 64 KiB. Send it as a part.")
        return await self._store.together(lambda: self._store_task(given, push))

    def _store_task(self, given: wire.UserMessage, push: wire.PushConfig | None) -> Accepted:
        """Accepts the message into a new task, or the task that it answers. A repeat is ignored."""
        store = self._store
        client, parts = self.client(), [part.to_core() for part in given.parts]
        send = Send(target=self._agent, text=as_text(parts), id=given.message_id)
        if first := store.messages.by_key(client.id, given.message_id):
            task = store.task(store.chain(first.id)[0].id)
            same = task and task.agent == self._agent and first.text == send.text
            same = same and first.metadata == given.metadata
            if task and same and {given.context_id, given.task_id} <= {"", task.context, task.id}:
                return task, None
            raise _invalid("That messageId was used for another message. Use a new one.")
        earlier = self._continued(given) if given.task_id else None
        context = earlier.context if earlier else given.context_id or new_id("ctx", 12)
        handle = f"{self._agent} {context}"
        ours = _OUR_CONTEXT.fullmatch(given.context_id)
        if ours and not store.threads.by_handle(client.id, handle):
            raise _invalid("That context is gone. Start a new conversation, with no contextId.")
        content = Content(parts, given.metadata, earlier.latest if earlier else None)
        message = self._router.accept(Caller(peer=client), send, handle=handle, content=content)
        if earlier:
            store.continue_task(earlier.id, message.id)
            task = self._task(earlier.id)
        else:
            task = store.add_task(message, self._agent, context)
        if message.created_at - (client.heard_at or 0) > 1:
            store.peers.change(client.id, heard_at=message.created_at)
        if push:
            self._add_push(task, push)
        return task, None if earlier else [message]

    def _continued(self, given: wire.UserMessage) -> Task:
        task = self._task(given.task_id)
        if given.context_id not in ("", task.context):
            raise _invalid("That task is in another context. Leave contextId out.")
        if task.state != wire.INPUT_REQUIRED:
            why = f"That task is {task.state}, and takes no input. Send with its contextId alone."
            raise A2AError("UNSUPPORTED_OPERATION", why)
        return task

    def _add_push(self, task: Task, given: wire.PushConfig) -> Push:
        store, others = self._store, self._store.pushes(task.id)
        # Without an id, the same URL again is the same configuration.
        name = given.id or next((one.id for one in others if one.url == given.url), new_id("n"))
        old = next((one for one in others if one.id == name), None)
        if len(others) >= MAX_PUSHES and not old:
            raise _invalid(f"A task has at most {MAX_PUSHES} push configurations. Delete one.")
        # A target that is added after the task has stopped still gets the last update.
        after = store.last_event_seq(task.thread, task.latest) - (task.state not in wire.RUNNING)
        push = Push(
            task=task.id,
            id=name,
            url=given.url,
            token=given.token,
            **given.authentication.model_dump(),
            legacy=self.legacy,
            after=old.after if old and old.after is not None else after,
        )
        store.save_push(push)
        self._pusher.start(push)
        return push

    def _follow(self, task: Task, history: int | None, more: bool) -> Stream:
        # No await comes between these two, so the stream misses no update.
        first, follower = self._show(task, history), self._store.follower(thread=task.thread)

        drafts, now = DraftStream(task), asyncio.get_running_loop().time

        async def stream() -> Stream:
            yield {"task": first}
            while more:
                changed = self._store.next_change(task.thread)
                for entries in follower.batches():
                    self._task(task.id)  # Raises if the client has lost its access.
                    for entry in entries:
                        for update in views.updates(self._store, task, entry):
                            for shown in (*drafts.before(update), update):
                                yield shown
                            if views.ends_stream(update):
                                self._store.messages.mark_read([entry.message or ""])
                                return
                if message := self._store.messages.get(self._task(task.id).latest):
                    for chunk in drafts.updates(message.id, self._router.draft_for(message), now()):
                        yield chunk
                held_for = drafts.due_in(now())
                try:
                    async with asyncio.timeout(
                        KEEP_ALIVE_INTERVAL if held_for is None else held_for
                    ):
                        await changed.wait()
                except TimeoutError:
                    if held_for is None:
                        yield None

        return stream()
