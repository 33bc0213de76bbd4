"""Prints for people or as JSON, and names the exit codes."""

import json
import os
from collections.abc import Callable, Iterable

import click

from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.text import printable
from threadline.shapes import Thread

FAILED, USAGE, TIMED_OUT, INTERRUPTED = 1, 2, 3, 130


def _remember_json(ctx: click.Context, option: click.Parameter, given: bool) -> None:
    ctx.meta["json"] = given


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember_json, help="Print JSON."
)


def wants_json() -> bool:
    """Whether the running command was given --json."""
    return bool(click.get_current_context().meta["json"])


def style(text: str, fg: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    """Colours text. All output passes here, so only our own escape codes reach a terminal."""
    text = printable(text)
    if os.environ.get("NO_COLOR") or not (fg or bold or dim):
        return text
    return click.style(text, fg=fg, bold=bold or None, dim=dim or None)


def echo(text: str, fg: str | None = None, *, dim: bool = False) -> None:
    click.echo(style(text, fg, dim=dim))


def echo_err(text: str, fg: str | None = None, *, dim: bool = False) -> None:
    click.echo(style(text, fg, dim=dim), err=True)


def warn(text: str) -> None:
    echo_err(text, "yellow")


def hint(text: str) -> None:
    """Prints a side note for people on standard error, unless --json was given."""
    if not wants_json():
        echo_err(text, dim=True)


def report(value: object, text: str = "") -> None:
    """Prints a command's result: `value` under --json, and otherwise `text`."""
    if wants_json():
        click.echo(json.dumps(value))
    elif text:
        echo(text)


def report_thread(thread: Thread, sentence: str) -> None:
    """Reports the thread, with its name in place of the sentence's first {}."""
    report(thread, sentence.replace("{}", thread["name"] or thread["id"], 1))


def worst(statuses: Iterable[int]) -> int:
    """The exit code for several results. A failure counts for more than a wait that timed out."""
    return min(filter(None, statuses), default=0)


def print_error(error: ThreadlineError, *, as_json: bool) -> int:
    """Returns the exit code for the error."""
    if as_json:
        click.echo(json.dumps({"error": {"code": error.code, "message": error.message}}))
    else:
        echo_err(error.message, "red")
    return USAGE if isinstance(error, UsageError) else FAILED


def for_each(words: Iterable[str], act: Callable[[str], int | None]) -> int:
    """Acts on each of a command's arguments, also after one has failed. Returns the exit code."""
    statuses = []
    for word in words:
        try:
            statuses.append(act(word) or 0)
        except ThreadlineError as error:
            statuses.append(print_error(error, as_json=wants_json()))
    return worst(statuses)
