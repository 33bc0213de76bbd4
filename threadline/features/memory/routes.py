"""A project's memory."""

from pydantic import BaseModel, Field

from threadline.api.repeats import is_repeat, once
from threadline.api.routing import Call, Number, Routes
from threadline.core.errors import NotFoundError, UsageError
from threadline.core.models import new_id
from threadline.features.memory import sites
from threadline.features.memory.models import Fact, Site, ranked
from threadline.router.targets import find_folder, find_thread
from threadline.router.threads import check_local

routes = Routes()


class Where(BaseModel):
    folder: str | None = None
    thread: str | None = None


class Recall(Where):
    query: str = Field("", max_length=2000)
    limit: Number = 20


class Forget(Where):
    path: str = Field(max_length=1000)


class Onboard(Where):
    id: str | None = Field(None, pattern=r"^o-[0-9a-f]{16}$")


async def _site(call: Call, where: Where) -> Site:
    call.services.memories.ready()
    if where.thread is not None:
        check_local(thread := find_thread(call.store, where.thread))
        return await call.services.memories.site_of(thread)
    if where.folder is None:
        raise UsageError("bad_request", "Give a folder or a thread.")
    return await sites.locate(call.router.hub, find_folder(where.folder))


@routes("GET", "/memory")
async def status(call: Call) -> object:
    return await call.services.memories.status(await _site(call, call.query(Where)))


@routes("GET", "/memory/facts")
async def recall(call: Call) -> object:
    asked = call.query(Recall)
    facts = await call.services.memories.facts(await _site(call, asked))
    return ranked(facts, asked.query, only_matching=bool(asked.query.strip()))[: asked.limit]


@routes("POST", "/memory/forget")
async def forget(call: Call) -> object:
    asked = await call.body(Forget)
    memories, site, path = call.services.memories, await _site(call, asked), asked.path.strip()
    # Memoir can't join our commit, so the fact is noted first, for a repeat that finds it gone.
    facts, repeated = await memories.facts(site), await is_repeat(call)
    found = (Fact(path=at, content=facts[at].content) for at in (path, path.lower()) if at in facts)
    fact = await once(call, lambda: next(found, None), erased={"content"})
    try:
        return await memories.forget(site, path)
    except NotFoundError:
        if repeated and fact:
            return fact
        raise


@routes("POST", "/memory/onboard")
async def onboard(call: Call) -> object:
    asked = await call.body(Onboard)
    return await call.services.memories.onboard(await _site(call, asked), asked.id or new_id("o"))
