"""Lists the public names of the installed product, one fact a line.

A release stores this listing, and later versions must keep every line of it. Only public names
are imported here, so the listing doesn't depend on how the code is laid out.
"""

import inspect
import json
import re
import tomllib
import typing
from importlib.metadata import entry_points
from unittest import mock

import click

import threadline.client
import threadline.shapes
from integration.sandbox import PROJECT

MOST_ARGUMENTS = 4


def broken(released, current):
    """The released facts that no longer hold, and new demands on callers of released names."""
    subjects = {fact.partition(": ")[0] for fact in released}
    lost = {f"lost: {fact}" for fact in released - current if ": requires " not in fact}
    added = (fact for fact in current - released if ": requires " in fact)
    return sorted(lost | {f"new: {fact}" for fact in added if fact.partition(": ")[0] in subjects})


def commands():
    """Audit and memory must be on in the current home, or their commands aren't listed."""
    [script] = entry_points(group="console_scripts", name="threadline")
    with (
        mock.patch.object(click.Command, "main", autospec=True, return_value=0) as main,
        mock.patch("gc.freeze"),
    ):
        script.load()()
    return set(_command(main.call_args.args[0], "threadline", None))


def _command(command, name, parent):
    context = click.Context(command, parent, name, **command.context_settings)
    subject = f"command {context.command_path}"
    parameters = command.get_params(context)
    arguments = [one for one in parameters if isinstance(one, click.Argument)]
    fewest = sum(one.required for one in arguments)
    most = MOST_ARGUMENTS if any(one.nargs < 0 for one in arguments) else len(arguments)
    yield from (f"{subject}: {count} arguments" for count in range(fewest, most + 1))
    for position, argument in enumerate(arguments, 1):
        for choice in getattr(argument.type, "choices", ()):
            yield f"{subject}: argument {position} {choice}"
    for option in (one for one in parameters if isinstance(one, click.Option)):
        for flag in option.opts + option.secondary_opts:
            yield f"{subject}: {flag}" if option.is_flag else f"{subject}: {flag} VALUE"
            yield from (f"{subject}: {flag} {one}" for one in getattr(option.type, "choices", ()))
            if option.multiple:
                yield f"{subject}: {flag} repeated"
        if option.required:
            yield f"{subject}: requires {min(option.opts)}"  # In whatever order the help has them.
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from _command(command.get_command(context, child), child, context)


def python_names():
    client = threadline.client
    facts = {f"python FINAL: {state}" for state in client.FINAL}
    for name in client.__all__:
        value = getattr(client, name)
        facts |= {f"python threadline.client: {name}", *_keys(f"client.{name}", value)}
        if inspect.isclass(value) and issubclass(value, client.ThreadlineError):
            facts.add(f"python {name}: is a ThreadlineError")
    for name, method in inspect.getmembers(client.Client, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            facts |= {*_parameters(f"python Client.{name}", method)}
    for name, value in vars(threadline.shapes).items():
        if typing.is_typeddict(value) or name == "AuditRecord":
            facts |= {f"python threadline.shapes: {name}", *_keys(f"shapes.{name}", value)}
    return facts


def _keys(name, shape):
    keys = shape.__annotations__ if typing.is_typeddict(shape) else ()
    return [f"python {name}: key {key}" for key in keys]


def _parameters(subject, method):
    yield f"{subject}: exists"
    for position, parameter in enumerate([*inspect.signature(method).parameters.values()][1:], 1):
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"{subject}: keyword {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{subject}: {parameter.name} in position {position}"
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            yield f"{subject}: requires {parameter.name}"


def settings():
    """The defaults from the manual, as lines of TOML. Another test holds the manual to the code."""
    manual = (PROJECT / "docs/reference/configuration.md").read_text("utf-8")
    sections = tomllib.loads(re.search(r"```toml\n(.*?)```", manual, re.S)[1])
    return [
        f"{section}.{key} = {json.dumps(value)}"
        for section, values in sections.items()
        for key, value in values.items()
    ]
