"""send, wait, cancel and retry."""

from typing import BinaryIO

import click

from threadline.client import FINAL, Client, Receipt, UsageError, WaitTimeout
from threadline.phrases import artifacts, facts, memory_line, warnings
from threadline_cli.message_text import noting_unread_input, read_text
from threadline_cli.output import (
    FAILED,
    TIMED_OUT,
    Command,
    completer,
    echo,
    echo_err,
    json_option,
    report,
)


def _check_seconds(
    ctx: click.Context, parameter: click.Parameter, value: float | None
) -> float | None:
    if value is not None and not value >= 0:  # Written so, it refuses nan too.
        raise click.BadParameter("it takes 0 or more seconds.")
    return value


file_option = click.option(
    "--file",
    "-f",
    "files",
    type=click.File("rb"),
    multiple=True,
    help="Take the text from this file. May be repeated.",
)
id_option = click.option("--id", "key", metavar="ID", help="Make the send safe to repeat.")
worktree_option = click.option(
    "--worktree", is_flag=True, help="Give the new thread a git worktree and branch of its own."
)
wait_option = click.option("--wait", "-w", is_flag=True, help="Wait, and print the answer.")
timeout_option = click.option(
    "--timeout",
    type=float,
    callback=_check_seconds,
    metavar="SECONDS",
    help="Wait this long at most, then exit with 3. The message lives on.",
)


def _thread_label(receipt: Receipt) -> str:
    return receipt["thread_name"] or receipt["thread"]


def _wait(client: Client, message: str, timeout: float | None, as_json: bool) -> int:
    from threadline_cli.progress import Progress

    try:
        with Progress(client, quiet=as_json) as progress:
            receipt = client.wait(message, timeout, progress.update)
    except WaitTimeout as error:
        report(as_json, error.receipt)
        if not as_json:
            echo_err(error.message, "yellow")
        return TIMED_OUT
    except KeyboardInterrupt:
        if as_json:
            report(True, client.receipt(message))
        echo_err(
            f"The message lives on. See: threadline wait {message}, threadline cancel {message}"
        )
        return 130
    report(as_json, receipt)
    if not as_json:
        if receipt["reply"] is not None:
            echo(receipt["reply"].removesuffix("\n"))
        for line in artifacts(receipt):
            echo_err(line)
        for warning in warnings(receipt):
            echo_err(warning, "yellow")
        if receipt["needs_input"]:
            echo_err(f'It needs your input: threadline send {_thread_label(receipt)} "…"', "yellow")
        if receipt["error"]:
            echo_err(receipt["error"]["message"], "red")
        if "memory" in receipt:
            echo_err(memory_line(receipt["memory"]), dim=True)
        echo_err(f"{facts(receipt)} · {receipt['id']} in thread {_thread_label(receipt)}", dim=True)
    return 0 if receipt["state"] == "answered" else FAILED


def report_sent(
    client: Client, receipt: Receipt, wait: bool, timeout: float | None, as_json: bool
) -> int:
    if wait or timeout is not None:
        return _wait(client, receipt["id"], timeout, as_json)
    report(as_json, receipt, receipt["id"])
    if not as_json:
        why = f" {receipt['waiting_on']['message']}" if receipt["waiting_on"] else ""
        echo_err(
            f"{receipt['state'].capitalize()} in thread {_thread_label(receipt)}.{why}", dim=True
        )
        hint = f"Get the answer with: threadline wait {receipt['id']}"
        if receipt["kind"] != "notice":
            echo_err("Its answer will come as a message." if receipt["hops"] else hint, dim=True)
    return FAILED if receipt["state"] in FINAL - {"answered"} else 0


@click.command(cls=Command)
@click.argument(
    "target",
    required=False,
    shell_complete=completer("threads", "agents", "addresses", "outsiders"),
)
@click.argument("text", required=False)
@click.option("--continue", "-c", "latest", is_flag=True, help="Use this folder's latest thread.")
@file_option
@click.option(
    "--thread",
    "-t",
    metavar="NAME",
    shell_complete=completer("threads"),
    help="Create this thread, or continue it.",
)
@worktree_option
@click.option(
    "--no-reply", is_flag=True, help="From a session: a notice, whose answer stays there."
)
@id_option
@wait_option
@timeout_option
@json_option
def send(
    target: str | None,
    text: str | None,
    latest: bool,
    files: tuple[BinaryIO, ...],
    thread: str | None,
    worktree: bool,
    no_reply: bool,
    key: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> int:
    """Send a message to a thread, agent, folder, agent@peer or URL.

    \b
      threadline send . "Why is login slow?" --thread login --wait
      threadline send login "Fix it" --wait
      threadline send -c "And add a test"
      git diff | threadline send reviewer - --wait

    An agent or a folder starts a new thread. Put -- before text that starts with a dash.
    """
    if latest:
        if text is not None or thread:
            raise UsageError("bad_usage", '-c takes only the text: threadline send -c "TEXT"')
        target, text = ".", target
    elif target is None:
        raise UsageError("bad_usage", 'Say where to send it, as in: threadline send . "Hello"')
    client = Client()
    receipt = client.send(
        target,
        read_text(text, files),
        thread=thread,
        id=key,
        latest=latest,
        worktree=worktree,
        no_reply=no_reply,
    )
    with noting_unread_input(files):
        return report_sent(client, receipt, wait, timeout, as_json)


@click.command(cls=Command)
@click.argument("message")
@timeout_option
@json_option
def wait(message: str, timeout: float | None, as_json: bool) -> int:
    """Wait for a message's answer, and print it.

    \b
      id=$(threadline send login "Run the slow tests")
      threadline wait $id --timeout 600
    """
    return _wait(Client(), message, timeout, as_json)


@click.command(cls=Command)
@click.argument("message")
@json_option
def cancel(message: str, as_json: bool) -> int:
    """Take a message out of the queue, or interrupt its turn.

    \b
      threadline cancel m-3f9a
    """
    receipt = Client().cancel(message)
    if receipt["state"] == "cancelled":
        report(as_json, receipt, f"Cancelled {receipt['id']}.")
        return 0
    if receipt["state"] in FINAL:
        report(as_json, receipt, f"Too late: {receipt['id']} is already {receipt['state']}.")
        return FAILED
    why = receipt["waiting_on"]["message"] if receipt["waiting_on"] else ""
    why += f" To end it now: threadline stop {_thread_label(receipt)}"
    report(as_json, receipt, f"It will be cancelled once its turn can be interrupted. {why}")
    return TIMED_OUT


@click.command(cls=Command)
@click.argument("message")
@wait_option
@timeout_option
@json_option
def retry(message: str, wait: bool, timeout: float | None, as_json: bool) -> int:
    """Send a finished message again, as a new message.

    \b
      threadline retry m-3f9a --wait
    """
    client = Client()
    return report_sent(client, client.retry(message), wait, timeout, as_json)
