"""audit and its subcommands."""

import click

from threadline.client import Client
from threadline_cli.output import Group, echo_err, json_option, report, thread_argument


@click.group(cls=Group)
def audit() -> None:
    """Keep an account of what agents do, and report on each day.

    \b
      threadline audit start login "Fix the timeout"
      threadline audit end login
      threadline audit report

    It needs enabled = true under [audit] in config.toml.
    """


@audit.command()
@thread_argument
@click.argument("task")
@json_option
def start(thread: str, task: str, as_json: bool) -> None:
    """Open an audit session, as the thread's current one.

    \b
      threadline audit start login "Fix the timeout"

    The agent is told of it, and of earlier work and corrections, with its next input.
    """
    started = Client().start_audit(thread, task)
    report(as_json, started, f"{started['id']}\n{started['folder']}\n{started['text']}")
    for earlier in () if as_json else started["earlier"]:
        if earlier["thread"] == started["thread"] and earlier["status"] == "in_progress":
            why = f"{earlier['id']} is unfinished, and records no more."
            echo_err(f"{why} End it with: threadline audit end {earlier['id']}", "yellow")


@audit.command()
@thread_argument
@click.argument("text")
@json_option
def correct(thread: str, text: str, as_json: bool) -> None:
    """Record a correction, for this agent and for later audits.

    \b
      threadline audit correct login "Never retry a POST"
    """
    record = Client().correct(thread, text)
    report(as_json, record, f"Recorded in {record['audit']}. It goes in with the next input.")


@audit.command()
@thread_argument
@json_option
def end(thread: str, as_json: bool) -> None:
    """Check the thread's current audit, and complete it.

    \b
      threadline audit end login
      threadline audit end adhoc_20261225_1430    # one that was left unfinished
    """
    ended = Client().end_audit(thread)
    summary = f"{ended['folder']}/session_summary.md"
    report(as_json, ended, f"Completed {ended['id']}: {ended['summary']}.\n{summary}")
    for item in () if as_json else ended["anomalies"]:
        path = f" in {item['path']!r}" if item["path"] else ""
        echo_err(f"Anomaly {item['code']}{path}: {item['text']}", "yellow")


@audit.command()
@thread_argument
@click.argument("what", metavar="[full|ID]", required=False)
@click.option(
    "--level",
    type=click.IntRange(0, 2),
    default=1,
    help="0 for the index of audits, or 2 for the corrections.",
)
@json_option
def recover(thread: str, what: str | None, level: int, as_json: bool) -> None:
    """Show a task's state and its last three actions, or more.

    \b
      threadline audit recover login
      threadline audit recover login full
      threadline audit recover login adhoc_20261225_1430
      threadline audit recover login --level 2
    """
    found = Client().recover(thread, what, level=level)
    report(as_json, found, found["text"])


@audit.command("report")
@click.argument("date", default="today")
@click.option("--review", is_flag=True, help="Compare it with the seven days before.")
@json_option
def daily(date: str, review: bool, as_json: bool) -> None:
    """Report on one day, in Markdown.

    \b
      threadline audit report
      threadline audit report yesterday --review
      threadline audit report 2026-12-25 --json
    """
    from threadline.features.audit import markdown

    day = Client().audit_report(date, review=review)
    report(as_json, day, markdown.report(day).rstrip())
