"""Commands that put a thread on screen in tmux: claude and attach."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import click

from threadline.client import Client, NotFoundError, Screen, ThreadlineError, UsageError
from threadline.shapes import Pane
from threadline_cli.base import Command, thread_command, thread_option
from threadline_cli.output import echo_err, report, wants_json
from threadline_cli.progress import Progress

detach_option = click.option(
    "--detach", "-d", is_flag=True, help="Open in the background. --json implies this."
)

TMUX_TIMEOUT = 8


def _terminal_of(pane: Pane) -> str:
    """The pane's tty, or nothing if there is no such pane. Raises if its server doesn't answer."""
    socket, null = pane["socket"], subprocess.DEVNULL
    ask = ["tmux", "-S", socket, "display-message", "-p", "-t", pane["pane"], "#{pane_tty}"]
    try:
        done = subprocess.run(ask, stdin=null, capture_output=True, timeout=TMUX_TIMEOUT)
    except OSError:
        return ""
    except subprocess.TimeoutExpired:
        why = f"tmux failed: its server at {socket} didn't answer in {TMUX_TIMEOUT} seconds."
        raise ThreadlineError("tmux_failed", f"{why} See: threadline doctor") from None
    return os.fsdecode(done.stdout).strip()


def _own_pane() -> Pane | None:
    """The pane this command runs in. TMUX_PANE can't tell: an editor may have inherited it."""
    socket, pane = os.environ.get("TMUX", "").rsplit(",", 2)[0], os.environ.get("TMUX_PANE")
    if socket and pane:
        named: Pane = {"socket": socket, "pane": pane}
        with suppress(OSError, ThreadlineError):  # A server that doesn't answer isn't showing us.
            if _terminal_of(named) == os.ttyname(0):
                return named
    return None


def _exec(command: list[str], env: dict[str, str]) -> NoReturn:
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these; exec keeps that.
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        raise ThreadlineError("no_tmux", f"Can't run {command[0]}: {error.strerror}.") from None


def _follow_turn(client: Client, thread: str, progress: Progress) -> None:
    """Shows the progress of a headless turn, which must end first and may need an approval."""
    with suppress(NotFoundError):
        shown = client.show(thread)
        running = [m["id"] for m in shown["messages"] if m["state"] in ("sent", "delivered")]
        if running and not shown["session"]["interactive"]:
            remedy = f"To stop it: threadline cancel {running[0]}"
            progress.note(f"Waiting for the current turn to end. {remedy}")
            following = (running[0], None, progress.update)
            threading.Thread(target=client.wait, args=following, daemon=True).start()


def _open(thread: str, ask: Callable[[Client, bool], Screen], detach: bool) -> None:
    """Gets the screen from `ask`, then runs it here, attaches to it or leaves it detached."""
    detach = detach or wants_json()
    if not (detach or (sys.stdin.isatty() and sys.stdout.isatty())):
        raise UsageError("no_terminal", "This needs a terminal. Without one, add --detach.")
    client, own_pane = Client(), None if detach else _own_pane()
    with Progress(client, quiet=wants_json(), activity="Opening") as progress:
        _follow_turn(client, thread, progress)
        screen = ask(client, own_pane is not None)
    env, shown = dict(os.environ), screen["thread"]
    name, pane = shown["name"] or shown["id"], shown["session"]["tmux"]
    if screen["command"]:
        _exec(screen["command"], env)
    if pane is None:
        raise ThreadlineError("agent_exited", f"The session of {name} ended as it opened.")
    if detach:
        report(shown, f"Thread {name} is open. See it with: threadline attach {name}")
    elif pane == own_pane:
        echo_err(f"Thread {name} is suspended in this pane. Bring it back with: fg")
    else:
        _terminal_of(pane)  # Attaching to a server that doesn't answer would hang the terminal.
        same_server = own_pane and own_pane["socket"] == pane["socket"]
        if not same_server:
            env.pop("TMUX", None)  # Or tmux refuses to nest.
        verb = "switch-client" if same_server else "attach-session"
        _exec(["tmux", "-S", pane["socket"], verb, "-t", pane["pane"]], env)


@click.command(cls=Command)
@click.argument("args", nargs=-1, metavar="[-- ARGS]")
@thread_option("--name", "-n", required=True, help="The thread's name.")
@detach_option
def claude(args: Sequence[str], name: str, detach: bool) -> None:
    """Open Claude Code yourself, as a thread that can get messages.

    $ threadline claude --name api
    $ threadline claude --name api -- --model opus
    $ threadline claude --name old -- --continue    # an earlier conversation

    Claude runs in this tmux pane, or else in a new one. An existing name reopens its thread.
    """
    _open(name, lambda client, here: client.claude(name, args, own_pane=here), detach)


@thread_command
@detach_option
def attach(thread: str, detach: bool) -> None:
    """Open a thread in Claude Code's own terminal interface.

    $ threadline attach login

    A running turn finishes first. Messages keep arriving while you are attached.
    """
    _open(thread, lambda client, here: client.attach(thread, own_pane=here), detach)
