"""`make docs`: the command reference, made from the help texts."""

import click

from threadline_cli.main import COMMANDS, cli


def sections(command, parent=None):
    name = command.name if parent else "threadline"
    context = click.Context(command, parent, name, terminal_width=96, **command.context_settings)
    if parent:
        yield f"## {context.command_path}\n\n```\n{command.get_help(context)}\n```\n"
    children = command.list_commands(context) if isinstance(command, click.Group) else ()
    for child in children if parent else COMMANDS:
        yield from sections(command.get_command(context, child), context)


def reference():
    return "\n".join(["# Commands\n", *sections(cli)])


if __name__ == "__main__":
    print(reference(), end="")
