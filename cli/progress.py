"""Shows a wait on standard error: the live turn on a terminal, plain lines in a pipe."""

import os
import sys
import threading
import time
from contextlib import suppress
from itertools import cycle
from queue import SimpleQueue
from typing import Self, cast

import click

from threadline.client import Approval, Client, Event, Receipt, ThreadlineError, Update
from threadline.core.text import one_line, printable
from threadline_cli.layout import truncate, wrap
from threadline_cli.output import style, warn
from threadline_cli.steps import live_lines

_ROUTINE_WAITS = {"starting", "next", "confirmation", "answer", "child", "peer", "boundary"}


def can_draw() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class Progress:
    """While entered, shows a message's turn and what it waits for, and prompts for approvals.

    Steps stay on the screen. Below them, the newest text and a spinner are drawn again and again,
    since that text may yet be withdrawn, or be the answer, which belongs on standard output.
    """

    def __init__(
        self, client: Client, *, quiet: bool, activity: str = "Sending", live: bool = True
    ) -> None:
        self._client, self._quiet = client, quiet
        self._live = live and not quiet and can_draw()
        self._activity = activity
        self._last_reason = ""
        self._approval: Approval | None = None  # The request that the message waits for.
        self._lines: SimpleQueue[str] = SimpleQueue()  # Only the spinner writes to a terminal.
        self._texts: list[Update] = []  # Whole, and with no step after them.
        self._draft = ""
        self._rows = 0  # Drawn above the spinner.
        self._in_turn = False  # A turn that was over before the wait began isn't shown.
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
            self._print_lines()

    def show(self, update: Update) -> None:
        """Takes an update of `Client.stream`."""
        match update["type"]:
            case "receipt":
                self._in_turn = True
                self.update(cast(Receipt, update), None)
            case _ if not (self._live and self._in_turn):
                pass
            case "delta":
                self._draft += update["text"]
            case "withdraw":
                self._draft = ""
            case "text" if not update["parent"]:
                self._texts, self._draft = [*self._texts, update], ""
            case kind:
                texts, self._texts = self._texts, []
                for step in (*texts, update):
                    self._lines.put("\n".join(live_lines(step)))
                if kind in ("tool", "tool_result") and self._activity != "Waiting":
                    running = f"{update['tool']} {update['text']}"
                    self._activity = running if kind == "tool" else "Working"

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
            self._lines.put(style(text, "yellow"))
        elif not self._quiet:
            warn(text)

    def _erase(self) -> None:
        click.echo(self._erasure(), nl=False, err=True)

    def _erasure(self) -> str:
        rows, self._rows = self._rows, 0
        return f"\r\x1b[{rows}A\x1b[J" if rows else "\r\x1b[K"

    def _print_lines(self) -> None:
        while not self._lines.empty():
            click.echo(self._erasure() + self._lines.get(), err=True)

    def _draw(self, status: str) -> None:
        size = os.get_terminal_size(sys.stderr.fileno())
        width, height = (size.columns or 80) - 1, max((size.lines or 24) - 2, 1)
        text = "\n\n".join(filter(None, [*(one["text"] for one in self._texts), self._draft]))
        lines = printable(text[-width * height :]).splitlines()[-height:]
        rows = [row for line in lines for row in wrap(line, width)][-height:]
        status = style(truncate(one_line(status, width + 1), width), dim=True)
        click.echo(self._erasure() + "\n".join([*rows, status]), nl=False, err=True)
        self._rows = len(rows)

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
            self._print_lines()
            if pending and pending != asked:
                self._ask(asked := pending)
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            self._draw(f"{frame} {minutes}:{seconds:02} {self._activity}")
            if self._done.wait(0.1):
                return
