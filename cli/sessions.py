"""Commands for agents that Threadline didn't start: sessions, adopt and mcp."""

import click

from threadline.client import Client, FoundSession
from threadline.core.text import check_name
from threadline.phrases import short_path
from threadline.system.imports import collector_paused
from threadline_cli.base import ACCESS_LEVELS, Command
from threadline_cli.layout import Cell, ago, table
from threadline_cli.output import report, wants_json, warn

_ID_LENGTH = 13  # Codex's ids begin with the time, so eight characters don't tell them apart.


def _row(session: FoundSession) -> list[Cell]:
    return [
        session["id"][:_ID_LENGTH],
        session["harness"],
        ("running" if session["running"] else "", "cyan"),
        session["thread_name"] or session["thread"] or "",
        ago(session["updated_at"]),
        short_path(session["folder"]),
        session["title"],
    ]


@click.command(cls=Command)
@click.option("--here", is_flag=True, help="Only conversations in this folder.")
@click.option("--search", metavar="WORDS", help="Only conversations with all these words.")
@click.option("--limit", type=click.IntRange(min=1), default=50, help="The most to list (50).")
def sessions(here: bool, search: str | None, limit: int) -> None:
    """List Claude's and Codex's conversations on this machine.

    $ threadline sessions --here
    $ threadline sessions --search "login timeout"
    """
    found = Client().sessions(folder="." if here else None, search=search, limit=limit + 1)
    if found[limit:]:
        warn(f"Only the latest {limit} are listed. Raise --limit for more.")
    if wants_json() or not found:
        none = "No conversation matches." if here or search else "There are no conversations."
        return report(found[:limit], none)
    headings = ["SESSION", "HARNESS", "STATE", "THREAD", "ACTIVE", "FOLDER", "TITLE"]
    return table(headings, [*map(_row, found[:limit])])


@click.command(cls=Command)
@click.argument("session")
@click.option("--name", "-n", help="The thread's name.")
@click.option(
    "--access", type=ACCESS_LEVELS, default="full", help="Limit what it may do when resumed."
)
def adopt(session: str, name: str | None, access: str) -> None:
    """Make a thread of an existing Claude or Codex conversation.

    $ threadline adopt 3f9a61c2 --name login

    threadline sessions lists the conversations. A running Claude gets messages without a restart.
    With --access, and for a running Codex, messages wait until the process exits. Threadline then
    resumes the conversation in the background.
    """
    thread = Client().adopt(session, name=name, access=access)
    label, pid = thread["name"] or thread["id"], thread["session"]["pid"]
    where = f" Its Claude (pid {pid}) keeps running." if pid else ""
    report(thread, f'Adopted as {label}.{where} Try: threadline send {label} "Hello" --wait')


@click.command(cls=Command)
@click.option(
    "--access",
    type=ACCESS_LEVELS,
    default="full",
    help="Limits the threads that it starts. Default: full.",
)
@click.option("--name", "-n", help="The client's name. Default: mcp-PROGRAM.")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False),
    default=".",
    help="The client's folder. Default: the current folder.",
)
def mcp(access: str, name: str | None, folder: str) -> None:
    """Give Threadline's tools to an MCP client, on standard input and output.

    $ claude mcp add --scope user threadline -- threadline mcp

    The client runs this command. It gets an agent's rights, so it can't approve anything.
    """
    with collector_paused():
        from threadline_cli.mcp_server import serve

    serve(Client(), name if name is None else check_name(name), folder, access)
