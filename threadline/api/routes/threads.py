"""Threads, their changes and their events."""

import base64
import os
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel, Field

from threadline.api import views
from threadline.api.http import line, stream
from threadline.api.repeats import is_repeat, once
from threadline.api.routing import Call, Number, Routes
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import Thread
from threadline.core.text import one_line
from threadline.router import screens
from threadline.router.policy import children
from threadline.router.service import Leftovers
from threadline.router.targets import find_message, find_thread

routes = Routes()


class Listing(BaseModel):
    folder: str | None = None
    since: float | None = None
    search: str | None = Field(None, max_length=1000)
    parent: str | None = None
    archived: bool = False
    limit: Number = 200


class Show(BaseModel):
    mark_read: bool = False


class Read(BaseModel):
    until: datetime  # The `updated_at` of the thread as it was shown.


class Act(BaseModel):
    cancel_queued: bool = False
    budget: float | None = Field(None, gt=0, allow_inf_nan=False)


class Title(BaseModel):
    title: str = Field(max_length=1000)


class Diff(BaseModel):
    message: str | None = None
    patch: bool = False


class Watch(BaseModel):
    thread: str | None = None
    after: Number | None = None


def _summary(call: Call, thread: Thread) -> views.Json:
    return views.summary(call.store, find_thread(call.store, thread.id))


@routes("GET", "/threads", sessions=True)
async def threads(call: Call) -> object:
    asked = call.query(Listing)
    if len((asked.search or "").split()) > 20:
        raise UsageError("bad_usage", "A search has at most 20 words. Leave some out.")
    found = call.store.threads(
        asked.limit,
        archived=asked.archived or bool(asked.search),
        folder=asked.folder and os.path.realpath(asked.folder),
        since=asked.since,
        search=asked.search,
        parent=asked.parent and call.caller.own_thread(call.store, asked.parent).id,
        session=call.caller.thread.id if call.caller.thread else None,
    )
    return [views.summary(call.store, one) for one in found]


@routes("GET", "/threads/{thread}", sessions=True)
async def show(call: Call) -> object:
    thread, services, extras = call.thread(), call.services, views.Json()
    if services.memories.serves(thread):
        with suppress(
            ThreadlineError
        ):  # Git may be missing or stuck, and the rest is still of use.
            extras["memory"] = await services.memories.brief_of(thread)
    if services.audits.serves(thread) and thread.id in services.audits.recorder.current:
        extras["audit"] = services.audits.recorder.current[thread.id]
    shown = views.detail(call.store, call.thread()) | extras
    if call.query(Show).mark_read and not call.caller.thread:
        call.store.mark_read([m["id"] for m in shown["messages"] if m["unread"]])
        call.store.mark_remarks_read(shown["id"])
    return shown


@routes("POST", "/threads/{thread}/read", page=True)
async def read(call: Call) -> object:
    asked, thread = await call.body(Read), call.thread()
    call.store.mark_read_until(thread.id, asked.until.timestamp() + 0.001)  # It was rounded down.
    return _summary(call, thread)


@routes("GET", "/threads/{thread}/diff", sessions=True)
async def diff(call: Call) -> object:
    asked, thread = call.query(Diff), call.thread()
    if asked.message is None:
        call.router.pool.wake(thread.id)
        segments = await call.router.pool.worker(thread.id).runner.tracker.so_far()
    elif (message := find_message(call.store, asked.message)).thread != thread.id:
        raise UsageError("bad_usage", f"Message {message.id} isn't in thread {thread.label}.")
    else:
        segments = call.store.segments(thread.id, message.turn or "", patches=True)
    shown = views.diff(segments)
    if asked.patch:  # JSON text can't hold the bytes of a file that isn't UTF-8.
        shown["patch_base64"] = base64.b64encode(b"".join(one.patch for one in segments)).decode()
    return shown


@routes("POST", "/threads/{thread}/title")
async def title(call: Call) -> object:
    text, thread = one_line((await call.body(Title)).title, 200), call.thread()
    if not text:
        raise UsageError("bad_usage", "The title is empty. Give it some words.")

    def change() -> None:
        call.store.change_thread(thread.id, title=text, title_source="owner")
        call.store.record(thread.id, "title", title=text)

    await once(call, change)
    return _summary(call, thread)


@routes(
    "POST",
    "/threads/{thread}/{action:stop|continue|archive|pin|unpin|revoke|promote|finish|abandon}",
    page=True,
)
async def act(call: Call) -> object:
    asked, thread, router = await call.body(Act), call.thread(), call.router
    match action := call.word("action"):
        case "stop":
            await once(call, lambda: router.stop(thread, cancel_queued=asked.cancel_queued))
            await router.until_stopped(thread)
        case "continue":
            outcome = await once(call, lambda: _go_on(call, thread, asked.budget))
            return _summary(call, thread) | outcome
        case "archive":
            if not await is_repeat(call):
                await router.quiesce(thread)
            await once(call, lambda: router.archive(thread))
        case "revoke":
            await once(call, lambda: router.revoke(thread))
        case "promote":
            await once(call, lambda: children.promote(router.hub, thread))
        case "finish":
            await once(call, lambda: children.finish(router.hub, thread))
            await router.until_finished(thread)
        case "abandon":
            await once(call, lambda: children.abandon(router.hub, thread))
            await router.until_stopped(thread)
        case _:
            await once(call, lambda: router.pin(thread, pinned=action == "pin"))
    return _summary(call, thread)


def _go_on(call: Call, thread: Thread, budget: float | None) -> views.Json:
    waited_on = _summary(call, thread)["waiting_on"]
    return {"waited_on": waited_on, "raised_usd": call.router.go_on(thread, budget)}


@routes("POST", "/threads/{thread}/reset")
async def reset(call: Call) -> object:
    thread = call.thread()
    await once(call, lambda: call.router.reset(thread))
    await call.router.until_stopped(thread)
    return _summary(call, thread)


@routes("DELETE", "/threads/{thread}")
async def delete(call: Call) -> object:
    router = call.router
    if not await is_repeat(call):
        router.check_deletable(thread := call.thread())
        await router.quiesce(thread)
    shown, left = await once(
        call,
        lambda: (_summary(call, call.thread()), router.delete(call.thread())),
        erased={"title", "always_allowed", "message"},
    )
    left_behind = await router.remove_leftovers(Leftovers.model_validate(left))
    return {**shown, "worktree": shown["worktree"] if left_behind else None}


@routes("POST", "/screens")
async def open_screen(call: Call) -> object:
    asked, store = await call.body(screens.Open), call.store
    config_dir = await screens.find_config_dir(store, asked)
    thread = find_thread(store, await once(call, lambda: screens.plan(store, asked, config_dir).id))
    command = await call.router.open(thread, asked)
    return {"thread": _summary(call, thread), "command": command}


@routes("GET", "/events")
async def events(call: Call) -> object:
    asked, store = call.query(Watch), call.store
    thread = None if asked.thread is None else find_thread(store, asked.thread).id
    after = store.journal_end() if asked.after is None else asked.after
    response = await stream(call.request)
    await response.write(line({"after": after}))
    while not call.life.leaving.is_set():
        changed = store.next_change(thread)
        entries = store.journal(after, thread)
        for entry in entries:
            after = entry.seq
            await response.write(line({"after": after, "event": views.event(store, entry)}))
        if thread and store.thread(thread) is None:
            return response
        if not entries:
            await changed.wait()
    return await call.goodbye(response)
