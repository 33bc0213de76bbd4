"""Commands that run audits and report on them."""

import click

from threadline.client import Client
from threadline_cli.base import Group, thread_argument
from threadline_cli.output import report, wants_json, warn


@click.group(cls=Group)
def audit() -> None:
    """Record what agents do, and report on each day.

    $ threadline audit start login "Fix the timeout"
    $ threadline audit end login
    $ threadline audit report

    Audits need enabled = true under [audit] in config.toml.
    """


@audit.command()
@thread_argument
@click.argument("task")
def start(thread: str, task: str) -> None:
    """Start recording what the thread's agent does for a task.

    $ threadline audit start login "Fix the timeout"

    With its next message, the agent is told about the audit, earlier work and corrections.
    """
    started = Client().start_audit(thread, task)
    report(started, f"{started['id']}\n{started['folder']}\n{started['text']}")
    for earlier in () if wants_json() else started["earlier"]:
        if earlier["thread"] == started["thread"] and earlier["status"] == "in_progress":
            why = f"{earlier['id']} is unfinished, and records no more."
            warn(f"{why} End it with: threadline audit end {earlier['id']}")


@audit.command()
@thread_argument
@click.argument("text")
def correct(thread: str, text: str) -> None:
    """Record a correction, for this agent and for later audits.

    $ threadline audit correct login "Never retry a POST"
    """
    record = Client().correct(thread, text)
    report(record, f"Recorded in {record['audit']}. The agent gets it with its next input.")


@audit.command()
@thread_argument
def end(thread: str) -> None:
    """Check the thread's current audit, and complete it.

    $ threadline audit end login
    $ threadline audit end adhoc_20261225_1430    # an unfinished audit
    """
    ended = Client().end_audit(thread)
    summary = f"{ended['folder']}/session_summary.md"
    report(ended, f"Completed {ended['id']}: {ended['summary']}.\n{summary}")
    for anomaly in () if wants_json() else ended["anomalies"]:
        path = f" in {anomaly['path']!r}" if anomaly["path"] else ""
        warn(f"Anomaly {anomaly['code']}{path}: {anomaly['text']}")


@audit.command()
@thread_argument
@click.argument("what", metavar="[full|ID]", required=False)
@click.option(
    "--level", type=click.IntRange(0, 2), default=1, help="0 lists audits; 2 lists corrections."
)
def recover(thread: str, what: str | None, level: int) -> None:
    """Show a task's state and its last three actions, or more.

    $ threadline audit recover login
    $ threadline audit recover login full
    $ threadline audit recover login adhoc_20261225_1430
    $ threadline audit recover login --level 2
    """
    found = Client().recover(thread, what, level=level)
    report(found, found["text"])


@audit.command("report")
@click.argument("date", default="today")
@click.option("--review", is_flag=True, help="Compare the day with the seven before it.")
def daily(date: str, review: bool) -> None:
    """Report on one day, in Markdown.

    $ threadline audit report
    $ threadline audit report yesterday --review
    $ threadline audit report 2026-12-25 --json
    """
    from threadline.features.audit import markdown

    day = Client().audit_report(date, review=review)
    report(day, markdown.report(day).rstrip())
