"""Writes and reads invitation codes, and checks the relay addresses in them."""

import base64
import hashlib
import re
import struct
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from threadline.core.errors import UsageError
from threadline.relay.protocol import key_of

RELAY_URL = r"^https?://(?:[A-Za-z0-9._-]{1,200}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?(?:/[A-Za-z0-9_~-][A-Za-z0-9._~-]{0,50}){0,5}$"
_PREFIX = "tl1-"
_FIXED = struct.Struct(">32s16sI")
_MAX_LENGTH = 2000


def check_relay(url: str) -> str:
    scheme, separator, rest = url.strip().rstrip("/").partition("://")
    if not re.fullmatch(RELAY_URL, url := scheme.lower() + separator + rest):
        raise UsageError("bad_usage", "A relay's address looks like https://relay.example.com")
    return url


def link_of(ticket: str) -> str:
    return hashlib.sha256(bytes.fromhex(ticket)).hexdigest()[:32]


@dataclass(frozen=True)
class Code:
    """An invitation, as the inviter hands it to the other person."""

    inviter: str
    secret: bytes
    expires_at: int
    relay: str

    @property
    def signer(self) -> Ed25519PrivateKey:
        """A key that comes from the code alone. The inviter's mailbox lets it post one join."""
        seed = hashlib.sha256(b"threadline/1 invitation\n" + self.secret).digest()
        return Ed25519PrivateKey.from_private_bytes(seed)

    @property
    def ticket(self) -> str:
        return key_of(self.signer)

    def __str__(self) -> str:
        data = _FIXED.pack(bytes.fromhex(self.inviter), self.secret, self.expires_at)
        data += self.relay.encode()
        return _PREFIX + base64.b32encode(data + _checksum(data)).decode().rstrip("=").lower()


def parse_code(text: str) -> Code:
    """Accepts a code that was wrapped, quoted or put in capitals on its way."""
    word = "".join(text[:_MAX_LENGTH].split()).strip("\ufeff\"'`.").lower()
    try:
        digits = word.removeprefix(_PREFIX)
        data = base64.b32decode(digits + "=" * (-len(digits) % 8), casefold=True)
        if word.startswith(_PREFIX) and _checksum(data[:-4]) == data[-4:]:
            key, secret, expires_at = _FIXED.unpack_from(data)
            return Code(key.hex(), secret, expires_at, check_relay(data[_FIXED.size : -4].decode()))
    except (ValueError, struct.error, UsageError):
        pass
    why = f"That isn't a whole invitation code. Copy all of it, from {_PREFIX} on."
    raise UsageError("bad_code", why)


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:4]
