"""Threads and their screens."""

import os
from collections.abc import Iterator, Sequence

from threadline.client.base import Base, Folder, absolute, path_of, query_of
from threadline.shapes import Changes, Continued, Conversation, Event, Screen, Step, Thread


class Threads(Base):
    """Lists, shows and controls threads, and opens them in tmux."""

    def threads(
        self,
        *,
        folder: Folder | None = None,
        since: float | None = None,
        search: str | None = None,
        parent: str | None = None,
        archived: bool = False,
        unread: bool = False,
        limit: int = 200,
    ) -> list[Thread]:
        """Lists threads, latest first. `since` is Unix time. A search includes the archive."""
        where = folder and absolute(folder)
        filters = {"folder": where, "since": since, "search": search, "parent": parent}
        query = query_of(**filters, archived=archived, unread=unread, limit=limit)
        return self._request("GET", f"/v1/threads{query}")

    def show(self, thread: str, *, mark_read: bool = False) -> Conversation:
        return self._request("GET", path_of("threads", thread, query_of(mark_read=mark_read)))

    def steps(self, thread: str, *, message: str | None = None) -> list[Step]:
        """What the agent has done in the thread, or in that message's turn, the oldest first."""
        return self._request(
            "GET", path_of("threads", thread, "/steps" + query_of(message=message))
        )

    def watch(self, thread: str | None = None, *, after: int | None = None) -> Iterator[Event]:
        """Yields events for ever, from now or `after` a `seq`. A daemon restart loses none."""

        def path() -> str:
            return "/v1/events" + query_of(thread=thread, after=after)

        for line in self._follow(path, None):
            after = line.get("after", after)
            if "event" in line:
                yield line["event"]

    def stop(self, thread: str, *, cancel_queued: bool = False) -> Thread:
        """Cancels the running turn, and returns once the process is gone. The thread remains."""
        return self._act(thread, "stop", cancel_queued=cancel_queued)

    def reset(self, thread: str) -> Thread:
        """Moves the thread to a new session, which is given its history. The queue is kept.

        Cancels the running turn, and returns once the process is gone.
        """
        return self._act(thread, "reset")

    def continue_thread(self, thread: str, *, budget: float | None = None) -> Continued:
        """Ends a pause for an expired login or a limit. `budget` is extra dollars to allow."""
        return self._request("POST", path_of("threads", thread, "/continue"), {"budget": budget})

    def finish(self, thread: str) -> Thread:
        """Sends a child's last answer to its parent, once its open messages have ended."""
        return self._act(thread, "finish")

    def abandon(self, thread: str) -> Thread:
        return self._act(thread, "abandon")

    def promote(self, thread: str) -> Thread:
        return self._act(thread, "promote")

    def set_title(self, thread: str, title: str) -> Thread:
        """Sets a title that no model will replace."""
        return self._act(thread, "title", title=title)

    def diff(self, thread: str, *, message: str | None = None) -> Changes:
        """What the thread has changed so far, or what that message's turn did."""
        path = path_of("threads", thread, "/diff" + query_of(message=message))
        return self._request("GET", path, slow=True)

    def patch(self, thread: str, *, message: str | None = None) -> tuple[bytes, Changes]:
        """The changes as a patch for `git apply`, and their summary."""
        import base64

        path = path_of("threads", thread, "/diff" + query_of(message=message, patch=True))
        changes = self._transport.call("GET", path, slow=True)
        return base64.b64decode(changes.pop("patch_base64")), changes

    def archive(self, thread: str) -> Thread:
        return self._act(thread, "archive")

    def pin(self, thread: str) -> Thread:
        return self._act(thread, "pin")

    def unpin(self, thread: str) -> Thread:
        return self._act(thread, "unpin")

    def delete(self, thread: str) -> Thread:
        """Removes the thread and its messages for good. A worktree with unmerged work stays."""
        return self._request("DELETE", path_of("threads", thread))

    def revoke(self, thread: str, *, rule: str | None = None) -> Thread:
        """Withdraws that rule, or every rule that `approve(always=True)` has allowed there."""
        return self._act(thread, "revoke", rule=rule)

    def attach(self, thread: str, *, own_pane: bool = False) -> Screen:
        """Puts the thread on screen in tmux, once a headless turn has ended.

        With `own_pane`, run the returned command in your pane. There is none if the thread is
        on screen already.
        """
        return self._open(thread=thread, own_pane=own_pane)

    def claude(self, name: str, args: Sequence[str] = (), *, own_pane: bool = False) -> Screen:
        """As `attach`. A new name starts Claude with this process's folder and environment."""
        os.umask(umask := os.umask(0o077))  # The umask can only be read by setting it.
        own = {"harness": "claude", "folder": absolute("."), "args": list(args), "umask": umask}
        own["env"] = dict(os.environ)
        return self._open(thread=name, own=own, own_pane=own_pane)

    def _act(self, thread: str, action: str, **body: object) -> Thread:
        path = path_of("threads", thread, f"/{action}")
        return self._request("POST", path, body, slow=action == "finish")

    def _open(self, **body: object) -> Screen:
        return self._request("POST", "/v1/screens", body, slow=True)
