"""Messages, and the approvals that their turns ask for."""

from aiohttp import web
from pydantic import BaseModel, Field

from threadline.api import views
from threadline.api.http import line, stream
from threadline.api.repeats import request_key
from threadline.api.routing import Call, Routes
from threadline.core.errors import ThreadlineError
from threadline.core.models import Message
from threadline.core.states import FINAL
from threadline.router import replies
from threadline.router.accept import Send
from threadline.router.policy import seen
from threadline.router.policy.waits import settled
from threadline.router.targets import find_approval, find_message, find_thread

routes = Routes()


class Retry(BaseModel):
    id: str | None = Field(None, max_length=200)


class Verdict(BaseModel):
    always: bool = False
    note: str | None = Field(None, max_length=10_000)


def _message(call: Call) -> Message:
    return call.caller.sent_message(call.store, call.word("message"))


def _receipt(call: Call, message_id: str) -> views.Json:
    store, message = call.store, find_message(call.store, message_id)
    thread = find_thread(store, message.thread)
    shown = views.receipt(store, message, thread, store.entry(thread.id))
    memories = call.services.memories
    if message.turn and memories.serves(thread) and (site := store.site(thread.id, message.turn)):
        shown["memory"] = memories.brief(site)
    return shown


@routes("POST", "/messages", sessions=True, page=True)
async def send(call: Call) -> object:
    asked = await call.body(Send)
    asked.id = asked.id or request_key(call)
    return _receipt(call, await call.router.send(call.caller, asked))


@routes("GET", "/messages/{message}", sessions=True)
async def receipt(call: Call) -> object:
    return _receipt(call, _message(call).id)


@routes("POST", "/messages/{message}/cancel", sessions=True, page=True)
async def cancel(call: Call) -> object:
    await call.router.cancel(call.caller, message := _message(call))
    return _receipt(call, message.id)


@routes("POST", "/messages/{message}/retry", sessions=True, page=True)
async def retry(call: Call) -> object:
    key = (await call.body(Retry)).id or request_key(call)
    return _receipt(call, await call.router.retry(call.caller, _message(call), key))


@routes("GET", "/messages/{message}/wait", sessions=True)
async def wait(call: Call) -> object:
    store, message = call.store, _message(call)
    response, after, told = await stream(call.request), store.journal_end(), None
    if call.caller.thread:
        return await _wait_as_session(call, message, response)
    while not call.life.leaving.is_set():
        changed = store.next_change(message.thread)
        if (now := store.message(message.id)) is None:
            return response  # Deleted. The client hears so when it asks again.
        shown = _receipt(call, now.id)
        lines = [{"receipt": shown}] if shown != told else []
        for entry in store.journal(after, message.thread):
            after = entry.seq
            if entry.kind in ("tool", "progress") and now.state == "delivered":
                lines.append({"event": views.event(store, entry)})
        told = shown
        await response.write(b"".join(map(line, lines)))
        if now.state in FINAL:
            store.mark_read([now.id])
            return response
        await changed.wait()
    return await call.goodbye(response)


async def _wait_as_session(call: Call, message: Message, response: web.StreamResponse) -> object:
    await response.write(line({}))
    try:
        message = await call.router.hub.waits.wait(call.caller.id, message.id)
    except ThreadlineError as error:
        await response.write(line({"error": {"code": error.code, "message": error.message}}))
        return response
    shown = _receipt(call, message.id)
    if settled(message):
        shown["reply"] = (
            replies.outcome(call.store, message) if message.kind == "task" else message.reply
        )
        seen.note_printed(call.router.hub, find_thread(call.store, call.caller.id), message)
        await response.write(line({"receipt": shown}))
    elif call.life.leaving.is_set():
        await call.goodbye(response)
    else:
        await response.write(line({"timeout": True}))
    return response


@routes("GET", "/approvals")
async def approvals(call: Call) -> object:
    return [views.approval(call.store, one) for one in call.store.pending_approvals()]


@routes("POST", "/approvals/{approval}/{action:approve|deny}", page=True)
async def settle(call: Call) -> object:
    verdict = await call.body(Verdict)
    approval = find_approval(call.store, call.word("approval"))
    if call.word("action") == "approve":
        approval.always |= verdict.always
        call.router.settle(approval, "approved")
    else:
        approval.note = approval.note or verdict.note
        call.router.settle(approval, "denied")
    return views.approval(call.store, approval)
