"""What all commands share: printing, exit codes, common options and completion."""

import json
import os
from collections.abc import Callable

import click

from threadline.core.errors import ThreadlineError
from threadline.core.text import printable
from threadline.home import Home
from threadline.shapes import Thread
from threadline.transport import Transport

FAILED, USAGE, TIMED_OUT = 1, 2, 3

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Command(click.Command):
    """Help that leads with the description and its examples, and only then gives the syntax.

    Such a command also warns of an option that takes one value and was given several.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        for option in () if ctx.resilient_parsing else dict.fromkeys(given):
            single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if single and given.count(option) > 1:
                echo_err(f"{option.opts[0]} takes one value, so only the last is used.", "yellow")
        return rest

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_help_text(ctx, formatter)
        formatter.write_paragraph()
        self.format_usage(ctx, formatter)
        self.format_options(ctx, formatter)


class Group(Command, click.Group):
    command_class = Command


def style(text: str, fg: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    """Everything printed passes through here, so only our own escape codes reach a terminal."""
    text = printable(text)
    if os.environ.get("NO_COLOR") or not (fg or bold or dim):
        return text
    return click.style(text, fg=fg, bold=bold or None, dim=dim or None)


def echo(text: str) -> None:
    click.echo(style(text))


def echo_err(text: str, fg: str | None = None, *, dim: bool = False) -> None:
    """To standard error."""
    click.echo(style(text, fg, dim=dim), err=True)


def report(as_json: bool, value: object, text: str = "") -> None:
    if as_json:
        click.echo(json.dumps(value))
    elif text:
        echo(text)


def report_thread(as_json: bool, thread: Thread, sentence: str) -> None:
    report(as_json, thread, sentence.replace("{}", thread["name"] or thread["id"], 1))


def completer(*kinds: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion for "threads", "agents" and "approvals"."""

    def complete(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        home = Home()
        try:
            known = (
                Transport(home).call("GET", "/v1/names") if os.path.exists(home.database) else {}
            )
        except ThreadlineError:
            return []
        return [n for kind in kinds for n in known.get(kind, []) if n.startswith(typed.lower())]

    return complete


thread_argument = click.argument("thread", shell_complete=completer("threads"))
