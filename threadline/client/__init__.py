"""The Python client. It needs only the standard library, and starts the daemon when needed.

from threadline.client import Client

client = Client()
receipt = client.send(".", "Which tests are slow?", thread="speed")
print(client.wait(receipt["id"])["reply"])
"""

from typing import TYPE_CHECKING, Any

from threadline.client.a2a import A2A
from threadline.client.audits import Audits
from threadline.client.inbox import Inbox
from threadline.client.landing import Landing
from threadline.client.memory import Memories
from threadline.client.messages import Messages, WaitTimeout
from threadline.client.peers import Peers
from threadline.client.reviews import Reviews
from threadline.client.sessions import Sessions
from threadline.client.setup import Setup
from threadline.client.threads import Threads
from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.states import FINAL
from threadline.shapes import (
    A2AAgent,
    A2AStatus,
    A2AToken,
    Agent,
    Approval,
    Audit,
    AuditEnd,
    AuditRecord,
    AuditReport,
    AuditStart,
    Capture,
    Changes,
    Conversation,
    DaemonStatus,
    Discard,
    Environment,
    Event,
    Executed,
    Fact,
    Finding,
    Fork,
    FoundSession,
    InboxItem,
    Invitation,
    ListedWorktree,
    Location,
    MemoryStatus,
    Merge,
    Peer,
    Receipt,
    Recovery,
    Relay,
    Review,
    Screen,
    Step,
    Thread,
    Tool,
    ToolResult,
    Undo,
    Update,
    Usage,
)

if TYPE_CHECKING:
    from threadline.client.asynchronous import AsyncClient

__all__ = [
    "FINAL",
    "A2AAgent",
    "A2AStatus",
    "A2AToken",
    "Agent",
    "Approval",
    "AsyncClient",
    "Audit",
    "AuditEnd",
    "AuditRecord",
    "AuditReport",
    "AuditStart",
    "Capture",
    "Changes",
    "Client",
    "Conversation",
    "DaemonStatus",
    "Discard",
    "Environment",
    "Event",
    "Executed",
    "Fact",
    "Finding",
    "Fork",
    "FoundSession",
    "InboxItem",
    "Invitation",
    "ListedWorktree",
    "Location",
    "MemoryStatus",
    "Merge",
    "NotFoundError",
    "Peer",
    "Receipt",
    "Recovery",
    "Relay",
    "Review",
    "Screen",
    "Step",
    "Thread",
    "ThreadlineError",
    "Tool",
    "ToolResult",
    "Undo",
    "Update",
    "Usage",
    "UsageError",
    "WaitTimeout",
]


class Client(
    Messages, Threads, Inbox, Landing, Sessions, Reviews, Audits, Memories, Peers, A2A, Setup
):
    """Calls the daemon. Any method may raise ThreadlineError.

    A thread is given by its name, its id or a prefix of its id.
    """


def __getattr__(name: str) -> Any:
    """Imports `AsyncClient` on use, since importing asyncio would slow every command."""
    if name != "AsyncClient":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from threadline.client.asynchronous import AsyncClient

    return AsyncClient
