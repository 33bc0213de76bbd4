"""Our threads with outside A2A agents. Each takes its messages there one at a time."""

import asyncio
import logging
from functools import cached_property

import aiohttp

from threadline.core.errors import NotFoundError, ThreadlineError, did_you_mean
from threadline.core.models import OWNER, Message, Reason, Remote, Thread
from threadline.core.text import check_name, is_url, one_line
from threadline.features.a2a import client
from threadline.features.a2a.models import A2AAgent
from threadline.features.a2a.outbound import CANCELLED, Delivery, not_added
from threadline.features.a2a.store import A2AStore
from threadline.router import restore_detection
from threadline.router.extensions import RemoteTransport
from threadline.router.service import Router

log = logging.getLogger(__name__)

RETRY_INTERVAL = 5


class A2ATransport(RemoteTransport):
    def __init__(self, router: Router, store: A2AStore) -> None:
        self._router, self._store = router, store
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._deliveries: dict[str, Delivery] = {}

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        # A connection that was kept may be dead, which would leave a send in doubt.
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    async def run(self) -> None:
        try:
            for thread in self._store.outbound_threads():
                self._start(thread.id)
            await asyncio.Future()
        finally:
            for job in self._jobs.values():
                job.cancel()
            if "_http" in vars(self):
                await self._http.close()

    # The owner's list

    async def add(self, name: str, url: str, token: str | None) -> A2AAgent:
        """Its card is read now, and the host that it leads to is pinned."""
        store, added = (
            self._store,
            A2AAgent(name=check_name(name), url=client.address(url), token=token),
        )
        added.origin = client.origin_of(
            (await client.AgentClient(self._http, added).find_interface()).url
        )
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
            hint = did_you_mean(name, (one.name for one in self._store.outside_agents()))
            raise NotFoundError(
                "unknown_agent", f"No A2A agent is named {one_line(name, 70)}.{hint}"
            )
        self._store.remove_outside_agent(found.name)
        return found

    # As the router's transport

    def address(self, target: str) -> tuple[str, Remote] | None:
        word = client.address(target) if is_url(target) else target.lower()
        if not ((added := self._store.outside_agent(word)) or is_url(target)):
            return None
        name, url = (added.name, added.url) if added else (word, word)
        return name, Remote(via="a2a", peer=url, agent="")

    def post(self, thread: Thread, message: Message) -> None:
        assert thread.remote
        if message.sender != OWNER and not self._store.outside_agent(thread.remote.peer):
            raise ThreadlineError(**not_added(thread.remote.peer).model_dump())
        if (
            ahead := self._store.messages.open_count(thread.id) - 1
        ) >= self._router.config.threads.max_queued:
            why = f"The queue of thread {thread.label} is full. Wait, or raise threads.max_queued."
            raise ThreadlineError("queue_full", why)
        if ahead:
            behind = Reason(code="turn", message="An earlier message is with the agent.")
            self._store.messages.change(message.id, waiting_on=behind)
        self._start(thread.id)

    def cancel(self, thread: Thread, message: Message) -> None:
        if message.state == "queued":
            self._router.end_remote_messages(thread.id, {message.id: CANCELLED})
        else:
            self._store.change_outbound_task(thread.id, cancel=message.id)
        if delivery := self._deliveries.get(thread.id):
            delivery.on_cancel(message.id)

    def agents(self) -> dict[str, str]:
        return {one.name: f"someone else's, at {one.url}" for one in self._store.outside_agents()}

    def sends_files(self, sender: str) -> bool:
        return sender.startswith("c-")  # The id of an A2A client.

    def database_restored(self) -> None:
        """A message that was sent is asked after. A queued one may have been sent since."""
        for thread in self._store.outbound_threads():
            ending = restore_detection.ending_for(thread)
            endings = {message.id: ending for message in self._store.messages.queue(thread.id)}
            self._router.end_remote_messages(thread.id, endings)

    def _start(self, thread: str) -> None:
        if thread not in self._jobs:
            self._jobs[thread] = asyncio.create_task(self._deliver_all(thread))

    async def _deliver_all(self, thread_id: str) -> None:
        while True:
            try:
                thread = self._store.threads.get(thread_id)
                if not (
                    thread and thread.remote and (left := self._store.messages.open(thread_id))
                ):
                    break
                delivery = Delivery(
                    self._router, self._store, self._http, thread.remote.peer, left[0]
                )
                self._deliveries[thread_id] = delivery
                try:
                    await delivery.run()
                finally:
                    del self._deliveries[thread_id]
            except Exception:  # A full disk, say. The message stays as it was stored.
                log.exception("%s: a delivery to an outside agent failed", thread_id)
                await asyncio.sleep(RETRY_INTERVAL)
        del self._jobs[thread_id]
