"""The wire format and request signatures of a relay and its clients: docs/internals/protocol.md."""

import hashlib
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field

MAX_ENVELOPE = 8 * 1024 * 1024
MAX_BODY = MAX_ENVELOPE * 4 // 3 + 65536
MAX_BATCH = 200
CLOCK_TOLERANCE = 300

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # An Ed25519 public key, in hex.
MailId = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,64}$")]
MailReceipt = Annotated[str, Field(max_length=64, pattern=r"^\w+$")]


class Refusal(Exception):
    """A request that the relay turns down, with the HTTP status and the error to answer with."""

    def __init__(self, status: int, code: str, message: str, retry_after: int = 0) -> None:
        self.status, self.code, self.message, self.retry_after = status, code, message, retry_after


class Wire(BaseModel):
    """The body of a request or a response. Bytes travel as base64."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Mailbox(Wire):
    card: bytes = Field(max_length=2048)
    senders: list[Key] = Field(max_length=1000)


class Letter(Wire):
    id: MailId  # A later letter from the same sender with the same id replaces it.
    data: bytes = Field(max_length=MAX_ENVELOPE)


class Post(Wire):
    mail: list[Letter] = Field(max_length=MAX_BATCH)


class Posted(Wire):
    new: int  # How many weren't there already.


class Fetch(Wire):
    done: list[MailReceipt] = Field([], max_length=MAX_BATCH)
    wait: float = Field(0, ge=0, le=50)


class Stored(Wire):
    receipt: str
    sender: str
    id: str
    data: bytes


class Fetched(Wire):
    mail: list[Stored] = Field(max_length=MAX_BATCH)


def key_of(private: Ed25519PrivateKey) -> str:
    return private.public_key().public_bytes_raw().hex()


def verifies(key: str, signature: bytes, data: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, data)
    except (InvalidSignature, ValueError):
        return False
    return True


def _signed_bytes(method: str, path: str, at: int, body: bytes) -> bytes:
    digest = hashlib.sha256(body).hexdigest()
    return f"threadline/1 request\n{method}\n{path}\n{at}\n{digest}".encode()


def authorization(private: Ed25519PrivateKey, method: str, path: str, at: int, body: bytes) -> str:
    """The Authorization header for a request. `at` is in milliseconds."""
    signature = private.sign(_signed_bytes(method, path, at, body))
    return f"Threadline {key_of(private)} {at} {urlsafe_b64encode(signature).decode()}"


def signer(header: str, method: str, path: str, body: bytes) -> tuple[str, int]:
    """Checks the Authorization header. Returns the key that signed the request, and when."""
    try:
        _, key, stamp, encoded = header.split(" ")
        at, key = int(stamp[:16]), bytes.fromhex(key).hex()
        valid = verifies(key, urlsafe_b64decode(encoded), _signed_bytes(method, path, at, body))
    except ValueError:
        valid = False
    if not valid:
        raise Refusal(401, "unsigned", "The request isn't signed.")
    if abs(at / 1000 - time.time()) > CLOCK_TOLERANCE:
        why = "This machine's clock and the relay's are over 5 minutes apart."
        raise Refusal(401, "unsigned", why)
    return key, at
