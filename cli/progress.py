"""What a wait shows on standard error: one live line on a terminal, plain lines in a pipe."""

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
from threadline_cli.layout import fit
from threadline_cli.output import paint, tell

_ROUTINE = {"starting", "next", "confirmation", "answer", "child", "peer"}
_ERASE = "\r\x1b[K"


class Progress:
    def __init__(self, client: Client, *, quiet: bool, doing: str = "Sending") -> None:
        self._client, self._quiet = client, quiet
        self._live = not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._doing = doing
        self._told = ""
        self._asking: Approval | None = None  # The request that the message waits for.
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
            self._doing = data["text"] if "text" in data else f"{data['tool']} {data['detail']}"
        elif waiting is None:
            self._doing = "Working"
        elif waiting["code"] in _ROUTINE:
            self._doing = waiting["message"].rstrip(".")
        else:
            self._doing = "Waiting"
            if waiting["message"] != self._told:
                self.note(f"Waiting: {waiting['message']}")
            self._told = waiting["message"]
        self._asking = self._oldest_request(receipt["thread"]) if asks and self._live else None

    def note(self, text: str) -> None:
        """On a line of its own, since it may hold a command to copy."""
        if self._live:
            self._notes.put(text)  # Only the spinner writes to a terminal.
        elif not self._quiet:
            tell(text, "yellow")

    def _erase(self) -> None:
        click.echo(_ERASE, nl=False, err=True)

    def _oldest_request(self, thread: str) -> Approval | None:
        """An agent is answered in the order in which it asked."""
        with suppress(ThreadlineError):  # A session may not see approvals.
            for approval in self._client.approvals():
                if approval["kind"] == "tool" and approval["thread"] == thread:
                    return approval
        return None

    def _ask(self, approval: Approval) -> None:
        from threadline_cli.asking import ask

        def still_wanted() -> bool:
            return self._asking == approval and not self._done.is_set()

        self._erase()
        ask(self._client, approval, still_wanted)

    def _spin(self) -> None:
        started, asked = time.monotonic(), None
        for frame in cycle("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"):
            asking = self._asking
            while not self._notes.empty():
                self._erase()
                tell(self._notes.get(), "yellow")
            if asking and asking != asked:
                self._ask(asked := asking)
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            line = fit(f"{frame} {minutes}:{seconds:02} {one_line(self._doing, width)}", width - 1)
            click.echo(_ERASE + paint(line, dim=True), nl=False, err=True)
            if self._done.wait(0.1):
                return
