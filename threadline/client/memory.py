"""A project's memory. All of these need `[memory] enabled`."""

from threadline.client.base import Base, Folder, absolute, query_of, random_id
from threadline.shapes import Capture, Fact, MemoryStatus


def _where(folder: Folder, thread: str | None) -> dict[str, str]:
    return {"folder": absolute(folder)} if thread is None else {"thread": thread}


class Memories(Base):
    """Reads and changes the memory of the branch that the thread, or else the folder, is on."""

    def memory_status(self, *, folder: Folder = ".", thread: str | None = None) -> MemoryStatus:
        return self._request("GET", "/v1/memory" + query_of(**_where(folder, thread)))

    def recall(
        self, query: str = "", *, limit: int = 20, folder: Folder = ".", thread: str | None = None
    ) -> list[Fact]:
        """Lists facts: the best matches first, or the latest if there is no query."""
        path = "/v1/memory/facts" + query_of(query=query, limit=limit, **_where(folder, thread))
        return self._request("GET", path)

    def remember(
        self,
        content: str,
        *,
        path: str | None = None,
        folder: Folder = ".",
        thread: str | None = None,
    ) -> Fact:
        """Stores a fact, in place of what the path holds. With no path, one is made up."""
        body = {"content": content, "path": path, **_where(folder, thread)}
        return self._request("POST", "/v1/memory/facts", body)

    def forget(self, path: str, *, folder: Folder = ".", thread: str | None = None) -> Fact:
        return self._request("POST", "/v1/memory/forget", {"path": path, **_where(folder, thread)})

    def onboard(self, *, folder: Folder = ".", thread: str | None = None) -> Capture:
        """Seeds the store from the repository, and returns what was written."""
        body = {"id": f"o-{random_id(8)}", **_where(folder, thread)}
        return self._request("POST", "/v1/memory/onboard", body, slow=True)
