"""memory and its subcommands."""

import click

from threadline.client import Capture, Client, Fact
from threadline.core.text import one_line
from threadline.phrases import memory_line, plural, price
from threadline_cli.layout import ago, short_path
from threadline_cli.output import FAILED, Group, completer, echo, echo_err, json_option, report

thread_option = click.option(
    "--thread",
    "-t",
    metavar="THREAD",
    shell_complete=completer("threads"),
    help="Use this thread's project and branch, not this folder's.",
)


def _fact_line(fact: Fact) -> str:
    return f"{one_line(fact['path'], 200)}: {one_line(fact['content'], 10_000)}"


def _print_capture(capture: Capture) -> None:
    parts = [
        capture["thread_name"] or capture["thread"] or "onboard",
        capture["branch"],
        capture["state"],
    ]
    parts += [plural(len(capture["writes"]), "write"), price(capture["cost"])]
    echo(" · ".join(filter(None, [*parts, capture["ended_at"] and ago(capture["ended_at"])])))
    for fact in capture["writes"]:
        echo(f"  {_fact_line(fact)}")
    if capture["error"]:
        echo(f"  {capture['error']['message']}")


@click.group(cls=Group)
def memory() -> None:
    """See and change what new threads are told of this project.

    \b
      threadline memory onboard
      threadline memory recall tests

    It needs Memoir, and enabled = true under [memory] in config.toml.
    """


@memory.command()
@thread_option
@json_option
def status(thread: str | None, as_json: bool) -> None:
    """Show the branch, its number of facts, and the latest captures.

    \b
      threadline memory status
    """
    current = Client().memory_status(thread=thread)
    report(as_json, current, f"{memory_line(current)}, in {short_path(current['store'])}")
    if not as_json:
        if current["waiting_on"]:
            echo_err(current["waiting_on"]["message"], "yellow")
        if current["captures"]:
            echo("\nThe latest captures:")
        for capture in current["captures"]:
            _print_capture(capture)


@memory.command()
@click.argument("words", nargs=-1)
@click.option("--limit", type=click.IntRange(1, 10**6), default=20, help="At most so many (20).")
@thread_option
@json_option
def recall(words: tuple[str, ...], limit: int, thread: str | None, as_json: bool) -> None:
    """List the facts that have some of these words, or the latest.

    \b
      threadline memory recall
      threadline memory recall database port
    """
    facts = Client().recall(" ".join(words), limit=limit + 1, thread=thread)
    if facts[limit:]:
        echo_err(f"Only {limit} are listed. Raise --limit for more.", "yellow")
    none = "No fact matches." if words else "No facts yet. Start with: threadline memory onboard"
    report(as_json, facts[:limit], "\n".join(map(_fact_line, facts[:limit])) or none)


@memory.command()
@click.argument("path")
@thread_option
@json_option
def forget(path: str, thread: str | None, as_json: bool) -> None:
    """Remove a fact from this branch.

    \b
      threadline memory forget workflow.tests.command

    The store's history, and other branches, keep it.
    """
    fact = Client().forget(path, thread=thread)
    report(as_json, fact, f"Forgot {_fact_line(fact)}")


@memory.command()
@thread_option
@json_option
def onboard(thread: str | None, as_json: bool) -> int:
    """Seed this branch's memory from the repository.

    \b
      threadline memory onboard

    A cheap model reads the README, the build files and the agents' instructions.
    """
    capture = Client().onboard(thread=thread)
    if as_json:
        report(True, capture)
    else:
        _print_capture(capture)
    return 0 if capture["state"] == "done" else FAILED
