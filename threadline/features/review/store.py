"""The queries for reviews and findings."""

from threadline.core.inbox import of_review
from threadline.features.review.models import Finding, FindingChanged, Review, ReviewChanged
from threadline.store.store import Store

_UNDER_WAY = "SELECT * FROM reviews WHERE state IN ('waiting', 'open')"


class ReviewStore(Store):
    """Stores reviews and findings, and a review's patches for as long as it is under way."""

    def review(self, id_or_key: str) -> Review | None:
        return self._db.first(Review, "SELECT * FROM reviews WHERE id = ?1 OR key = ?1", id_or_key)

    def reviews_under_way(self) -> list[Review]:
        return self._db.select(Review, _UNDER_WAY)

    def review_under_way(self, thread: str) -> Review | None:
        return self._db.first(Review, f"{_UNDER_WAY} AND thread = ?", thread)

    def next_round(self, thread: str) -> int:
        return (self._db.value("SELECT max(round) FROM reviews WHERE thread = ?", thread) or 0) + 1

    def save_review(self, review: Review) -> None:
        with self.transaction():
            if self.review(review.id):
                self._db.update("reviews", review.id, dict(review))
            else:
                self._db.insert("reviews", review)
            if not review.under_way:
                self._db.run("DELETE FROM review_patches WHERE review = ?", review.id)
            self.journal.record(review.thread, ReviewChanged(**dict(review)), review.message)
            self.inbox.remove(review.id)
            if review.state == "open" and (thread := self.threads.get(review.thread)):
                self.inbox.put(of_review(thread, review.id))

    def add_patches(self, review: str, patches: list[bytes]) -> None:
        for file, patch in enumerate(patches):
            self._db.run("INSERT INTO review_patches VALUES (?, ?, ?)", review, file, patch)

    def patch(self, review: str, file: int) -> bytes:
        sql = "SELECT patch FROM review_patches WHERE review = ? AND file = ?"
        return self._db.value(sql, review, file) or b""

    def finding(self, finding: str) -> Finding | None:
        return self._db.first(Finding, "SELECT * FROM findings WHERE id = ?", finding)

    def findings(self, thread: str, state: str | None = None) -> list[Finding]:
        sql = "SELECT * FROM findings WHERE thread = ? AND state = coalesce(?, state)"
        order = "path, json_extract(anchor, '$.line')"
        return self._db.select(Finding, f"{sql} ORDER BY {order}", thread, state)

    def open_findings(self, thread: str) -> int:
        sql = "SELECT count(*) FROM findings WHERE thread = ? AND state = 'open'"
        return int(self._db.value(sql, thread))

    def findings_open_at(self, moment: float) -> list[Finding]:
        """The open findings, in any thread, of the reviews that began before that time."""
        sql = "SELECT findings.* FROM findings JOIN reviews ON review = reviews.id"
        which = "findings.state = 'open' AND created_at < ? ORDER BY created_at, path"
        return self._db.select(Finding, f"{sql} WHERE {which}", moment)

    def save_finding(self, finding: Finding) -> None:
        with self.transaction():
            old_state = self.remove_finding(finding)
            self._db.insert("findings", finding)
            if old_state not in (None, finding.state):
                self.journal.record(finding.thread, FindingChanged(**dict(finding)))

    def remove_finding(self, finding: Finding) -> object:
        """Returns the state that was stored, or None if the finding wasn't."""
        with self.transaction():
            self.touch(finding.thread)
            return self._db.value("DELETE FROM findings WHERE id = ? RETURNING state", finding.id)
