"""The control API's routes. docs/api.md describes them."""

import asyncio
import os
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field

import threadline
from threadline.core.errors import UsageError
from threadline.core.models import OWNER, Agent, Message, Thread
from threadline.core.states import FINAL
from threadline.daemon import doctor
from threadline.daemon.callers import require_owner
from threadline.daemon.http import MAX_BODY, body, conventions, line, query, reply, stream
from threadline.router import views
from threadline.router.accept import Send
from threadline.router.router import Router
from threadline.router.screens import Open
from threadline.router.targets import find_approval, find_message, find_thread

Request = web.Request
Response = web.StreamResponse
Number = Annotated[int, Field(ge=0, lt=2**63)]

_ACTIONS = "stop|continue|archive|pin|unpin|revoke"


class Retry(BaseModel):
    id: str | None = None


class Listing(BaseModel):
    folder: str | None = None
    since: float | None = None
    search: str | None = Field(None, max_length=1000)
    archived: bool = False
    limit: Number = 200


class Show(BaseModel):
    mark_read: bool = False


class Stop(BaseModel):
    cancel_queued: bool = False


class Watch(BaseModel):
    thread: str | None = None
    after: Number | None = None


class Verdict(BaseModel):
    always: bool = False
    note: str | None = Field(None, max_length=10_000)


class Restart(BaseModel):
    python: str


class Api:
    def __init__(self, router: Router) -> None:
        self.router, self.store = router, router.store
        self.leaving = asyncio.Event()
        self.successor: str | None = None
        self.app = web.Application(middlewares=[conventions], client_max_size=MAX_BODY)
        self.app.add_routes(
            [
                web.post("/v1/messages", self.send),
                web.get("/v1/messages/{message}", self.receipt),
                web.get("/v1/messages/{message}/wait", self.wait),
                web.post("/v1/messages/{message}/cancel", self.cancel),
                web.post("/v1/messages/{message}/retry", self.retry),
                web.get("/v1/threads", self.threads),
                web.get("/v1/threads/{thread}", self.show),
                web.delete("/v1/threads/{thread}", self.delete),
                web.post(f"/v1/threads/{{thread}}/{{action:{_ACTIONS}}}", self.act),
                web.post("/v1/screens", self.open),
                web.get("/v1/approvals", self.approvals),
                web.post("/v1/approvals/{approval}/{action:approve|deny}", self.settle),
                web.get("/v1/events", self.events),
                web.get("/v1/agents", self.agents),
                web.post("/v1/agents", self.add_agent),
                web.delete("/v1/agents/{agent}", self.remove_agent),
                web.get("/v1/names", self.names),
                web.get("/v1/doctor", self.doctor),
                web.get("/v1/daemon", self.status),
                web.post("/v1/daemon/start", self.status),
                web.post("/v1/daemon/stop", self.stop),
                web.post("/v1/daemon/restart", self.restart),
            ]
        )

    def leave(self) -> None:
        self.leaving.set()
        self.store.wake_all()

    # Messages

    async def send(self, request: Request) -> Response:
        return reply(self._receipt(await self.router.send(OWNER, await body(request, Send))))

    async def receipt(self, request: Request) -> Response:
        return reply(self._receipt(self._message(request).id))

    async def cancel(self, request: Request) -> Response:
        message = self._message(request)
        await self.router.cancel(message)
        return reply(self._receipt(message.id))

    async def retry(self, request: Request) -> Response:
        key = (await body(request, Retry)).id
        return reply(self._receipt(await self.router.retry(self._message(request), key)))

    async def wait(self, request: Request) -> Response:
        message = self._message(request)
        response, after, told = await stream(request), self.store.journal_end(), None
        while not self.leaving.is_set():
            changed = self.store.next_change(message.thread)
            if (now := self.store.message(message.id)) is None:
                return response  # Deleted. The client hears so when it asks again.
            receipt = self._shown(now)
            lines = [{"receipt": receipt}] if receipt != told else []
            for entry in self.store.journal(after, message.thread):
                after = entry.seq
                if entry.kind == "tool" and now.state == "delivered":
                    lines.append({"event": views.event(self.store, entry)})
            told = receipt
            await response.write(b"".join(map(line, lines)))
            if now.state in FINAL:
                self.store.mark_read([now.id])
                return response
            await changed.wait()
        return await self._goodbye(response)

    # Threads

    async def threads(self, request: Request) -> Response:
        asked = query(request, Listing)
        found = self.store.threads(
            asked.limit,
            archived=asked.archived or bool(asked.search),
            folder=asked.folder and os.path.realpath(asked.folder),
            since=asked.since,
            search=asked.search,
        )
        return reply([views.summary(self.store, thread) for thread in found])

    async def show(self, request: Request) -> Response:
        shown = views.detail(self.store, self._thread(request))
        if query(request, Show).mark_read:
            self.store.mark_read([m["id"] for m in shown["messages"] if m["unread"]])
            self.store.mark_remarks_read(shown["id"])
        return reply(shown)

    async def act(self, request: Request) -> Response:
        stop = await body(request, Stop)
        thread = self._thread(request)
        match action := request.match_info["action"]:
            case "stop":
                await self.router.stop(thread, cancel_queued=stop.cancel_queued)
            case "continue":
                self.router.go_on(thread)
            case "archive":
                await self.router.archive(thread)
            case "revoke":
                self.router.revoke(thread)
            case _:
                self.router.pin(thread, pinned=action == "pin")
        return reply(views.summary(self.store, find_thread(self.store, thread.id)))

    async def delete(self, request: Request) -> Response:
        thread = self._thread(request)
        shown = views.summary(self.store, thread)
        await self.router.delete(thread)
        return reply(shown)

    async def open(self, request: Request) -> Response:
        require_owner(self.router, request)
        thread, command = await self.router.open(await body(request, Open))
        shown = views.summary(self.store, find_thread(self.store, thread.id))
        return reply({"thread": shown, "command": command})

    async def events(self, request: Request) -> Response:
        asked = query(request, Watch)
        thread = None if asked.thread is None else find_thread(self.store, asked.thread).id
        after = self.store.journal_end() if asked.after is None else asked.after
        response = await stream(request)
        await response.write(line({"after": after}))
        while not self.leaving.is_set():
            changed = self.store.next_change(thread)
            entries = self.store.journal(after, thread)
            for entry in entries:
                after = entry.seq
                await response.write(
                    line({"after": after, "event": views.event(self.store, entry)})
                )
            if thread and self.store.thread(thread) is None:
                return response
            if not entries:
                await changed.wait()
        return await self._goodbye(response)

    # Approvals

    async def approvals(self, request: Request) -> Response:
        return reply([views.approval(self.store, one) for one in self.store.pending_approvals()])

    async def settle(self, request: Request) -> Response:
        require_owner(self.router, request)
        verdict = await body(request, Verdict)
        approval = find_approval(self.store, request.match_info["approval"])
        if request.match_info["action"] == "approve":
            approval.always |= verdict.always
            self.router.settle(approval, "approved")
        else:
            approval.note = approval.note or verdict.note
            self.router.settle(approval, "denied")
        return reply(views.approval(self.store, approval))

    # Agents

    async def agents(self, request: Request) -> Response:
        return reply([views.agent(agent) for agent in self.store.agents()])

    async def add_agent(self, request: Request) -> Response:
        return reply(views.agent(self.router.add_agent(await body(request, Agent))))

    async def remove_agent(self, request: Request) -> Response:
        return reply(views.agent(self.router.remove_agent(request.match_info["agent"])))

    async def names(self, request: Request) -> Response:
        agents = [agent.name for agent in self.store.agents()]
        waiting = [approval.id for approval in self.store.pending_approvals()]
        return reply({"threads": self.store.thread_names(), "agents": agents, "approvals": waiting})

    # The daemon

    async def doctor(self, request: Request) -> Response:
        return reply(await asyncio.to_thread(doctor.examine, self.router.hub.home))

    async def status(self, request: Request) -> Response:
        return reply({"running": True, "pid": os.getpid(), "version": threadline.__version__})

    async def stop(self, request: Request) -> Response:
        self.leave()
        return await self.status(request)

    async def restart(self, request: Request) -> Response:
        python = (await body(request, Restart)).python
        if not (os.path.isfile(python) and os.access(python, os.X_OK)):
            raise UsageError("bad_request", "python must be the path of an interpreter.")
        self.successor = python
        return await self.stop(request)

    async def _goodbye(self, response: Response) -> Response:
        if not self.successor:
            await response.write(line({"stopping": True}))
        return response

    def _message(self, request: Request) -> Message:
        return find_message(self.store, request.match_info["message"])

    def _thread(self, request: Request) -> Thread:
        return find_thread(self.store, request.match_info["thread"])

    def _receipt(self, message_id: str) -> views.Json:
        return self._shown(find_message(self.store, message_id))

    def _shown(self, message: Message) -> views.Json:
        thread = find_thread(self.store, message.thread)
        return views.receipt(message, thread, self.store.entry(thread.id))
