"""The routes for a thread's work: merge, discard, undo, fork, and the list of worktrees."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api import views
from threadline.api.routing import Call, Stream, route
from threadline.api.thread_views import ThreadViews
from threadline.core.changes import summarise
from threadline.core.errors import ThreadlineError
from threadline.core.folder_work import KeptWorktree
from threadline.core.models import Thread
from threadline.core.states import MERGE_ENDINGS
from threadline.core.work import WorkState
from threadline.router.landing.discards import Listed
from threadline.router.landing.forks import ForkRequest
from threadline.router.landing.merges import MergeRequest
from threadline.router.service import Router
from threadline.router.targets import check_local, find_folder, find_thread
from threadline.store.store import Store


class UndoRequest(BaseModel):
    message: str | None = Field(None, max_length=200)


@dataclass
class LandingRoutes:
    """Each command is planned, stored once with its request, and then awaited."""

    _router: Router
    _store: Store
    _views: ThreadViews

    @route("POST", "/threads/{thread}/merge", sessions=True, page=True)
    async def merge(self, call: Call) -> shapes.Merge:
        thread, asked, merges = call.thread(), call.body(MergeRequest), self._router.merges
        if thread.remote:
            call.caller.require_owner("merge a remote thread")
            return views.merge(thread, await self._router.merge_patch(thread, asked), WorkState())
        planned = None if call.is_repeat() else await merges.plan(call.caller, thread, asked)
        call.once(lambda: planned and merges.start(thread, planned))
        return self._merge(thread)

    @route("GET", "/threads/{thread}/merge/wait", sessions=True)
    async def wait_for_merge(self, call: Call) -> Stream:
        thread, last = call.thread(), None
        while True:
            changed, shown = self._store.next_change(thread.id), self._merge(thread)
            yield [{"merge": shown}] if shown != last else []
            if (last := shown)["state"] in MERGE_ENDINGS:
                return
            await changed.wait()

    @route("POST", "/threads/{thread}/merge/cancel", page=True)
    async def cancel_merge(self, call: Call) -> shapes.Merge:
        call.once(lambda: self._router.merges.cancel(call.thread()))
        return self._merge(call.thread())

    @route("GET", "/worktrees")
    async def worktrees(self, call: Call) -> list[shapes.ListedWorktree]:
        return list(map(_listed, await self._router.discards.all()))

    @route("POST", "/worktrees/prune")
    async def prune(self, call: Call) -> list[shapes.ListedWorktree]:
        return list(map(_listed, await self._router.discards.prune()))

    @route("POST", "/threads/{thread}/discard", page=True)
    async def discard(self, call: Call) -> object:
        discards, outcome = self._router.discards, None
        if not call.is_repeat():
            kept = discards.find(call.words["thread"])
            if thread := self._store.threads.get(kept.thread):
                await self._router.quiesce(thread, to_discard=True)
            saved, diff = await discards.save(kept)
            listed = Listed(saved, "discarded", 0, not thread, discards.expiry_of(saved))
            held = views.changes(*summarise([diff]))
            outcome = saved, {**_listed(listed), "changes": held}

        def discard() -> object:
            assert outcome
            discards.discard(outcome[0])
            return outcome

        stored, shown = call.once(discard)
        await discards.until_discarded(KeptWorktree.model_validate(stored))
        return shown

    @route("POST", "/threads/{thread}/restore", page=True)
    async def restore(self, call: Call) -> shapes.Thread:
        thread, discards = check_local(call.thread()), self._router.discards
        kept = call.once(lambda: discards.restore(thread))
        await discards.until_restored(KeptWorktree.model_validate(kept))
        return self._views.summary(find_thread(self._store, thread.id))

    @route("POST", "/threads/{thread}/undo", page=True)
    async def undo(self, call: Call) -> shapes.Undo:
        thread, undos = check_local(call.thread()), self._router.undos
        word = call.body(UndoRequest).message
        planned = None if call.is_repeat() else await undos.plan(thread, word)
        done = await undos.until_done(
            thread, call.once(lambda: planned and undos.start(thread, planned))
        )
        return {
            "id": done.id,
            "thread": thread.id,
            "thread_name": thread.name,
            "of": done.of,
            "changes": views.changes(*self._store.changes.summary(thread.id, done.id)),
        }

    @route("POST", "/threads/{thread}/fork", page=True)
    async def fork(self, call: Call) -> object:
        router, source, asked = self._router, check_local(call.thread()), call.body(ForkRequest)
        plan = None if call.is_repeat() else await router.plan_fork(source, asked)
        thread_id, native = call.once(lambda: plan and router.fork(source, asked, plan))
        await router.discards.until_done(thread_id)
        thread = find_thread(self._store, thread_id)
        if error := self._store.states.work(thread.id).folder.creation_error:
            router.delete(thread)
            raise ThreadlineError(error.code, error.message)
        return {**self._views.summary(thread), "history": "forked" if native else "rebuilt"}

    @route("GET", "/threads/{thread}/environment", sessions=True)
    async def environment(self, call: Call) -> shapes.Environment:
        if (thread := check_local(call.thread())).awaits_worktree:
            why = f"Thread {thread.label} has no worktree now. Its next message makes one."
            raise ThreadlineError("no_worktree", why)
        return {"folder": find_folder(thread.profile.folder), "env": self._router.variables(thread)}

    def _merge(self, thread: Thread) -> shapes.Merge:
        if (merge := (work := self._store.states.work(thread.id)).folder.merge) is None:
            raise ThreadlineError("no_merge", f"Thread {thread.label} has no merge.")
        return views.merge(thread, merge, work)


def _listed(listed: Listed) -> shapes.ListedWorktree:
    kept = listed.kept
    return {
        "thread": kept.thread,
        "thread_name": kept.name,
        "deleted": listed.deleted,
        "state": listed.state,
        "size": listed.size,
        "source": kept.worktree.source,
        "path": kept.worktree.path,
        "branch": kept.worktree.branch,
        "ref": kept.ref if kept.saved else None,
        "expires_at": views.timestamp(listed.expires_at) if listed.expires_at else None,
    }
