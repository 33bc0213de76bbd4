"""The web page, and reviews."""

import time
from collections.abc import Callable, Sequence

from threadline.client.base import Base, path_of, random_id
from threadline.shapes import Finding, Review

_OVERDUE_TIMEOUT = 5  # Seconds past a review's deadline for a running daemon to end it.


class Reviews(Base):
    """Opens the web page, runs reviews and resolves their findings."""

    def ui(self, *, new_token: bool = False) -> str:
        """The page's URL. Whoever has it can act as you, until there is a new token."""
        return str(self._urls(new_token=new_token)["url"])

    def public_ui(self) -> str | None:
        """The page's URL through your tunnel or proxy, if the setting ui.url names one."""
        return self._urls().get("public_url")

    def _urls(self, **body: bool) -> dict[str, str | None]:
        return self._request("POST", "/v1/ui", body, shape=dict[str, str | None])

    def link_to(self, url: str) -> str:
        """A single-use link to `url`, for places that others can read, such as a command line."""
        return self._request("POST", "/v1/ui/links", {"url": url}, shape=dict[str, str])["url"]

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
        body = {"source": source, "base": base, "files": list(files), "id": id or random_id()}
        return self._request("POST", path_of("threads", thread, "/review"), body)

    def wait_for_review(
        self, review: Review, on_change: Callable[[Review], object] | None = None
    ) -> Review:
        """Returns the ended review. Waits across daemon restarts, up to the review's deadline."""
        from datetime import datetime

        path, overdue = path_of("reviews", review["id"], "/wait"), False
        while True:
            left = datetime.fromisoformat(review["ends_at"]).timestamp() - time.time()
            try:
                for line in self._follow(
                    lambda: path, time.monotonic() + max(left, 0) + _OVERDUE_TIMEOUT
                ):
                    latest: Review = line.get("review", review)
                    previous, review = review, latest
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
                self._transport.start()  # Only a running daemon can end the review.

    def cancel_review(self, thread: str, review: str | None = None) -> Review:
        """Ends the thread's review, or `review` (its id, or the `id` you gave). Drafts stay."""
        if review:
            return self._request("POST", path_of("reviews", review, "/cancel"))
        return self._request("DELETE", path_of("threads", thread, "/review"))

    def findings(self, thread: str) -> list[Finding]:
        return self._request("GET", path_of("threads", thread, "/findings"))

    def resolve(self, finding: str) -> Finding:
        return self._request("POST", path_of("findings", finding, "/resolve"))

    def reopen(self, finding: str) -> Finding:
        return self._request("POST", path_of("findings", finding, "/reopen"))

    def keep_finding(self, finding: str) -> Finding:
        """Moves a finding whose lines have changed to the new lines, since it still holds."""
        return self._request("POST", path_of("findings", finding, "/keep"))

    def extend_review(self, review: str) -> Review:
        """Starts an open review's time limit again."""
        return self._request("POST", path_of("reviews", review, "/extend"))
