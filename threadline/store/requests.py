"""The queries for what recent API requests did."""

from threadline.store.journal import Queries

KEPT_SECONDS = 3600  # Far longer than a client goes on repeating a request.


class RequestStore(Queries):
    """Stores the result of each request that has acted, by its caller and the caller's key."""

    def get(self, caller: str, key: str) -> tuple[str, str] | None:
        """The request's digest, and its result as JSON text."""
        sql = "SELECT digest, result FROM requests WHERE caller = ? AND key = ?"
        return next(((row[0], row[1]) for row in self._db.run(sql, caller, key)), None)

    def add(self, caller: str, key: str, digest: str, result: str) -> None:
        self.expire()
        values = caller, key, digest, result, self._db.now()
        self._db.run("INSERT INTO requests VALUES (?, ?, ?, ?, ?)", *values)

    def expire(self) -> None:
        self._db.run("DELETE FROM requests WHERE at < ?", self._db.now() - KEPT_SECONDS)
