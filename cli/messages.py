"""Commands that send messages, and wait for, cancel or retry them."""

from collections.abc import Callable
from typing import Any

import click

from threadline.client import FINAL, Client, Receipt, UsageError, WaitTimeout
from threadline.phrases import artifacts, facts, memory_line, warnings
from threadline_cli import output
from threadline_cli.base import Command, completer, option_set, thread_option
from threadline_cli.message_text import noting_unread_input, read_text
from threadline_cli.output import echo, echo_err, hint, report, wants_json, warn


def _check_seconds(ctx: click.Context, _: click.Parameter, value: float | None) -> float | None:
    if value is not None and not value >= 0:  # Unlike `value < 0`, this also refuses nan.
        raise click.BadParameter("it takes 0 or more seconds.")
    return value


_complete_target = completer("threads", "agents", "addresses", "outsiders")
wait_option = click.option("--wait", "-w", is_flag=True, help="Wait, and print the answer.")
timeout_option = click.option(
    "--timeout",
    type=float,
    callback=_check_seconds,
    metavar="SECONDS",
    help="Wait this long at most, then exit with 3. The message stays open.",
)
message_options = option_set(
    click.option(
        "--file",
        "-f",
        "files",
        type=click.File("rb"),
        multiple=True,
        help="Take the text from this file. May be repeated.",
    ),
    click.option(
        "--worktree", is_flag=True, help="Give the new thread its own git worktree and branch."
    ),
    click.option("--id", metavar="ID", help="A key that makes the send safe to repeat."),
    wait_option,
    timeout_option,
)


def _thread_label(receipt: Receipt) -> str:
    return receipt["thread_name"] or receipt["thread"]


def _wait(client: Client, message: str, timeout: float | None) -> int:
    from threadline_cli.progress import Progress

    try:
        with Progress(client, quiet=wants_json()) as progress:
            receipt = client.wait(message, timeout, progress.update)
    except WaitTimeout as error:
        report(error.receipt)
        if not wants_json():
            warn(error.message)
        return output.TIMED_OUT
    except KeyboardInterrupt:
        if wants_json():
            report(client.receipt(message))
        commands = f"threadline wait {message}, threadline cancel {message}"
        echo_err(f"The message is still open. See: {commands}")
        return output.INTERRUPTED
    report(receipt)
    if not wants_json():
        if receipt["reply"] is not None:
            echo(receipt["reply"].removesuffix("\n"))
        for line in artifacts(receipt):
            echo_err(line)
        for warning in warnings(receipt):
            warn(warning)
        if receipt["needs_input"]:
            warn(f'The agent needs your input: threadline send {_thread_label(receipt)} "…"')
        if receipt["error"]:
            echo_err(receipt["error"]["message"], "red")
        if "memory" in receipt:
            hint(memory_line(receipt["memory"]))
        hint(f"{facts(receipt)} · {receipt['id']} in thread {_thread_label(receipt)}")
    return 0 if receipt["state"] == "answered" else output.FAILED


def _report_sent(client: Client, receipt: Receipt, wait: bool, timeout: float | None) -> int:
    """Prints a sent message's receipt, or waits for its answer. Returns the exit code."""
    if wait or timeout is not None:
        return _wait(client, receipt["id"], timeout)
    report(receipt, receipt["id"])
    why = f" {receipt['waiting_on']['message']}" if receipt["waiting_on"] else ""
    hint(f"{receipt['state'].capitalize()} in thread {_thread_label(receipt)}.{why}")
    if receipt["kind"] != "notice":
        by_waiting = f"Get the answer with: threadline wait {receipt['id']}"
        hint("Its answer will come as a message." if receipt["hops"] else by_waiting)
    return output.FAILED if receipt["state"] in FINAL - {"answered"} else 0


def send_text(method: Callable[..., Receipt], target: str, text: str | None, **options: Any) -> int:
    """Sends the text with a client method, as `message_options` say. Returns the exit code."""
    files, wait, timeout = options.pop("files"), options.pop("wait"), options.pop("timeout")
    client = Client()
    receipt = method(client, target, read_text(text, files), **options)
    with noting_unread_input(files):
        return _report_sent(client, receipt, wait, timeout)


@click.command(cls=Command)
@click.argument("target", required=False, shell_complete=_complete_target)
@click.argument("text", required=False)
@click.option("--continue", "-c", "latest", is_flag=True, help="Use this folder's latest thread.")
@thread_option("--thread", "-t", metavar="NAME", help="Create this thread, or continue it.")
@click.option("--no-reply", is_flag=True, help="From a session: send a notice, with no reply.")
@message_options
def send(target: str | None, text: str | None, **options: Any) -> int:
    """Send a message to a thread, agent, folder, agent@peer or URL.

    $ threadline send . "Why is login slow?" --thread login --wait
    $ threadline send login "Fix it" --wait
    $ threadline send -c "And add a test"
    $ git diff | threadline send reviewer - --wait

    An agent or a folder starts a new thread. Put -- before text that starts with a dash.
    """
    if options["latest"]:
        if text is not None or options["thread"]:
            raise UsageError("bad_usage", '-c takes only the text: threadline send -c "TEXT"')
        target, text = ".", target
    elif target is None:
        raise UsageError("bad_usage", 'Say where to send it, as in: threadline send . "Hello"')
    return send_text(Client.send, target, text, **options)


@click.command(cls=Command)
@click.argument("message")
@timeout_option
def wait(message: str, timeout: float | None) -> int:
    """Wait for a message's answer, and print it.

    $ id=$(threadline send login "Run the slow tests")
    $ threadline wait $id --timeout 600
    """
    return _wait(Client(), message, timeout)


@click.command(cls=Command)
@click.argument("message")
def cancel(message: str) -> int:
    """Take a message out of the queue, or interrupt its turn.

    $ threadline cancel m-3f9a
    """
    receipt = Client().cancel(message)
    if receipt["state"] == "cancelled":
        report(receipt, f"Cancelled {receipt['id']}.")
        return 0
    if receipt["state"] in FINAL:
        report(receipt, f"Too late: {receipt['id']} is already {receipt['state']}.")
        return output.FAILED
    why = receipt["waiting_on"]["message"] if receipt["waiting_on"] else ""
    why += f" To end it now: threadline stop {_thread_label(receipt)}"
    report(receipt, f"The message will be cancelled once its turn can be interrupted. {why}")
    return output.TIMED_OUT


@click.command(cls=Command)
@click.argument("message")
@wait_option
@timeout_option
def retry(message: str, wait: bool, timeout: float | None) -> int:
    """Send a finished message again, as a new message.

    $ threadline retry m-3f9a --wait
    """
    client = Client()
    return _report_sent(client, client.retry(message), wait, timeout)
