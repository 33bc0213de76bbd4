"""Sends each task's updates to its push targets: in order, and at least once."""

import asyncio
import logging
import socket
from contextlib import suppress

import aiohttp
from pydantic_core import to_json
from yarl import URL

from threadline.features.a2a import guard, legacy, views, wire
from threadline.features.a2a.errors import A2AError
from threadline.features.a2a.models import Push, Task
from threadline.features.a2a.store import A2AStore
from threadline.features.a2a.wire import Json
from threadline.router.service import Router

log = logging.getLogger(__name__)

POST_TIMEOUT = 20
MIN_RETRY_INTERVAL, MAX_RETRY_INTERVAL = 0.5, 300
RESTART_INTERVAL = 20  # After a fault of ours, such as a full disk.
MAX_REDIRECTS = 3


class Pusher:
    """Runs a background task for each push target whose A2A task has more to report."""

    def __init__(self, router: Router, store: A2AStore) -> None:
        self._router, self._store = router, store
        self._http = guard.session(lambda: router.config)
        self._jobs: dict[tuple[str, str], asyncio.Task[None]] = {}
        for push in self._store.pending_pushes():
            self.start(push)

    async def close(self) -> None:
        for job in list(self._jobs):
            self.stop(*job)
        await self._http.close()

    async def check(self, target: str) -> None:
        """Refuses a bad URL early, as a courtesy. The real guard checks each connection."""
        with suppress(ValueError, OSError):
            url = URL(target)
            if url.scheme in ("http", "https") and url.raw_host and "@" not in url.raw_authority:
                resolve = asyncio.get_running_loop().getaddrinfo
                found = await resolve(url.raw_host, url.port, type=socket.SOCK_STREAM)
                networks = self._router.config.a2a.push_networks
                if any(guard.allowed(str(one[4][0]), networks) for one in found):
                    return
        why = "A push URL is http or https, has no user name, and leads to a public address."
        raise A2AError("INVALID_PARAMS", f"{why} The owner can allow more with a2a.push_networks.")

    def start(self, push: Push) -> None:
        self.stop(*(key := (push.task, push.id)))
        self._jobs[key] = asyncio.create_task(self._run(*key))

    def stop(self, task: str, push: str) -> None:
        if job := self._jobs.pop((task, push), None):
            job.cancel()

    async def _run(self, task_id: str, push_id: str) -> None:
        while True:
            try:
                await self._follow(task_id, push_id)
                break
            except Exception:
                log.exception("pushing failed")
                await asyncio.sleep(RESTART_INTERVAL)
        del self._jobs[task_id, push_id]

    async def _follow(self, task_id: str, push_id: str) -> None:
        """Returns once the task has ended, or has been deleted."""
        store, task = self._store, self._store.task(task_id)
        push = next((one for one in store.pushes(task_id) if one.id == push_id), None)
        if task is None or push is None or push.after is None:
            return
        async for entries in store.follower(thread=task.thread, after=push.after):
            if store.task(task_id) is None:
                return
            for entry in entries:
                updates = views.updates(store, task, entry)
                for update in updates:
                    await self._deliver(task, push, update, entry.at)
                if updates:
                    ended = views.state_in(updates[-1]) in wire.TERMINAL
                    push.after = None if ended else entry.seq
                    store.save_push_position(push)
                    if ended:
                        return

    async def _deliver(self, task: Task, push: Push, update: Json, since: float) -> None:
        """Posts one update, with retries until `a2a.push_for` after the event has passed."""
        pause = MIN_RETRY_INTERVAL
        while (now := self._store.task(task.id)) and self._still_shared(task):
            if push.legacy and not views.state_in(update):
                return
            body = legacy.task(views.task(self._store, now)) if push.legacy else update
            status = await self._post(push, to_json(body, inf_nan_mode="null"))
            if 200 <= status < 300:
                return
            transient = status in (0, 408, 429) or status >= 500
            if not transient or self._router.clock() > since + self._router.config.a2a.push_for:
                log.info("%s: gave up a push, with status %d", task.id, status)
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, MAX_RETRY_INTERVAL)

    def _still_shared(self, task: Task) -> bool:
        client = self._store.peers.get(task.client)
        return bool(client and task.agent in client.trust.shares)

    async def _post(self, push: Push, body: bytes) -> int:
        """Returns the HTTP status, or 0 if no response came."""
        kind = {"Content-Type": "application/json" if push.legacy else "application/a2a+json"}
        secrets = {"X-A2A-Notification-Token": push.token} if push.token else {}
        secrets |= {"Authorization": f"{push.scheme} {push.credentials}"} if push.scheme else {}
        url, timeout = URL(push.url), aiohttp.ClientTimeout(total=POST_TIMEOUT)
        with suppress(aiohttp.ClientError, OSError, ValueError):
            for _ in range(MAX_REDIRECTS + 1):
                async with self._http.post(
                    url, data=body, headers=kind | secrets, timeout=timeout, allow_redirects=False
                ) as response:
                    if response.status not in (307, 308):  # Other redirects drop the body.
                        return response.status
                onward = url.join(URL(response.headers.get("Location", "")))
                url, secrets = onward, secrets if onward.origin() == url.origin() else {}
            return response.status
        return 0
