"""How a child thread ends: by completing, or by being finished, abandoned or promoted."""

import json
import time

from threadline.changes import worktrees
from threadline.core.changes import describe
from threadline.core.durations import format_duration
from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER, Message, Thread, ThreadState
from threadline.core.parts import describe_artifacts
from threadline.core.states import FINAL
from threadline.core.text import one_line
from threadline.core.turn import cancelled
from threadline.router import replies
from threadline.router.controller import ThreadController
from threadline.router.hub import Hub

_OWN_WORK = "kind IN ('task', 'answer', 'result')"
_FAILED = f"{_OWN_WORK} AND error NOT NULL AND json_extract(error, '$.code') != 'abandoned'"


def give_up_if_failed(controller: ThreadController) -> None:
    """One turn of its own work that ends unanswered ends a delegated child."""
    hub, thread, store = controller.hub, controller.thread, controller.store
    if thread.state == "active" and thread.delegated and store.latest(thread.id, _FAILED):
        _move(hub, thread, "completing")
        _abandon_children(hub, thread)
        replies.release(hub, store.awaited_by(thread.id))
        ending = cancelled("abandoned", "The child ended before it came to this.")
        controller.close(
            {m.id: ending for m in store.queue(thread.id) if m.kind in ("answer", "result")}
        )


def is_done(controller: ThreadController) -> bool:
    """PermissionRequested of a thread with no turn and no queue."""
    thread, store = controller.thread, controller.store
    if thread.state == "active" and thread.delegated and not store.awaited_by(thread.id):
        with store.transaction():
            _move(controller.hub, thread, "completing")
    return thread.state == "completing"


async def complete(controller: ThreadController) -> None:
    """Once its process is gone. The result and the new state are one commit, so it comes once."""
    hub, store, thread = controller.hub, controller.store, controller.thread
    branch = None
    if thread.worktree and thread.worktree.base:
        try:
            branch = (
                f"Its work is on branch {await worktrees.commit(thread.worktree, thread.title)}"
            )
        except ThreadlineError as error:
            branch = f"Its work isn't committed to {thread.worktree.branch} ({error.message})"
        branch += f", in the worktree {thread.worktree.path}."
    thread = store.thread(thread.id) or thread
    if thread.state != "completing" or not thread.parent or store.queue_length(thread.id):
        return
    verdict, said = _outcome(controller)
    took = format_duration(time.time() - thread.created_at)
    count = store.message_count(thread.id)
    name = f"{thread.id} ({thread.name})" if thread.name else thread.id
    head = f"Child {name} {verdict}, after {count} message{'s' * (count != 1)} and {took}."
    changed = describe(*store.changes(thread.id, None))
    result = "\n".join([*filter(None, [head, changed, branch]), *_caveats(controller), "", said])
    with store.transaction():
        tasks = [message for message in store.awaited_in(thread.id) if message.kind == "task"]
        replies.post(hub, thread, thread.parent, "result", result, tasks)
        store.mark_read([message.id for message in store.messages(thread.id)])
        _end(hub, thread, "complete", result=result)


def _outcome(controller: ThreadController) -> tuple[str, str]:
    thread, store = controller.thread, controller.store
    if thread.delegated:
        return _delegated_outcome(controller)
    # A person who finishes it may have had its last answer on screen.
    said = controller.harness.last_answer(controller.entry) if controller.entry.trusted else None
    last = store.latest(thread.id, "reply NOT NULL")
    return "is complete", said or (last and last.reply) or "It gave no answer."


def _delegated_outcome(controller: ThreadController) -> tuple[str, str]:
    """The child's latest word on its task. What it told other threads is left out."""
    thread, store = controller.thread, controller.store
    took_in = f"({_OWN_WORK} OR turn = ?)", controller.entry.took_in
    last = store.latest(thread.id, _FAILED) or store.latest(thread.id, *took_in)
    assert last
    later = "seq > ? AND reply NOT NULL AND sender = ?"
    if corrected := store.latest(thread.id, later, last.seq, OWNER):
        last = corrected
    if last.reply is None:
        return f"ended as {last.state}", last.error.message if last.error else ""
    said = [last.reply + describe_artifacts(last.artifacts)]
    if follow_up := store.latest(thread.id, later, last.seq, thread.parent):
        said.append(f"Its answer to your later message {follow_up.id}:\n{follow_up.reply}")
    said += [remark.text for remark in store.remarks(thread.id) if remark.at >= last.updated_at]
    return "is complete", "\n\n".join(said)


def _caveats(controller: ThreadController) -> list[str]:
    """What a parent can't tell from the answer of a child that it started."""
    thread, entry, lines = controller.thread, controller.entry, []
    stepped_in = controller.store.latest(thread.id, "sender = ? AND carrier NOT NULL", OWNER)
    if thread.delegated and stepped_in:
        lines.append(f"The owner stepped in, with: {json.dumps(one_line(stepped_in.text, 300))}")
        if stepped_in.reply is None:
            lines.append(f"That message ended as {stepped_in.state}, so it may not have been done.")
    if entry.unfinished:
        lines.append(f"It ended with unfinished work: {entry.unfinished}.")
    if thread.delegated and entry.follow_up_error:
        lines.append(f"Its last run failed, after this answer: {entry.follow_up_error}")
    return lines


def finish(hub: Hub, thread: Thread) -> None:
    if _check(thread, "complete") and thread.state == "active":
        with hub.pool.changing(thread.id):
            _move(hub, thread, "completing", delegated=False)


def abandon(hub: Hub, thread: Thread) -> None:
    if not _check(thread, "abandoned"):
        return
    with hub.pool.changing(thread.id) as controller:
        from_parent = (m for m in hub.store.awaited_in(thread.id) if m.sender == thread.parent)
        replies.release(hub, list(from_parent))
        controller.stop(cancelled("abandoned", "The thread was abandoned."), queue=True)
        _end(hub, thread, "abandoned")


def promote(hub: Hub, thread: Thread) -> None:
    if thread.parent is None:
        return
    store = hub.store
    with hub.pool.changing(thread.id):
        tasks: list[Message] = [m for m in store.awaited_in(thread.id) if m.kind == "task"]
        for task in tasks:  # Its parent still gets an answer, as from any thread that it asked.
            task.kind = "request"
            store.update("messages", task.id, {"kind": task.kind})
        replies.send_back(hub, thread, [task for task in tasks if task.state in FINAL])
        _move(hub, thread, "active", parent=None, delegated=False, archived=False, brief=None)
        store.make_root(thread.id)
        hub.pool.wake_all()


def _check(thread: Thread, wanted: ThreadState) -> bool:
    """False if it is so already."""
    if thread.parent is None:
        why = f"Thread {thread.label} isn't a child. To put it away: threadline archive"
        raise ThreadlineError("not_a_child", f"{why} {thread.label}")
    if thread.state in ("complete", "abandoned") and thread.state != wanted:
        raise ThreadlineError(
            "already_settled", f"Thread {thread.label} is {thread.state} already."
        )
    return thread.state != wanted


def _end(hub: Hub, thread: Thread, state: ThreadState, **fields: object) -> None:
    _move(hub, thread, state, archived=True, **fields)
    _abandon_children(hub, thread)
    for sibling in hub.store.awaited_by(thread.parent or ""):  # One may have waited for a place.
        hub.pool.wake(sibling.thread)


def _abandon_children(hub: Hub, thread: Thread) -> None:
    """Nobody is left to take their results."""
    for child in hub.store.children(thread.id):
        if child.delegated and child.state in ("active", "completing"):
            abandon(hub, child)


def _move(hub: Hub, thread: Thread, state: ThreadState, **fields: object) -> None:
    thread.state = state
    hub.store.change_thread(thread.id, state=state, updated_at=time.time(), **fields)
    hub.store.record(thread.id, "thread", state=state)
