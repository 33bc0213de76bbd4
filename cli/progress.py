"""What a wait shows on standard error: one live line on a terminal, plain lines in a pipe."""

import os
import sys
import threading
import time
from itertools import cycle
from typing import Self

import click

from threadline.client import Event, Receipt
from threadline.core.text import one_line
from threadline_cli.layout import fit
from threadline_cli.output import paint, tell

_ROUTINE = {"starting", "next", "confirmation"}
_ERASE = "\r\x1b[K"


class Progress:
    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._live = not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._doing = "Sending"
        self._told = ""
        self._screen = threading.Lock()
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
        if event:
            self._doing = f"{event['data']['tool']} {event['data']['detail']}"
        elif waiting is None:
            self._doing = "Working"
        elif waiting["code"] in _ROUTINE:
            self._doing = waiting["message"].rstrip(".")
        else:
            self._doing = "Waiting"
            # On a line of its own, since it may hold a command to copy.
            if waiting["message"] != self._told and not self._quiet:
                with self._screen:
                    self._erase()
                    tell(f"Waiting: {waiting['message']}", "yellow")
            self._told = waiting["message"]

    def _erase(self) -> None:
        if self._live:
            click.echo(_ERASE, nl=False, err=True)

    def _spin(self) -> None:
        started = time.monotonic()
        for frame in cycle("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"):
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            line = fit(f"{frame} {minutes}:{seconds:02} {one_line(self._doing, width)}", width - 1)
            with self._screen:
                click.echo(_ERASE + paint(line, dim=True), nl=False, err=True)
            if self._done.wait(0.1):
                return
