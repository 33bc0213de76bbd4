"""invite, join, peers and peer."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import click

from threadline.client import Client, Peer, UsageError
from threadline.core.durations import parse_duration
from threadline_cli.layout import Cell, ago, table
from threadline_cli.output import (
    FAILED,
    TIMED_OUT,
    Command,
    Group,
    completer,
    echo,
    echo_err,
    json_option,
    report,
)
from threadline_cli.relay import relay, token_option

__all__ = ["invite", "join", "peer", "peers", "relay"]

F = TypeVar("F", bound=Callable[..., object])

peer_argument = click.argument("name", shell_complete=completer("peers"))
agent_option = click.option(
    "--agent", "agents", multiple=True, shell_complete=completer("agents"), help="May be repeated."
)
FULL_ACCESS_WARNING = "Full access amounts to a shell on this machine."


def _one_level(ctx: click.Context, option: click.Parameter, levels: tuple[str, ...]) -> str | None:
    """With `--agent a --access read --agent b --access full`, the last would open both in full."""
    if len(set(levels)) > 1:
        why = "it holds for every --agent. For another level, run threadline peer share afterwards."
        raise click.BadParameter(why)
    return levels[0] if levels else None


def trust_options(command: F) -> F:
    levels = click.Choice(["read", "edit", "full"], case_sensitive=False)
    for option in (
        click.option(
            "--day-usd", type=float, metavar="USD", help="What they may cost you in a day."
        ),
        click.option("--rate", type=int, metavar="N", help="Messages an hour."),
        click.option("--hold/--no-hold", default=None, help="Have each message wait in approvals."),
        click.option(
            "--access",
            type=levels,
            multiple=True,
            callback=_one_level,
            help="What they may do in those agents (read).",
        ),
        agent_option,
    ):
        command = option(command)
    return command


def _access_list(agents: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({access})" for name, access in agents.items())


@click.command(cls=Command)
@click.argument("name")
@trust_options
@click.option("--expires", default="24h", metavar="TIME", help="How long the code works (24h).")
@json_option
def invite(
    name: str,
    agents: tuple[str, ...],
    access: str | None,
    hold: bool | None,
    rate: int | None,
    day_usd: float | None,
    expires: str,
    as_json: bool,
) -> None:
    """Print a one-time code that lets someone reach your agents.

    \b
      threadline invite bob --agent api --access read
      threadline invite carol --agent api --access edit --hold
    """
    try:
        seconds = parse_duration(expires)
    except ValueError as error:
        raise UsageError("bad_usage", f"--expires {error}.") from None
    invitation = Client().invite(
        name, agents, access or "read", hold=bool(hold), rate=rate, day_usd=day_usd, expires=seconds
    )
    report(as_json, invitation, invitation["code"])
    if not as_json:
        echo_err(
            f"Give it to {name} in private. They run: threadline join CODE --as YOURNAME", dim=True
        )
    if access == "full":
        echo_err(FULL_ACCESS_WARNING, "yellow")


@click.command(cls=Command)
@click.argument("code")
@click.option("--as", "name", required=True, help="Your name for the person who invited you.")
@token_option
@click.option("--timeout", type=float, default=30, metavar="SECONDS", help="To wait for them (30).")
@json_option
def join(code: str, name: str, token: str | None, timeout: float, as_json: bool) -> int:
    """Take up an invitation.

    \b
      threadline join tl1-… --as alice
      threadline send api@alice "How does login work?" --wait
    """
    joined = Client().join(code, name, token=token, timeout=timeout)
    name = joined["name"]
    if joined["state"] != "active":
        report(as_json, joined, f"{name} hasn't answered yet. It completes when their daemon runs.")
        return TIMED_OUT if joined["state"] == "joining" else FAILED
    reach = _access_list(joined["addresses"]) or "nothing yet"
    text = f"Joined {name}, whose fingerprint is {joined['fingerprint']}.\nYou can send to: {reach}"
    report(as_json, joined, text)
    return 0


def _row(item: Peer) -> list[Cell]:
    state: Cell = (item["state"], None)
    if item["state"] == "active" and item["via"] == "a2a":
        state = ("A2A client", None)
    elif item["state"] == "active":
        state = ("reachable", "green") if item["reachable"] else ("unreachable", "yellow")
    shared = _access_list(item["shares"]) + ", held" * item["hold"]
    heard = ago(item["heard_at"]) if item["heard_at"] else ""
    texts = [heard, item["fingerprint"] or "", shared, _access_list(item["addresses"])]
    return [(item["name"], None), state, *((text, None) for text in texts)]


@click.command(cls=Command)
@json_option
def peers(as_json: bool) -> None:
    """List your peers, and ask each whether it is there.

    \b
      threadline peers
    """
    client = Client()
    found = client.peers()
    if as_json:
        return report(True, found)
    if found:
        table(
            ["PEER", "STATE", "HEARD", "FINGERPRINT", "THEY REACH", "YOU REACH"],
            [*map(_row, found)],
        )
    else:
        echo("No peers. Add one with: threadline invite NAME --agent AGENT")
    if (own_relay := client.relay())["url"]:
        echo(f"You are {own_relay['fingerprint']}, at {own_relay['url']}")
    if own_relay["error"]:
        echo_err(own_relay["error"]["message"], "yellow")
    return None


@click.group(cls=Group)
def peer() -> None:
    """Change what a peer may do: share, unshare, revoke.

    \b
      threadline peer share bob --agent web --access edit
      threadline peer unshare bob --agent web
      threadline peer revoke bob
    """


def _report_shares(as_json: bool, changed: Peer) -> None:
    reach = _access_list(changed["shares"]) or "nothing"
    report(as_json, changed, f"{changed['name']} can reach: {reach}" + ", held" * changed["hold"])


@peer.command()
@peer_argument
@trust_options
@json_option
def share(
    name: str,
    agents: tuple[str, ...],
    access: str | None,
    hold: bool | None,
    rate: int | None,
    day_usd: float | None,
    as_json: bool,
) -> None:
    """Share agents, or change their access or limits. It holds at once."""
    if access and not agents:
        raise UsageError("bad_usage", "Say which agents get that access, with --agent.")
    _report_shares(
        as_json,
        Client().share(name, agents, access or "read", hold=hold, rate=rate, day_usd=day_usd),
    )
    if access == "full":
        echo_err(FULL_ACCESS_WARNING, "yellow")


@peer.command()
@peer_argument
@click.argument("more", nargs=-1, metavar="[AGENT]...")
@agent_option
@json_option
def unshare(name: str, more: tuple[str, ...], agents: tuple[str, ...], as_json: bool) -> None:
    """Stop sharing agents. Their messages to them are cancelled."""
    if not (agents or more):
        raise UsageError("bad_usage", "Say which agents, with --agent.")
    _report_shares(as_json, Client().unshare(name, [*more, *agents]))


@peer.command()
@peer_argument
@json_option
def revoke(name: str, as_json: bool) -> None:
    """End the link with a peer, or withdraw an invitation."""
    report(as_json, Client().revoke_peer(name), f"Revoked {name}.")


@peer.command()
@click.confirmation_option(prompt="This makes a new key, and ends the link with every peer. Go on?")
@json_option
def reset(as_json: bool) -> None:
    """Replace a key that was lost or stolen."""
    report(
        as_json,
        Client().reset_key(),
        "You have a new key. Have each peer revoke you, and join anew.",
    )
