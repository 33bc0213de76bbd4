"""Keeps the owner's list of outside agents, and delivers the messages of threads with them."""

import asyncio
import logging

from threadline.core.errors import NotFoundError, ThreadlineError, did_you_mean
from threadline.core.models import OWNER, Message, Reason, Remote, Thread
from threadline.core.text import check_name, is_url, one_line
from threadline.core.turn import CANCELLED, NO_STEERING
from threadline.features.a2a import client
from threadline.features.a2a.models import A2AAgent
from threadline.features.a2a.outbound import Delivery, not_added
from threadline.features.a2a.store import A2AStore
from threadline.router import restore_detection
from threadline.router.extensions import RemoteTransport
from threadline.router.service import Router

log = logging.getLogger(__name__)

RETRY_INTERVAL = 5


class A2ATransport(RemoteTransport):
    """Runs a background task for each thread with open messages, which go one at a time."""

    def __init__(self, router: Router, store: A2AStore) -> None:
        self._router, self._store = router, store
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._deliveries: dict[str, Delivery] = {}

    async def run(self) -> None:
        try:
            for thread in self._store.outbound_threads():
                self._start(thread)
            await asyncio.Future()
        finally:
            for job in self._jobs.values():
                job.cancel()

    async def add(self, name: str, url: str, token: str | None) -> A2AAgent:
        """Reads the agent's card, and pins the origin of the endpoint that the card names."""
        store = self._store
        added = A2AAgent(name=check_name(name), url=client.address(url), token=token)
        added.origin = client.origin_of((await client.AgentClient(added).find_interface()).url)
        with store.transaction():
            if (same := store.outside_agent(added.url)) and same.name != added.name:
                why = f"That address is added already, as {same.name}. Use that name."
                raise ThreadlineError("name_taken", why)
            if same:
                added.token = token or same.token
                store.remove_outside_agent(same.name)
            self._router.check_name_is_free(added.name)
            store.add_outside_agent(added)
        return added

    def remove(self, name: str) -> A2AAgent:
        if (found := self._store.outside_agent(name.lower())) is None:
            why = f"No A2A agent is named {one_line(name, 70)}.{did_you_mean(name, self.agents())}"
            raise NotFoundError("unknown_agent", why)
        self._store.remove_outside_agent(found.name)
        return found

    def address(self, target: str) -> tuple[str, Remote] | None:
        word = client.address(target) if is_url(target) else target.lower()
        if not ((added := self._store.outside_agent(word)) or is_url(target)):
            return None
        name, url = (added.name, added.url) if added else (word, word)
        return name, Remote(via="a2a", peer=url, agent="")

    def check(self, thread: Thread, message: Message) -> None:
        assert thread.remote
        if message.sender != OWNER and not self._store.outside_agent(thread.remote.peer):
            raise ThreadlineError("not_allowed", not_added(thread.remote.peer))

    def post(self, thread: Thread, message: Message) -> None:
        self.check(thread, message)
        ahead = self._store.messages.under_way_count(thread.id) - 1
        if ahead >= self._router.config.threads.max_queued:
            why = f"The queue of thread {thread.label} is full. Wait, or raise threads.max_queued."
            raise ThreadlineError("queue_full", why)
        if ahead:
            behind = Reason(code="turn", message="Waiting for the current turn to end.")
            self._store.messages.change(
                message.id, waiting_on=NO_STEERING if message.steer else behind
            )
        self._start(thread)

    def cancel(self, thread: Thread, message: Message) -> None:
        if message.state == "queued":
            self._router.end_remote_messages(thread.id, {message.id: CANCELLED})
        else:
            self._store.change_outbound_task(thread.id, cancel=message.id)
        if delivery := self._deliveries.get(thread.id):
            delivery.on_cancel(message.id)

    def agents(self) -> dict[str, str]:
        return {one.name: f"someone else's, at {one.url}" for one in self._store.outside_agents()}

    def database_restored(self) -> None:
        """Fails queued messages, which may have been sent since. Sent messages are looked up."""
        for thread in self._store.outbound_threads():
            ending = restore_detection.ending_for(thread)
            endings = {message.id: ending for message in self._store.messages.queue(thread.id)}
            self._router.end_remote_messages(thread.id, endings)

    def _start(self, thread: Thread) -> None:
        assert thread.remote
        if thread.id not in self._jobs:
            work = self._deliver_all(thread.id, thread.remote.peer)
            self._jobs[thread.id] = asyncio.create_task(work)

    async def _deliver_all(self, thread: str, url: str) -> None:
        while True:
            try:
                if not (messages := self._store.messages.under_way(thread)):
                    break
                self._deliveries[thread] = Delivery(self._router, self._store, url, messages[0])
                try:
                    await self._deliveries[thread].run()
                finally:
                    del self._deliveries[thread]
            except Exception:  # A full disk, say. The message stays as it was stored.
                log.exception("%s: a delivery to an outside agent failed", thread)
                await asyncio.sleep(RETRY_INTERVAL)
        del self._jobs[thread]
