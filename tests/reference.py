"""`make docs`: the references, made from the help texts and the settings' models."""

import inspect
import json
import re
from pathlib import Path

import click

from threadline.core.config import Config, Duration
from threadline.core.durations import format_duration
from threadline_cli.main import COMMANDS, cli

DOCS = Path(__file__).parent.parent / "docs"


def sections(command, parent=None):
    name = command.name if parent else "threadline"
    context = click.Context(command, parent, name, terminal_width=96, **command.context_settings)
    if parent:
        yield f"## {context.command_path}\n\n```\n{command.get_help(context)}\n```\n"
    children = command.list_commands(context) if isinstance(command, click.Group) else ()
    for child in children if parent else COMMANDS:
        yield from sections(command.get_command(context, child), context)


def line(model, name, text):
    comment = re.search(rf"(?m)^    {name}: .*  (# .*)", inspect.getsource(model))
    return f"{text:<23} {comment[1]}" if comment else text


def settings():
    for title, section in Config().sections():
        lines = [line(Config, title, f"[{title}]")]
        for name, value in section:
            timed = type(section).__annotations__[name] is Duration
            shown = json.dumps(format_duration(value) if timed else value)
            lines.append(line(type(section), name, f"{name} = {shown}"))
        yield "\n".join([*lines, ""])


def pages():
    around = (DOCS / "configuration.md").read_text("utf-8")
    before, _, after = around.split("```", 2)
    return {
        "commands.md": "\n".join(["# Commands\n", *sections(cli)]),
        "configuration.md": "".join([before, "```toml\n", "\n".join(settings()), "```", after]),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text, "utf-8")
