"""Commands that merge, discard, undo or fork a thread's work, and run commands in its folder."""

import os
import signal

import click

from threadline import phrases
from threadline.client import Client, ListedWorktree, Merge, UsageError
from threadline.client.landing import cannot_run
from threadline.core.states import MERGE_ENDINGS
from threadline.phrases import short_path
from threadline_cli.base import Command, thread_command
from threadline_cli.layout import Cell, clock, table
from threadline_cli.output import (
    FAILED,
    INTERRUPTED,
    echo,
    echo_err,
    hint,
    report,
    report_thread,
    wants_json,
    warn,
)
from threadline_cli.views import print_changes

_COLOURS = {"working": "cyan", "unmerged": "yellow", "merged": "green"}


@thread_command
@click.option(
    "--check",
    metavar="CMD",
    help="Merge only if this passes. Default: the project's check, or else the thread's last "
    "--check if that failed. To check nothing, give: true",
)
@click.option("--keep", is_flag=True, help="Keep the worktree and its branch.")
@click.option("--message", "-m", metavar="TEXT", help="The commit message. Default: the title.")
@click.option("--no-squash", is_flag=True, help="Keep one commit for each turn.")
@click.option(
    "--into", metavar="DIR", help="For work done at a peer: your checkout. Default: here."
)
@click.option("--no-wait", is_flag=True, help="Return at once. The merge goes on.")
@click.option("--cancel", is_flag=True, help="Stop the merge that is under way.")
def merge(
    thread: str, check: str | None, keep: bool, message: str | None, into: str | None, **flags: bool
) -> int:
    """Merge a thread's worktree into the branch that it came from.

    $ threadline merge login
    $ threadline merge login --check "make test" -m "Hash the passwords"

    The merge waits for the thread's turn to end. If there is a conflict, the agent resolves it.
    """
    client = Client()
    if flags["cancel"]:
        report(client.cancel_merge(thread), "The merge is cancelled.")
        return 0
    squash = not flags["no_squash"]
    started = client.merge(
        thread, check=check, keep=keep, squash=squash, message=message, into=into, wait=False
    )
    goes_on = f"The merge goes on. To wait for it, or to --cancel it: threadline merge {thread}"
    if flags["no_wait"] and started["state"] not in MERGE_ENDINGS:
        report(started, goes_on)
        return 0
    said: list[str] = []
    try:
        return _report_merge(client.wait_for_merge(started, lambda now: _say_progress(now, said)))
    except KeyboardInterrupt:
        echo_err(goes_on)
        return INTERRUPTED


def _say_progress(merge: Merge, said: list[str]) -> None:
    if (line := phrases.merge_progress(merge)) and line not in said:
        said.append(line)
        hint(line)


def _report_merge(merge: Merge) -> int:
    check = merge["check"]
    if wants_json():
        report(merge)
    elif merge["state"] != "merged":
        if check and check["passed"] is False:
            echo_err(check["output"])
        echo_err(phrases.merge_outcome(merge), "red")
    else:
        echo(phrases.merge_outcome(merge))
        for warning in phrases.merge_warnings(merge):
            warn(warning)
    return 0 if merge["state"] == "merged" else FAILED


@thread_command
@click.option("--restore", is_flag=True, help="Bring back what was last discarded.")
def discard(thread: str, restore: bool) -> None:
    """Throw a thread's worktree away. Its work is kept for 7 days.

    $ threadline discard jwt
    $ threadline discard jwt --restore

    This also works on the worktree of a thread that has been deleted.
    """
    if restore:
        return report_thread(Client().restore(thread), "Restored the worktree of {}.")
    gone = Client().discard(thread)
    if wants_json():
        return report(gone)
    name = gone["thread_name"] or gone["thread"]
    echo(f"Discarded the worktree of {name}.")
    print_changes(gone["changes"], f"git diff --stat HEAD...{gone['ref']}")
    way = (
        f"git branch NAME {gone['ref']}"
        if gone["deleted"]
        else f"threadline discard {name} --restore"
    )
    hint(f"Until {clock(gone['expires_at'] or '')}, get it back with: {way}")


def _row(worktree: ListedWorktree) -> list[Cell]:
    name = (worktree["thread_name"] or worktree["thread"]) + (
        " (deleted)" if worktree["deleted"] else ""
    )
    until = f" until {clock(worktree['expires_at'])}" if worktree["expires_at"] else ""
    state = worktree["state"] + until, _COLOURS.get(worktree["state"])
    size = f"{worktree['size'] / 1e6:,.1f} MB" if not until else ""
    return [
        name,
        state,
        size,
        worktree["ref"] or worktree["branch"],
        short_path(worktree["source"]),
    ]


@click.command(cls=Command)
@click.option("--prune", is_flag=True, help="Remove the worktrees that are merged.")
def worktrees(prune: bool) -> None:
    """List all worktrees, including those of deleted threads.

    $ threadline worktrees
    $ threadline worktrees --prune
    """
    found = Client().prune_worktrees() if prune else Client().worktrees()
    if wants_json() or not found:
        return report(found, "No worktree is merged and idle." if prune else "No worktrees.")
    table(["THREAD", "STATE", "SIZE", "BRANCH", "FROM"], list(map(_row, found)))
    if prune:
        echo(f"Removed {phrases.plural(len(found), 'worktree')}.")


@thread_command
@click.option("--message", "-m", metavar="ID", help="Undo this message's turn, or this undo.")
def undo(thread: str, message: str | None) -> None:
    """Revert the file changes of a thread's latest turn.

    $ threadline undo login
    $ threadline undo login --message m-3f9a

    An undo is a change too, so a second undo brings the files back.
    """
    done = Client().undo(thread, message=message)
    if wants_json():
        return report(done)
    echo(f"Undid {done['of']}.")
    name = done["thread_name"] or done["thread"]
    print_changes(done["changes"], f"threadline diff {name} -m {done['id']}")
    hint(f"The agent will be told. To take this back: threadline undo {name} -m {done['id']}")


_HISTORY = {
    "forked": "Its agent copies the whole session, tool calls included.",
    "rebuilt": "Its session is rebuilt from the messages and answers, without the tool calls.",
}


@thread_command
@click.option("--at", metavar="MESSAGE", help="Copy only up to this message and its answer.")
@click.option("--name", "-n", help="Give the new thread a name.")
@click.option(
    "--worktree", is_flag=True, help="Give it a worktree, with the files as of that point."
)
def fork(thread: str, at: str | None, name: str | None, worktree: bool) -> None:
    """Copy a conversation into a new, independent thread.

    $ threadline fork login --name login-jwt --worktree
    $ threadline fork login --at m-3f9a

    Use this to try another approach. To hand off a subtask and get its result back, use
    threadline branch.
    """
    made = Client().fork(thread, at=at, name=name, worktree=worktree)
    report(made, label := made["name"] or made["id"])
    hint(f'{_HISTORY[made["history"]]} Go on with: threadline send {label} "…"')


@thread_command
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
def exec(thread: str, command: tuple[str, ...]) -> int:
    """Run a command in a thread's folder or worktree.

    $ threadline exec login -- make test
    $ threadline exec login -- sh -c 'npm start -- --port $THREADLINE_PORT'

    In a worktree, the command gets THREADLINE_PORT. The exit status is the command's.
    """
    if not (command and command[0]):
        raise UsageError(
            "bad_usage", f"Give a command, as in: threadline exec {thread} -- make test"
        )
    if wants_json():
        report(done := Client().exec(thread, command))
        return done["exit_code"]
    place = Client().environment(thread)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
    try:
        os.chdir(place["folder"])
        os.execvpe(command[0], command, {**os.environ, **place["env"], "PWD": place["folder"]})
    except OSError as error:
        raise cannot_run(command[0], error) from None
