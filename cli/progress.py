"""Shows a wait on standard error: one live line on a terminal, plain lines in a pipe."""

import os
import sys
import threading
import time
from contextlib import suppress
from itertools import cycle
from queue import SimpleQueue
from typing import Self

import click

from threadline.client import Approval, Client, Event, Receipt, ThreadlineError
from threadline.core.text import one_line
from threadline_cli.layout import truncate
from threadline_cli.output import style, warn

_ROUTINE_WAITS = {"starting", "next", "confirmation", "answer", "child", "peer"}
_ERASE = "\r\x1b[K"


class Progress:
    """While entered, shows what a message waits for, and prompts for its approvals."""

    def __init__(self, client: Client, *, quiet: bool, activity: str = "Sending") -> None:
        self._client, self._quiet = client, quiet
        self._live = not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._activity = activity
        self._last_reason = ""
        self._approval: Approval | None = None  # The request that the message waits for.
        self._notes: SimpleQueue[str] = SimpleQueue()
        self._done = threading.Event()
        self._spinner = threading.Thread(target=self._spin, daemon=True)

    def __enter__(self) -> Self:
        if self._live:
            self._spinner.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        if self._live:
            self._spinner.join()
            self._erase()

    def update(self, receipt: Receipt, event: Event | None) -> None:
        waiting = receipt["waiting_on"]
        asks = waiting and waiting["code"] == "approval"
        if event and not asks:
            data = event["data"]
            self._activity = data["text"] if "text" in data else f"{data['tool']} {data['detail']}"
        elif waiting is None:
            self._activity = "Working"
        elif waiting["code"] in _ROUTINE_WAITS:
            self._activity = waiting["message"].rstrip(".")
        else:
            self._activity = "Waiting"
            if waiting["message"] != self._last_reason:
                self.note(f"Waiting: {waiting['message']}")
            self._last_reason = waiting["message"]
        self._approval = self._oldest_request(receipt["thread"]) if asks and self._live else None

    def note(self, text: str) -> None:
        """Prints the text on a line of its own, since it may hold a command to copy."""
        if self._live:
            self._notes.put(text)  # Only the spinner writes to a terminal.
        elif not self._quiet:
            warn(text)

    def _erase(self) -> None:
        click.echo(_ERASE, nl=False, err=True)

    def _oldest_request(self, thread: str) -> Approval | None:
        """The request to prompt for first, since an agent's requests are answered in order."""
        with suppress(ThreadlineError):  # A session may not see approvals.
            for approval in self._client.approvals():
                if approval["kind"] == "tool" and approval["thread"] == thread:
                    return approval
        return None

    def _ask(self, approval: Approval) -> None:
        from threadline_cli.approvals import ask

        def still_wanted() -> bool:
            return self._approval == approval and not self._done.is_set()

        self._erase()
        ask(self._client, approval, still_wanted)

    def _spin(self) -> None:
        started, asked = time.monotonic(), None
        for frame in cycle("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"):
            pending = self._approval
            while not self._notes.empty():
                self._erase()
                warn(self._notes.get())
            if pending and pending != asked:
                self._ask(asked := pending)
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            line = f"{frame} {minutes}:{seconds:02} {one_line(self._activity, width)}"
            click.echo(_ERASE + style(truncate(line, width - 1), dim=True), nl=False, err=True)
            if self._done.wait(0.1):
                return
