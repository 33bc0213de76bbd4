"""Asks the person at the terminal to answer a request for permission."""

import json
import os
import select
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import click

from threadline.client import Approval, Client, ThreadlineError
from threadline.core.durations import format_duration
from threadline.core.text import escape_invisible
from threadline_cli.output import echo_err, style


def describe(approval: Approval) -> str:
    """Describes a request in full, because the person can't judge what is cut off."""
    left = datetime.fromisoformat(approval["expires_at"]).timestamp() - time.time()
    what = f"asks to use {approval['tool']}" if approval["kind"] == "tool" else "has a held message"
    lines = [
        style(f"{approval['name'] or approval['thread']} {what}", bold=True)
        + style(f"  {approval['id']} · expires in {format_duration(left)}", dim=True)
    ]
    for name, value in approval["input"].items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(escape_invisible(f"  {name}: {text}").replace("\n", "\n    | "))
    if approval["rules"]:
        rules = escape_invisible(", ".join(approval["rules"])).replace("\n", r"\n")
        lines.append(style(f"  always would allow {rules}", dim=True))
    return "\n".join(lines)


def ask(client: Client, approval: Approval, still_wanted: Callable[[], bool]) -> None:
    """Prompts until the request is settled, here or elsewhere. Needs a foreground terminal."""
    # Not standard input, which may have held the message.
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as keyboard:
        if os.tcgetpgrp(keyboard.fileno()) != os.getpgrp():
            return
        termios.tcflush(keyboard, termios.TCIFLUSH)  # Earlier typing must not count as an answer.
        click.echo(describe(approval), err=True)
        answer = None
        while answer not in ("y", "yes", "a", "always", "n", "no"):
            always = " [a]lways," if approval["rules"] else ""
            click.echo(style(f"Allow it? [y]es,{always} [n]o: ", "yellow"), nl=False, err=True)
            while not select.select([keyboard], [], [], 0.1)[0]:
                if not still_wanted():
                    return echo_err("settled elsewhere.")
            if not (typed := keyboard.read(4096)):
                return echo_err("")
            answer = typed.decode(errors="replace").strip().lower()
        try:
            if answer[0] == "n":
                client.deny(approval["id"])
            else:
                client.approve(approval["id"], always=answer[0] == "a")
        except ThreadlineError as error:
            echo_err(error.message, "red")
