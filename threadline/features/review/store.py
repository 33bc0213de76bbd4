"""The queries for reviews and findings."""

from threadline.features.review.models import Finding, Review
from threadline.store.database import Tables

_UNDER_WAY = "state IN ('waiting', 'open')"


class ReviewQueries(Tables):
    def review(self, id_or_key: str) -> Review | None:
        return self.first(Review, "SELECT * FROM reviews WHERE id = ?1 OR key = ?1", id_or_key)

    def reviews_under_way(self) -> list[Review]:
        return list(self.select(Review, f"SELECT * FROM reviews WHERE {_UNDER_WAY}"))

    def review_under_way(self, thread: str) -> Review | None:
        sql = f"SELECT * FROM reviews WHERE thread = ? AND {_UNDER_WAY}"
        return self.first(Review, sql, thread)

    def next_round(self, thread: str) -> int:
        sql = "SELECT coalesce(max(round), 0) + 1 FROM reviews WHERE thread = ?"
        return int(self.run(sql, thread)[0][0])

    def save_review(self, review: Review) -> None:
        with self.transaction():
            if self.review(review.id):
                self.update("reviews", review.id, dict(review))
            else:
                self.insert("reviews", review)
            if not review.under_way:
                self.run("DELETE FROM review_patches WHERE review = ?", review.id)
            told = review.model_dump(include={"id", "state", "round"})
            self.record(review.thread, "review", review.message, **told)

    def add_patches(self, review: str, patches: list[bytes]) -> None:
        for file, patch in enumerate(patches):
            self.run("INSERT INTO review_patches VALUES (?, ?, ?)", review, file, patch)

    def patch(self, review: str, file: int) -> bytes:
        rows = self.run(
            "SELECT patch FROM review_patches WHERE review = ? AND file = ?", review, file
        )
        return bytes(rows[0][0]) if rows else b""

    def finding(self, finding: str) -> Finding | None:
        return self.first(Finding, "SELECT * FROM findings WHERE id = ?", finding)

    def findings(self, thread: str) -> list[Finding]:
        sql = (
            "SELECT * FROM findings WHERE thread = ? ORDER BY path, json_extract(anchor, '$.line')"
        )
        return list(self.select(Finding, sql, thread))

    def open_findings(self, thread: str) -> int:
        sql = "SELECT count(*) FROM findings WHERE thread = ? AND state = 'open'"
        return int(self.run(sql, thread)[0][0])

    def findings_still_open(self, before: float) -> list[Finding]:
        """In any thread, of the reviews that began before then."""
        sql = (
            "SELECT findings.* FROM findings JOIN reviews ON review = reviews.id"
            " WHERE findings.state = 'open' AND created_at < ? ORDER BY created_at, path"
        )
        return list(self.select(Finding, sql, before))

    def save_finding(self, finding: Finding) -> None:
        with self.transaction():
            old = self.run("DELETE FROM findings WHERE id = ? RETURNING state", finding.id)
            self.insert("findings", finding)
            self.touch(finding.thread)
            if old and old[0][0] != finding.state:
                told = finding.model_dump(include={"id", "state", "reason", "path"})
                self.record(finding.thread, "finding", **told)

    def remove_finding(self, finding: Finding) -> None:
        with self.transaction():
            self.run("DELETE FROM findings WHERE id = ?", finding.id)
            self.touch(finding.thread)
