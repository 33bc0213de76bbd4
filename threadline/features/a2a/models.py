"""What the A2A feature stores."""

from typing import Literal

from pydantic import BaseModel

from threadline.core.journal import JournalEvent


class Task(BaseModel):
    """A client's task here. It has its first message's id, and its latest message's state."""

    id: str
    client: str
    agent: str
    context: str
    thread: str
    latest: str
    dismissed_at: float | None = None  # When it was cancelled while it waited for input.
    state: str
    at: float


class TaskDismissed(JournalEvent):
    kind: Literal["dismissed"] = "dismissed"


class Push(BaseModel):
    """Where a client wants a task's updates to be sent."""

    task: str
    id: str
    url: str
    token: str
    scheme: str
    credentials: str
    legacy: bool
    after: int | None  # The last journal entry that was sent. None once the task's end was sent.


class A2AAgent(BaseModel):
    """An outside agent that the owner has added."""

    name: str
    url: str
    token: str | None = None
    origin: str = ""  # Of the endpoint that its card named when it was added.


class OutboundTask(BaseModel):
    """Where a thread's conversation with an outside agent stands."""

    thread: str
    context: str | None = None
    task: str | None = None  # Set while the task runs, or waits for input.
    message: str | None = None  # Our latest message that the task is known to have.
    seen: list[str] = []  # Digests of what the task has said in answer to earlier messages.
    cancel: str | None = None  # The message that is to be cancelled.
