"""stop, continue, archive, pin, unpin and delete."""

import click

from threadline.client import Client, Thread
from threadline_cli.output import Examples, json_option, plural, report, thread_argument


def _done(as_json: bool, thread: Thread, sentence: str) -> None:
    report(as_json, thread, sentence.format(thread["name"] or thread["id"]))


@click.command(cls=Examples)
@thread_argument
@click.option("--cancel-queued", is_flag=True, help="Cancel the messages that wait, too.")
@json_option
def stop(thread: str, cancel_queued: bool, as_json: bool) -> None:
    """End a thread's process. The next message resumes it.

    \b
      threadline stop login
      threadline stop login --cancel-queued

    A running turn is cancelled.
    """
    stopped = Client().stop(thread, cancel_queued=cancel_queued)
    after = "The next message resumes it."
    if stopped["activity"] != "stopped":
        waiting = plural(stopped["queued"], "queued message") if stopped["queued"] else "a message"
        after = f"It starts again for {waiting}; --cancel-queued prevents that."
    _done(as_json, stopped, f"Stopped {{}}. {after}")


@click.command("continue", cls=Examples)
@thread_argument
@json_option
def go_on(thread: str, as_json: bool) -> None:
    """Let a paused thread try again now.

    \b
      claude auth login && threadline continue login
    """
    _done(as_json, Client().continue_thread(thread), "Thread {} may go on.")


@click.command(cls=Examples)
@thread_argument
@json_option
def archive(thread: str, as_json: bool) -> None:
    """Stop a thread and hide it from the list.

    \b
      threadline archive login
    """
    _done(as_json, Client().archive(thread), "Archived {}. A new message reopens it.")


@click.command(cls=Examples)
@thread_argument
@json_option
def pin(thread: str, as_json: bool) -> None:
    """Keep a thread from being archived for idleness.

    \b
      threadline pin t-3f9a
    """
    _done(as_json, Client().pin(thread), "Pinned {}.")


@click.command(cls=Examples)
@thread_argument
@json_option
def unpin(thread: str, as_json: bool) -> None:
    """Undo pin.

    \b
      threadline unpin t-3f9a
    """
    _done(as_json, Client().unpin(thread), "Unpinned {}.")


@click.command(cls=Examples)
@thread_argument
@json_option
def delete(thread: str, as_json: bool) -> None:
    """Remove a thread and its messages for good.

    \b
      threadline delete login

    The agent's own transcript stays where it is.
    """
    _done(as_json, Client().delete(thread), "Deleted {}.")
