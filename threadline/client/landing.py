"""Worktrees, merges, undos and forks."""

import os
from collections.abc import Callable, Sequence

from threadline.client.base import Base, Folder, absolute, path_of
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.states import MERGE_ENDINGS
from threadline.core.text import one_line
from threadline.shapes import (
    Discard,
    Environment,
    Executed,
    Fork,
    ListedWorktree,
    Merge,
    Thread,
    Undo,
)


class Landing(Base):
    """Decides what becomes of a thread's work."""

    def merge(
        self,
        thread: str,
        *,
        check: str | None = None,
        keep: bool = False,
        squash: bool = True,
        message: str | None = None,
        into: Folder | None = None,
        wait: bool = True,
    ) -> Merge:
        """Lands the thread's work on the branch that it came from. `state` gives the outcome.

        `into` is the checkout for a remote thread's patch, in place of the current folder.
        """
        body = {"check": check, "keep": keep, "squash": squash, "message": message}
        body |= {"into": absolute(into) if into else None, "cwd": absolute(".")}
        merge: Merge = self._request("POST", path_of("threads", thread, "/merge"), body, slow=True)
        return self.wait_for_merge(merge) if wait else merge

    def wait_for_merge(
        self, merge: Merge, on_change: Callable[[Merge], object] | None = None
    ) -> Merge:
        """Returns the ended merge. The wait survives daemon restarts."""
        path = path_of("threads", merge["thread"], "/merge/wait")
        lines = self._follow(lambda: path, None)
        while merge["state"] not in MERGE_ENDINGS:
            merge = next(lines).get("merge", merge)
            if on_change:
                on_change(merge)
        return merge

    def cancel_merge(self, thread: str) -> Merge:
        return self._request("POST", path_of("threads", thread, "/merge/cancel"))

    def discard(self, thread: str) -> Discard:
        """Removes the thread's worktree and branch, and keeps the work for `restore`."""
        return self._request("POST", path_of("threads", thread, "/discard"), slow=True)

    def restore(self, thread: str) -> Thread:
        """Gives the thread back the worktree that was last discarded."""
        return self._request("POST", path_of("threads", thread, "/restore"), slow=True)

    def worktrees(self) -> list[ListedWorktree]:
        return self._request("GET", "/v1/worktrees", slow=True)

    def prune_worktrees(self) -> list[ListedWorktree]:
        """Removes the worktrees that are merged, and returns them."""
        return self._request("POST", "/v1/worktrees/prune", slow=True)

    def undo(self, thread: str, *, message: str | None = None) -> Undo:
        """Takes back the latest change, or that of a message's turn or of an earlier undo."""
        return self._request(
            "POST", path_of("threads", thread, "/undo"), {"message": message}, slow=True
        )

    def fork(
        self, thread: str, *, at: str | None = None, name: str | None = None, worktree: bool = False
    ) -> Fork:
        """Makes a new thread with the conversation, or with its part up to the message `at`."""
        body = {"at": at, "name": name, "worktree": worktree}
        return self._request("POST", path_of("threads", thread, "/fork"), body, slow=True)

    def environment(self, thread: str) -> Environment:
        """The thread's folder, and the variables for a command there."""
        return self._request("GET", path_of("threads", thread, "/environment"))

    def exec(self, thread: str, command: Sequence[str]) -> Executed:
        """Runs the command in the thread's folder, with no shell, and collects its output."""
        import subprocess

        if isinstance(command, str) or not (command and command[0]):
            raise UsageError("bad_usage", 'Give the command as a list, as in: ["make", "test"]')
        place = self.environment(thread)
        env = {**os.environ, **place["env"], "PWD": place["folder"]}
        try:
            done = subprocess.run(command, cwd=place["folder"], env=env, capture_output=True)
        except OSError as error:
            raise cannot_run(command[0], error) from None
        stdout, stderr = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        status = done.returncode if done.returncode >= 0 else 128 - done.returncode
        return {"exit_code": status, "stdout": stdout, "stderr": stderr}


def cannot_run(program: str, error: OSError) -> ThreadlineError:
    why = f"{one_line(program, 200)} can't be run: {error.strerror}."
    return ThreadlineError("no_program", f"{why} For a line of shell, use: sh -c 'LINE'")
