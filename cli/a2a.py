"""Commands that serve agents over A2A, and register outside agents."""

from collections.abc import Sequence
from typing import Any

import click

from threadline.client import Client
from threadline.shapes import A2AServer
from threadline_cli.base import Group, completer
from threadline_cli.layout import table
from threadline_cli.output import echo, echo_err, hint, report, wants_json, warn
from threadline_cli.peers import advise_on_access, require_agents, trust_options

_ADD_TOKEN = "Run: threadline a2a token NAME --agent AGENT"
_SERVER_OFF = 'The server is off. In config.toml, under [a2a], set listen = "127.0.0.1:7411"'


@click.group(cls=Group)
def a2a() -> None:
    """Serve your agents over the A2A protocol, and reach other A2A agents.

    $ threadline a2a token ci --agent api --access read
    $ threadline a2a add docs https://docs.example.com
    $ threadline send docs "Where is the style guide?" --wait
    """


def _print_server(server: A2AServer) -> None:
    if server["error"]:
        warn(server["error"]["message"])
    elif not server["url"]:
        warn(f"{_SERVER_OFF}, then run: threadline a2a list")
    elif not server["agents"]:
        echo_err(f"{server['url']} serves nothing yet. {_ADD_TOKEN}")
    else:
        for agent, url in server["agents"].items():
            echo_err(f"{agent} is served at {url}")


@a2a.command()
@click.argument("name")
@trust_options
def token(name: str, agents: Sequence[str], access: str | None, **limits: Any) -> None:
    """Print a new bearer token for a client, replacing its old one.

    With --agent, the client reaches only those agents from then on.

    $ threadline a2a token ci --agent api --access edit --day-usd 2
    $ threadline peer revoke ci
    """
    require_agents(agents, access, limits["worktree"])
    created = Client().a2a_token(name, agents, access or "read", **limits)
    report(created, created["token"])
    hint("The token is shown only once. Send it as: Authorization: Bearer TOKEN")
    if not wants_json():
        _print_server(created["server"])
    advise_on_access(access, limits["worktree"])


@a2a.command()
@click.argument("name")
@click.argument("url")
@click.option("--token", envvar="THREADLINE_A2A_TOKEN", show_envvar=True, help="Its bearer token.")
def add(name: str, url: str, token: str | None) -> None:
    """Register an outside agent, and let your agents reach it.

    $ threadline a2a add docs https://docs.example.com --token TOKEN
    """
    added = Client().add_a2a_agent(name, url, token=token)
    text = f"Added {added['name']}, which takes messages at {added['origin']}."
    report(added, f'{text} Try: threadline send {added["name"]} "Hello" --wait')


@a2a.command("list")
def list_agents() -> None:
    """List the outside agents, and say what is served here."""
    status = Client().a2a()
    if wants_json():
        return report(status)
    rows = [[row["name"], row["url"], "yes" if row["has_token"] else ""] for row in status["added"]]
    if rows:
        table(["AGENT", "ADDRESS", "TOKEN"], rows)
    else:
        echo("No outside agents. Add one with: threadline a2a add NAME URL")
    return _print_server(status["server"])


@a2a.command()
@click.argument("name", shell_complete=completer("outsiders"))
def remove(name: str) -> None:
    """Forget an outside agent and its token."""
    removed = Client().remove_a2a_agent(name)
    report(removed, f"Removed {removed['name']}.")
