"""Commands that invite peers, set what they may reach, and run or choose their relay."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import click

from threadline.client import Client, Peer, UsageError
from threadline.core.durations import parse_duration
from threadline.home import Home
from threadline_cli.base import ACCESS_LEVELS, Command, Group, completer, option_set
from threadline_cli.layout import Cell, ago, table
from threadline_cli.output import FAILED, TIMED_OUT, echo, hint, report, wants_json, warn

peer_argument = click.argument("name", shell_complete=completer("peers"))
agent_option = click.option(
    "--agent",
    "agents",
    multiple=True,
    shell_complete=completer("agents"),
    help="An agent. May be repeated.",
)
token_option = click.option(
    "--token",
    envvar="THREADLINE_RELAY_TOKEN",
    show_envvar=True,
    help="The relay's password, if it has one.",
)
_limit_option = partial(click.option, type=click.IntRange(min=1), show_default=True)


def _one_level(ctx: click.Context, option: click.Parameter, levels: Sequence[str]) -> str | None:
    """Refuses `--agent a --access read --agent b --access full`, which would open both fully."""
    if len(set(levels)) > 1:
        why = "it applies to all agents given. For another level, run threadline peer share next."
        raise click.BadParameter(why)
    return levels[0] if levels else None


# What a peer or an A2A client may do.
trust_options = option_set(
    agent_option,
    click.option(
        "--access",
        type=ACCESS_LEVELS,
        multiple=True,
        callback=_one_level,
        help="What they may do with those agents. Default: read.",
    ),
    click.option(
        "--worktree/--no-worktree", default=None, help="Keep their edits out of your checkout."
    ),
    click.option("--hold/--no-hold", default=None, help="Hold each message for your approval."),
    click.option("--rate", type=int, metavar="N", help="Messages allowed per hour."),
    click.option("--day-usd", type=float, metavar="USD", help="What they may cost you in a day."),
)


def require_agents(agents: Sequence[str], access: str | None, worktree: bool | None) -> None:
    if (access or worktree is not None) and not agents:
        raise UsageError("bad_usage", "Say which agents get those settings, with --agent.")


def advise_on_access(access: str | None, worktree: bool | None) -> None:
    if access == "edit" and worktree is None:
        hint(
            "Their edits go straight into the agent's folder, unless you share it with --worktree."
        )
    if access == "full":
        warn("Full access amounts to a shell on this machine.")


def _access_list(agents: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({access})" for name, access in agents.items())


@click.command(cls=Command)
@click.argument("name")
@trust_options
@click.option("--expires", default="24h", metavar="TIME", help="How long it works. Default: 24h.")
def invite(
    name: str, agents: Sequence[str], access: str | None, expires: str, **limits: Any
) -> None:
    """Print a one-time code that lets someone reach your agents.

    $ threadline invite bob --agent api --access read
    $ threadline invite carol --agent api --access edit --hold
    """
    try:
        seconds = parse_duration(expires)
    except ValueError as error:
        raise UsageError("bad_usage", f"--expires {error}.") from None
    require_agents(agents, None, limits["worktree"])
    limits["hold"] = bool(limits["hold"])
    invitation = Client().invite(name, agents, access or "read", expires=seconds, **limits)
    report(invitation, invitation["code"])
    hint(f"Give the code to {name} in private. They run: threadline join CODE --inviter NAME")
    hint("NAME is what they will call you, as in: threadline send AGENT@NAME")
    hint("If the relay has a token, they also need: --token TOKEN")
    advise_on_access(access, limits["worktree"])


@click.command(cls=Command)
@click.argument("code")
@click.option(
    "--inviter",
    "--as",
    "name",
    required=True,
    metavar="NAME",
    help="What to call the person who invited you. You then send to AGENT@NAME.",
)
@token_option
@click.option(
    "--timeout", type=float, default=30, metavar="SECONDS", help="How long to wait (30 s)."
)
def join(code: str, name: str, token: str | None, timeout: float) -> int:
    """Accept an invitation to use someone's agents.

    $ threadline join tl1-… --inviter alice
    $ threadline send api@alice "How does login work?" --wait
    """
    joined = Client().join(code, name, token=token, timeout=timeout)
    name = joined["name"]
    if joined["state"] != "active":
        report(joined, f"{name} hasn't answered yet. The join completes when their daemon runs.")
        return TIMED_OUT if joined["state"] == "joining" else FAILED
    reach = _access_list(joined["addresses"]) or "nothing yet"
    text = f"Joined {name}, whose fingerprint is {joined['fingerprint']}.\nYou can send to: {reach}"
    report(joined, text)
    return 0


def _shares(peer: Peer) -> str:
    apart = {name: f"{peer['shares'][name]}, in worktrees" for name in peer["worktrees"]}
    return _access_list(peer["shares"] | apart) + (
        ", held" if peer["hold"] and peer["shares"] else ""
    )


def _row(peer: Peer) -> list[Cell]:
    state: Cell = peer["state"]
    if state == "active" and peer["via"] == "a2a":
        state = "A2A client"
    elif state == "active":
        state = ("reachable", "green") if peer["reachable"] else ("unreachable", "yellow")
    heard = ago(peer["heard_at"]) if peer["heard_at"] else ""
    shared = _shares(peer)
    addresses = _access_list(peer["addresses"])
    return [peer["name"], state, heard, peer["fingerprint"] or "", shared, addresses]


@click.command(cls=Command)
def peers() -> None:
    """List the people you are linked with, and check who is reachable.

    $ threadline peers
    """
    client = Client()
    found = client.peers()
    if wants_json():
        return report(found)
    if found:
        headings = ["PEER", "STATE", "HEARD", "FINGERPRINT", "THEY REACH", "YOU REACH"]
        table(headings, [*map(_row, found)])
    else:
        echo("No peers. Add one with: threadline invite NAME --agent AGENT")
    if (own_relay := client.relay())["url"]:
        echo(f"You are {own_relay['fingerprint']}, at {own_relay['url']}")
    if own_relay["error"]:
        warn(own_relay["error"]["message"])


@click.group(cls=Group)
def peer() -> None:
    """Change what a peer may do: share, unshare, revoke.

    $ threadline peer share bob --agent web --access edit
    $ threadline peer unshare bob --agent web
    $ threadline peer revoke bob
    """


def _report_shares(changed: Peer) -> None:
    report(changed, f"{changed['name']} can reach: {_shares(changed) or 'nothing'}")


@peer.command()
@peer_argument
@trust_options
def share(name: str, agents: Sequence[str], access: str | None, **limits: Any) -> None:
    """Share agents, or change their access or limits. This applies at once."""
    require_agents(agents, access, limits["worktree"])
    if limits["worktree"] is not None and access is None:
        raise UsageError("bad_usage", "--worktree and --no-worktree need --access edit or full.")
    _report_shares(Client().share(name, agents, access or "read", **limits))
    advise_on_access(access, limits["worktree"])


@peer.command()
@peer_argument
@click.argument("more", nargs=-1, metavar="[AGENT]...")
@agent_option
def unshare(name: str, more: Sequence[str], agents: Sequence[str]) -> None:
    """Stop sharing agents. The peer's messages to them are cancelled."""
    if not (agents or more):
        raise UsageError("bad_usage", "Say which agents, with --agent.")
    _report_shares(Client().unshare(name, [*more, *agents]))


@peer.command()
@peer_argument
def revoke(name: str) -> None:
    """End the link with a peer, or withdraw an invitation."""
    report(Client().revoke_peer(name), f"Revoked {name}.")


@peer.command()
@click.confirmation_option(prompt="This makes a new key, and ends the link with every peer. Go on?")
def reset() -> None:
    """Replace a key that was lost or stolen."""
    text = "You have a new key. Have each peer revoke you, and join again."
    report(Client().reset_key(), text)


@click.group(cls=Group)
def relay() -> None:
    """Run or choose the relay: the server that forwards messages between peers.

    $ threadline relay serve --listen 127.0.0.1:7410
    $ threadline relay use https://relay.example.com
    """


@relay.command()
@click.argument("url")
@token_option
def use(url: str, token: str | None) -> None:
    """Receive messages at this relay. Your peers are told, and unused invitations end."""
    chosen = Client().use_relay(url, token=token)
    report(chosen, f"Using {chosen['url']}. Your fingerprint is {chosen['fingerprint']}.")


@relay.command()
@click.option("--listen", required=True, metavar="HOST:PORT", help="Where to serve plain HTTP.")
@click.option(
    "--database",
    metavar="URL",
    envvar="THREADLINE_RELAY_DATABASE",
    show_envvar=True,
    help="postgresql://…, or an SQLite file (default: relay.db in THREADLINE_HOME).",
)
@token_option
@_limit_option("--mailboxes", default=10_000, help="The most mailboxes. Each user has one.")
@_limit_option("--letters", default=1000, help="The most messages from one sender in a mailbox.")
@_limit_option("--megabytes", default=64, help="The most megabytes from one sender in a mailbox.")
@_limit_option("--total-megabytes", default=10_000, help="The most megabytes in all mailboxes.")
@_limit_option("--rate", default=200, help="The most requests a second for one key.")
def serve(listen: str, database: str | None, token: str | None, **limits: int) -> None:
    """Run a relay in the foreground. It can't read the messages that it forwards."""
    import asyncio
    import logging

    from threadline.relay import server
    from threadline.relay.mailboxes import Limits

    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise UsageError("bad_usage", "--listen takes HOST:PORT, such as 127.0.0.1:7410.")
    if not database:
        (home := Home()).create()
        database = home.join("relay.db")

    def ready(bound: int) -> None:
        url = f"http://{host}:{bound}"
        report({"url": url}, f"The relay listens on {url}")

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("asyncpg").setLevel(logging.CRITICAL)  # It logs each outage again, at length.
    asyncio.run(server.serve(host.strip("[]"), int(port), database, Limits(**limits), token, ready))
