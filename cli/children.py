"""Commands that start and end child threads."""

from typing import Any

import click

from threadline.client import Client
from threadline_cli.base import Command, thread_argument
from threadline_cli.messages import message_options, send_text
from threadline_cli.output import report_thread


@click.command(cls=Command)
@thread_argument
@click.argument("text", required=False)
@click.option("--name", "-n", help="Give the child a name.")
@message_options
def branch(thread: str, text: str | None, **options: Any) -> int:
    """Start a child thread, with a session of its own.

    $ threadline branch login "Try it with JWT instead" --name jwt --worktree --wait
    $ threadline send jwt "Add a test" --wait
    $ threadline finish jwt
    """
    return send_text(Client.branch, thread, text, **options)


@click.command(cls=Command)
@thread_argument
def finish(thread: str) -> None:
    """Give a child's last answer and its changes to its parent.

    $ threadline finish jwt

    The child's open messages end first, and then the child is archived.
    """
    report_thread(Client().finish(thread), "Finished {}. Its parent has the result.")


@click.command(cls=Command)
@thread_argument
def abandon(thread: str) -> None:
    """End a child, and send its parent nothing.

    $ threadline abandon jwt
    """
    report_thread(Client().abandon(thread), "Abandoned {}. Its files stay as they are.")


@click.command(cls=Command)
@thread_argument
def promote(thread: str) -> None:
    """Make a child a top-level thread, with its history.

    $ threadline promote jwt
    """
    report_thread(Client().promote(thread), "Thread {} is top-level.")
