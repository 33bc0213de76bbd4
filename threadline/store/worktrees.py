"""The queries for worktrees: those of threads, and those that are kept without a thread."""

from threadline.core.folder_work import KeptWorktree
from threadline.core.models import Thread
from threadline.store.journal import Queries


class WorktreeStore(Queries):
    """Finds threads by their worktrees, and stores the work that no thread has now."""

    def threads(self) -> list[Thread]:
        """Those whose worktree has been made, the oldest first."""
        which = "worktree NOT NULL AND json_extract(worktree, '$.base') NOT NULL"
        return self._db.select(Thread, f"SELECT * FROM threads WHERE {which} ORDER BY created_at")

    def holder(self, folder: str) -> Thread | None:
        """The thread in whose worktree the folder is."""
        path = "json_extract(worktree, '$.path')"
        which = f"worktree NOT NULL AND {path} <= ?1 AND instr(?1 || '/', {path} || '/') = 1"
        return self._db.first(Thread, f"SELECT * FROM threads WHERE {which}", folder)

    def distrust(self, folder: str) -> None:
        """If the folder is in a worktree, notes that it has work from below full access."""
        if (holder := self.holder(folder)) and holder.worktree and holder.worktree.trusted:
            holder.worktree.trusted = False
            self._db.update("threads", holder.id, {"worktree": holder.worktree})

    def kept(self, thread: str | None = None) -> list[KeptWorktree]:
        """All, or those of one thread. The oldest first."""
        which = "?1 IS NULL OR thread = ?1"
        sql = f"SELECT * FROM kept_worktrees WHERE {which} ORDER BY at"
        return self._db.select(KeptWorktree, sql, thread)

    def keep(self, kept: KeptWorktree) -> None:
        self._db.insert("kept_worktrees", kept, replace=True)

    def forget(self, kept: str) -> None:
        self._db.run("DELETE FROM kept_worktrees WHERE id = ?", kept)
