"""Reads the lines of a wait, for both clients."""

from collections.abc import Iterator
from typing import Any

from threadline.client.base import path_of, query_of
from threadline.core.errors import ThreadlineError
from threadline.core.states import FINAL
from threadline.shapes import Receipt, Step, Update

_DAEMON_STOPPED = "The daemon was stopped. Start it with: threadline daemon start"


class WaitTimeout(ThreadlineError):
    """The wait timed out. The message is still open, and `receipt` has its state."""

    def __init__(self, receipt: Receipt) -> None:
        why = f"No answer yet. The message is still {receipt['state']}."
        super().__init__("timeout", f"{why} Keep waiting with: threadline wait {receipt['id']}")
        self.receipt = receipt


class Wait:
    """One wait for a message. It turns the daemon's lines into updates, across reconnections."""

    def __init__(self, message: str, *, stream: bool) -> None:
        self.receipt: Receipt | None = None
        self._message, self._stream = message, stream
        self._after: int | None = None
        self._draft = ""  # The deltas since the last whole text.

    @property
    def final(self) -> Receipt | None:
        return self.receipt if self.receipt and self.receipt["state"] in FINAL else None

    def path(self) -> str:
        query = query_of(stream=True, after=self._after) if self._stream else ""
        return path_of("messages", self._message, f"/wait{query}")

    def read(self, line: dict[str, Any]) -> list[Update]:
        if "timeout" in line:  # The daemon limits how long a session may wait.
            raise TimeoutError
        self._after = line.get("after", self._after)
        if "step" in line:
            return list(self._step(line["step"]))
        if "draft" in line:
            return list(self._show(self._draft[: line["draft"]["keep"]] + line["draft"]["text"]))
        receipt = line.get("receipt")
        if line.get("stopping") and self.receipt:
            receipt = {**self.receipt, "waiting_on": {"code": "daemon", "message": _DAEMON_STOPPED}}
        if receipt is None or receipt == self.receipt:
            return []
        self.receipt = receipt
        return [*(self._show("") if self.final else ()), {"type": "receipt", **receipt}]

    def _step(self, step: Step) -> Iterator[Update]:
        if step["kind"] == "text" and not step["parent"]:
            if not (step["cut"] and self._draft):  # The deltas of a long text are worth more.
                yield from self._show(step["text"])
            self._draft = ""
        yield {"type": step["kind"], **{key: value for key, value in step.items() if key != "kind"}}

    def _show(self, text: str) -> Iterator[Update]:
        if not text.startswith(self._draft):
            yield {"type": "withdraw", "text": self._draft}
            self._draft = ""
        if added := text.removeprefix(self._draft):
            yield {"type": "delta", "text": added}
        self._draft = text
