"""What needs the owner, and what has been spent."""

import time

from threadline.client.base import Base, path_of, query_of
from threadline.shapes import InboxItem, Usage


class Inbox(Base):
    """Lists and dismisses the inbox's items, and reports usage."""

    def inbox(self) -> list[InboxItem]:
        """Lists what needs the owner, the oldest first."""
        return self._request("GET", "/v1/inbox")

    def inbox_count(self) -> int:
        """Reads the database, so it needs no daemon and starts none."""
        from threadline.store.inbox_count import count

        return count(self._home.database)

    def dismiss(self, item: str) -> list[InboxItem]:
        """Takes an item off the list, or all of a thread's. Nothing else happens."""
        return self._request("POST", path_of("inbox", item, "/dismiss"))

    def usage(self, *, since: float = 0) -> Usage:
        """What has been spent since that Unix time. Days are this process's own."""
        query = query_of(since=max(since, 0), utc_offset=time.localtime().tm_gmtoff)
        return self._request("GET", f"/v1/usage{query}")
