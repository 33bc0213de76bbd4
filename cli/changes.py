"""diff, and the way that changes are shown everywhere."""

import sys

import click

from threadline.client import Client
from threadline.core.text import spelled_out
from threadline.phrases import changed
from threadline.shapes import Changes, FileChange
from threadline_cli.layout import Cell, table
from threadline_cli.output import (
    Command,
    echo,
    echo_err,
    json_option,
    report,
    style,
    thread_argument,
)

_STATUS = {"added": "green", "deleted": "red", "renamed": "cyan"}
_LINES = {"+": "green", "-": "red", "@": "cyan"}


def _row(file: FileChange) -> list[Cell]:
    name = f"{file['old_path']} → {file['path']}" if file["old_path"] else file["path"]
    flag = "binary" if file["binary"] else "too large" if file["too_large"] else None
    counts: list[Cell] = [(f"+{file['additions']}", "green"), (f"-{file['deletions']}", "red")]
    if flag and not (file["additions"] or file["deletions"]):
        counts = [(flag, "yellow"), ("", None)]
    shown = spelled_out(name).replace("\n", r"\n")
    return [(file["status"], _STATUS.get(file["status"])), *counts, (shown, None)]


def print_changes(changes: Changes) -> None:
    if changes["diffs"]:
        table(["CHANGE", "ADDED", "REMOVED", "FILE"], [_row(file) for file in changes["diffs"]])
    echo(changed(changes) or "No changes.")


@click.command(cls=Command)
@thread_argument
@click.option("--patch", "-p", is_flag=True, help="Print a patch that git apply takes.")
@click.option("--message", "-m", metavar="ID", help="Only what that message's turn changed.")
@json_option
def diff(thread: str, patch: bool, message: str | None, as_json: bool) -> None:
    """Show what a thread has changed, its running turn included.

    \b
      threadline diff login
      threadline diff login --patch | git apply --reverse    # undoes it
    """
    client = Client()
    if as_json:
        return report(True, client.diff(thread, message=message))
    if not patch:
        return print_changes(client.diff(thread, message=message))
    data, changes = client.patch(thread, message=message)
    if sys.stdout.isatty():
        for line in data.decode(errors="replace").split("\n")[:-1]:
            click.echo(style(line, _LINES.get(line[:1])))
    else:
        sys.stdout.buffer.write(data)  # Byte for byte, or it wouldn't apply.
    if missing := [spelled_out(file["path"]) for file in changes["diffs"] if not file["patch"]]:
        why = "binary, too large or estimated"
        echo_err(
            f"Left out as {why}: {', '.join(missing[:20])}{', …' * (len(missing) > 20)}", "yellow"
        )
    elif changes["estimated"]:
        echo_err("This is an estimate: it may lack changes, or hold someone else's.", "yellow")
    return None
