"""Turns stored state into the public shapes. Each key is written out, so none leaks by mistake."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import cast, overload

from threadline import shapes
from threadline.core.attention import AT_WORK
from threadline.core.changes import MAX_SUMMARISED, DiffSegment, FileChange, Totals, summarise
from threadline.core.folder_work import Merge
from threadline.core.inbox import Item
from threadline.core.journal import JournalEntry
from threadline.core.models import (
    OWNER,
    Agent,
    Approval,
    CheckResult,
    Cost,
    Message,
    Reason,
    Thread,
)
from threadline.core.parts import Artifact
from threadline.core.states import FINAL
from threadline.core.turn import NO_STEERING
from threadline.core.work import WorkState
from threadline.store.store import Store
from threadline.system.pacing import Paced

Summary = Callable[[str, str | None], tuple[Totals, list[FileChange]]]  # By thread and turn.

HELD = Reason(code="approval", message="The owner has yet to answer. See: threadline approvals")
_BEHIND = Reason(code="turn", message="The current turn has to end first.")
_NEXT = Reason(code="next", message="The message is next in line.")
_UNCONFIRMED = Reason(code="confirmation", message="The agent hasn't confirmed the message yet.")
_JOINING = Reason(code="boundary", message="The agent takes the message after its current step.")
_ENDING = Reason(code="ending", message="The agent has been asked to stop.")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def reason(why: Reason | None) -> shapes.Reason | None:
    return {"code": why.code, "message": why.message} if why else None


@overload
def cost(used: Cost) -> shapes.Cost: ...
@overload
def cost(used: Cost | None) -> shapes.Cost | None: ...
def cost(used: Cost | None) -> shapes.Cost | None:
    if used is None:
        return None
    return {
        "usd": used.usd,
        "input_tokens": used.input_tokens,
        "output_tokens": used.output_tokens,
        "cache_read_tokens": used.cache_read_tokens,
        "cache_write_tokens": used.cache_write_tokens,
    }


def _waiting_on(message: Message, thread: Thread, work: WorkState) -> Reason | None:
    if message.state in FINAL:
        return None
    if thread.remote or message.deferred:
        return message.waiting_on
    if message.state == "held":
        return HELD
    if work.waiting_on:
        return work.waiting_on
    turn = work.turn
    if turn and (joining := turn.joining_with(message.id)):
        return _ENDING if joining.ending else _JOINING
    if turn and (message.id in turn.ending or (message.steer == "interrupt" and turn.stopping)):
        return _ENDING
    if message.state == "queued":
        if work.cannot_take_now(message):
            return NO_STEERING
        joins = message.steer == "now" and message.sender == OWNER  # Others may be held back.
        return _BEHIND if turn and turn.begun and not joins else _NEXT
    return _UNCONFIRMED if message.state == "sent" else None


def receipt(
    store: Store,
    message: Message,
    thread: Thread,
    work: WorkState,
    *,
    chunks: bool = True,
    summary: Summary | None = None,
) -> shapes.Receipt:
    """Without `chunks`, the artifacts of a running turn are left out.

    Many messages can share a turn, so a list of receipts passes a `summary` that is cached.
    """
    summary = summary or store.changes.summary
    artifacts = store.artifacts.so_far(message) if chunks else message.artifacts
    ran = message.turn and message.state in FINAL
    return {
        "id": message.id,
        "thread": message.thread,
        "thread_name": thread.name,
        "state": message.state,
        "route": message.route,
        "session_id": message.session_id,
        "waiting_on": reason(_waiting_on(message, thread, work)),
        "reply": message.reply,
        "data": message.data and json.loads(message.data),
        "check": check(message.check_result),
        "needs_input": message.needs_input,
        "joined": message.joined,
        "artifacts": list(map(_artifact, artifacts)),
        "error": reason(message.error),
        "changes": changes(*summary(thread.id, message.turn)) if ran else None,
        "kind": message.kind,
        "in_reply_to": message.in_reply_to,
        "hops": message.hops,
        "cost": cost(message.cost),
        "denied": [
            {"tool": one.tool, "detail": one.detail, "reason": reason(one.reason)}
            for one in message.denied
        ],
        "history_rebuilt": message.history_rebuilt,
        "turn": message.turn,
        "retry_of": message.retry_of,
        "after": [one.message for one in message.after],
        "due_at": timestamp(message.due_at) if message.due_at else None,
        "created_at": timestamp(message.created_at),
        "updated_at": timestamp(message.updated_at),
    }


def check(result: CheckResult | None) -> shapes.CheckResult | None:
    if result is None:
        return None
    return {"command": result.command, "passed": result.passed, "output": result.output}


def merge(thread: Thread, stored: Merge, work: WorkState) -> shapes.Merge:
    waits = work.waiting_on or (_BEHIND if work.turn and not stored.is_active else None)
    return {
        "id": stored.id,
        "thread": thread.id,
        "thread_name": thread.name,
        "state": stored.state,
        "branch": stored.target.branch if stored.target else None,
        "commit": stored.landed_commit,
        "changes": changes(stored.changes),
        "conflicts": stored.resolved,
        "check": check(stored.check),
        "skipped_check": stored.skipped_check,
        "kept": stored.kept,
        "waiting_on": reason(waits) if stored.is_open else None,
        "error": reason(stored.error),
    }


def attachments(message: Message) -> list[shapes.Part]:
    return [cast(shapes.Part, part.shown()) for part in message.parts or () if part.path]


def doing(work: WorkState) -> shapes.Doing | None:
    """The newest tool call that is still open, or else what the agent does between calls."""
    if (why := work.waiting_on) and why.code in AT_WORK - {"starting"}:
        return {"text": why.message.rstrip("."), "since": timestamp(work.stepped_at)}
    turn = work.confirmed_turn
    if not (turn or (work.launch and work.launch.busy)):
        return None
    for call in reversed(work.calls.values()):
        if not turn or call.turn == turn.id:
            return {"text": f"{call.tool} {call.detail}".strip(), "since": timestamp(call.at)}
    since = timestamp(work.stepped_at or work.active_at)
    return {"text": work.progress or "Thinking", "since": since} if turn else None


def _artifact(stored: Artifact) -> shapes.Artifact:
    return {"id": stored.id, "name": stored.name, "parts": stored.shown()["parts"]}


def changes(
    totals: Totals, files: list[FileChange] | None = None, most: int | None = MAX_SUMMARISED
) -> shapes.Changes:
    shown: shapes.Changes = {
        "total_files": totals.total_files,
        "additions": totals.additions,
        "deletions": totals.deletions,
        "estimated": totals.estimated,
        "overlap": totals.overlap,
    }
    if files is not None:
        shown["diffs"] = list(map(_file_change, files[:most]))
        if omitted := totals.total_files - len(shown["diffs"]):
            shown["omitted_files"] = omitted
    return shown


def _file_change(file: FileChange) -> shapes.FileChange:
    return {
        "path": file.path,
        "old_path": file.old_path,
        "status": file.status,
        "additions": file.additions,
        "deletions": file.deletions,
        "binary": file.binary,
        "too_large": file.too_large,
    }


async def diff(segments: list[DiffSegment]) -> shapes.Changes:
    """The changes with every file and its patch, or null where there is none to give."""
    patches: dict[str, bytes] = {}
    async for segment in Paced(segments):
        for file, patch in segment.by_file():
            patches[file.path] = patches.pop(file.old_path or file.path, b"") + patch
    totals, files = summarise([segment.diff for segment in segments])
    rows: list[shapes.FileChange] = [
        {**_file_change(file), "patch": patches[file.path].decode(errors="replace") or None}
        async for file in Paced(files)
    ]
    return {**changes(totals), "diffs": rows}


def event(store: Store, entry: JournalEntry) -> shapes.Event:
    """Adds the message's text or reply, which the journal doesn't repeat."""
    thread, data = store.threads.get(entry.thread), dict(entry.data)
    field = {"queued": "text", "answered": "reply"}.get(entry.kind)
    if field and entry.message and (message := store.messages.get(entry.message)):
        data[field] = getattr(message, field)
    return {
        "seq": entry.seq,
        "at": timestamp(entry.at),
        "thread": entry.thread,
        "name": thread.name if thread else None,
        "message": entry.message,
        "kind": entry.kind,
        "data": data,
    }


def agent(stored: Agent) -> shapes.Agent:
    profile = stored.profile
    return {
        "name": stored.name,
        "folder": profile.folder,
        "harness": profile.harness,
        "interactive": profile.interactive,
        "access": profile.access,
        "model": profile.model,
        "env": sorted(profile.env),  # Only the names, since the values are often secrets.
        "args": profile.args,
        "about": stored.about,
        "max_running": stored.max_running,
    }


def approval(store: Store, stored: Approval) -> shapes.Approval:
    thread = store.threads.get(stored.thread)
    return {
        "id": stored.id,
        "kind": stored.kind,
        "thread": stored.thread,
        "name": thread.name if thread else None,
        "message": stored.message,
        "tool": stored.tool,
        "detail": stored.detail,
        "input": stored.input,
        "rules": stored.rules,
        "state": stored.state,
        "always": stored.always,
        "note": stored.note,
        "granted_for": stored.granted_for,
        "created_at": timestamp(stored.created_at),
        "expires_at": timestamp(stored.expires_at),
    }


def inbox_item(store: Store, item: Item) -> shapes.InboxItem:
    thread, asked = store.threads.get(item.thread), store.approvals.by_prefix(item.id)
    return {
        "id": item.id,
        "kind": item.kind,
        "thread": item.thread,
        "thread_name": thread.name if thread else None,
        "thread_title": thread.title if thread else "",
        "message": item.message,
        "text": item.text,
        "remedy": item.remedy,
        "at": timestamp(item.at),
        "approval": approval(store, asked[0]) if asked else None,
    }
