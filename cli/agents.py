"""Commands that add, list and remove agents."""

from collections.abc import Sequence
from typing import Any

import click

from threadline.client import Agent, Client, UsageError
from threadline.phrases import short_path
from threadline_cli.base import ACCESS_LEVELS, Group, completer
from threadline_cli.layout import table
from threadline_cli.output import report, wants_json


@click.group(cls=Group)
def agent() -> None:
    """Add, list or remove agents: named folders with their settings.

    $ threadline agent add api ~/src/api --access read
    $ threadline send api "How does login work?" --wait
    """


@agent.command()
@click.argument("name")
@click.argument("folder", metavar="DIR", type=click.Path(readable=False))
@click.argument("args", nargs=-1, metavar="[-- ARGS]")
@click.option(
    "--harness",
    default="claude",
    help="The agent program: claude (default), codex, gemini, opencode, copilot, goose, qwen, "
    "kimi, acp or command.",
)
@click.option("--interactive", is_flag=True, help="Run its terminal interface, in tmux.")
@click.option("--access", type=ACCESS_LEVELS, default="full", help="What it may do. Default: full.")
@click.option("--model", help="The model, by the name that the program uses.")
@click.option(
    "--env", multiple=True, metavar="K=V", help="Set an environment variable. May be repeated."
)
@click.option("--about", metavar="TEXT", help="What the agent is for. Other agents read this.")
@click.option(
    "--max-running",
    type=click.IntRange(min=1),
    metavar="N",
    help="The most threads that may work at once.",
)
def add(name: str, folder: str, env: Sequence[str], **profile: Any) -> None:
    """Save a folder and its settings under a name. ARGS go to the agent program.

    $ threadline agent add reviewer . --access read --model sonnet
    $ threadline agent add api ~/src/api -- --allowedTools "Bash(make *)"
    $ threadline agent add docs . --harness opencode
    $ threadline agent add other . --harness acp -- cursor-agent acp
    $ threadline agent add notes . --harness command -- python3 notes.py
    $ threadline agent add night ~/src/api --max-running 3 --about "The payments API"

    To change --about or --max-running, add the agent again with the same settings.
    """
    if not all("=" in pair for pair in env):
        raise UsageError("bad_usage", "--env takes NAME=VALUE.")
    variables = dict(pair.split("=", 1) for pair in env)
    added = Client().add_agent(name, folder, env=variables, **profile)
    name = added["name"]
    report(added, f'Added {name}. Try: threadline send {name} "Hello" --wait')


def _row(agent: Agent) -> list[str]:
    harness = agent["harness"] + (" (interactive)" if agent["interactive"] else "")
    folder = short_path(agent["folder"])
    cap, about = str(agent.get("max_running") or ""), agent.get("about") or ""
    return [agent["name"], harness, agent["access"], agent["model"] or "", cap, folder, about]


@agent.command("list")
def list_agents() -> None:
    """List the agents.

    $ threadline agent list
    """
    agents = Client().agents()
    if wants_json() or not agents:
        return report(agents, "No agents. Add one with: threadline agent add NAME DIR")
    headings = ["AGENT", "HARNESS", "ACCESS", "MODEL", "AT ONCE", "FOLDER", "ABOUT"]
    return table(headings, [*map(_row, agents)])


@agent.command()
@click.argument("name", shell_complete=completer("agents"))
def remove(name: str) -> None:
    """Remove an agent. Its threads remain.

    $ threadline agent remove reviewer
    """
    removed = Client().remove_agent(name)
    report(removed, f"Removed {removed['name']}.")
