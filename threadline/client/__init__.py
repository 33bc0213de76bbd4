"""The Python way in. It needs only the standard library, and starts the daemon when needed.

from threadline.client import Client

client = Client()
receipt = client.send(".", "Which tests are slow?", thread="speed")
print(client.wait(receipt["id"])["reply"])
"""

from threadline.client.a2a import A2A
from threadline.client.messages import Messages, WaitTimeout
from threadline.client.peers import Peers
from threadline.client.reviews import Reviews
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
    Changes,
    Conversation,
    DaemonStatus,
    Event,
    Finding,
    Invitation,
    Peer,
    Receipt,
    Relay,
    Review,
    Screen,
    Thread,
)

__all__ = [
    "FINAL",
    "A2AAgent",
    "A2AStatus",
    "A2AToken",
    "Agent",
    "Approval",
    "Changes",
    "Client",
    "Conversation",
    "DaemonStatus",
    "Event",
    "Finding",
    "Invitation",
    "NotFoundError",
    "Peer",
    "Receipt",
    "Relay",
    "Review",
    "Screen",
    "Thread",
    "ThreadlineError",
    "UsageError",
    "WaitTimeout",
]


class Client(Messages, Threads, Reviews, Peers, A2A, Setup):
    """Any method may raise ThreadlineError. A thread is given by name, id or prefix of an id."""
