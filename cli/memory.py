"""Commands that show and change a project's memory."""

from collections.abc import Sequence

import click

from threadline.client import Capture, Client, Fact, UsageError
from threadline.core.text import one_line
from threadline.phrases import dotted, memory_line, plural, price, short_path
from threadline_cli.base import Group, thread_option
from threadline_cli.layout import ago
from threadline_cli.output import FAILED, echo, report, wants_json, warn

scope_option = thread_option(
    "--thread", "-t", metavar="THREAD", help="Use this thread's project and branch instead."
)


def _fact_line(fact: Fact) -> str:
    return f"{one_line(fact['path'], 200)}: {one_line(fact['content'], 10_000)}"


def _print_capture(capture: Capture) -> None:
    source = capture["thread_name"] or capture["thread"] or "onboard"
    parts = [source, capture["branch"], capture["state"], plural(len(capture["writes"]), "write")]
    echo(dotted(*parts, price(capture["cost"]), capture["ended_at"] and ago(capture["ended_at"])))
    for fact in capture["writes"]:
        echo(f"  {_fact_line(fact)}")
    if capture["error"]:
        echo(f"  {capture['error']['message']}")


@click.group(cls=Group)
def memory() -> None:
    """See and change the facts that new threads are told about this project.

    $ threadline memory onboard
    $ threadline memory recall tests

    Memory needs Memoir, and enabled = true under [memory] in config.toml.
    """


@memory.command()
@scope_option
def status(thread: str | None) -> None:
    """Show the branch, its number of facts, and the latest captures.

    $ threadline memory status
    """
    current = Client().memory_status(thread=thread)
    report(current, f"{memory_line(current)}, in {short_path(current['store'])}")
    if not wants_json():
        if current["waiting_on"]:
            warn(current["waiting_on"]["message"])
        if current["captures"]:
            echo("\nThe latest captures:")
        for capture in current["captures"]:
            _print_capture(capture)


@memory.command()
@click.argument("words", nargs=-1)
@click.option("--limit", type=click.IntRange(1, 10**6), default=20, help="The most to list (20).")
@scope_option
def recall(words: Sequence[str], limit: int, thread: str | None) -> None:
    """List the facts that have some of these words, or the latest.

    $ threadline memory recall
    $ threadline memory recall database port
    """
    facts = Client().recall(" ".join(words), limit=limit + 1, thread=thread)
    if facts[limit:]:
        warn(f"Only {limit} are listed. Raise --limit for more.")
    none = "No fact matches." if words else "No facts yet. Start with: threadline memory onboard"
    report(facts[:limit], "\n".join(map(_fact_line, facts[:limit])) or none)


@memory.command()
@click.argument("words", metavar="[PATH] TEXT", nargs=-1, required=True)
@scope_option
def remember(words: Sequence[str], thread: str | None) -> None:
    """Store a fact on this branch.

    $ threadline memory remember "Deploys go out on Tuesdays"
    $ threadline memory remember workflow.tests.command "Run make test, never pytest"

    A path has three levels, and holds one fact: a new fact replaces the old one.
    """
    if len(words) > 2:
        raise UsageError("bad_usage", "Put the fact in quotes.")
    fact = Client().remember(words[-1], path=words[0] if words[1:] else None, thread=thread)
    report(fact, f"Stored {_fact_line(fact)}")


@memory.command()
@click.argument("path")
@scope_option
def forget(path: str, thread: str | None) -> None:
    """Remove a fact from this branch.

    $ threadline memory forget workflow.tests.command

    The store's history, and other branches, keep it.
    """
    fact = Client().forget(path, thread=thread)
    report(fact, f"Forgot {_fact_line(fact)}")


@memory.command()
@scope_option
def onboard(thread: str | None) -> int:
    """Collect this branch's first facts from the repository.

    $ threadline memory onboard

    A cheap model reads the README, the build files and the agents' instructions.
    """
    capture = Client().onboard(thread=thread)
    if wants_json():
        report(capture)
    else:
        _print_capture(capture)
    return 0 if capture["state"] == "done" else FAILED
