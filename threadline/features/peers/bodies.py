"""The bodies of the frames that peers exchange. docs/internals/protocol.md describes them."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from threadline.core.changes import FileChange
from threadline.core.models import Access, Denial, Reason, Steer
from threadline.core.states import Route, State
from threadline.features.peers.codes import RELAY_URL
from threadline.relay.protocol import Key, Wire

Id = Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,64}$")]
Url = Annotated[str, Field(pattern=RELAY_URL)]
FEATURES = ["steer", "attachments"]  # The fields of `Ask` that release 0.1.0 ignores.
MAX_SEQ = 2**53 - 1
Count = Annotated[int, Field(ge=0, le=MAX_SEQ)]


class Join(Wire):
    type: Literal["join"] = "join"
    key: Key
    card: bytes
    proof: bytes  # Signed with `key`, so that nobody can join under someone else's key.
    relay: Url


class Ack(Wire):
    type: Literal["ack"] = "ack"
    received: Count  # Every frame up to this one has been acted on, and is on disk.
    resend: bool = False
    ping: Id | None = None
    pong: Id | None = None
    restored: Literal["sender", "recipient"] | None = None  # Whose home. This ends the link.


class Offer(Wire):
    type: Literal["offer"] = "offer"
    relay: Url
    agents: dict[Id, Access] = Field(max_length=1000)
    features: list[Id] = Field(default=[], max_length=100)


class File(Wire):
    name: str = Field(min_length=1, max_length=1000)
    content: bytes


class Ask(Wire):
    type: Literal["message"] = "message"
    id: Id
    thread: Id
    continues: bool  # An earlier message of this thread has reached the agent.
    agent: Id
    access: Access
    notice: bool
    hops: Count
    deadline: float
    text: str
    steer: Steer | None = None
    attachments: list[File] = Field(default=[])


class Cancel(Wire):
    type: Literal["cancel"] = "cancel"
    id: Id


class Summary(Wire):
    files: list[FileChange]
    estimated: bool
    overlap: bool
    patch: bytes


class Receipt(Wire):
    type: Literal["receipt"] = "receipt"
    ids: list[Id] = Field(max_length=1000)
    state: State
    route: Route | None = None
    session_id: Id | None = None
    turn: Id | None = None
    history_rebuilt: bool = False
    reply: str | None = None
    needs_input: bool = False
    joined: bool = False
    cannot_join: bool = False  # The message was to join the running turn, and waits for its end.
    error: Reason | None = None
    denied: list[Denial] = Field(default=[])
    changes: list[Summary] = Field(default=[], max_length=100)


class Waiting(Wire):
    type: Literal["waiting"] = "waiting"
    thread: Id
    code: Id | None


class Skip(Wire):
    """Takes the place of a message that was withdrawn."""

    type: Literal["skip"] = "skip"


class Bye(Wire):
    type: Literal["bye"] = "bye"
    received: Count


Body = Join | Ack | Offer | Ask | Cancel | Receipt | Waiting | Skip | Bye
_BODY: TypeAdapter[Body] = TypeAdapter(Annotated[Body, Field(discriminator="type")])


def encode(body: Body) -> bytes:
    return body.model_dump_json().encode()


def parse_body(data: bytes) -> Body:
    """An unreadable body is skipped, so that it doesn't block the frames behind it."""
    try:
        return _BODY.validate_json(data)
    except ValueError:
        return Skip()


def proof_of(link: str, inviter: str) -> bytes:
    return f"threadline/1 join\n{link}\n{inviter}".encode()
