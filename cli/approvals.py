"""Commands that list and answer requests for permission."""

import click

from threadline.client import Client
from threadline_cli.approval_prompt import describe
from threadline_cli.base import Command, completer, thread_option
from threadline_cli.output import echo, report, report_thread, wants_json

approval_argument = click.argument("approval", metavar="ID", shell_complete=completer("approvals"))


@click.command(cls=Command)
@thread_option("--revoke", metavar="THREAD", help="Withdraw the thread's --always permissions.")
def approvals(revoke: str | None) -> None:
    """List what waits for your permission.

    $ threadline approvals
    $ threadline approvals --revoke login
    """
    if revoke is not None:
        return report_thread(Client().revoke(revoke), "Thread {} will ask again.")
    waiting = Client().approvals()
    if wants_json() or not waiting:
        return report(waiting, "Nothing waits for you.")
    for approval in waiting:
        click.echo(describe(approval) + "\n")
    return echo("Answer with: threadline approve ID [--always], or: threadline deny ID")


@click.command(cls=Command)
@approval_argument
@click.option("--always", is_flag=True, help="Also allow similar calls in that thread from now on.")
def approve(approval: str, always: bool) -> None:
    """Give a permission that an agent waits for.

    $ threadline approve a-3f9a
    $ threadline approve a-3f9a --always
    """
    settled = Client().approve(approval, always=always)
    text = f"Approved {settled['id']}."
    if always and settled["rules"]:
        text += f" That thread may now always use {', '.join(settled['rules'])}."
    elif always:
        text += " The approval applies only once, since no rule covers such a call."
    report(settled, text)


@click.command(cls=Command)
@approval_argument
@click.argument("note", required=False)
def deny(approval: str, note: str | None) -> None:
    """Refuse a permission. The turn goes on without it.

    $ threadline deny a-3f9a
    $ threadline deny a-3f9a "Use make test instead"    # the agent is told
    """
    settled = Client().deny(approval, note)
    report(settled, f"Denied {settled['id']}.")
