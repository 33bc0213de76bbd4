"""What commands are built from: their classes, shared parameters and shell completion."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from threadline.core.errors import ThreadlineError
from threadline.home import Home
from threadline.transport import Transport
from threadline_cli.output import json_option, warn

F = TypeVar("F", bound=Callable[..., Any])


class _ExamplesFirst(click.Command):
    """Gives help that leads with the description and its examples, and then the syntax.

    In a docstring, each line of a paragraph of examples starts with "$ ".
    """

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # A line that holds only \b keeps click from rewrapping the paragraph.
        text = inspect.cleandoc(self.help or "").replace("\n\n$ ", "\n\n\b\n$ ")
        self.help = text.replace("\n$ ", "\n  ")
        self.format_help_text(ctx, formatter)
        formatter.write_paragraph()
        self.format_usage(ctx, formatter)
        self.format_options(ctx, formatter)


class Command(_ExamplesFirst):
    """A command that takes --json, and warns if an option with one value is given several."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        json_option(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        for option in () if ctx.resilient_parsing else dict.fromkeys(given):
            single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if single and given.count(option) > 1:
                warn(f"{option.opts[0]} takes one value, so only the last is used.")
        return rest


class Group(_ExamplesFirst, click.Group):
    command_class = Command


def option_set(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combines options into one decorator, for the commands that share them."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def completer(*kinds: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion from the daemon's names of those kinds, such as "threads" or "agents"."""

    def complete(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        home = Home()
        if not os.path.exists(home.database):
            return []
        try:
            known = Transport(home).call("GET", "/v1/names")
        except ThreadlineError:
            return []
        return [n for kind in kinds for n in known.get(kind, []) if n.startswith(typed.lower())]

    return complete


thread_argument = click.argument("thread", shell_complete=completer("threads"))
thread_option = partial(click.option, shell_complete=completer("threads"))
ACCESS_LEVELS = click.Choice(["read", "edit", "full"], case_sensitive=False)


def thread_command(function: Callable[..., Any]) -> Command:
    """Makes a top-level command whose first argument is a thread."""
    return click.command(cls=Command)(thread_argument(function))
