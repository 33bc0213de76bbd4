"""a2a token, add, list and remove."""

import click

from threadline.client import Client, UsageError
from threadline.shapes import A2AServer
from threadline_cli.layout import table
from threadline_cli.output import Group, completer, echo, echo_err, json_option, report
from threadline_cli.peers import FULL_ACCESS_WARNING, trust_options

_SERVER_OFF = 'The server is off. In config.toml, under [a2a], set listen = "127.0.0.1:7411"'


@click.group(cls=Group)
def a2a() -> None:
    """Serve agents over A2A, and reach others: token, add, list, remove.

    \b
      threadline a2a token ci --agent api --access read
      threadline a2a add docs https://docs.example.com
      threadline send docs "Where is the style guide?" --wait
    """


def _print_server(server: A2AServer) -> None:
    if server["error"]:
        echo_err(server["error"]["message"], "yellow")
    elif not server["url"]:
        echo_err(f"{_SERVER_OFF}, then run: threadline a2a list", "yellow")
    elif not server["agents"]:
        echo_err(
            f"{server['url']} serves nothing yet. Run: threadline a2a token NAME --agent AGENT"
        )
    else:
        for agent, url in server["agents"].items():
            echo_err(f"{agent} is served at {url}")


@a2a.command()
@click.argument("name")
@trust_options
@json_option
def token(
    name: str,
    agents: tuple[str, ...],
    access: str | None,
    hold: bool | None,
    rate: int | None,
    day_usd: float | None,
    as_json: bool,
) -> None:
    """Print a bearer token for a client, in place of any that it had.

    With --agent, the client reaches only those agents from then on.

    \b
      threadline a2a token ci --agent api --access edit --day-usd 2
      threadline peer revoke ci
    """
    if access and not agents:
        raise UsageError("bad_usage", "Say which agents get that access, with --agent.")
    created = Client().a2a_token(
        name, agents, access or "read", hold=hold, rate=rate, day_usd=day_usd
    )
    report(as_json, created, created["token"])
    if not as_json:
        echo_err("It is shown only once. Send it as: Authorization: Bearer TOKEN", dim=True)
        _print_server(created["server"])
    if access == "full":
        echo_err(FULL_ACCESS_WARNING, "yellow")


@a2a.command()
@click.argument("name")
@click.argument("url")
@click.option("--token", envvar="THREADLINE_A2A_TOKEN", show_envvar=True, help="Its bearer token.")
@json_option
def add(name: str, url: str, token: str | None, as_json: bool) -> None:
    """Name an outside agent, and let your agents reach it.

    \b
      threadline a2a add docs https://docs.example.com --token TOKEN
    """
    added = Client().add_a2a_agent(name, url, token=token)
    text = f"Added {added['name']}, which takes messages at {added['origin']}."
    report(as_json, added, f'{text} Try: threadline send {added["name"]} "Hello" --wait')


@a2a.command("list")
@json_option
def list_agents(as_json: bool) -> None:
    """List the outside agents, and say what is served here."""
    status = Client().a2a()
    if as_json:
        return report(True, status)
    if rows := [[item["name"], item["url"], "yes" * item["has_token"]] for item in status["added"]]:
        table(["AGENT", "ADDRESS", "TOKEN"], [[(text, None) for text in row] for row in rows])
    else:
        echo("No outside agents. Add one with: threadline a2a add NAME URL")
    return _print_server(status["server"])


@a2a.command()
@click.argument("name", shell_complete=completer("outsiders"))
@json_option
def remove(name: str, as_json: bool) -> None:
    """Forget an outside agent and its token."""
    removed = Client().remove_a2a_agent(name)
    report(as_json, removed, f"Removed {removed['name']}.")
