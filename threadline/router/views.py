"""Stored state in the public shapes of `threadline.shapes`."""

from datetime import UTC, datetime
from typing import Any

from threadline.core.changes import FileChange, Totals, summarise
from threadline.core.entry import ResumeEntry
from threadline.core.models import OWNER, Agent, Approval, Message, Reason, Thread
from threadline.core.states import FINAL
from threadline.store.changes import Stretch
from threadline.store.store import Store
from threadline.store.tables import JournalEntry
from threadline.system.process import is_alive

Json = dict[str, Any]

_NOT_ON_A_RECEIPT = {"seq", "sender", "key", "carrier", "unread", "text"}
_NOT_ON_A_RECEIPT |= {
    "awaited",
    "returned_as",
    "offered",
    "parts",
    "metadata",
    "direct",
    "artifacts",
}

_BEHIND = Reason(code="turn", message="An earlier message has the session.")
_HELD = Reason(code="approval", message="It waits for the owner. See: threadline approvals")
_NEXT = Reason(code="next", message="It is next in line.")
_UNCONFIRMED = Reason(code="confirmation", message="The agent hasn't confirmed it yet.")
_ENDING = Reason(code="ending", message="The agent has been asked to stop.")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _waiting_on(message: Message, entry: ResumeEntry) -> Reason | None:
    if message.state in FINAL:
        return None
    if message.state == "held":
        return _HELD
    if entry.waiting_on:
        return entry.waiting_on
    if entry.turn and message.id in entry.turn.ending:
        return _ENDING
    if message.state == "queued":
        return _BEHIND if entry.turn and entry.turn.begun else _NEXT
    return _UNCONFIRMED if message.state == "sent" else None


def receipt(store: Store, message: Message, thread: Thread, entry: ResumeEntry) -> Json:
    remote = message.waiting_on if message.state not in FINAL else None
    waiting_on = remote if thread.remote else _waiting_on(message, entry)
    ran = message.turn and message.state in FINAL
    return {
        **message.model_dump(exclude=_NOT_ON_A_RECEIPT),
        "waiting_on": waiting_on and waiting_on.model_dump(),
        "thread_name": thread.name,
        "artifacts": [artifact.shown() for artifact in message.artifacts],
        "changes": changes(*store.changes(thread.id, message.turn)) if ran else None,
        "created_at": timestamp(message.created_at),
        "updated_at": timestamp(message.updated_at),
    }


def changes(totals: Totals, files: list[FileChange]) -> Json:
    rows = [file.model_dump(exclude={"patch_size"}) for file in files]
    return {**totals.model_dump(), "diffs": rows}


def diff(stretches: list[Stretch]) -> Json:
    """With each file's patch, or null where there is none to give."""
    patches: dict[str, bytes] = {}
    for stretch in stretches:
        for file, patch in stretch.by_file():
            patches[file.path] = patches.pop(file.old_path or file.path, b"") + patch
    shown = changes(*summarise([stretch.diff for stretch in stretches]))
    for row in shown["diffs"]:
        row["patch"] = patches[row["path"]].decode(errors="replace") or None
    return shown


def summary(store: Store, thread: Thread) -> Json:
    entry, profile = store.entry(thread.id), thread.profile
    launch = entry.launch
    if launch and not (launch.process and is_alive(launch.process)):
        launch = None
    count, unread, cost = store.totals(thread.id)
    queued = store.queue_length(thread.id)
    peer = store.peer(thread.remote.peer if thread.remote else thread.origin)
    waiting_on = entry.waiting_on or (_HELD if store.holds(thread.id) else None)
    if waiting_on and waiting_on.code != "starting":
        activity = "waiting"
    elif entry.turn or store.open_count(thread.id):
        activity = "working"
    else:
        activity = "stopped" if not launch else "background" if launch.busy else "idle"
    return {
        **thread.model_dump(
            include={
                "id",
                "name",
                "title",
                "agent",
                "pinned",
                "archived",
                "title_source",
                "parent",
                "opener",
                "changes",
            }
        ),
        **profile.model_dump(include={"folder", "access", "harness", "model"}),
        "state": "archived" if thread.archived and thread.state == "active" else thread.state,
        "worktree": thread.worktree and thread.worktree.model_dump(exclude={"base"}),
        "activity": activity,
        "waiting_on": waiting_on and waiting_on.model_dump(),
        "peer": peer and peer.label,
        "created_at": timestamp(thread.created_at),
        "updated_at": timestamp(thread.updated_at),
        "children": [child.id for child in store.children(thread.id)],
        "message_count": count,
        "queued": queued,
        "unread": unread,
        "open_findings": store.open_findings(thread.id),
        "cost": cost.model_dump(),
        "always_allowed": store.rules(thread.id),
        "session": {
            "id": entry.session_id,
            "alive": launch is not None,
            "interactive": launch.interactive if launch else False,
            "pid": launch.process.pid if launch and launch.process else None,
            "tmux": {"socket": launch.pane.socket, "pane": launch.pane.id}
            if launch and launch.pane
            else None,
        },
    }


def detail(store: Store, thread: Thread, newest: int = -1) -> Json:
    """With all of its messages, or only the newest."""
    entry = store.entry(thread.id)
    messages = [
        {
            **receipt(store, message, thread, entry),
            **message.model_dump(include={"sender", "text", "unread"}),
            "sender_name": None if message.sender == OWNER else store.speaker(message.sender)[1],
        }
        for message in store.newest_messages(thread.id, newest)
    ]
    remarks = [
        {**remark.model_dump(exclude={"thread"}), "at": timestamp(remark.at)}
        for remark in store.remarks(thread.id)
    ]
    return {
        **summary(store, thread),
        "messages": messages,
        "remarks": remarks,
        "changes": changes(*store.changes(thread.id, None)),
        "result": thread.result,
    }


def event(store: Store, entry: JournalEntry) -> Json:
    """With the message's text or reply, which the journal itself doesn't repeat."""
    thread = store.thread(entry.thread)
    shown = {**entry.model_dump(), "at": timestamp(entry.at), "name": thread and thread.name}
    field = {"queued": "text", "answered": "reply"}.get(entry.kind)
    if field and entry.message and (message := store.message(entry.message)):
        shown["data"][field] = getattr(message, field)
    return shown


def agent(stored: Agent) -> Json:
    """Only the names of its variables, since the values are often secrets."""
    profile = stored.profile.model_dump(exclude={"personal"})
    return {"name": stored.name, **profile, "env": sorted(stored.profile.env)}


def approval(store: Store, stored: Approval) -> Json:
    thread = store.thread(stored.thread)
    return {
        **stored.model_dump(exclude={"request", "open"}),
        "name": thread and thread.name,
        "created_at": timestamp(stored.created_at),
        "expires_at": timestamp(stored.expires_at),
    }
