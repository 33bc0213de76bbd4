"""Commands that show what needs the owner, and what has been spent."""

import time
from collections.abc import Sequence
from datetime import date, datetime, timedelta

import click

from threadline.client import Client, InboxItem, Usage
from threadline.core.days import format_moment, parse_since
from threadline.core.text import dollars, one_line
from threadline.phrases import dotted, plural, spent, tokens
from threadline.shapes import UsageRow
from threadline_cli.base import Command, completer
from threadline_cli.layout import Cell, ago, table
from threadline_cli.output import echo, for_each, report, style, wants_json

LISTED = 20  # Of the threads with unread answers, and of those in a usage table.
_COLOURS = {"failed": "red", "check_failed": "red", "unmerged": "cyan", "review": "cyan"}


def _print_item(item: InboxItem) -> None:
    from threadline_cli.approvals import input_lines  # At the top, this import slows --count.

    kind = style(item["kind"].replace("_", " "), _COLOURS.get(item["kind"], "yellow"), bold=True)
    thread = style(item["thread_name"] or item["thread"], bold=True)
    about = dotted(one_line(item["thread_title"], 60), item["id"], ago(item["at"]))
    click.echo(f"{kind}  {thread}  {style(about, dim=True)}")
    echo(f"  {one_line(item['text'], 2000)}")
    for line in input_lines(item["approval"]) if item["approval"] else ():
        echo(line, dim=True)
    echo(f"  → {item['remedy']}\n", "green")


def _print_unread(client: Client) -> None:
    if threads := client.threads(unread=True, archived=True, limit=LISTED + 1):
        names = ", ".join(one["name"] or one["id"] for one in threads[:LISTED])
        more = ", and more" if threads[LISTED:] else ""
        echo(f"Unread answers in {names}{more}. Read them with: threadline show THREAD")


@click.command(cls=Command)
@click.option("--count", is_flag=True, help="Print only the number of items. Starts no daemon.")
def inbox(count: bool) -> None:
    """List what needs you, each with the command that settles it.

    $ threadline inbox
    $ tmux set -g status-right '#(threadline inbox --count) for you'

    The list ends with the threads that have unread answers, and today's cost.
    """
    client = Client()
    if count:
        return report(number := client.inbox_count(), str(number))
    items = client.inbox()
    if wants_json():
        return report(items)
    for item in items:
        _print_item(item)
    if items:
        echo(f"{plural(len(items), 'item')}. To drop one: threadline dismiss ITEM")
    else:
        echo("Nothing needs you.")
    _print_unread(client)
    today = client.usage(since=parse_since("today", time.time()))
    return echo(f"Spent today: {spent(today['total'])} of {dollars(today['day_limit_usd'])}.")


@click.command(cls=Command)
@click.argument(
    "words",
    metavar="ITEM...",
    nargs=-1,
    required=True,
    shell_complete=completer("items", "threads"),
)
def dismiss(words: tuple[str, ...]) -> int:
    """Remove items from the inbox without acting on them.

    $ threadline dismiss m-3f9a i-77c0
    $ threadline dismiss login    # all of that thread's items
    """

    def dismiss_one(word: str) -> None:
        for item in client.dismiss(word):
            report(item, f"Dismissed {item['id']} ({item['kind'].replace('_', ' ')}).")

    client = Client()
    return for_each(words, dismiss_one)


def _print_table(heading: str, rows: Sequence[UsageRow], nameless: str = "") -> None:
    def cells(row: UsageRow) -> list[Cell]:
        cached = row["cache_read_tokens"] + row["cache_write_tokens"]
        counts = (f"{count:,}" for count in (row["input_tokens"], row["output_tokens"], cached))
        return [row["name"] or row["id"] or nameless, spent(row), *counts]

    if rows:
        table([heading, "COST", "TOKENS IN", "OUT", "CACHED"], [*map(cells, rows)])
        click.echo()


def _print_usage(found: Usage) -> None:
    _print_table("DAY", found["days"])
    _print_table("THREAD", found["threads"][:LISTED], "(no thread)")
    if more := found["threads"][LISTED:]:
        echo(f"--json also lists {plural(len(more), 'cheaper thread')}.\n", dim=True)
    _print_table("AGENT", found["agents"], "(no agent)")
    _print_table("PEER", found["peers"])
    total, since = found["total"], _local(found["since"])
    echo(f"Since {since}: {dotted(spent(total), tokens(total))}")
    if total["estimated"]:
        how = "is worked out from tokens, for which the agent reported no price"
        echo(f"{dollars(total['estimated_usd'])} of that {how}.", dim=True)
    for limit in found["limits"]:
        echo(f"A usage limit resets on {_local(limit['resets_at'])}. {limit['message']}", "yellow")


def _local(timestamp: str) -> str:
    return format_moment(datetime.fromisoformat(timestamp).timestamp())


@click.command(cls=Command)
@click.option("--since", metavar="WHEN", help="2h, today, 2026-12-25… By default, the last 7 days.")
def usage(since: str | None) -> None:
    """Show cost and tokens by day, thread, agent and peer.

    $ threadline usage
    $ threadline usage --since yesterday --json
    """
    start = parse_since(since or str(date.today() - timedelta(days=6)), time.time())
    found = Client().usage(since=start)
    return report(found) if wants_json() else _print_usage(found)
