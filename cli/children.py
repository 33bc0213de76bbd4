"""branch, finish, abandon and promote."""

from typing import BinaryIO

import click

from threadline.client import Client
from threadline_cli.message_text import noting_unread_input, read_text
from threadline_cli.messages import (
    file_option,
    id_option,
    report_sent,
    timeout_option,
    wait_option,
    worktree_option,
)
from threadline_cli.output import Command, json_option, report_thread, thread_argument


@click.command(cls=Command)
@thread_argument
@click.argument("text", required=False)
@click.option("--name", "-n", help="Give the child a name.")
@file_option
@worktree_option
@id_option
@wait_option
@timeout_option
@json_option
def branch(
    thread: str,
    text: str | None,
    name: str | None,
    files: tuple[BinaryIO, ...],
    worktree: bool,
    key: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> int:
    """Start a child thread, with a session of its own.

    \b
      threadline branch login "Try it with JWT instead" --name jwt --worktree --wait
      threadline send jwt "Add a test" --wait
      threadline finish jwt
    """
    client = Client()
    receipt = client.branch(thread, read_text(text, files), name=name, worktree=worktree, id=key)
    with noting_unread_input(files):
        return report_sent(client, receipt, wait, timeout, as_json)


@click.command(cls=Command)
@thread_argument
@json_option
def finish(thread: str, as_json: bool) -> None:
    """Give a child's last answer and its changes to its parent.

    \b
      threadline finish jwt

    Its open messages end first. Then it is archived.
    """
    report_thread(as_json, Client().finish(thread), "Finished {}. Its parent has the result.")


@click.command(cls=Command)
@thread_argument
@json_option
def abandon(thread: str, as_json: bool) -> None:
    """End a child, and send its parent nothing.

    \b
      threadline abandon jwt
    """
    report_thread(as_json, Client().abandon(thread), "Abandoned {}. Its files stay as they are.")


@click.command(cls=Command)
@thread_argument
@json_option
def promote(thread: str, as_json: bool) -> None:
    """Make a child a top-level thread, with its history.

    \b
      threadline promote jwt
    """
    report_thread(as_json, Client().promote(thread), "Thread {} is top-level.")
