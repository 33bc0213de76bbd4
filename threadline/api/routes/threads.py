"""The routes for threads, their changes and their events."""

import base64
import os
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api import views
from threadline.api.routing import Call, Number, Stream, route
from threadline.api.step_views import StepViews
from threadline.api.thread_views import ThreadViews
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import Thread
from threadline.core.text import one_line
from threadline.router.removal import Leftovers
from threadline.router.screens import Open
from threadline.router.service import Router
from threadline.router.targets import find_message_in, find_thread
from threadline.store.search import MAX_WORDS
from threadline.store.store import Store
from threadline.store.threads import ThreadStore
from threadline.system.pacing import Paced

_ACTIONS = "stop|continue|archive|pin|unpin|revoke|promote|finish|abandon"


class Listing(BaseModel):
    folder: str | None = None
    since: float | None = None
    search: str | None = Field(None, max_length=1000)
    parent: str | None = None
    archived: bool = False
    unread: bool = False
    limit: Number = 200


class Show(BaseModel):
    mark_read: bool = False


class Read(BaseModel):
    until: datetime  # The `updated_at` of the thread as it was shown.


class Act(BaseModel):
    cancel_queued: bool = False
    budget: float | None = Field(None, gt=0, allow_inf_nan=False)
    rule: str | None = None


class Title(BaseModel):
    title: str = Field(max_length=1000)


class Steps(BaseModel):
    message: str | None = None


class Diff(BaseModel):
    message: str | None = None
    patch: bool = False


class Watch(BaseModel):
    thread: str | None = None
    after: Number | None = None


@dataclass
class ThreadRoutes:
    """Lists and shows threads, and carries out the commands on a thread."""

    _router: Router
    _store: Store
    _views: ThreadViews

    @route("GET", "/threads", sessions=True)
    async def threads(self, call: Call) -> list[shapes.Thread]:
        asked = call.query(Listing)
        if len((asked.search or "").split()) > MAX_WORDS:
            why = f"A search has at most {MAX_WORDS} words. Leave some out."
            raise UsageError("bad_usage", why)
        query = partial(
            ThreadStore.latest,
            limit=asked.limit,
            archived=asked.archived or bool(asked.search),
            folder=asked.folder and os.path.realpath(asked.folder),
            since=asked.since,
            search=asked.search,
            unread=asked.unread,
            parent=asked.parent and call.caller.own_thread(self._store, asked.parent).id,
            session=call.caller.thread.id if call.caller.thread else None,
        )
        store = self._store
        found = await store.reader.threads(query) if asked.search else query(store.threads)
        listed = [self._views.summary(thread) async for thread in Paced(found)]
        for shown in listed if call.caller.thread else ():
            shown["doing"] = None  # Steps are the owner's.
        return listed

    @route("GET", "/threads/{thread}", sessions=True)
    async def show(self, call: Call) -> shapes.Conversation:
        shown = self._views.conversation(thread := call.thread())
        shown_at = self._router.clock()
        await self._views.add_details(shown, thread)
        if call.caller.thread:
            shown["doing"] = None
        if call.query(Show).mark_read and not call.caller.thread:
            self._store.messages.mark_read([m["id"] for m in shown["messages"] if m["unread"]])
            self._store.messages.mark_read_until(thread.id, shown_at)  # For the remarks.
        return shown

    @route("GET", "/threads/{thread}/steps")
    async def steps(self, call: Call) -> list[shapes.Step]:
        router, thread, word = self._router, call.thread(), call.query(Steps).message
        turn = None if word is None else find_message_in(self._store, thread, word).turn or ""
        since = router.clock() - router.config.steps.keep
        entries = self._store.journal.steps(thread.id, since)
        found = StepViews(self._store, router.scrubber).steps(thread, entries)
        return [step for step in found if turn in (None, step["turn"])]

    @route("POST", "/threads/{thread}/read", page=True)
    async def read(self, call: Call) -> shapes.Thread:
        until = call.body(Read).until.timestamp() + 0.001  # The time was rounded down when shown.
        self._store.messages.mark_read_until(call.thread().id, until)
        return self._summary(call.thread())

    @route("GET", "/threads/{thread}/diff", sessions=True)
    async def diff(self, call: Call) -> object:
        asked, thread = call.query(Diff), call.thread()
        if asked.message is None:
            segments = await self._router.changes_so_far(thread)
        else:
            is_undo = self._store.changes.has(thread.id, turn := asked.message)
            turn = (
                turn if is_undo else find_message_in(self._store, thread, asked.message).turn or ""
            )
            segments = await self._store.changes.read(thread.id, turn, patches=True)
        shown = await views.diff(segments)
        if not asked.patch:
            return shown
        # JSON text can't hold the bytes of a file that isn't UTF-8.
        patch = base64.b64encode(b"".join(one.patch for one in segments)).decode()
        return {**shown, "patch_base64": patch}

    @route("POST", "/threads/{thread}/title", page=True)
    async def title(self, call: Call) -> shapes.Thread:
        text, thread = one_line(call.body(Title).title, 200), call.thread()
        if not text:
            raise UsageError("bad_usage", "The title is empty. Give it some words.")
        call.once(lambda: self._router.set_title(thread, text, "owner"))
        return self._summary(thread)

    @route("POST", f"/threads/{{thread}}/{{action:{_ACTIONS}}}", page=True)
    async def act(self, call: Call) -> object:
        asked, thread, router = call.body(Act), call.thread(), self._router
        match action := call.words["action"]:
            case "stop":
                call.once(lambda: router.stop(thread, cancel_queued=asked.cancel_queued))
                await router.until_stopped(thread)
            case "continue":
                outcome = call.once(lambda: self._continue(thread, asked.budget))
                return {**self._summary(thread), **outcome}
            case "archive":
                if not call.is_repeat():
                    await router.quiesce(thread)
                call.once(lambda: router.archive(thread))
            case "revoke":
                call.once(lambda: router.revoke(thread, asked.rule))
            case "promote":
                call.once(lambda: router.promote(thread))
            case "finish":
                call.once(lambda: router.finish(thread))
                await router.until_finished(thread)
            case "abandon":
                call.once(lambda: router.abandon(thread))
                await router.until_stopped(thread)
            case _:
                call.once(lambda: router.pin(thread, pinned=action == "pin"))
        return self._summary(thread)

    @route("POST", "/threads/{thread}/reset")
    async def reset(self, call: Call) -> shapes.Thread:
        thread = call.thread()
        call.once(lambda: self._router.reset(thread))
        await self._router.until_stopped(thread)
        return self._summary(thread)

    @route("DELETE", "/threads/{thread}")
    async def delete(self, call: Call) -> object:
        if not call.is_repeat():
            await self._router.quiesce(call.thread(), to_delete=True)
        shown, left = call.once(
            lambda: (self._summary(call.thread()), self._router.delete(call.thread())),
            erased={"title", "always_allowed", "message"},
        )
        worktree_stays = await self._router.remove_leftovers(Leftovers.model_validate(left))
        return {**shown, "worktree": shown["worktree"] if worktree_stays else None}

    @route("POST", "/screens")
    async def open_screen(self, call: Call) -> shapes.Screen:
        asked, router = call.body(Open), self._router
        config_dir = await router.find_config_dir(asked)
        await router.until_exit_is_stored(asked)
        thread = find_thread(
            self._store, call.once(lambda: router.plan_screen(asked, config_dir).id)
        )
        command = await router.open_screen(thread, asked)
        return {"thread": self._summary(thread), "command": command}

    @route("GET", "/events")
    async def events(self, call: Call) -> Stream:
        asked, store = call.query(Watch), self._store
        thread = None if asked.thread is None else find_thread(store, asked.thread).id
        if asked.after and store.journal.is_pruned_after(asked.after, thread):
            why = f"Some events after {asked.after} have been deleted (journal.keep)."
            raise ThreadlineError("events_pruned", f"{why} For all that are left, give after=0.")
        follower = store.follower(thread=thread, after=asked.after)
        yield [{"after": follower.position}]
        async for entries in follower:
            yield [{"after": entry.seq, "event": views.event(store, entry)} for entry in entries]
            if thread and store.threads.get(thread) is None:
                return

    def _continue(self, thread: Thread, budget: float | None) -> dict[str, object]:
        waited_on = self._summary(thread)["waiting_on"]
        return {"waited_on": waited_on, "raised_usd": self._router.continue_thread(thread, budget)}

    def _summary(self, thread: Thread) -> shapes.Thread:
        """The thread as it is now."""
        return self._views.summary(find_thread(self._store, thread.id))
