"""Commands that run a relay, or choose one."""

from functools import partial

import click

from threadline.client import Client, UsageError
from threadline.home import Home
from threadline_cli.base import Group
from threadline_cli.output import report

token_option = click.option(
    "--token",
    envvar="THREADLINE_RELAY_TOKEN",
    show_envvar=True,
    help="The relay's admission token.",
)
_limit_option = partial(click.option, type=click.IntRange(min=1), show_default=True)


@click.group(cls=Group)
def relay() -> None:
    """Run or choose the server through which peers talk.

    $ threadline relay serve --listen 127.0.0.1:7410
    $ threadline relay use https://relay.example.com
    """


@relay.command()
@click.argument("url")
@token_option
def use(url: str, token: str | None) -> None:
    """Receive your mail at this relay. Your peers are told, and open invitations end."""
    chosen = Client().use_relay(url, token=token)
    report(chosen, f"Using {chosen['url']}. Your fingerprint is {chosen['fingerprint']}.")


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
@_limit_option("--mailboxes", default=10_000, help="The most mailboxes to keep.")
@_limit_option("--letters", default=1000, help="The most letters from one sender in a mailbox.")
@_limit_option("--megabytes", default=64, help="The most megabytes from one sender in a mailbox.")
@_limit_option("--total-megabytes", default=10_000, help="The most megabytes of all mail.")
@_limit_option("--rate", default=200, help="The most requests a second for one key.")
def serve(listen: str, database: str | None, token: str | None, **limits: int) -> None:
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
        report({"url": url}, f"The relay listens on {url}")

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("asyncpg").setLevel(logging.CRITICAL)  # It logs each outage again, at length.
    asyncio.run(server.serve(host.strip("[]"), int(port), database, Limits(**limits), token, ready))
