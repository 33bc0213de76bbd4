"""Stored state in the public shapes of `threadline.shapes`.

The shapes are the allow list: a stored field is public only if its shape has that key.
"""

from datetime import UTC, datetime
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import BaseModel

from threadline import shapes
from threadline.core.changes import FileChange, Totals, summarise
from threadline.core.entry import ResumeEntry
from threadline.core.models import OWNER, Agent, Approval, Message, Reason, Thread
from threadline.core.states import FINAL
from threadline.store.changes import DiffSegment
from threadline.store.database import JournalEntry
from threadline.store.store import Store
from threadline.system.process import is_alive

Json = dict[str, Any]

_BEHIND = Reason(code="turn", message="An earlier message has the session.")
_HELD = Reason(code="approval", message="It waits for the owner. See: threadline approvals")
_NEXT = Reason(code="next", message="It is next in line.")
_UNCONFIRMED = Reason(code="confirmation", message="The agent hasn't confirmed it yet.")
_ENDING = Reason(code="ending", message="The agent has been asked to stop.")


def public(stored: BaseModel, shape: type) -> Json:
    """The fields of a model that the shape lists, at every depth."""
    return stored.model_dump(include=_listed_fields(shape))


@cache
def _listed_fields(annotation: Any) -> Any:
    """A shape as the `include` argument of pydantic, in which True stands for a whole value."""
    if is_typeddict(annotation):
        return {key: _listed_fields(value) for key, value in get_type_hints(annotation).items()}
    inner = next(filter(is_typeddict, get_args(annotation)), None)
    if inner is None:
        return True
    fields = _listed_fields(inner)
    return {"__all__": fields} if get_origin(annotation) is list else fields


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


def receipt(
    store: Store, message: Message, thread: Thread, entry: ResumeEntry, shape: type = shapes.Receipt
) -> Json:
    remote = message.waiting_on if message.state not in FINAL else None
    waiting_on = remote if thread.remote else _waiting_on(message, entry)
    ran = message.turn and message.state in FINAL
    return {
        **public(message, shape),
        "waiting_on": waiting_on and public(waiting_on, shapes.Reason),
        "thread_name": thread.name,
        "artifacts": [artifact.shown() for artifact in message.artifacts],
        "changes": changes(*store.changes(thread.id, message.turn)) if ran else None,
        "created_at": timestamp(message.created_at),
        "updated_at": timestamp(message.updated_at),
    }


def changes(totals: Totals, files: list[FileChange]) -> Json:
    rows = [public(file, shapes.FileChange) for file in files]
    return {**public(totals, shapes.Changes), "diffs": rows}


def diff(segments: list[DiffSegment]) -> Json:
    """With each file's patch, or null where there is none to give."""
    patches: dict[str, bytes] = {}
    for segment in segments:
        for file, patch in segment.by_file():
            patches[file.path] = patches.pop(file.old_path or file.path, b"") + patch
    shown = changes(*summarise([segment.diff for segment in segments]))
    for row in shown["diffs"]:
        row["patch"] = patches[row["path"]].decode(errors="replace") or None
    return shown


def _status(store: Store, thread: Thread, state: str, activity: str) -> str:
    """The one word that tells a person how the thread stands. The first that applies wins."""
    reopened = state in ("complete", "abandoned") and not thread.archived
    word = activity if state == "active" or reopened else state
    if word in ("idle", "stopped", "background", "complete"):
        # In a local thread, a message is rejected or expires only if the owner didn't let it in.
        skipped = ["cancelled"] if thread.remote else ["cancelled", "rejected", "expired"]
        if store.latest_state(thread.id, skipped) in ("failed", "rejected", "expired"):
            return "failed"
    return word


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
    state = "archived" if thread.archived and thread.state == "active" else thread.state
    return {
        **public(thread, shapes.Thread),
        **public(profile, shapes.Thread),
        "state": state,
        "activity": activity,
        "status": _status(store, thread, state, activity),
        "waiting_on": waiting_on and public(waiting_on, shapes.Reason),
        "peer": peer and peer.label,
        "created_at": timestamp(thread.created_at),
        "updated_at": timestamp(thread.updated_at),
        "children": [child.id for child in store.children(thread.id)],
        "message_count": count,
        "queued": queued,
        "unread": unread,
        "open_findings": store.open_findings(thread.id),
        "cost": public(cost, shapes.Cost),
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
            **receipt(store, message, thread, entry, shapes.Message),
            "sender_name": None if message.sender == OWNER else store.speaker(message.sender)[1],
        }
        for message in store.newest_messages(thread.id, newest)
    ]
    remarks = [
        {**public(remark, shapes.Remark), "at": timestamp(remark.at)}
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
    shown = public(entry, shapes.Event)
    shown |= {"at": timestamp(entry.at), "name": thread and thread.name}
    field = {"queued": "text", "answered": "reply"}.get(entry.kind)
    if field and entry.message and (message := store.message(entry.message)):
        shown["data"][field] = getattr(message, field)
    return shown


def agent(stored: Agent) -> Json:
    """Only the names of its variables, since the values are often secrets."""
    profile = public(stored.profile, shapes.Agent)
    return {"name": stored.name, **profile, "env": sorted(stored.profile.env)}


def approval(store: Store, stored: Approval) -> Json:
    thread = store.thread(stored.thread)
    return {
        **public(stored, shapes.Approval),
        "name": thread and thread.name,
        "created_at": timestamp(stored.created_at),
        "expires_at": timestamp(stored.expires_at),
    }
