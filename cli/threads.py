"""Commands that control a thread, and that start and end its children."""

from typing import Any

import click

from threadline.client import Client, Thread
from threadline.core.attention import PAUSES
from threadline.core.text import dollars
from threadline.phrases import plural
from threadline_cli.base import Command, completer, thread_argument, thread_command
from threadline_cli.messages import message_options, send_text
from threadline_cli.output import for_each, hint, report, report_thread


def _is_mcp_client(thread: Thread) -> bool:
    return thread["opener"] == "mcp"


@thread_command
@click.option("--cancel-queued", is_flag=True, help="Also cancel the queued messages.")
def stop(thread: str, cancel_queued: bool) -> None:
    """End a thread's process. The next message resumes it.

    $ threadline stop login
    $ threadline stop login --cancel-queued

    A running turn is cancelled.
    """
    stopped = Client().stop(thread, cancel_queued=cancel_queued)
    if _is_mcp_client(stopped):
        why = "so Threadline has no process to stop. To disconnect it, close that program."
        return report_thread(stopped, f"{{}} is an MCP client, {why}")
    after = "The next message resumes it."
    if stopped["activity"] != "stopped":
        waiting = plural(stopped["queued"], "queued message") if stopped["queued"] else "a message"
        after = f"It starts again for {waiting}; --cancel-queued prevents that."
    return report_thread(stopped, f"Stopped {{}}. {after}")


_RAISED = {
    "tree": "Its tree may now cost {} in all.",
    "day": "Today may now cost {} in all.",
    "peer": "Its peer may now cost {} today.",
}


@click.command("continue", cls=Command)
@thread_argument
@click.option("--budget", type=float, metavar="USD", help="Let the thread spend this much more.")
def continue_thread(thread: str, budget: float | None) -> None:
    """Unpause a thread that hit a limit or an expired login.

    $ threadline continue login --budget 10
    $ claude auth login && threadline continue login
    """
    continued = Client().continue_thread(thread, budget=budget)
    waited = continued["waited_on"]
    if waited is None or waited["code"] == "starting":
        sentences = ["Thread {} wasn't paused."]
    elif waited["code"] in PAUSES:
        sentences = ["Thread {} goes on."]
    else:
        sentences = ["Thread {} waits for something else.", waited["message"]]
    for budget_name, usd in continued["raised_usd"].items():
        sentences.append(_RAISED[budget_name].format(dollars(usd)))
    report_thread(continued, " ".join(sentences))


@thread_command
def reset(thread: str) -> None:
    """Restart a thread in a new session, with its message history.

    $ threadline reset login

    A running turn is cancelled. Queued messages go to the new session.
    """
    report_thread(Client().reset(thread), "Reset {}. Its next session starts from its history.")


_SOURCES = {"first_line": "From its first line.", "model": "From a model.", "owner": "Set by you."}


@thread_command
@click.argument("text", required=False)
def title(thread: str, text: str | None) -> None:
    """Show a thread's title and where it came from, or set it permanently.

    $ threadline title login
    $ threadline title login "Slow login on staging"
    """
    shown = Client().show(thread) if text is None else Client().set_title(thread, text)
    fields = {"id": shown["id"], "title": shown["title"], "title_source": shown["title_source"]}
    report(fields, shown["title"])
    hint(_SOURCES[shown["title_source"]])


@thread_command
def archive(thread: str) -> None:
    """Stop a thread and hide it from the list.

    $ threadline archive login
    """
    archived = Client().archive(thread)
    after = "A new message reopens it."
    if _is_mcp_client(archived):
        after = "That only hides this MCP client from the list: it can still send messages."
    report_thread(archived, f"Archived {{}}. {after}")


@thread_command
def pin(thread: str) -> None:
    """Keep an idle thread from being archived automatically.

    $ threadline pin t-3f9a
    """
    report_thread(Client().pin(thread), "Pinned {}.")


@thread_command
def unpin(thread: str) -> None:
    """Let a pinned thread be archived automatically again.

    $ threadline unpin t-3f9a
    """
    report_thread(Client().unpin(thread), "Unpinned {}.")


@click.command(cls=Command)
@click.argument(
    "threads", metavar="THREAD...", nargs=-1, required=True, shell_complete=completer("threads")
)
def delete(threads: tuple[str, ...]) -> int:
    """Delete threads and their messages permanently.

    $ threadline delete login t-3f9a

    The agent's own transcript stays where it is, and so does a worktree with unmerged work.
    """
    return for_each(threads, _delete)


def _delete(thread: str) -> None:
    deleted, text = Client().delete(thread), "Deleted {}."
    if kept := deleted["worktree"]:
        text += f" Its unmerged work stays, on branch {kept['branch']} in {kept['path']}."
        text += " See: threadline worktrees"
    report_thread(deleted, text)


@thread_command
@click.argument("text", required=False)
@click.option("--name", "-n", help="Give the child a name.")
@click.option("--agent", shell_complete=completer("agents"), help="Run the child on this agent.")
@message_options
def branch(thread: str, text: str | None, **options: Any) -> int:
    """Hand a subtask to a new child thread, which reports back.

    $ threadline branch login "Try it with JWT instead" --name jwt --worktree --wait
    $ threadline send jwt "Add a test" --wait
    $ threadline finish jwt

    The child gets its task and a short note about THREAD, but not the conversation. To copy the
    conversation, use threadline fork. No git branch is made, unless you give --worktree.
    """
    return send_text(Client.branch, thread, text, **options)


@thread_command
def finish(thread: str) -> None:
    """End a child, and send its last answer and change summary to its parent.

    $ threadline finish jwt

    The child first finishes its messages, and is then archived. Its work isn't merged.
    """
    report_thread(Client().finish(thread), "Finished {}. Its parent has the result.")


@thread_command
def abandon(thread: str) -> None:
    """End a child, and send its parent nothing.

    $ threadline abandon jwt
    """
    report_thread(Client().abandon(thread), "Abandoned {}. Its files stay as they are.")


@thread_command
def promote(thread: str) -> None:
    """Make a child a top-level thread, with its history.

    $ threadline promote jwt
    """
    report_thread(Client().promote(thread), "Thread {} is top-level.")
