"""The queries that give the space of deleted rows back to the file system, a little at a time."""

from collections.abc import Iterator

from threadline.store.journal import Queries

DELETIONS = "deletions"  # The subject that is touched when a thread is deleted.
PAGES = 128  # Of 4 KiB, written in one step.
SPARE_PAGES = 256  # So many free pages will soon be used again.


class SpaceStore(Queries):
    """Each method that yields does one short commit a step, and is safe to stop after any."""

    def add_deletion(self, thread: str, leftovers: str) -> None:
        self._db.run("REPLACE INTO deletions VALUES (?, ?)", thread, leftovers)
        self._db.touch(DELETIONS)

    def deletions(self) -> dict[str, str]:
        """By thread: what it has left outside the database, as JSON text."""
        return {row[0]: row[1] for row in self._db.rows("SELECT * FROM deletions")}

    def end_deletions(self, threads: list[str]) -> None:
        with self._db.transaction():
            for thread in threads:
                self._db.run("DELETE FROM deletions WHERE thread = ?", thread)

    def merge_search_index(self) -> Iterator[None]:
        """The index only notes a deletion, until its segments are merged into one."""
        pages = -PAGES  # A negative number begins such a merge, and a positive one goes on.
        while True:
            before = self._db.value("SELECT total_changes()")
            sql = "INSERT INTO message_words (message_words, rank) VALUES ('merge', ?)"
            self._db.run(sql, pages)
            if self._db.value("SELECT total_changes()") - before < 2:  # Nothing was left to do.
                return
            pages = PAGES
            yield

    def has_spare_room(self) -> bool:
        return self._free_pages() > SPARE_PAGES

    def shrink(self) -> Iterator[None]:
        """Cuts the free pages off the database."""
        while free := self._free_pages():
            with self._db.transaction():
                for _ in range(min(free, PAGES)):  # Python 3.11 stops this pragma after one page.
                    self._db.run("PRAGMA incremental_vacuum(1)")
            if self._free_pages() == free:  # An old database, which couldn't be converted yet.
                break
            yield

    def empty_log(self) -> bool:
        """Returns False if a reader, such as a search, still needs the write-ahead log."""
        timeout = self._db.value("SELECT * FROM pragma_busy_timeout")
        self._db.run("PRAGMA busy_timeout = 0")  # Never wait for a reader, such as a backup.
        try:
            return not self._db.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._db.run(f"PRAGMA busy_timeout = {timeout:d}")

    def _free_pages(self) -> int:
        return int(self._db.value("SELECT * FROM pragma_freelist_count"))
