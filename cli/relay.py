"""relay serve and relay use."""

import click

from threadline.client import Client, UsageError
from threadline.home import Home
from threadline_cli.output import Group, json_option, report

token_option = click.option(
    "--token",
    envvar="THREADLINE_RELAY_TOKEN",
    show_envvar=True,
    help="The relay's admission token.",
)
_COUNT = click.IntRange(min=1)


@click.group(cls=Group)
def relay() -> None:
    """Run or choose the server through which peers talk.

    \b
      threadline relay serve --listen 127.0.0.1:7410
      threadline relay use https://relay.example.com
    """


@relay.command()
@click.argument("url")
@token_option
@json_option
def use(url: str, token: str | None, as_json: bool) -> None:
    """Have your mail wait at this relay. Your peers are told, and open invitations end."""
    chosen = Client().use_relay(url, token=token)
    report(as_json, chosen, f"Using {chosen['url']}. Your fingerprint is {chosen['fingerprint']}.")


@relay.command()
@click.option("--listen", required=True, metavar="HOST:PORT", help="Where to serve plain HTTP.")
@click.option(
    "--database",
    metavar="URL",
    envvar="THREADLINE_RELAY_DATABASE",
    show_envvar=True,
    help="postgresql://…, or an SQLite file (relay.db in the home).",
)
@token_option
@click.option("--mailboxes", type=_COUNT, default=10_000, show_default=True, help="At most.")
@click.option(
    "--letters", type=_COUNT, default=1000, show_default=True, help="From one sender in a mailbox."
)
@click.option("--megabytes", type=_COUNT, default=64, show_default=True, help="Likewise.")
@click.option(
    "--total-megabytes", type=_COUNT, default=10_000, show_default=True, help="Of all mail."
)
@click.option(
    "--rate", type=_COUNT, default=200, show_default=True, help="Requests a second for one key."
)
@json_option
def serve(
    listen: str, database: str | None, token: str | None, as_json: bool, **limits: int
) -> None:
    """Run a relay in the foreground. It can read none of the mail."""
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
        report(as_json, {"url": url}, f"The relay listens on {url}")

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("asyncpg").setLevel(logging.CRITICAL)  # It retells an outage, at length.
    asyncio.run(server.serve(host.strip("[]"), int(port), database, Limits(**limits), token, ready))
