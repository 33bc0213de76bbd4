"""Commands that open the web page: ui and review."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

import click

from threadline.client import Client, NotFoundError, Review, ThreadlineError, UsageError
from threadline.phrases import changed, plural
from threadline_cli.base import Command, thread_command
from threadline_cli.output import FAILED, echo, echo_err, report, wants_json, warn

no_open_option = click.option("--no-open", is_flag=True, help="Only print the URL.")


def _open_browser(client: Client, url: str) -> None:
    """Starts the browser detached, so that it can't block this command or take its terminal."""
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
        port = address.partition(":")[2]
        echo_err(f"Over SSH, forward its port: ssh -L {port}:{address} HOST", dim=True)


@click.command(cls=Command)
@no_open_option
@click.option("--new-token", is_flag=True, help="Make a new URL. Earlier URLs stop working.")
def ui(no_open: bool, new_token: bool) -> None:
    """Open the board: a live web page with every thread.

    $ threadline ui
    $ threadline ui --no-open

    Whoever has the URL can act as you.
    """
    client = Client()
    url = client.ui(new_token=new_token)
    public_url = client.public_ui()
    report({"url": url, "public_url": public_url}, url)
    if public_url:
        echo_err(f"From another device: {public_url}", dim=True)
    if public_url and new_token:
        warn("The next notification has the new URL. Make sure that no lost device still gets it.")
    _print_ssh_hint(url)
    if not no_open:
        _open_browser(client, url)


@thread_command
@click.option("--unstaged", is_flag=True, help="Review the folder's unstaged changes instead.")
@click.option("--staged", is_flag=True, help="Review the folder's staged changes instead.")
@click.option("--base", metavar="REF", help="Review changes since the merge base with REF.")
@click.option(
    "--files",
    metavar="F,G",
    multiple=True,
    help="Only these paths, in the thread's folder.",
)
@no_open_option
@click.option("--cancel", is_flag=True, help="End the thread's open review, and send nothing.")
def review(
    thread: str, base: str | None, files: Sequence[str], no_open: bool, cancel: bool, **flags: bool
) -> int:
    """Comment on a thread's changes, line by line, in your browser.

    $ threadline review login
    $ threadline review login --base main --files src,README.md
    $ threadline review login --cancel

    A running turn finishes first. When you submit the review, the agent gets your comments.
    """
    sources = {**flags, "base": base is not None}
    source, *others = [name for name, given in sources.items() if given] or ["thread"]
    if others:
        raise UsageError("bad_usage", "Give only one of --unstaged, --staged and --base.")
    client = Client()
    if cancel:
        if source != "thread" or files:
            raise UsageError("bad_usage", "--cancel takes only the thread.")
        _report_outcome(client.cancel_review(thread))
        return 0
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    paths = [path.strip() for given in files for path in given.split(",") if path.strip()]
    key = os.urandom(12).hex()  # Lets Ctrl-C cancel a review whose start hasn't returned.
    try:
        started = client.review(thread, source=source, base=base, files=paths or files, id=key)
        ended = client.wait_for_review(started, _ReviewProgress(client, no_open))
    except KeyboardInterrupt:
        try:
            ended = client.cancel_review(thread, key)
        except NotFoundError:  # The review hadn't begun.
            raise click.Abort from None
    _report_outcome(ended)
    return 0 if ended["state"] in ("submitted", "empty") else FAILED


class _ReviewProgress:
    """Prints and opens a review's URL once there is one, and says what the review waits for."""

    def __init__(self, client: Client, no_open: bool) -> None:
        self._client, self._opens = client, not no_open
        self._url: str | None = None
        self._waiting: object = None

    def __call__(self, review: Review) -> None:
        if review["state"] == "open" and review["url"] and review["url"] != self._url:
            self._url = review["url"]
            changes = changed(review["changes"])
            echo_err(f"Reviewing {changes}. Submit in the page, or press Ctrl-C.")
            (echo_err if wants_json() else echo)(self._url)
            _print_ssh_hint(self._url)
            if self._opens:
                _open_browser(self._client, self._url)
        if (waiting := review["waiting_on"]) and waiting != self._waiting:
            again = f" Open {self._url} or press Ctrl-C." if self._url else ""
            warn(waiting["message"] + again)
        self._waiting = waiting


def _report_outcome(ended: Review) -> None:
    if ended["state"] == "failed" and (error := ended["error"]):
        raise (UsageError if error["code"] == "bad_usage" else ThreadlineError)(**error)
    label, count = ended["thread_name"] or ended["thread"], len(ended["findings"])
    if ended["state"] == "submitted":
        found = plural(count, "finding") if count else "no findings"
        text = f"Sent round {ended['round']} to {label}, with {found}."
        text += f" For its answer: threadline wait {ended['message']}"
    elif ended["state"] == "empty":
        text = "There are no changes to review."
        if still_open := ended["open_findings"]:
            text += f" The thread still has {plural(still_open, 'open finding')}."
    else:
        text = ended["error"]["message"] if ended["error"] else "The review was cancelled."
        text += " Nothing was sent."
        text += f" {plural(count, 'draft')} will be in the next review." if count else ""
    report(ended, text)
