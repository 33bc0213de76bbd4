"""Lists and answers requests for permission: by commands, and by a prompt during a wait."""

import json
import os
import re
import select
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import click

from threadline.client import Approval, Client, ThreadlineError, UsageError
from threadline.core.durations import format_duration
from threadline.core.text import escape_invisible, escape_name
from threadline_cli.base import Command, completer, thread_option
from threadline_cli.output import echo, echo_err, for_each, report, report_thread, style, wants_json

_complete = completer("approvals")


def input_lines(approval: Approval) -> list[str]:
    """All of the request, because the person can't judge what is cut off."""
    lines = []
    for name, value in approval["input"].items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(escape_invisible(f"  {name}: {text}").replace("\n", "\n    | "))
    return lines


def _describe(approval: Approval) -> str:
    left = datetime.fromisoformat(approval["expires_at"]).timestamp() - time.time()
    what = f"asks to use {approval['tool']}" if approval["kind"] == "tool" else "has a held message"
    lines = [
        style(f"{approval['name'] or approval['thread']} {what}", bold=True)
        + style(f"  {approval['id']} · expires in {format_duration(left)}", dim=True)
    ]
    lines += input_lines(approval)
    if approval["rules"]:
        rules = escape_name(", ".join(approval["rules"]))
        lines.append(style(f"  always would allow {rules}", dim=True))
    return "\n".join(lines)


def ask(client: Client, approval: Approval, still_wanted: Callable[[], bool]) -> None:
    """Prompts until the request is settled, here or elsewhere. Needs a foreground terminal."""
    # Not standard input, which may have held the message.
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as keyboard:
        if os.tcgetpgrp(keyboard.fileno()) != os.getpgrp():
            return
        termios.tcflush(keyboard, termios.TCIFLUSH)  # Earlier typing must not count as an answer.
        click.echo(_describe(approval), err=True)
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


@click.command(cls=Command)
@thread_option("--revoke", metavar="THREAD", help="Withdraw the thread's --always permissions.")
def approvals(revoke: str | None) -> None:
    """List the requests that wait for your permission.

    $ threadline approvals
    $ threadline approvals --revoke login
    """
    if revoke is not None:
        return report_thread(Client().revoke(revoke), "Thread {} will ask again.")
    waiting = Client().approvals()
    if wants_json() or not waiting:
        return report(waiting, "No request waits for your permission. See also: threadline inbox")
    for approval in waiting:
        click.echo(_describe(approval) + "\n")
    return echo("Answer with: threadline approve ID [--always], or: threadline deny ID")


@click.command(cls=Command)
@click.argument("ids", metavar="ID...", nargs=-1, required=True, shell_complete=_complete)
@click.option("--always", is_flag=True, help="Also allow similar calls in that thread from now on.")
def approve(ids: tuple[str, ...], always: bool) -> int:
    """Allow a tool call that an agent asked permission for.

    $ threadline approve a-3f9a
    $ threadline approve a-3f9a a-77c0 --always

    If the request has timed out, the agent is told to make the call again. This also lets in a
    peer's held message.
    """

    def approve_one(word: str) -> None:
        settled = client.approve(word, always=always)
        text = f"Approved {settled['id']}."
        if always and settled["rules"]:
            text += f" That thread may now always use {', '.join(settled['rules'])}."
        elif always:
            text += " The approval applies only once, since no rule covers such a call."
        if message := settled.get("granted_for"):
            text += f" The agent goes on. Get its answer with: threadline wait {message}"
        report(settled, text)

    client = Client()
    return for_each(ids, approve_one)


@click.command(cls=Command)
@click.argument("words", metavar="ID... [NOTE]", nargs=-1, required=True, shell_complete=_complete)
def deny(words: tuple[str, ...]) -> int:
    """Refuse a tool call. The agent's turn goes on without it.

    $ threadline deny a-3f9a a-77c0
    $ threadline deny a-3f9a "Use make test instead"    # the agent is told
    """

    def deny_one(word: str) -> None:
        settled = client.deny(word, note)
        report(settled, f"Denied {settled['id']}.")

    client, ids = Client(), list(words)
    note = ids.pop() if ids[1:] and not _is_id(ids[-1]) else None
    if not all(map(_is_id, ids[1:])):
        raise UsageError("bad_usage", "Give the ids first, and then one note, in quotes.")
    return for_each(ids, deny_one)


def _is_id(word: str) -> bool:
    return bool(re.fullmatch(r"a-[0-9a-f]+", word.lower()))
