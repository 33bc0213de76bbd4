"""`make docs`: the references, made from the help texts, the settings and the harnesses."""

import inspect
import json
import re
from pathlib import Path
from string import ascii_lowercase

import click

from threadline.core.config import Config, Duration
from threadline.core.durations import format_duration
from threadline.harness.builtin import HARNESSES
from threadline_cli.main import COMMANDS, cli

DOCS = Path(__file__).parent.parent / "docs"
REFERENCE = DOCS / "reference"

COMMANDS_INTRO = """# Commands

This page has the help of every command, with its examples and options. The same text is printed by:

```sh
threadline COMMAND --help
```
"""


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


def harness_table():
    def said(flag):
        return "yes" if flag else "no"

    notes, rows = {}, []
    for name, harness in HARNESSES.items():
        can = harness.capabilities
        marks = {
            promise: notes.setdefault(why, ascii_lowercase[len(notes)])
            for promise, why in sorted(can.gaps.items())
        }
        gaps = ", ".join(f"{promise} ({mark})" for promise, mark in marks.items())
        rows.append(
            {
                "Harness": f"`{name}`",
                "Tested with": can.tested_with or "a program for tests",
                "[Promises](#the-promises)": f"all but {gaps}" if gaps else "all",
                "Access": ", ".join(can.access_levels),
                "Approvals": said(can.approvals),
                "Tools": said(can.tools),
                "`--now`": said(can.steers),
                "Questions": said(can.asks_with),
                "Forks": "copy" if can.copies_sessions else "history",
                "On screen": said(can.screen),
                "`adopt`": said(harness.finder),
                "Cost": can.reports,
            }
        )
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return table + "".join(f"\n- ({mark}) {why}" for why, mark in notes.items())


def pages():
    harnesses = (REFERENCE / "harnesses.md").read_text("utf-8")
    around = (REFERENCE / "configuration.md").read_text("utf-8")
    before, _, after = around.split("```", 2)
    start, _, end = re.split(r"(?<=<!-- table -->)|(?=<!-- end -->)", harnesses)
    return {
        "harnesses.md": f"{start}\n\n{harness_table()}\n\n{end}",
        "commands.md": "\n".join([COMMANDS_INTRO, *sections(cli)]),
        "configuration.md": "".join([before, "```toml\n", "\n".join(settings()), "```", after]),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (REFERENCE / name).write_text(text, "utf-8")
