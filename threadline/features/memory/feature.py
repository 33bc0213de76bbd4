"""Adds project memory to the daemon."""

from contextlib import suppress

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api.feature import Feature, Job
from threadline.api.routing import Call, Number, route
from threadline.api.tools import Toolset
from threadline.core.config import switched_off
from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.models import Thread, new_id
from threadline.features.memory import captures, sites
from threadline.features.memory.memories import Memories
from threadline.features.memory.models import Fact, Site, checked_fact, path_for, search
from threadline.features.memory.project import BusyError
from threadline.features.memory.store import MemoryStore
from threadline.features.memory.tools import MemoryScope
from threadline.router.service import Router
from threadline.router.targets import check_local, find_folder, find_thread
from threadline.store.database import Database


class Where(BaseModel):
    folder: str | None = None
    thread: str | None = None


class Recall(Where):
    query: str = Field("", max_length=2000)
    limit: Number = 20


class Forget(Where):
    path: str = Field(max_length=1000)


class Remember(Where):
    content: str = Field(max_length=100_000)
    path: str | None = Field(None, max_length=1000)


class Onboard(Where):
    id: str | None = Field(None, pattern=r"^o-[0-9a-f]{16}$")


class MemoryFeature(Feature):
    """Serves the routes and tools of memory, and runs the captures."""

    tool_prefix = "memory"

    def __init__(self, router: Router, db: Database) -> None:
        self._router, self._store = router, MemoryStore(db)
        # With every value, NODE_ENV=production would ban the word "production" from facts.
        self._memories = Memories(router, self._store, router.new_scrubber(every_value=False))
        router.add_provider("memory", self._memories)

    def jobs(self) -> dict[str, Job]:
        return {"memory": self._memories.run}

    def tools(self, thread: Thread) -> Toolset:
        return MemoryScope(self._memories, thread).tools() if self._memories.serves(thread) else {}

    def tools_by_token(self) -> dict[str, Toolset]:
        running = self._store.running_captures()
        return {one.token: MemoryScope(self._memories, one).tools() for one in running}

    def add_to_receipt(self, shown: shapes.Receipt, thread: Thread) -> None:
        served = shown["turn"] and self._memories.serves(thread)
        if served and (site := self._store.site(thread.id, shown["turn"])):
            shown["memory"] = self._memories.summary(site)

    async def add_to_conversation(self, shown: shapes.Conversation, thread: Thread) -> None:
        if self._memories.serves(thread):
            with suppress(ThreadlineError):  # `show` must work even if git is missing or stuck.
                shown["memory"] = await self._memories.summary_of(thread)

    @route("GET", "/memory")
    async def status(self, call: Call) -> shapes.MemoryStatus:
        site, waiting_on = await self._site(call.query(Where)), None
        try:
            await self._memories.project(site).read(site)
        except BusyError as busy:
            waiting_on = shapes.Reason(code=busy.code, message=busy.message)
        latest = self._store.latest_captures(site.store, 10)
        return {
            **self._memories.summary(site),
            "store": site.store,
            "project": site.project,
            "waiting_on": waiting_on,
            "captures": [captures.view(self._store, one) for one in latest],
        }

    @route("GET", "/memory/facts")
    async def recall(self, call: Call) -> list[shapes.Fact]:
        asked = call.query(Recall)
        facts = await self._memories.facts(await self._site(asked))
        return [fact.shown() for fact in search(facts, asked.query)[: asked.limit]]

    @route("POST", "/memory/facts")
    async def remember(self, call: Call) -> shapes.Fact:
        asked = call.body(Remember)
        site = await self._site(asked)
        path = path_for(asked.content) if asked.path is None else asked.path
        await self._memories.remember(site, path, asked.content)
        return checked_fact(path, asked.content).shown()

    @route("POST", "/memory/forget")
    async def forget(self, call: Call) -> shapes.Fact:
        asked = call.body(Forget)
        site, path = await self._site(asked), asked.path.strip()
        # Memoir is outside our transaction, so save the result first, for a repeated request.
        facts, repeated = await self._memories.facts(site), call.is_repeat()
        found = (
            Fact(path=at, content=facts[at].content) for at in (path, path.lower()) if at in facts
        )
        fact: shapes.Fact | None = call.once(lambda: next(found, None), erased={"content"})
        try:
            return (await self._memories.project(site).forget(site, path)).shown()
        except NotFoundError:
            if repeated and fact:
                return fact
            raise

    @route("POST", "/memory/onboard")
    async def onboard(self, call: Call) -> shapes.Capture:
        asked = call.body(Onboard)
        return await self._memories.onboard(await self._site(asked), asked.id or new_id("o"))

    async def _site(self, where: Where) -> Site:
        self._router.reload_config()
        if not self._router.config.memory.enabled:
            raise switched_off("memory", self._router.home.config)
        if where.thread is not None:
            return await self._memories.site_of(check_local(find_thread(self._store, where.thread)))
        if where.folder is None:
            raise UsageError("bad_request", "Give a folder or a thread.")
        return await sites.locate(self._router, find_folder(where.folder))
