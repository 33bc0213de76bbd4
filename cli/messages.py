"""Commands that send messages, and wait for, cancel or retry them."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import click

from threadline.client import FINAL, Client, Receipt, ThreadlineError, UsageError, WaitTimeout
from threadline.phrases import artifacts, check_failed, facts, memory_line, warnings
from threadline_cli import message_text, output
from threadline_cli.base import ACCESS_LEVELS, Command, completer, option_set, thread_option
from threadline_cli.output import echo, echo_err, for_each, hint, report, wants_json, warn, worst


def _check_seconds(ctx: click.Context, _: click.Parameter, value: float | None) -> float | None:
    if value is not None and not value >= 0:  # Unlike `value < 0`, this also refuses nan.
        raise click.BadParameter("it takes 0 or more seconds.")
    return value


_complete_target = completer("threads", "agents", "addresses", "outsiders")
messages_argument = click.argument("messages", metavar="MESSAGE...", nargs=-1, required=True)
wait_option = click.option("--wait", "-w", is_flag=True, help="Wait, and print the answer.")
timeout_option = click.option(
    "--timeout",
    type=float,
    callback=_check_seconds,
    metavar="SECONDS",
    help="Wait this long at most, then exit with 3. The agent keeps working.",
)
stream_option = click.option(
    "--stream", is_flag=True, help="Wait, and print text and tool calls live, even in a pipe."
)
message_options = option_set(
    click.option(
        "--file",
        "-f",
        "files",
        type=click.File("rb"),
        multiple=True,
        help="Add this file to the text. May be repeated.",
    ),
    click.option(
        "--attach",
        "-a",
        type=click.Path(allow_dash=True, readable=False),
        metavar="FILE",
        multiple=True,
        help="Attach a log, a diff or an image; - is standard input. May be repeated.",
    ),
    click.option(
        "--schema", type=click.File("rb"), help="Ask for an answer that fits this JSON Schema."
    ),
    click.option(
        "--check", metavar="CMD", help="Run this after the turn, and have the agent fix a failure."
    ),
    click.option(
        "--after",
        metavar="MESSAGE",
        multiple=True,
        help="Start once that message is answered, and pass its answer on. May be repeated.",
    ),
    click.option("--at", metavar="WHEN", help="Start at that time: 03:00, 2026-12-25, 45m…"),
    click.option("--model", metavar="MODEL", help="The new thread's model."),
    click.option(
        "--access", type=ACCESS_LEVELS, help="Give the new thread less access than usual."
    ),
    click.option(
        "--worktree", is_flag=True, help="Give the new thread its own git worktree and branch."
    ),
    click.option("--id", metavar="ID", help="Your own key. A second send with it does nothing."),
    wait_option,
    stream_option,
    timeout_option,
)


def _thread_label(receipt: Receipt) -> str:
    return receipt["thread_name"] or receipt["thread"]


def _follow(client: Client, message: str, timeout: float | None, stream: bool) -> Receipt:
    """Shows the turn as the options and the terminal allow, and prints its answer."""
    from threadline_cli.progress import Progress, can_draw
    from threadline_cli.steps import PipeStream

    quiet = wants_json()
    live = can_draw() and not quiet and (sys.stdout.isatty() or not stream)
    pipe = PipeStream() if stream and not (live or quiet) else None
    with Progress(client, quiet=quiet, live=live) as progress:
        if stream or live:
            for update in client.stream(message, timeout):
                if update["type"] == "receipt" and update["state"] in FINAL:
                    receipt = cast(Receipt, update)
                    break
                report(update)
                progress.show(update)
                if pipe:
                    pipe.show(update)
        else:
            receipt = client.wait(message, timeout, progress.update)
    if pipe:
        pipe.finish(receipt["reply"])
    elif receipt["reply"] is not None and not wants_json():
        echo(receipt["reply"].removesuffix("\n"))
    return receipt


def _wait(client: Client, message: str, timeout: float | None, stream: bool) -> int:
    line_type = {"type": "receipt"} if stream else {}
    try:
        receipt = _follow(client, message, timeout, stream)
    except WaitTimeout as error:
        report({**line_type, **error.receipt})
        if not wants_json():
            warn(error.message)
        return output.TIMED_OUT
    except KeyboardInterrupt:
        if wants_json():
            report({**line_type, **client.receipt(message)})
        commands = f"threadline wait {message}, threadline cancel {message}"
        echo_err(f"The message is still open. See: {commands}")
        return output.INTERRUPTED
    report(receipt)
    if not wants_json():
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
    return 0 if receipt["state"] == "answered" and not check_failed(receipt) else output.FAILED


def _report_sent(
    client: Client, receipt: Receipt, wait: bool, stream: bool, timeout: float | None
) -> int:
    """Prints a sent message's receipt, or waits for its answer. Returns the exit code."""
    if wait or stream or timeout is not None:
        return _wait(client, receipt["id"], timeout, stream)
    report(receipt, receipt["id"])
    reason = receipt["waiting_on"] or receipt["error"]
    why = f" {reason['message']}" if reason and reason["code"] != "at" else ""
    hint(f"{receipt['state'].capitalize()} in thread {_thread_label(receipt)}.{why}")
    if receipt["kind"] != "notice" and not receipt["error"]:
        by_waiting = f"Get the answer with: threadline wait {receipt['id']}"
        hint("Its answer will come as a message." if receipt["hops"] else by_waiting)
    return output.FAILED if receipt["state"] in FINAL - {"answered"} else 0


def _report_due(receipt: Receipt) -> None:
    """Says when, in this shell's time zone. Its imports would slow every other send."""
    from datetime import datetime

    from threadline.core.days import format_moment
    from threadline.core.durations import format_duration
    from threadline.daemon.service import service_for
    from threadline.home import Home

    moment = datetime.fromisoformat(receipt["due_at"] or "").timestamp()
    hint(f"Due on {format_moment(moment)}, in {format_duration(moment - time.time() + 1)}.")
    if not service_for(Home(), {}).path.exists():
        why = "No service keeps the daemon up, so after a restart or a crash this message waits"
        warn(f"{why} for your next command. To add one, run: threadline daemon install")


def send_text(method: Callable[..., Receipt], target: str, text: str | None, **options: Any) -> int:
    """Sends the text with a client method, as `message_options` say. Returns the exit code."""
    files, schema = options.pop("files"), options.pop("schema")
    waiting = [options.pop(name) for name in ("wait", "stream", "timeout")]
    message_text.check_one_use_of_stdin(text, schema, *files, *options["attach"])
    text = message_text.read_text(text, files)
    options["attach"] = message_text.read_attachments(options["attach"])
    options["schema"] = schema and message_text.read_schema(schema)
    client = Client()
    receipt = method(client, target, text, **options)
    if receipt.get("due_at") and receipt["state"] == "queued":
        _report_due(receipt)
    with message_text.noting_unread_input(files):
        return _report_sent(client, receipt, *waiting)


@click.command(cls=Command)
@click.argument("target", required=False, shell_complete=_complete_target)
@click.argument("text", required=False)
@click.option(
    "--continue", "-c", "latest", is_flag=True, help="Continue this folder's latest thread."
)
@thread_option("--thread", "-t", metavar="NAME", help="Create this thread, or continue it.")
@click.option("--now", is_flag=True, help="Join the running turn, after its current step.")
@click.option("--interrupt", is_flag=True, help="Stop the running turn, and deliver this next.")
@click.option("--no-reply", is_flag=True, help="For agents: don't send the answer back.")
@message_options
def send(target: str | None, text: str | None, **options: Any) -> int:
    """Send a message, and start a thread if needed.

    $ threadline send . "Why is login slow?" --thread login --wait
    $ threadline send login "Fix it" --wait
    $ threadline send -c "And add a test"
    $ threadline send login "Use bcrypt, not md5" --now
    $ git diff | threadline send reviewer "Review this" --attach - --wait
    $ threadline send docs "Describe the new API" --after m-3f9a --at 03:00

    TARGET is a thread, or else where a new thread starts: a folder, an agent, a peer's
    AGENT@PEER or an A2A agent's URL. Put -- before text that starts with a dash.
    """
    if options["latest"]:
        if text is not None or options["thread"]:
            raise UsageError("bad_usage", '-c takes only the text: threadline send -c "TEXT"')
        target, text = ".", target
    elif target is None:
        raise UsageError("bad_usage", 'Say where to send it, as in: threadline send . "Hello"')
    return send_text(Client.send, target, text, **options)


def _wait_for_each(client: Client, ids: Sequence[str], timeout: float | None, stream: bool) -> int:
    """The timeout is for all of them together. Ctrl-C ends all the waits."""

    def wait_for(message: str) -> int:
        left = None if timeout is None else max(started + timeout - time.monotonic(), 0)
        if (status := _wait(client, message, left, stream)) == output.INTERRUPTED:
            raise click.exceptions.Exit(status)
        return status

    started = time.monotonic()
    return for_each(ids, wait_for)


@click.command(cls=Command)
@messages_argument
@stream_option
@timeout_option
def wait(messages: tuple[str, ...], stream: bool, timeout: float | None) -> int:
    """Wait for the answers to messages, and print them in order.

    $ id=$(threadline send login "Run the slow tests")
    $ threadline wait $id --timeout 600
    $ threadline wait m-3f9a m-77c0 --json    # each receipt is a line
    """
    return _wait_for_each(Client(), messages, timeout, stream)


@click.command(cls=Command)
@click.argument(
    "words",
    metavar="THREAD|MESSAGE...",
    nargs=-1,
    required=True,
    shell_complete=completer("threads"),
)
def cancel(words: tuple[str, ...]) -> int:
    """Cancel a thread's running turn, or a message.

    $ threadline cancel login
    $ threadline cancel m-3f9a m-77c0

    A queued message is taken out of the queue. With --json, each receipt is a line.
    """
    client = Client()
    return for_each(words, lambda word: worst(map(_report_cancelled, _cancel(client, word))))


def _cancel(client: Client, word: str) -> list[Receipt]:
    """A thread's name may look like the start of a message's id, so both are tried."""
    try:
        return [client.cancel(word)]
    except ThreadlineError as no_message:
        if no_message.code not in ("unknown_message", "ambiguous", "not_allowed"):
            raise
        try:
            return client.cancel_turn(word)
        except ThreadlineError as error:
            if error.code == "no_turn":
                raise
            if word.lower().startswith("m-") or error.code != "unknown_thread":
                raise no_message from None
            why = error.message.replace("no thread", "no message or thread", 1)
            raise type(error)("unknown_message", why) from None


def _report_cancelled(receipt: Receipt) -> int:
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
@messages_argument
@wait_option
@stream_option
@timeout_option
def retry(messages: tuple[str, ...], wait: bool, stream: bool, timeout: float | None) -> int:
    """Send failed or finished messages again.

    $ threadline retry m-3f9a --wait
    $ threadline retry m-3f9a m-77c0
    """

    def send_again(message: str) -> int:
        sent.append((receipt := client.retry(message))["id"])
        return 0 if waits else _report_sent(client, receipt, wait, stream, timeout)

    client, sent, waits = Client(), list[str](), wait or stream or timeout is not None
    status = for_each(dict.fromkeys(messages), send_again)
    return worst([status, _wait_for_each(client, sent, timeout, stream) if waits else 0])
