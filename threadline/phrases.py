"""Describes the public shapes in words, for both the terminal and the web page."""

import json
import os
from collections.abc import Mapping
from typing import Any

from threadline.core.durations import format_duration
from threadline.core.states import FINAL
from threadline.core.text import dollars, listed, quoted
from threadline.shapes import Changes, Cost, Memory, Merge, Message, Receipt, Spend, Thread

_CHECK_WORDS = {True: "check passed", False: "check failed", None: "not checked"}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dotted(*parts: str | None) -> str:
    """Joins the parts that aren't empty."""
    return " · ".join(filter(None, parts))


def short_path(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path.removeprefix(home) if f"{path}/".startswith(f"{home}/") else path


def price(cost: Cost | None) -> str:
    return dollars(cost["usd"]) if cost and cost["usd"] else ""


def spent(spend: Spend) -> str:
    amount = dollars(spend["usd"]) if spend["usd"] else "$0"
    return f"{amount} (estimated)" if spend["estimated"] else amount


def allowance(usd: dict[str, float], hops: int) -> str:
    """What `continue` allows: more dollars, by budget, and more messages between agents."""
    whose = {"tree": "for this thread's tree", "day": "today", "peer": "for its peer today"}
    parts = [f"{dollars(more)} more {whose[budget]}" for budget, more in usd.items()]
    return " and ".join(
        [*parts, f"{plural(hops, 'more message')} between agents"] if hops else parts
    )


def tokens(cost: Cost | None) -> str:
    count = sum(v for k, v in (cost or {}).items() if k.endswith("_tokens") and isinstance(v, int))
    return plural(count, "token") if count else ""


def changed(changes: Changes | None) -> str:
    if not changes or not changes["total_files"]:
        return "not tracked" if changes and changes["estimated"] else ""
    files = plural(changes["total_files"], "file")
    notes = [f"({note})" for note in ("estimated", "overlap") if changes.get(note)]
    return " ".join([files, f"+{changes['additions']}", f"-{changes['deletions']}", *notes])


def facts(receipt: Receipt) -> str:
    """A receipt in one line."""
    cost, check = receipt["cost"], receipt.get("check")
    return dotted(
        receipt["state"],
        "joined" if receipt.get("joined") else receipt["route"],
        tokens(cost),
        price(cost),
        changed(receipt["changes"]),
        check and _CHECK_WORDS[check["passed"]] if receipt["state"] == "answered" else None,
    )


def check_failed(receipt: Receipt) -> bool:
    return bool((check := receipt.get("check")) and check["passed"] is False)


def artifacts(receipt: Receipt) -> list[str]:
    lines = []
    for artifact in receipt["artifacts"]:
        lines.append(f"Artifact {artifact['name'] or artifact['id']}:")
        for part in artifact["parts"]:
            text = part.get("text", part.get("path", part.get("url")))
            lines.append(json.dumps(part["data"], ensure_ascii=False) if text is None else text)
    return lines


def warnings(receipt: Receipt) -> list[str]:
    lines = [
        f"Denied: {call['tool']} {call['detail']}".strip()
        + (f" ({call['reason']['message'].rstrip('.')})" if call["reason"] else "")
        for call in receipt["denied"]
    ]
    if (check := receipt["check"] if check_failed(receipt) else None) and receipt["state"] in FINAL:
        lines.append(f"The check {quoted(check['command'], 200)} failed:\n{check['output']}")
    if receipt["history_rebuilt"]:
        lines.append(
            "The session lacked some or all of this conversation, so it was given the thread's log."
        )
    return lines


def step_outcome(step: Mapping[str, Any]) -> str:
    """How a tool call ended, and how long it took."""
    if step["ok"] is None:
        return "no result"
    how = f"exit {step['exit_code']}" if step["exit_code"] else "ok" if step["ok"] else "failed"
    seconds = step["seconds"]
    return dotted(how, f"{seconds:.1f}s" if seconds < 60 else format_duration(seconds))


def merge_progress(merge: Merge) -> str:
    """What a merge that is under way waits for, if anything."""
    why = merge["waiting_on"]
    code, line = (why["code"], why["message"]) if why and why["code"] != "starting" else ("", "")
    if merge["state"] == "resolving" and code in ("", "turn", "merge"):
        return f"The agent is resolving conflicts in: {listed(merge['conflicts'])}"
    return line


def merge_outcome(merge: Merge) -> str:
    name = merge["thread_name"] or merge["thread"]
    if merge["state"] != "merged":
        return merge["error"]["message"] if merge["error"] else "The merge was cancelled."
    if not merge["commit"]:
        return f"Nothing to merge: {merge['branch']} has all the work of {name}."
    facts = dotted(changed(merge["changes"]), merge["check"] and "check passed")
    return f"Merged {name} into {merge['branch']} as {merge['commit'][:12]}: {facts}"


def merge_warnings(merge: Merge) -> list[str]:
    skipped = "The check wasn't run, since this work is from below full access."
    lines = [skipped] if merge["skipped_check"] else []
    return [*lines, f"The worktree stays. {merge['kept']}"] if merge["kept"] else lines


def worker(thread: Thread) -> str:
    """The thread's agent or folder, and the peer that the thread works for."""
    folder = thread["worktree"]["source"] if thread["worktree"] else thread["folder"]
    peer = f" for {thread['peer']}" if thread["peer"] and folder else ""
    return (thread["agent"] or folder.rpartition("/")[2] + "/") + peer


def sender(message: Message) -> str:
    what = "peer" if message["sender"].startswith(("p-", "c-")) else "thread"
    return f"{what} {message['sender_name']}" if message["sender_name"] else message["sender"]


def memory_line(memory: Memory) -> str:
    count = "not read yet" if memory["count"] is None else plural(memory["count"], "fact")
    return f"Memory: branch {memory['branch']}, {count}"
