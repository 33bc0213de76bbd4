"""Messages and approvals."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from threadline.client.base import Base, absolute, path_of
from threadline.core.errors import ThreadlineError
from threadline.core.states import FINAL
from threadline.core.text import check_message, is_folder
from threadline.shapes import (
    Approval,
    Event,
    Receipt,
)

_DAEMON_STOPPED = "The daemon was stopped. Start it with: threadline daemon start"


class WaitTimeout(ThreadlineError):
    """The wait ran out. The message lives on, as `receipt` shows."""

    def __init__(self, receipt: Receipt) -> None:
        message, state = receipt["id"], receipt["state"]
        super().__init__(
            "timeout",
            f"Timed out, but it is still {state}. Wait on with: threadline wait {message}",
        )
        self.receipt = receipt


class Messages(Base):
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
    ) -> Receipt:
        """Returns once the message is on disk. Sending again with the same `id` does nothing.

        With `latest`, the target is a folder, and its most recent thread is continued.
        """
        target = absolute(target) if latest or is_folder(target) else target
        more = {"latest": latest, "worktree": worktree, "no_reply": no_reply}
        return self._send(text, id, target=target, thread=thread, **more)

    def branch(
        self,
        thread: str,
        text: str,
        *,
        name: str | None = None,
        id: str | None = None,
        worktree: bool = False,
    ) -> Receipt:
        """Starts a child of the thread. The receipt's `thread` is the child."""
        return self._send(text, id, target=thread, thread=name, worktree=worktree, branch=True)

    def receipt(self, message: str) -> Receipt:
        return cast(Receipt, self._transport.call("GET", path_of("messages", message)))

    def wait(
        self,
        message: str,
        timeout: float | None = None,
        on_progress: Callable[[Receipt, Event | None], object] | None = None,
    ) -> Receipt:
        """The final receipt, or WaitTimeout. It outlasts any restart of the daemon."""
        deadline = None if timeout is None else time.monotonic() + timeout
        receipt: Receipt | None = None
        with suppress(TimeoutError):
            for line in self._follow(lambda: path_of("messages", message, "/wait"), deadline):
                if "timeout" in line:  # A session's wait has a limit of the daemon's.
                    break
                receipt = cast(Receipt | None, line.get("receipt", receipt))
                if receipt is None:
                    continue
                if line.get("stopping"):
                    receipt["waiting_on"] = {"code": "daemon", "message": _DAEMON_STOPPED}
                if receipt["state"] in FINAL:
                    return receipt
                if on_progress:
                    on_progress(receipt, line.get("event"))
        raise WaitTimeout(receipt or self.receipt(message))

    def cancel(self, message: str) -> Receipt:
        """Takes it out of the queue, or interrupts its turn. The receipt tells what came of it."""
        return cast(Receipt, self._transport.call("POST", path_of("messages", message, "/cancel")))

    def retry(self, message: str) -> Receipt:
        """Sends a finished message's text again, as a new message."""
        path, body = path_of("messages", message, "/retry"), {"id": os.urandom(16).hex()}
        return cast(Receipt, self._transport.call("POST", path, body))

    def approvals(self) -> list[Approval]:
        """Those that wait, the oldest first."""
        return cast(list[Approval], self._transport.call("GET", "/v1/approvals"))

    def approve(self, approval: str, *, always: bool = False) -> Approval:
        """With `always`, its `rules` are allowed in its thread from now on."""
        path = path_of("approvals", approval, "/approve")
        return cast(Approval, self._transport.call("POST", path, {"always": always}))

    def deny(self, approval: str, note: str | None = None) -> Approval:
        path = path_of("approvals", approval, "/deny")
        return cast(Approval, self._transport.call("POST", path, {"note": note}))

    def _send(self, text: str, id: str | None, **body: object) -> Receipt:
        check_message(text)
        key = os.urandom(16).hex() if id is None else id  # So that our own retries are safe.
        body |= {"text": text, "id": key}
        return cast(Receipt, self._transport.call("POST", "/v1/messages", body))
