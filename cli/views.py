"""Commands that list threads, show a thread or its changes, and follow events."""

import sys
import time
from collections.abc import Iterator
from datetime import datetime
from typing import cast

import click

from threadline import phrases
from threadline.client import Client, Event, Thread
from threadline.core.days import parse_since
from threadline.core.durations import format_duration
from threadline.core.text import escape_invisible, escape_name, one_line
from threadline.phrases import short_path
from threadline.shapes import Changes, Conversation, FileChange, Message, Remark, Step
from threadline_cli.base import Command, completer, thread_command
from threadline_cli.layout import Cell, ago, clock, table
from threadline_cli.output import echo, report, style, wants_json, warn
from threadline_cli.steps import record_lines

LONG_ANSWER = 200  # Characters. In a fork, a shorter answer is simply printed again.
_COLOURS = {
    "working": "cyan",
    "background": "cyan",
    "waiting": "yellow",
    "needs you": "yellow",
    "done": "green",
    "merged": "green",
    "answered": "green",
    "failed": "red",
}
_STATUS_COLOURS = {"added": "green", "deleted": "red", "renamed": "cyan"}
_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _status(thread: Thread) -> tuple[str, str | None]:
    # A session's command may be talking to an older daemon, which gives no status.
    word = thread.get("status", thread["activity"])
    return word + (f" +{thread['queued']}" if thread["queued"] else ""), _COLOURS.get(word)


def _doing(thread: Thread, width: int = 32) -> str:
    if not (doing := thread.get("doing")):
        return ""
    seconds = max(time.time() - datetime.fromisoformat(doing["since"]).timestamp(), 0)
    return f"{one_line(doing['text'], width)} ({format_duration(int(seconds))})"


def _row(thread: Thread, prefix: str) -> list[Cell]:
    return [
        prefix + (thread["name"] or thread["id"]) + (" (pinned)" if thread["pinned"] else ""),
        _status(thread),
        _doing(thread),
        (f"● {thread['unread']}" if thread["unread"] else "", "magenta"),
        phrases.worker(thread),
        str(thread["message_count"]),
        phrases.changed(thread["changes"]),
        (f"{thread['open_findings']} open" if thread["open_findings"] else "", "yellow"),
        phrases.price(thread["cost"]),
        ago(thread["updated_at"]),
        thread["title"],
    ]


@click.command(cls=Command)
@click.option("--here", is_flag=True, help="Only threads in this folder.")
@click.option("--tree", is_flag=True, help="Draw children under their parents.")
@click.option(
    "--since", metavar="WHEN", help="Only threads active since: 2h, yesterday, 2026-12-25…"
)
@click.option("--search", metavar="WORDS", help="Only threads with all these words, even archived.")
@click.option("--all", "archived", is_flag=True, help="Include archived threads.")
@click.option("--limit", type=click.IntRange(min=1), default=200, help="The most to list (200).")
def threads(
    here: bool, tree: bool, since: str | None, search: str | None, archived: bool, limit: int
) -> None:
    """List threads, the most recently active first.

    $ threadline threads
    $ threadline threads --here --since yesterday
    $ threadline threads --search "login timeout"
    """
    client = Client()
    folder, moment = "." if here else None, parse_since(since, time.time()) if since else None
    found = client.threads(
        folder=folder, since=moment, search=search, archived=archived, limit=limit + 1
    )
    if found[limit:]:
        warn(f"Only the latest {limit} are listed. Raise --limit for more.")
    found = _with_children(client, found[:limit]) if tree else found[:limit]
    if found and not wants_json():
        _print_threads(found, tree)
    elif here or since or search:
        report(found, "No thread matches.")
    else:
        report(found, 'No threads. Start one with: threadline send . "Hello" --wait')


def _with_children(client: Client, found: list[Thread]) -> list[Thread]:
    """Adds the threads' descendants, since completed children are archived and so unlisted."""
    known = {thread["id"] for thread in found}
    for thread in found:  # The loop also visits the children that it appends.
        if set(thread["children"]) - known:
            more = client.threads(parent=thread["id"], archived=True, limit=len(thread["children"]))
            found += [child for child in more if child["id"] not in known]
            known |= set(thread["children"])
    return found


def _tree_rows(
    by_id: dict[str, Thread], thread: Thread, prefix: str = "", indent: str = ""
) -> Iterator[list[Cell]]:
    yield _row(thread, prefix)
    children = [by_id[child] for child in thread["children"] if child in by_id]
    for child in children:
        branch, below = ("└ ", "  ") if child is children[-1] else ("├ ", "│ ")
        yield from _tree_rows(by_id, child, indent + branch, indent + below)


def _print_threads(found: list[Thread], tree: bool) -> None:
    by_id = {thread["id"]: thread for thread in found} if tree else {}
    rows = [row for item in found if item["parent"] not in by_id for row in _tree_rows(by_id, item)]
    headings = "THREAD STATUS DOING UNREAD AGENT MSGS CHANGES FINDINGS COST ACTIVE TITLE"
    table(headings.split(), rows)
    for thread in found:
        if thread["activity"] == "waiting" and thread["waiting_on"]:
            why = f"{thread['name'] or thread['id']} is waiting: {thread['waiting_on']['message']}"
            echo(why, "yellow")


def _print_quoted(text: str) -> None:
    """Prints text indented, so that none of it can pass for one of our headings."""
    for line in style(text).strip("\n").split("\n"):
        click.echo(f"  {line}".rstrip())


def _byline(agent: str, colour: str, at: str, about: str, unread: bool) -> str:
    line = style(agent, colour, bold=True) + style(f"  {clock(at)} · {about}", dim=True)
    return line + (style("  ● unread", "magenta") if unread else "")


def _print_remark(remark: Remark, agent: str) -> None:
    click.echo("\n" + _byline(agent, "green", remark["at"], "unasked", remark["unread"]))
    _print_quoted(remark["text"])


def _print_steps(steps: list[Step]) -> None:
    for line in record_lines(steps):
        click.echo(f"  {line}")


def _print_message(message: Message, agent: str, steps: list[Step], answered_at: str) -> None:
    """`answered_at` is the message under which this one's reply is printed."""
    kind = "" if message["kind"] == "request" else f" · {message['kind']}"
    sent = f"  {clock(message['created_at'])} · {message['id']}{kind}"
    click.echo(f"\n{style(phrases.sender(message), 'blue', bold=True)}{style(sent, dim=True)}")
    _print_quoted(message["text"])
    for file in message.get("attachments", ()):
        echo(f"  Attached: {one_line(file.get('filename', ''), 200)} ({file['path']})", dim=True)
    _print_steps(steps)
    colour = "red" if message["error"] else _COLOURS.get(message["state"], "yellow")
    facts = phrases.facts(message)
    click.echo(_byline(agent, colour, message["updated_at"], facts, message["unread"]))
    if answered_at != message["id"]:
        echo(f"  It has the same answer as {answered_at}, below.", dim=True)
    elif message["reply"]:
        _print_quoted(message["reply"])
    for line in phrases.artifacts(message):
        _print_quoted(line)
    for reason in filter(None, [message["waiting_on"], message["error"]]):
        echo(f"  {reason['message']}", colour)
    for warning in phrases.warnings(message):
        echo(f"  {warning}", "yellow")


def _answer_key(message: Message) -> object:
    """Equal for messages that share an answer. A fork's copies have no turn to show that."""
    reply, turn = message["reply"], message["turn"]
    return (turn, reply) if reply and (turn or len(reply) > LONG_ANSWER) else message["id"]


def _print_conversation(shown: Conversation, steps: list[Step]) -> None:
    """A turn's steps go under its first message, and its answer under its last.

    The steps between turns go by their time.
    """
    last_with = {_answer_key(message): message["id"] for message in shown["messages"]}
    agent, by_turn = shown["agent"] or shown["harness"], dict[str, list[Step]]()
    asides: list[Remark | Step] = [*shown["remarks"]]
    for step in steps:
        (by_turn.setdefault(step["turn"], []) if step["turn"] else asides).append(step)
    asides.sort(key=lambda aside: aside["at"], reverse=True)
    for message in [*shown["messages"], None]:
        while asides and not (message and message["created_at"] <= asides[-1]["at"]):
            if "kind" in (aside := asides.pop()):
                _print_steps([cast(Step, aside)])
            else:
                _print_remark(aside, agent)
        if message:
            own = by_turn.pop(message["turn"] or "", [])
            if own and own[-1]["kind"] == "text" and own[-1]["text"] == message["reply"]:
                own.pop()  # The reply follows.
            _print_message(message, agent, own, last_with[_answer_key(message)])


@thread_command
@click.option("--steps", is_flag=True, help="Include each tool call and its result.")
def show(thread: str, steps: bool) -> None:
    """Show a thread's conversation, and mark its answers read.

    $ threadline show login
    $ threadline show login --steps
    $ threadline show login --json    # leaves them unread
    """
    found = {"steps": Client().steps(thread)} if steps else {}
    shown = Client().show(thread, mark_read=not wants_json())
    if wants_json():
        return report({**shown, **found})
    session = shown["session"]
    click.echo(f"{style(shown['name'] or shown['id'], bold=True)}  {style(shown['title'])}")
    about = [short_path(shown["folder"]), f"{shown['access']} access"] if shown["folder"] else []
    about += [f"with peer {shown['peer']}"] if shown["peer"] else []
    about += [phrases.plural(shown["message_count"], "message"), phrases.price(shown["cost"])]
    click.echo(style(*_status(shown)) + style(f" · {phrases.dotted(*about)}", dim=True))
    if doing := _doing(shown, 200):
        echo(doing, "cyan")
    ids = [f"thread {shown['id']}", session["id"] and f"session {session['id']}"]
    echo(phrases.dotted(*ids, f"pid {session['pid']}" if session["pid"] else ""), dim=True)
    children = f"children {', '.join(shown['children'])}" if shown["children"] else ""
    branch = f"branch {shown['worktree']['branch']}" if shown["worktree"] else ""
    if shown["worktree"] and shown["worktree"].get("state") in ("merged", "discarded"):
        branch += f" ({shown['worktree']['state']})"
    parent = f"child of {shown['parent']}" if shown["parent"] else ""
    if family := phrases.dotted(parent, children, branch):
        echo(family, dim=True)
    if (merge := shown.get("merge")) and merge["state"] != "merged":
        why = merge["error"]["message"] if merge["error"] else phrases.merge_progress(merge)
        echo(f"Merge: {merge['state']}. {why}".rstrip(), "yellow")
    if "audit" in shown:
        echo(f"Audit: {shown['audit']}", dim=True)
    if "memory" in shown:
        echo(phrases.memory_line(shown["memory"]), dim=True)
    if shown["always_allowed"]:
        echo(f"always allowed: {', '.join(shown['always_allowed'])}", dim=True)
    _print_conversation(shown, found.get("steps", []))
    if phrases.changed(shown["changes"]):
        click.echo()
        print_changes(shown["changes"], f"threadline diff {shown['name'] or shown['id']}")


def _describe(event: Event) -> str:
    data = event["data"]
    reason = data.get("error") or data.get("waiting_on") or {}
    keys = ("route", "state", "path", "reason", "tool", "detail", "text", "reply", "title")
    words = [data.get(key) for key in keys]
    if event["kind"] == "tool_result":
        words = [
            data["tool"],
            one_line(data["detail"], 60),
            f"· {phrases.step_outcome(data)} ·",
            data["output"],
        ]
    words += [data.get("of"), data.get("target")]
    words += ["(joined)"] if data.get("joined") else []
    words += [fact["path"] for fact in data.get("writes", ())]
    return one_line(" ".join(filter(None, [*words, reason.get("message")])), 300)


@click.command(cls=Command)
@click.argument("thread", required=False, shell_complete=completer("threads"))
def watch(thread: str | None) -> None:
    """Print events live, for one thread or all, until Ctrl-C.

    $ threadline watch
    $ threadline watch login --json    # one event a line
    """
    for event in Client().watch(thread):
        if wants_json():
            report(event)
            continue
        failed = event["data"].get("error") or event["data"].get("ok") is False
        colour = "red" if failed else _COLOURS.get(event["kind"])
        parts = [
            style(clock(event["at"]), dim=True),
            style(event["name"] or event["thread"], bold=True),
            style(f"{event['kind']:<11}", colour),
            style(_describe(event)),
        ]
        click.echo("  ".join(parts).rstrip())


def _file_row(file: FileChange) -> list[Cell]:
    name = f"{file['old_path']} → {file['path']}" if file["old_path"] else file["path"]
    flag = "binary" if file["binary"] else "too large" if file["too_large"] else None
    counts: list[Cell] = [(f"+{file['additions']}", "green"), (f"-{file['deletions']}", "red")]
    if flag and not (file["additions"] or file["deletions"]):
        counts = [(flag, "yellow"), ""]
    shown = escape_name(name)
    return [(file["status"], _STATUS_COLOURS.get(file["status"])), *counts, shown]


def print_changes(changes: Changes, command: str = "") -> None:
    """`command` lists the files that a summary leaves out."""
    if changes["diffs"]:
        table(["CHANGE", "ADDED", "REMOVED", "FILE"], [*map(_file_row, changes["diffs"])])
    if omitted := changes.get("omitted_files"):
        echo(f"… and {omitted:,} more. List them all with: {command}", dim=True)
    echo(phrases.changed(changes) or "No changes.")


@thread_command
@click.option("--patch", "-p", is_flag=True, help="Print a patch that git apply takes.")
@click.option("--message", "-m", metavar="ID", help="Only what that message's turn changed.")
def diff(thread: str, patch: bool, message: str | None) -> None:
    """Show which files a thread has changed so far.

    $ threadline diff login
    $ threadline diff login --patch
    """
    client = Client()
    if wants_json():
        return report(client.diff(thread, message=message))
    if not patch:
        return print_changes(client.diff(thread, message=message))
    data, changes = client.patch(thread, message=message)
    if sys.stdout.isatty():
        for line in data.decode(errors="replace").split("\n")[:-1]:
            echo(line, _LINE_COLOURS.get(line[:1]))
    else:
        sys.stdout.buffer.write(data)  # Byte for byte, or the patch wouldn't apply.
    missing = [escape_invisible(file["path"]) for file in changes["diffs"] if not file["patch"]]
    if missing:
        listed = ", ".join(missing[:20]) + (", …" if len(missing) > 20 else "")
        warn(f"Left out as binary, too large or estimated: {listed}")
    elif changes["estimated"]:
        warn("This is an estimate: it may lack changes, or hold someone else's.")
