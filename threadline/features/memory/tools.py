"""The tools with which a session, or a capture's model, reads and writes memory."""

import json
from dataclasses import dataclass

from pydantic import Field

from threadline.api.tools import Tool, Toolset
from threadline.core.models import Thread
from threadline.features.memory.memories import Memories
from threadline.features.memory.models import Capture, Site, listed, ranked, search

RESULT_LENGTH = 8000  # Characters.


@dataclass(frozen=True)
class MemoryScope:
    """Who uses memory: a thread's session, or a capture."""

    memories: Memories
    user: Thread | Capture

    def tools(self) -> Toolset:
        tools = {"memory_recall": Recall, "memory_get": Get, "memory_remember": Remember}
        return {name: (tool, (self,)) for name, tool in tools.items()}

    async def site(self) -> Site:
        user = self.user
        return user.site if isinstance(user, Capture) else await self.memories.site_of(user)


class Recall(Tool):
    """Search what earlier threads learned here."""

    query: str = ""

    async def run(self, scope: MemoryScope) -> str:
        facts = await scope.memories.facts(await scope.site())
        return "\n".join(listed(search(facts, self.query), RESULT_LENGTH)) or "No fact matches."


class Get(Tool):
    """Get the fact at a path, or those under it."""

    path: str

    async def run(self, scope: MemoryScope) -> str:
        facts, prefix = await scope.memories.facts(await scope.site()), f"{self.path.lower()}."
        found = [one for one in ranked(facts, "") if f"{one.path.lower()}.".startswith(prefix)]
        return "\n".join(listed(found, RESULT_LENGTH)) or "There is no fact at that path."


class Remember(Tool):
    """Store a lasting fact for later threads. It replaces what the path holds."""

    path: str = Field(description="Three levels, such as workflow.tests.command")
    content: str

    async def run(self, scope: MemoryScope) -> str:
        capture = scope.user.id if isinstance(scope.user, Capture) else None
        old = await scope.memories.remember(await scope.site(), self.path, self.content, capture)
        if old == self.content.strip():
            return "That was known already."
        return f"Stored, in place of {json.dumps(old, ensure_ascii=False)}" if old else "Stored."
