"""The web page, and reviews."""

import os
import time
from collections.abc import Callable, Sequence
from typing import cast

from threadline.client.base import Base, path_of
from threadline.shapes import Finding, Review

_OVERDUE_TIMEOUT = 5  # Seconds past a review's limit in which a running daemon has ended it.


class Reviews(Base):
    def ui(self, *, new_token: bool = False) -> str:
        """The page's URL. Whoever has it can act as you, until there is a new token."""
        return str(self._transport.call("POST", "/v1/ui", {"new_token": new_token})["url"])

    def link_to(self, url: str) -> str:
        """A URL that leads to that page once, for where others could read it: a command line."""
        return str(self._transport.call("POST", "/v1/ui/links", {"url": url})["url"])

    def review(
        self,
        thread: str,
        *,
        source: str = "thread",
        base: str | None = None,
        files: Sequence[str] = (),
        id: str | None = None,
    ) -> Review:
        """Starts a review of `thread`, `unstaged`, `staged` or `base` changes, and returns.

        Starting again with the same `id` does nothing.
        """
        id = id or os.urandom(12).hex()
        body = {"source": source, "base": base, "files": list(files), "id": id}
        return cast(
            Review, self._transport.call("POST", path_of("threads", thread, "/review"), body)
        )

    def wait_for_review(
        self, review: Review, on_change: Callable[[Review], object] | None = None
    ) -> Review:
        """The review as it ended. It outlasts a restart of the daemon, but not its own limit."""
        from datetime import datetime

        path, overdue = path_of("reviews", review["id"], "/wait"), False
        while True:
            left = datetime.fromisoformat(review["ends_at"]).timestamp() - time.time()
            try:
                for line in self._follow(
                    lambda: path, time.monotonic() + max(left, 0) + _OVERDUE_TIMEOUT
                ):
                    previous, review = review, cast(Review, line.get("review", review))
                    if review["state"] not in ("waiting", "open"):
                        return review
                    if on_change:
                        on_change(review)
                    if review["ends_at"] != previous["ends_at"]:
                        break
            except TimeoutError:
                if overdue:
                    raise self._transport.no_answer_error() from None
                overdue = True
                self._transport.start()  # One that was stopped is needed to end it.

    def cancel_review(self, thread: str, review: str | None = None) -> Review:
        """Ends the thread's review, or that one (by its id or yours). Its drafts are kept."""
        if review:
            return cast(Review, self._transport.call("POST", path_of("reviews", review, "/cancel")))
        return cast(Review, self._transport.call("DELETE", path_of("threads", thread, "/review")))

    def findings(self, thread: str) -> list[Finding]:
        path = path_of("threads", thread, "/findings")
        return cast(list[Finding], self._transport.call("GET", path))

    def resolve(self, finding: str) -> Finding:
        return cast(Finding, self._transport.call("POST", path_of("findings", finding, "/resolve")))
