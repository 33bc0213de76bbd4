"""Messages and approvals."""

import time
from collections.abc import Callable
from contextlib import suppress

from threadline.client.base import Base, absolute, path_of, random_id
from threadline.core.errors import ThreadlineError
from threadline.core.states import FINAL
from threadline.core.text import check_message, is_folder
from threadline.shapes import Approval, Event, Receipt

_DAEMON_STOPPED = "The daemon was stopped. Start it with: threadline daemon start"


class WaitTimeout(ThreadlineError):
    """The wait timed out. The message is still open, and `receipt` has its state."""

    def __init__(self, receipt: Receipt) -> None:
        why = f"No answer yet. The message is still {receipt['state']}."
        super().__init__("timeout", f"{why} Keep waiting with: threadline wait {receipt['id']}")
        self.receipt = receipt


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
        return self._request("GET", path_of("messages", message))

    def wait(
        self,
        message: str,
        timeout: float | None = None,
        on_progress: Callable[[Receipt, Event | None], object] | None = None,
    ) -> Receipt:
        """Returns the final receipt, or raises WaitTimeout. The wait survives daemon restarts."""
        deadline = None if timeout is None else time.monotonic() + timeout
        receipt: Receipt | None = None
        with suppress(TimeoutError):
            for line in self._follow(lambda: path_of("messages", message, "/wait"), deadline):
                if "timeout" in line:  # The daemon limits how long a session may wait.
                    break
                latest: Receipt | None = line.get("receipt", receipt)
                if (receipt := latest) is None:
                    continue
                if line.get("stopping"):
                    receipt["waiting_on"] = {"code": "daemon", "message": _DAEMON_STOPPED}
                if receipt["state"] in FINAL:
                    return receipt
                if on_progress:
                    on_progress(receipt, line.get("event"))
        raise WaitTimeout(receipt or self.receipt(message))

    def cancel(self, message: str) -> Receipt:
        """Dequeues the message, or interrupts its turn. The receipt gives the outcome."""
        return self._request("POST", path_of("messages", message, "/cancel"))

    def retry(self, message: str) -> Receipt:
        """Sends a finished message's text again, as a new message."""
        return self._request("POST", path_of("messages", message, "/retry"), {"id": random_id(16)})

    def approvals(self) -> list[Approval]:
        """Lists the pending approvals, the oldest first."""
        return self._request("GET", "/v1/approvals")

    def approve(self, approval: str, *, always: bool = False) -> Approval:
        """Grants the request. With `always`, its thread keeps the request's `rules` as allowed."""
        return self._request("POST", path_of("approvals", approval, "/approve"), {"always": always})

    def deny(self, approval: str, note: str | None = None) -> Approval:
        return self._request("POST", path_of("approvals", approval, "/deny"), {"note": note})

    def _send(self, text: str, id: str | None, **body: object) -> Receipt:
        check_message(text)
        key = random_id(16) if id is None else id  # So that our own retries are safe.
        return self._request("POST", "/v1/messages", {**body, "text": text, "id": key})
