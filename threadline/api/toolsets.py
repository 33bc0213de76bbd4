"""Which tools a caller has, and those that come with the audit and with memory."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from threadline.api.routing import Services
from threadline.api.tools import TOOLS
from threadline.core.models import Thread
from threadline.core.text import excerpt
from threadline.features.audit.audits import Audits
from threadline.features.memory.memories import Memories
from threadline.features.memory.models import Capture, Fact, Site, listed, ranked
from threadline.router.permissions import Caller
from threadline.router.service import Router

# By name: each tool, and what its `run` is given.
Toolset = dict[str, tuple[Any, tuple[object, ...]]]

_FACTS = 8000  # Characters in one result.


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Recover(Strict):
    """Get back your audited task's state and last actions."""

    what: str | None = Field(None, description="full for the whole trail, or an audit's id")
    level: int = Field(1, ge=0, le=2, description="0 lists audits; 2 the owner's corrections")

    async def run(self, router: Router, audits: Audits, thread: Thread) -> str:
        audits.ready()
        found = await audits.recover(thread, self.what, self.level, thread.profile.access)
        return excerpt(found["text"], router.hub.config.threads.history_limit)


@dataclass(frozen=True)
class MemoryScope:
    """Who uses memory: a thread's session, or a capture."""

    memories: Memories
    site: Callable[[], Awaitable[Site]]
    capture: str | None = None


class Recall(Strict):
    """Search what earlier threads learned about this project."""

    query: str = Field("", description="Some words; none for the latest")

    async def run(self, scope: MemoryScope) -> str:
        facts = await scope.memories.facts(await scope.site())
        found = ranked(facts, self.query, only_matching=bool(self.query.strip()))
        return "\n".join(listed(found, _FACTS)) or "No fact matches."


class Get(Strict):
    """Get the fact at a path, or those under it."""

    path: str

    async def run(self, scope: MemoryScope) -> str:
        facts, prefix = await scope.memories.facts(await scope.site()), f"{self.path.lower()}."
        found = [one for one in ranked(facts, "") if f"{one.path.lower()}.".startswith(prefix)]
        return "\n".join(listed(found, _FACTS)) or "There is no fact at that path."


class Remember(Strict):
    """Store a lasting fact for later threads. It replaces what the path holds."""

    path: str = Field(description="Three levels, such as workflow.tests.command")
    content: str

    async def run(self, scope: MemoryScope) -> str:
        fact = Fact(path=self.path, content=self.content)
        old = await scope.memories.remember(await scope.site(), fact, scope.capture)
        if old == self.content.strip():
            return "That was known already."
        return f"Stored, in place of {json.dumps(old, ensure_ascii=False)}" if old else "Stored."


def _memory(scope: MemoryScope) -> Toolset:
    tools = {"memory_recall": Recall, "memory_get": Get, "memory_remember": Remember}
    return {name: (tool, (scope,)) for name, tool in tools.items()}


def for_session(router: Router, services: Services, thread: Thread) -> Toolset:
    kit: Toolset = {name: (tool, (router, Caller(thread))) for name, tool in TOOLS.items()}
    if services.audits.serves(thread):
        kit["audit_recover"] = Recover, (router, services.audits, thread)
    if services.memories.serves(thread):
        kit |= _memory(MemoryScope(services.memories, lambda: services.memories.site_of(thread)))
    return kit


def for_capture(services: Services, capture: Capture) -> Toolset:
    async def site() -> Site:
        return capture.site

    return _memory(MemoryScope(services.memories, site, capture.id))
