"""The views of threads and receipts, to which features add keys of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from threadline import shapes
from threadline.api import views
from threadline.api.feature import Feature
from threadline.api.status import is_busy, status_of
from threadline.core.attention import AT_WORK
from threadline.core.models import OWNER, Profile, Thread
from threadline.core.work import Process
from threadline.router.targets import find_message, find_thread
from threadline.store.store import Store


@dataclass
class ThreadViews:
    """Shows a receipt, a thread's summary, or its whole conversation."""

    _store: Store
    _is_alive: Callable[[Process], bool]
    _features: list[Feature]

    def receipt(self, message_id: str, *, chunks: bool = True) -> shapes.Receipt:
        store, message = self._store, find_message(self._store, message_id)
        thread = find_thread(store, message.thread)
        shown = views.receipt(store, message, thread, store.states.work(thread.id), chunks=chunks)
        for feature in self._features:
            feature.add_to_receipt(shown, thread)
        return shown

    def summary(self, thread: Thread) -> shapes.Thread:
        store, where, tree = self._store, thread.location, thread.worktree
        work, (count, unread, cost) = store.states.work(thread.id), store.messages.totals(thread.id)
        process = work.launch.process if work.launch else None
        launch = work.launch if process and self._is_alive(process) else None
        pane = launch.pane if launch else None
        peer = store.peers.get(thread.remote.peer if thread.remote else thread.origin)
        waiting_on = work.waiting_on or (
            views.HELD if store.approvals.held_messages(thread.id) else None
        )
        busy = is_busy(store, thread, work)
        if not (waiting_on or busy):
            waiting_on = next((one.waiting_on for one in store.messages.deferred(thread.id)), None)
        if waiting_on and waiting_on.code not in AT_WORK:
            activity = "waiting"
        elif busy:
            activity = "working"
        else:
            activity = "stopped" if not launch else "background" if launch.busy else "idle"
        state = "archived" if thread.archived and thread.state == "active" else thread.state
        shown: shapes.Thread = {
            "id": thread.id,
            "name": thread.name,
            "title": thread.title,
            "title_source": thread.title_source,
            "agent": thread.agent,
            "folder": where.folder if isinstance(where, Profile) else "",
            "access": where.access,
            "harness": where.harness if isinstance(where, Profile) else where.via,
            "model": where.model if isinstance(where, Profile) else None,
            "state": state,
            "activity": activity,
            "status": status_of(store, thread, work),
            "doing": views.doing(work),
            "waiting_on": views.reason(waiting_on),
            "pinned": thread.pinned,
            "archived": thread.archived,
            "created_at": views.timestamp(thread.created_at),
            "updated_at": views.timestamp(thread.updated_at),
            "parent": thread.parent,
            "children": [child.id for child in store.threads.children(thread.id)],
            "opener": thread.opener,
            "peer": peer.label if peer else None,
            "worktree": None,
            "merge": views.merge(thread, work.folder.merge, work) if work.folder.merge else None,
            "changes": views.changes(thread.changes),
            "message_count": count,
            "queued": store.messages.queued_count(thread.id),
            "unread": unread,
            "open_findings": 0,
            "cost": views.cost(cost),
            "always_allowed": store.approvals.rules(thread.id),
            "session": {
                "id": store.states.entry(thread.id).session_id,
                "alive": launch is not None,
                "interactive": launch.interactive if launch else False,
                "pid": process.pid if launch and process else None,
                "tmux": {"socket": pane.socket, "pane": pane.id} if pane else None,
            },
        }
        if tree:
            stage = tree.outcome or ("active" if tree.base else "planned")
            shown["worktree"] = {
                "source": tree.source,
                "path": tree.path,
                "branch": tree.branch,
                "state": stage,
            }
        for feature in self._features:
            feature.add_to_thread(shown)
        return shown

    def conversation(self, thread: Thread, newest: int = -1, skip: int = 0) -> shapes.Conversation:
        """The summary with all of the thread's messages, or the newest before the last `skip`."""
        store, work = self._store, self._store.states.work(thread.id)
        summary = cache(store.changes.summary)
        messages: list[shapes.Message] = [
            {
                **views.receipt(store, one, thread, work, summary=summary),
                "sender": one.sender,
                "sender_name": None if one.sender == OWNER else store.speaker(one.sender)[1],
                "text": one.text,
                "attachments": views.attachments(one),
                "unread": one.unread,
            }
            for one in store.messages.newest(thread.id, newest, skip=skip)
        ]
        remarks: list[shapes.Remark] = [
            {
                "at": views.timestamp(one.at),
                "text": one.text,
                "cost": views.cost(one.cost),
                "unread": one.unread,
            }
            for one in store.messages.remarks(thread.id)
        ]
        shown = self.summary(thread)
        shown["changes"] = views.changes(*store.changes.summary(thread.id, None))
        # mypy also wants a source for the optional keys, which `add_details` fills in.
        return {
            **shown,  # type: ignore[typeddict-item]
            "messages": messages,
            "remarks": remarks,
            "result": thread.result,
        }

    async def add_details(self, shown: shapes.Conversation, thread: Thread) -> None:
        for feature in self._features:
            await feature.add_to_conversation(shown, thread)
