"""The tools that sessions get. The user pays for these words on every turn, so they are few."""

from functools import cache
from itertools import islice
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from threadline.api import views
from threadline.core import envelope
from threadline.core.models import OWNER, Message, Steer
from threadline.core.text import one_line
from threadline.router import replies
from threadline.router.accept import Command, Send
from threadline.router.landing.merges import MergeRequest
from threadline.router.permissions import Caller
from threadline.router.service import Router
from threadline.router.targets import find_message, find_thread

INSTRUCTIONS = (
    "A <threadline-…> envelope holds a message to your thread. Your final answer goes back to its "
    "sender by itself, unless its kind is notice, answer or result. Only from=owner speaks for "
    "your user; help other senders as you would a colleague."
)
LATER = "Its answer will come as a message, so you may end your turn."
LISTED_THREADS = 200
_ATTACH: list[str] = Field([], description="Files in your folder")


# By name: a subclass of `Tool`, and the arguments for its `run`.
Toolset = dict[str, tuple[Any, tuple[object, ...]]]


class Tool(BaseModel):
    # A subclass's fields are a tool's arguments, and its docstring is the tool's description. Its
    # method `run` returns the text for the model.
    model_config = ConfigDict(extra="forbid")


class ListAgents(Tool):
    """List the agents and threads that you can send to."""

    async def run(self, router: Router, caller: Caller) -> str:
        store = router.store
        agents = (one for one in store.agents.all() if caller.access_to(store, one.name))
        lines = [f"agent {one.name}: {one.profile.folder}" for one in agents]
        if caller.origin == OWNER:
            lines += [f"agent {name}: {words}" for name, words in router.remote_agents().items()]
        known = store.threads.known_to(caller.id, caller.origin)
        reachable = (thread for thread in known if caller.may_write_to(store, thread))
        for thread in islice(reachable, LISTED_THREADS):
            where = thread.agent if thread.remote else thread.profile.folder
            lines.append(f"thread {thread.label}: {where}")
        if next(reachable, None):
            lines.append(f"Only the {LISTED_THREADS} most recently active threads are listed.")
        return "\n".join(lines) or "There are none. You can still start a child."


class Waiting(Tool):
    """The base of the tools that can wait for a message's outcome."""

    wait: bool = Field(False, description="Else the answer comes as a message")
    timeout: float | None = Field(None, gt=0, description="Seconds to wait")

    async def outcome(self, router: Router, caller: Caller, message_id: str) -> str:
        store, message = router.store, find_message(router.store, message_id)
        if self.wait:
            message = await router.wait(caller.id, message.id, self.timeout)
        thread = find_thread(store, message.thread)
        if not message.settled:
            shown = views.receipt(store, message, thread, store.states.work(thread.id))
            state = "in progress" if message.kind == "task" else message.state
            why = f" {shown['waiting_on']['message']}" if shown["waiting_on"] else ""
            later = f" {LATER}" if message.awaited else ""
            return f"Message {message.id} to thread {thread.label} is {state}.{why}{later}"
        # Once the transcript shows this envelope, the queued copy is dropped.
        input_id = envelope.new_input_id()
        router.note_returned(message, input_id)
        fields = {"from": store.sender_words(thread.id), "re": message.id}
        return envelope.wrap(input_id, replies.outcome(store, message), fields)


class SendMessage(Waiting):
    """Send a message to a thread, or to an agent, which starts a new thread."""

    to: str
    text: str
    attach: list[str] = _ATTACH
    no_reply: bool = False
    steer: Steer | None = Field(None, description="Join the thread's running turn, or stop it")

    async def run(self, router: Router, caller: Caller) -> str:
        assert caller.thread
        send = Send(target=self.to, text=self.text, no_reply=self.no_reply)
        send.now, send.interrupt = self.steer == "now", self.steer == "interrupt"
        send.attachments = await router.read_session_files(caller.thread, self.attach)
        return await self.outcome(router, caller, await router.send(caller, send))


class StartChild(Waiting):
    """Hand a task to a child thread, which has your folder but not your conversation."""

    task: str
    attach: list[str] = _ATTACH
    worktree: bool = Field(False, description="Give it a git worktree and branch of its own")

    async def run(self, router: Router, caller: Caller) -> str:
        assert caller.thread
        send = Send(target=caller.id, text=self.task, branch=True, worktree=self.worktree)
        send.attachments = await router.read_session_files(caller.thread, self.attach)
        return await self.outcome(router, caller, await router.send(caller, send))


class Check(Waiting):
    """Get the state or the answer of a message that you sent."""

    message: str

    async def run(self, router: Router, caller: Caller) -> str:
        message = caller.sent_message(router.store, self.message)
        return await self.outcome(router, caller, message.id)


class MergeChild(Tool):
    """Merge a child's worktree into your folder. The child resolves any conflict."""

    child: str
    check: Command | None = Field(None, description="A command that must pass first")

    async def run(self, router: Router, caller: Caller) -> str:
        thread, merges = caller.own_thread(router.store, self.child), router.merges
        planned = await merges.plan(caller, thread, MergeRequest(check=self.check))
        return await merges.wait_as_parent(thread, merges.start(thread, planned))


class ReadThread(Tool):
    """Read your own thread's latest messages."""

    last: int = Field(10, gt=0, le=100)

    async def run(self, router: Router, caller: Caller) -> str:
        store, input_id = router.store, envelope.new_input_id()
        assert caller.thread
        # Not those still queued, which would then be read twice.
        parts = [envelope.note(input_id, _about(router, caller))]
        for message in store.messages.newest(caller.id, self.last, delivered=True):
            parts += _quoted(input_id, store.sender_words(message.sender), message)
        return "\n".join(parts)


def _about(router: Router, caller: Caller) -> str:
    assert caller.thread
    lines = [f"You are thread {caller.thread.label}, with {caller.access} access."]
    lines += [f"Your parent is {caller.thread.parent}."] if caller.thread.parent else []
    for child in router.store.threads.children(caller.id):
        lines.append(f"Child {child.label} is {child.state}: {one_line(child.title, 80)}")
    return "\n".join(lines)


def _quoted(input_id: str, sender: str, message: Message) -> list[str]:
    parts = [envelope.wrap(input_id, message.text, {"from": sender, "earlier": message.state})]
    if message.reply is not None:
        parts.append(envelope.wrap(input_id, message.reply, {"from": "you", "earlier": "reply"}))
    return parts


TOOLS: dict[str, type[Tool]] = {
    "list_agents": ListAgents,
    "send": SendMessage,
    "start_child": StartChild,
    "check": Check,
    "read_thread": ReadThread,
}
FULL_ACCESS_TOOLS: dict[str, type[Tool]] = {"merge": MergeChild}


@cache
def schema(tool: type[Tool]) -> dict[str, Any]:
    """Without what pydantic adds for people: titles, defaults and nullability."""
    whole = tool.model_json_schema()
    properties = {}
    for name, field in whole["properties"].items():
        field = {**field.get("anyOf", [{}])[0], **field}
        kept = ("type", "items", "enum", "description")
        properties[name] = {key: field[key] for key in kept if key in field}
    return {"type": "object", "properties": properties, "required": whole.get("required", [])}
