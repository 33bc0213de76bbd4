"""A project's memory. All of these need `[memory] enabled`."""

import os
from typing import cast

from threadline.client.base import Base, absolute, query_of
from threadline.shapes import Capture, Fact, MemoryStatus

Folder = str | os.PathLike[str]


def _where(folder: Folder, thread: str | None) -> dict[str, str]:
    return {"folder": absolute(folder)} if thread is None else {"thread": thread}


class Memories(Base):
    """Each works on the branch that the folder is on, or that the thread is."""

    def memory_status(self, *, folder: Folder = ".", thread: str | None = None) -> MemoryStatus:
        path = "/v1/memory" + query_of(**_where(folder, thread))
        return cast(MemoryStatus, self._transport.call("GET", path))

    def recall(
        self, query: str = "", *, limit: int = 20, folder: Folder = ".", thread: str | None = None
    ) -> list[Fact]:
        """The best matches first; with no query, the latest."""
        path = "/v1/memory/facts" + query_of(query=query, limit=limit, **_where(folder, thread))
        return cast(list[Fact], self._transport.call("GET", path))

    def forget(self, path: str, *, folder: Folder = ".", thread: str | None = None) -> Fact:
        body = {"path": path, **_where(folder, thread)}
        return cast(Fact, self._transport.call("POST", "/v1/memory/forget", body))

    def onboard(self, *, folder: Folder = ".", thread: str | None = None) -> Capture:
        """Seeds the store from the repository, and returns what was written."""
        body = {"id": f"o-{os.urandom(8).hex()}", **_where(folder, thread)}
        return cast(Capture, self._transport.call("POST", "/v1/memory/onboard", body, slow=True))
