"""Messages and approvals."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Unpack

from threadline.client.base import Base, path_of, random_id
from threadline.client.sending import MessageOptions, send_body
from threadline.client.waiting import Wait, WaitTimeout
from threadline.shapes import Approval, Event, Receipt, Update

__all__ = ["Messages", "WaitTimeout"]


class Messages(Base):
    """Sends messages, waits for their answers, and settles approvals."""

    def send(
        self,
        target: str,
        text: str,
        *,
        thread: str | None = None,
        id: str | None = None,
        latest: bool = False,
        worktree: bool = False,
        no_reply: bool = False,
        now: bool = False,
        interrupt: bool = False,
        **options: Unpack[MessageOptions],
    ) -> Receipt:
        """Returns once the message is on disk. Sending again with the same `id` does nothing.

        With `latest`, the target is a folder, and its most recent thread is continued. With `now`,
        the message joins the running turn, and with `interrupt` it stops that turn.
        """
        flags = {"latest": latest, "worktree": worktree, "no_reply": no_reply}
        flags |= {"now": now, "interrupt": interrupt}
        return self._send(target, text, thread=thread, id=id, **flags, **options)

    def branch(
        self,
        thread: str,
        text: str,
        *,
        name: str | None = None,
        agent: str | None = None,
        id: str | None = None,
        worktree: bool = False,
        **options: Unpack[MessageOptions],
    ) -> Receipt:
        """Starts a child of the thread. The receipt's `thread` is the child."""
        return self._send(
            thread, text, thread=name, agent=agent, id=id, worktree=worktree, branch=True, **options
        )

    def receipt(self, message: str) -> Receipt:
        return self._request("GET", path_of("messages", message))

    def wait(
        self,
        message: str,
        timeout: float | None = None,
        on_progress: Callable[[Receipt, Event | None], object] | None = None,
    ) -> Receipt:
        """Returns the final receipt, or raises WaitTimeout. The wait survives daemon restarts."""
        wait = Wait(message, stream=False)
        with suppress(TimeoutError):
            for line in self._follow(wait.path, _deadline(timeout)):
                wait.read(line)
                if wait.final:
                    return wait.final
                if on_progress and wait.receipt:
                    on_progress(wait.receipt, line.get("event"))
        raise WaitTimeout(wait.receipt or self.receipt(message))

    def stream(self, message: str, timeout: float | None = None) -> Iterator[Update]:
        """As `wait`, but yields the turn's text and steps as they come. The receipt comes last."""
        wait = Wait(message, stream=True)
        with suppress(TimeoutError):
            for line in self._follow(wait.path, _deadline(timeout)):
                yield from wait.read(line)
                if wait.final:
                    return
        raise WaitTimeout(wait.receipt or self.receipt(message))

    def cancel(self, message: str) -> Receipt:
        """Dequeues the message, or interrupts its turn. The receipt gives the outcome."""
        return self._request("POST", path_of("messages", message, "/cancel"))

    def cancel_turn(self, thread: str) -> list[Receipt]:
        """Cancels every message of the thread's running turn. The queue goes on."""
        return self._request("POST", path_of("threads", thread, "/cancel"))

    def retry(self, message: str) -> Receipt:
        """Sends a finished message's text again, as a new message."""
        return self._request("POST", path_of("messages", message, "/retry"), {"id": random_id(16)})

    def approvals(self) -> list[Approval]:
        """Lists the pending approvals, the oldest first."""
        return self._request("GET", "/v1/approvals")

    def approve(self, approval: str, *, always: bool = False) -> Approval:
        """Grants the request. With `always`, its thread keeps the request's `rules` as allowed.

        If the request has timed out, the agent is sent a message that has it go on.
        """
        return self._request("POST", path_of("approvals", approval, "/approve"), {"always": always})

    def deny(self, approval: str, note: str | None = None) -> Approval:
        return self._request("POST", path_of("approvals", approval, "/deny"), {"note": note})

    def _send(self, target: str, text: str, **options: Any) -> Receipt:
        return self._request("POST", "/v1/messages", send_body(target, text, **options))


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout
