"""The queries for reviews and findings."""

import json
from collections.abc import Iterable, Iterator

from threadline.core.changes import FileChange
from threadline.core.inbox import of_review
from threadline.features.review.models import (
    Baseline,
    Finding,
    FindingChanged,
    Review,
    ReviewChanged,
    ReviewFile,
)
from threadline.features.review.versions import Version
from threadline.store.store import Store

_UNDER_WAY = "SELECT * FROM reviews WHERE state IN ('waiting', 'open')"
_FILES = """
    SELECT file, change, version, stamp, base, digest, final, recent FROM review_files
    WHERE review = ?
"""
_DROP_UNUSED_VERSIONS = """
    DELETE FROM review_versions WHERE thread = ?1 AND id NOT IN (
        SELECT id FROM (
            SELECT version AS id FROM review_baselines WHERE thread = ?1
            UNION SELECT json_extract(origin, '$.version') FROM findings WHERE thread = ?1
            UNION SELECT json_extract(now, '$.origin.version') FROM findings WHERE thread = ?1
        ) WHERE id NOT NULL
    )
"""


class ReviewStore(Store):
    """Stores reviews and findings, and of the reviewed files only what a later round needs."""

    def review(self, id_or_key: str) -> Review | None:
        return self._db.first(Review, "SELECT * FROM reviews WHERE id = ?1 OR key = ?1", id_or_key)

    def reviews_under_way(self) -> list[Review]:
        return self._db.select(Review, _UNDER_WAY)

    def review_under_way(self, thread: str) -> Review | None:
        return self._db.first(Review, f"{_UNDER_WAY} AND thread = ?", thread)

    def next_round(self, thread: str) -> int:
        return (self._db.value("SELECT max(round) FROM reviews WHERE thread = ?", thread) or 0) + 1

    def round(self, thread: str, number: int | None) -> Review | None:
        sql = "SELECT * FROM reviews WHERE thread = ? AND round = ?"
        return self._db.first(Review, sql, thread, number)

    def last_change(self, thread: str) -> int | None:
        return latest[1] if (latest := self.changes.last_turn(thread)) else None

    def save_deadline(self, review: Review) -> None:
        with self.transaction():
            self._db.update("reviews", review.id, {"ends_at": review.ends_at})
            self.touch(review.thread)

    def save_review(self, review: Review) -> None:
        with self.transaction():
            if self.review(review.id):
                self._db.update("reviews", review.id, dict(review))
            else:
                self._db.insert("reviews", review)
            if not review.under_way:
                self._db.run("DELETE FROM review_files WHERE review = ?", review.id)
                self._db.run(_DROP_UNUSED_VERSIONS, review.thread)
            self.journal.record(review.thread, ReviewChanged(**dict(review)), review.message)
            self.inbox.remove(review.id)
            if review.state == "open" and (thread := self.threads.get(review.thread)):
                self.inbox.put(of_review(thread, review.id))

    def add_files(self, review: Review, files: list[ReviewFile], patches: list[bytes]) -> None:
        """Also unmarks the viewed files that have changed since."""
        for file, patch in zip(files, patches, strict=True):
            about = file.change.model_dump_json(), file.version, file.stamp, file.base
            sql = "INSERT INTO review_files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            marks = file.digest, file.final, file.recent
            self._db.run(sql, review.id, file.file, *about, *marks, patch)
        listed = "FROM review_files WHERE review = ?2"
        changed = f"path IN (SELECT json_extract(change, '$.path') {listed})"
        changed += f" AND digest NOT IN (SELECT digest {listed})"
        sql = f"DELETE FROM review_viewed WHERE thread = ?1 AND {changed}"
        self._db.run(sql, review.thread, review.id)

    def files(self, review: str) -> Iterator[ReviewFile]:
        """Fetches the rows at once, and parses each when asked."""
        for row in self._db.run(f"{_FILES} ORDER BY file", review):
            yield ReviewFile(**{**row, "change": FileChange.model_validate_json(row["change"])})

    def file(self, review: str, file: int) -> ReviewFile | None:
        return self._db.first(ReviewFile, f"{_FILES} AND file = ?", review, file)

    def files_at(self, review: str, path: str) -> list[ReviewFile]:
        sql = f"{_FILES} AND json_extract(change, '$.path') = ? ORDER BY file"
        return self._db.select(ReviewFile, sql, review, path)

    def patch(self, review: str, file: int) -> bytes:
        sql = "SELECT patch FROM review_files WHERE review = ? AND file = ?"
        return self._db.value(sql, review, file) or b""

    def add_versions(self, thread: str, versions: Iterable[Version]) -> None:
        sql = "INSERT INTO review_versions VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        for one in versions:
            self._db.run(sql, thread, one.id, one.kind, one.content)

    def version(self, thread: str, version: str | None) -> Version | None:
        sql = "SELECT kind, content FROM review_versions WHERE thread = ? AND id = ?"
        return self._db.first(Version, sql, thread, version)

    def new_side(self, review: Review, file: ReviewFile) -> Version:
        """A review that an earlier version opened has only its patches."""
        stored = self.version(review.thread, file.version)
        return stored or Version(kind="new", content=self.patch(review.id, file.file))

    def baselines(self, thread: str) -> list[Baseline]:
        sql = "SELECT path, version, stamp, base FROM review_baselines WHERE thread = ?"
        return self._db.select(Baseline, sql, thread)

    def save_baselines(self, review: Review) -> None:
        """The review's files take the place of all that its scope covers."""
        paths = self._db.column("SELECT path FROM review_baselines WHERE thread = ?", review.thread)
        covered = json.dumps(list(filter(review.scope.covers, paths)))
        which = "thread = ? AND path IN (SELECT value FROM json_each(?))"
        self._db.run(f"DELETE FROM review_baselines WHERE {which}", review.thread, covered)
        self._db.run(
            "REPLACE INTO review_baselines SELECT ?, json_extract(change, '$.path'), version,"
            " stamp, base FROM review_files WHERE review = ? AND final ORDER BY file",
            review.thread,
            review.id,
        )

    def viewed(self, thread: str) -> set[str]:
        """The digests of the files that are marked as viewed."""
        return set(self._db.column("SELECT digest FROM review_viewed WHERE thread = ?", thread))

    def set_viewed(self, thread: str, file: ReviewFile, *, viewed: bool) -> None:
        with self.transaction():
            key = thread, file.digest
            self._db.run("DELETE FROM review_viewed WHERE thread = ? AND digest = ?", *key)
            if viewed:
                self._db.run("INSERT INTO review_viewed VALUES (?, ?, ?)", *key, file.change.path)
            self.touch(thread)

    def notes(self, thread: str) -> str:
        return self._db.value("SELECT text FROM review_notes WHERE thread = ?", thread) or ""

    def save_notes(self, thread: str, text: str) -> None:
        with self.transaction():
            self._db.run("REPLACE INTO review_notes VALUES (?, ?)", thread, text)
            self.touch(thread)

    def finding(self, finding: str) -> Finding | None:
        return self._db.first(Finding, "SELECT * FROM findings WHERE id = ?", finding)

    def findings(self, thread: str, state: str | None = None) -> list[Finding]:
        """Leaves out the unsaved ones, unless they are asked for."""
        which = "state = coalesce(?, nullif(state, 'unsaved'))"
        sql = f"SELECT * FROM findings WHERE thread = ? AND {which}"
        order = "path, json_extract(anchor, '$.line')"
        return self._db.select(Finding, f"{sql} ORDER BY {order}", thread, state)

    def findings_with_unsaved(self, thread: str) -> list[Finding]:
        return [*self.findings(thread), *self.findings(thread, "unsaved")]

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
            if old_state not in (None, "unsaved", finding.state):
                self.journal.record(finding.thread, FindingChanged(**dict(finding)))

    def remove_finding(self, finding: Finding) -> object:
        """Returns the state that was stored, or None if the finding wasn't."""
        with self.transaction():
            self.touch(finding.thread)
            return self._db.value("DELETE FROM findings WHERE id = ? RETURNING state", finding.id)
