"""The entry point. Commands are imported on use, so that `send` starts fast."""

import gc
import importlib
import sys
from contextlib import suppress

import click

import threadline
from threadline.client import ThreadlineError, UsageError
from threadline.core.errors import did_you_mean
from threadline.home import Home
from threadline_cli.base import Group
from threadline_cli.output import INTERRUPTED, USAGE, print_error

# The commands in each module, in the order of the manual's reference.
_MODULES = {
    "messages": "send wait cancel retry",
    "inbox": "inbox dismiss usage",
    "approvals": "approvals approve deny",
    "views": "threads show watch diff",
    "landing": "merge discard worktrees undo fork exec",
    "browser": "ui review",
    "threads": "stop reset continue title archive pin unpin delete branch finish abandon promote",
    "screens": "claude attach",
    "sessions": "sessions adopt mcp",
    "agents": "agent",
    "peers": "relay invite join peers peer",
    "a2a": "a2a",
    "audit": "audit",
    "memory": "memory",
    "daemon": "daemon doctor completion",
}
# The module of each command.
COMMANDS = {name: module for module, names in _MODULES.items() for name in names.split()}

# The help gives a line to each of these commands.
_DESCRIBED = {
    "Everyday commands": "send wait threads show inbox approve deny review merge ui",
    "Following and correcting work": "watch diff cancel retry continue undo discard stop",
    "Agents and more threads": "agent fork branch claude attach adopt",
}
# It only names the rest, so that it stays short.
_NAMED = {
    "Inbox and cost": "approvals dismiss usage",
    "Worktrees": "worktrees exec",
    "Child threads": "finish abandon promote",
    "Tidying threads": "title archive pin unpin reset delete",
    "Your other tools": "sessions mcp",
    "Other people": "invite join peers peer relay a2a",
    "Optional features": "audit memory",
    "Setup": "doctor daemon completion",
}


def _disabled_features() -> set[str]:
    """The optional features that are off. Avoids the config's models, which import slowly."""
    import tomllib

    settings = {}
    with suppress(OSError, ValueError, RecursionError, ThreadlineError):
        settings = tomllib.loads(Home().read_config().decode("utf-8-sig"))
    sections = {name: settings.get(name) for name in ("audit", "memory")}
    return {k for k, v in sections.items() if not (isinstance(v, dict) and v.get("enabled"))}


class LazyGroup(Group):
    """The top-level command, which imports a subcommand's module only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        hidden = _disabled_features()
        return [name for name in COMMANDS if name not in hidden]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            found = vars(importlib.import_module(f"threadline_cli.{COMMANDS[cmd_name]}")).values()
            return next(c for c in found if isinstance(c, click.Command) and c.name == cmd_name)
        if ctx.resilient_parsing:
            return None
        suggestion = did_you_mean(cmd_name, self.list_commands(ctx))
        ctx.fail(f"There is no command {cmd_name}.{suggestion}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _DESCRIBED.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names.split()))
            with formatter.section(heading):
                formatter.write_dl([(f"{c.name:<8}", c.get_short_help_str(66)) for c in commands])
        offered = self.list_commands(ctx)
        rows = {k: [n for n in names.split() if n in offered] for k, names in _NAMED.items()}
        with formatter.section("More commands"):
            formatter.write_dl([(k, ", ".join(names)) for k, names in rows.items() if names])
        formatter.write_paragraph()
        formatter.write_text("For a command's examples and options: threadline COMMAND --help")


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(threadline.__version__, message="threadline %(version)s")
def cli() -> None:
    """Give coding agents work, follow it, and merge it. A thread is one lasting conversation.

    $ threadline send . "Hash the passwords" --thread login --worktree
    $ threadline send login "Use bcrypt, not md5" --now
    $ threadline inbox
    $ threadline merge login
    """


def _fail(error: ThreadlineError) -> int:
    arguments = sys.argv[1:]
    options = arguments[: arguments.index("--") if "--" in arguments else None]
    return print_error(error, as_json="--json" in options)


def main() -> int:
    gc.freeze()  # Saves Python from scanning every imported object for garbage at exit.
    try:
        return int(cli.main(prog_name="threadline", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return USAGE
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        help_at = f" See: {context.command_path} --help" if context else ""
        passes_on = context and any(item.name == "args" for item in context.command.params)
        if passes_on and isinstance(error, click.NoSuchOption):
            help_at = f" The agent's own options go after --.{help_at}"
        return _fail(UsageError("bad_usage", error.format_message() + help_at))
    except ThreadlineError as error:
        return _fail(error)
    except click.Abort:
        return INTERRUPTED
