"""agent add, list and remove."""

import click

from threadline.client import Client, UsageError
from threadline_cli.layout import short_path, table
from threadline_cli.output import Group, completer, echo, json_option, report


@click.group(cls=Group)
def agent() -> None:
    """Name a folder and a way to run it: add, list, remove.

    \b
      threadline agent add api ~/src/api --access read
      threadline send api "How does login work?" --wait
    """


@agent.command()
@click.argument("name")
@click.argument("folder", metavar="DIR", type=click.Path(readable=False))
@click.argument("args", nargs=-1, metavar="[-- ARGS]")
@click.option("--harness", default="claude", help="What runs it: claude (default), codex, command.")
@click.option("--interactive", is_flag=True, help="Run its own screen in the pane.")
@click.option(
    "--access",
    type=click.Choice(["read", "edit", "full"], case_sensitive=False),
    default="full",
    help="What its sessions may do (full).",
)
@click.option("--model", help="The model, as the harness names it.")
@click.option("--env", multiple=True, metavar="K=V", help="Set a variable. May be repeated.")
@json_option
def add(
    name: str,
    folder: str,
    args: tuple[str, ...],
    harness: str,
    interactive: bool,
    access: str,
    model: str | None,
    env: tuple[str, ...],
    as_json: bool,
) -> None:
    """Add an agent. ARGS go to its harness.

    \b
      threadline agent add reviewer . --access read --model sonnet
      threadline agent add api ~/src/api -- --allowedTools "Bash(make *)"
      threadline agent add notes . --harness command -- python3 notes.py
    """
    if not all("=" in pair for pair in env):
        raise UsageError("bad_usage", "--env takes NAME=VALUE.")
    added = Client().add_agent(
        name,
        folder,
        harness=harness,
        interactive=interactive,
        access=access,
        model=model,
        env=dict(pair.split("=", 1) for pair in env),
        args=args,
    )
    name = added["name"]
    report(as_json, added, f'Added {name}. Try: threadline send {name} "Hello" --wait')


@agent.command("list")
@json_option
def list_agents(as_json: bool) -> None:
    """List the agents.

    \b
      threadline agent list
    """
    agents = Client().agents()
    if as_json:
        report(True, agents)
    elif not agents:
        echo("No agents. Add one with: threadline agent add NAME DIR")
    else:
        rows = [
            [
                item["name"],
                item["harness"] + (" (interactive)" if item["interactive"] else ""),
                item["access"],
                item["model"] or "",
                short_path(item["folder"]),
            ]
            for item in agents
        ]
        headings = ["AGENT", "HARNESS", "ACCESS", "MODEL", "FOLDER"]
        table(headings, [[(text, None) for text in row] for row in rows])


@agent.command()
@click.argument("name", shell_complete=completer("agents"))
@json_option
def remove(name: str, as_json: bool) -> None:
    """Remove an agent. Its threads live on.

    \b
      threadline agent remove reviewer
    """
    removed = Client().remove_agent(name)
    report(as_json, removed, f"Removed {removed['name']}.")
