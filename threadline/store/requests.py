"""The queries for what recent API requests did."""

import time

from pydantic import BaseModel

from threadline.store.database import Tables

KEPT_SECONDS = 3600  # Far longer than a client goes on repeating a request.


class Request(BaseModel):
    """A request that has acted, known by its caller and the caller's key."""

    caller: str
    key: str
    digest: str
    result: str  # As JSON text.
    at: float


class RequestQueries(Tables):
    """Stores and finds requests."""

    def request(self, caller: str, key: str) -> Request | None:
        sql = "SELECT * FROM requests WHERE caller = ? AND key = ?"
        return self.first(Request, sql, caller, key)

    def add_request(self, request: Request) -> None:
        self.expire_requests()
        self.insert("requests", request)

    def expire_requests(self) -> None:
        self.run("DELETE FROM requests WHERE at < ?", time.time() - KEPT_SECONDS)
