"""The diff command, and the table of changed files that show also prints."""

import sys

import click

from threadline.client import Client
from threadline.core.text import escape_invisible
from threadline.phrases import changed
from threadline.shapes import Changes, FileChange
from threadline_cli.base import Command, thread_argument
from threadline_cli.layout import Cell, table
from threadline_cli.output import echo, report, wants_json, warn

_STATUS_COLOURS = {"added": "green", "deleted": "red", "renamed": "cyan"}
_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _row(file: FileChange) -> list[Cell]:
    name = f"{file['old_path']} → {file['path']}" if file["old_path"] else file["path"]
    flag = "binary" if file["binary"] else "too large" if file["too_large"] else None
    counts: list[Cell] = [(f"+{file['additions']}", "green"), (f"-{file['deletions']}", "red")]
    if flag and not (file["additions"] or file["deletions"]):
        counts = [(flag, "yellow"), ""]
    shown = escape_invisible(name).replace("\n", r"\n")
    return [(file["status"], _STATUS_COLOURS.get(file["status"])), *counts, shown]


def print_changes(changes: Changes) -> None:
    if changes["diffs"]:
        table(["CHANGE", "ADDED", "REMOVED", "FILE"], [_row(file) for file in changes["diffs"]])
    echo(changed(changes) or "No changes.")


@click.command(cls=Command)
@thread_argument
@click.option("--patch", "-p", is_flag=True, help="Print a patch that git apply takes.")
@click.option("--message", "-m", metavar="ID", help="Only what that message's turn changed.")
def diff(thread: str, patch: bool, message: str | None) -> None:
    """Show what a thread has changed, its running turn included.

    $ threadline diff login
    $ threadline diff login --patch | git apply --reverse    # undoes it
    """
    client = Client()
    if wants_json():
        return report(client.diff(thread, message=message))
    if not patch:
        return print_changes(client.diff(thread, message=message))
    data, changes = client.patch(thread, message=message)
    if sys.stdout.isatty():
        for line in data.decode(errors="replace").split("\n")[:-1]:
            echo(line, _LINE_COLOURS.get(line[:1]))
    else:
        sys.stdout.buffer.write(data)  # Byte for byte, or the patch wouldn't apply.
    if missing := [
        escape_invisible(file["path"]) for file in changes["diffs"] if not file["patch"]
    ]:
        listed = ", ".join(missing[:20]) + (", …" if len(missing) > 20 else "")
        warn(f"Left out as binary, too large or estimated: {listed}")
    elif changes["estimated"]:
        warn("This is an estimate: it may lack changes, or hold someone else's.")
