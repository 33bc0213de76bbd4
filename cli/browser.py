"""ui and review."""

import os
import signal
import subprocess
import sys

import click

from threadline.client import Client, NotFoundError, Review, ThreadlineError, UsageError
from threadline.phrases import changed, plural
from threadline_cli.output import (
    FAILED,
    Command,
    echo,
    echo_err,
    json_option,
    report,
    thread_argument,
)

no_open_option = click.option("--no-open", is_flag=True, help="Only print the URL.")


def _open_browser(client: Client, url: str) -> None:
    """Apart from this command, which a browser must neither hold up nor take the terminal from."""
    subprocess.Popen(
        [sys.executable, "-P", "-m", "webbrowser", "-t", client.link_to(url)],
        env={name: value for name, value in os.environ.items() if name != "TERM"},  # No lynx.
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _print_ssh_hint(url: str) -> None:
    if os.environ.get("SSH_CONNECTION"):
        address = url.split("/")[2]
        echo_err(
            f"Over SSH, forward its port: ssh -L {address.partition(':')[2]}:{address} HOST",
            dim=True,
        )


@click.command(cls=Command)
@no_open_option
@click.option("--new-token", is_flag=True, help="Shut out every earlier URL, and its pages.")
@json_option
def ui(no_open: bool, new_token: bool, as_json: bool) -> None:
    """Open a live page with every thread, and what needs you.

    \b
      threadline ui
      threadline ui --no-open

    Whoever has the URL can act as you.
    """
    client = Client()
    url = client.ui(new_token=new_token)
    report(as_json, {"url": url}, url)
    _print_ssh_hint(url)
    if not no_open:
        _open_browser(client, url)


@click.command(cls=Command)
@thread_argument
@click.option("--unstaged", is_flag=True, help="Review its folder's unstaged changes instead.")
@click.option("--staged", is_flag=True, help="Review its folder's staged changes instead.")
@click.option("--base", metavar="REF", help="Review all since the merge base with REF instead.")
@click.option("--files", metavar="F,G", multiple=True, help="Only these, from the thread's folder.")
@no_open_option
@click.option("--cancel", is_flag=True, help="End the thread's open review, and send nothing.")
@json_option
def review(
    thread: str,
    unstaged: bool,
    staged: bool,
    base: str | None,
    files: tuple[str, ...],
    no_open: bool,
    cancel: bool,
    as_json: bool,
) -> int:
    """Review a thread's changes line by line, and send it your findings.

    \b
      threadline review login
      threadline review login --base main --files src,README.md
      threadline review login --cancel

    It lets a running turn finish, opens the diff in your browser, and waits until you submit.
    """
    sources = {"unstaged": unstaged, "staged": staged, "base": base is not None}
    source, *others = [name for name, given in sources.items() if given] or ["thread"]
    if others:
        raise UsageError("bad_usage", "Give only one of --unstaged, --staged and --base.")
    client = Client()
    if cancel:
        if source != "thread" or files:
            raise UsageError("bad_usage", "--cancel takes only the thread.")
        _report_outcome(client.cancel_review(thread), as_json)
        return 0
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    paths = [path.strip() for given in files for path in given.split(",") if path.strip()]
    key = os.urandom(12).hex()
    try:
        started = client.review(thread, source=source, base=base, files=paths or files, id=key)
        ended = client.wait_for_review(started, _ReviewProgress(client, no_open, as_json))
    except KeyboardInterrupt:
        try:
            ended = client.cancel_review(thread, key)
        except NotFoundError:  # It hadn't begun.
            raise click.Abort from None
    _report_outcome(ended, as_json)
    return 0 if ended["state"] in ("submitted", "empty") else FAILED


class _ReviewProgress:
    def __init__(self, client: Client, no_open: bool, as_json: bool) -> None:
        self._client, self._opens, self._as_json = client, not no_open, as_json
        self._url: str | None = None
        self._waiting: object = None

    def __call__(self, review: Review) -> None:
        if review["state"] == "open" and review["url"] and review["url"] != self._url:
            self._url = review["url"]
            echo_err(
                f"Reviewing {changed(review['changes'])}. Submit in the page, or press Ctrl-C."
            )
            (echo_err if self._as_json else echo)(self._url)
            _print_ssh_hint(self._url)
            if self._opens:
                _open_browser(self._client, self._url)
        if (waiting := review["waiting_on"]) and waiting != self._waiting:
            again = f" Open {self._url} or press Ctrl-C." if self._url else ""
            echo_err(waiting["message"] + again, "yellow")
        self._waiting = waiting


def _report_outcome(ended: Review, as_json: bool) -> None:
    if ended["state"] == "failed" and (error := ended["error"]):
        raise (UsageError if error["code"] == "bad_usage" else ThreadlineError)(**error)
    label, count = ended["thread_name"] or ended["thread"], len(ended["findings"])
    if ended["state"] == "submitted":
        found = plural(count, "finding") if count else "no findings"
        text = f"Sent round {ended['round']} to {label}, with {found}."
        text += f" For its answer: threadline wait {ended['message']}"
    elif ended["state"] == "empty":
        text = "There are no changes to review."
    else:
        text = ended["error"]["message"] if ended["error"] else "The review was cancelled."
        text += " Nothing was sent."
        text += f" {plural(count, 'draft')} will be in the next review." if count else ""
    report(as_json, ended, text)
