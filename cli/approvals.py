"""approvals, approve and deny."""

import click

from threadline.client import Client
from threadline_cli.approval_prompt import describe
from threadline_cli.output import Command, completer, echo, json_option, report

approval_argument = click.argument("approval", metavar="ID", shell_complete=completer("approvals"))


@click.command(cls=Command)
@click.option(
    "--revoke",
    metavar="THREAD",
    shell_complete=completer("threads"),
    help="Take back all that --always has allowed there.",
)
@json_option
def approvals(revoke: str | None, as_json: bool) -> None:
    """List what waits for your permission.

    \b
      threadline approvals
      threadline approvals --revoke login
    """
    if revoke is not None:
        thread = Client().revoke(revoke)
        return report(as_json, thread, f"Thread {thread['name'] or thread['id']} will ask again.")
    waiting = Client().approvals()
    if as_json or not waiting:
        return report(as_json, waiting, "Nothing waits for you.")
    for approval in waiting:
        click.echo(describe(approval) + "\n")
    return echo("Answer with: threadline approve ID [--always], or: threadline deny ID")


@click.command(cls=Command)
@approval_argument
@click.option("--always", is_flag=True, help="Allow the like of it in that thread from now on.")
@json_option
def approve(approval: str, always: bool, as_json: bool) -> None:
    """Give a permission that an agent waits for.

    \b
      threadline approve a-3f9a
      threadline approve a-3f9a --always
    """
    settled = Client().approve(approval, always=always)
    text = f"Approved {settled['id']}."
    if always and settled["rules"]:
        text += f" That thread may now always use {', '.join(settled['rules'])}."
    elif always:
        text += " It holds only this once, since no rule covers such a call."
    report(as_json, settled, text)


@click.command(cls=Command)
@approval_argument
@click.argument("note", required=False)
@json_option
def deny(approval: str, note: str | None, as_json: bool) -> None:
    """Refuse a permission. The turn goes on without it.

    \b
      threadline deny a-3f9a
      threadline deny a-3f9a "Use make test instead"    # the agent is told
    """
    settled = Client().deny(approval, note)
    report(as_json, settled, f"Denied {settled['id']}.")
