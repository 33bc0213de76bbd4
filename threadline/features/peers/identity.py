"""A home's keys, and the sealing of envelopes with them."""

import hashlib
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey, MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from threadline.core.errors import ThreadlineError
from threadline.relay.protocol import MAX_ENVELOPE, key_of, verifies

SEED_SIZE = 32 + 64 + 32
_SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_VERSION = b"\x01"
_HEAD = struct.Struct(">16sQ")
_CARD = b"threadline/1 card\n"


class Forged(Exception):
    """An envelope or a card fails its checks, so its claimed sender may not have made it."""


@dataclass(frozen=True)
class Frame:
    link: str  # Names one pairing of two homes. Mail from an earlier pairing is ignored.
    seq: int  # The frame's place in the sender's order, or 0 for an unordered frame.
    body: bytes


class Identity:
    """A home's private keys. Its `card` is the signed public key that others seal to."""

    def __init__(self, seed: bytes) -> None:
        self.signer = Ed25519PrivateKey.from_private_bytes(seed[:32])
        self.key = key_of(self.signer)
        lattice = MLKEM768PrivateKey.from_seed_bytes(seed[32:96])
        curve = X25519PrivateKey.from_private_bytes(seed[96:])
        self._private_key = hpke.MLKEM768X25519PrivateKey(lattice, curve)
        public = lattice.public_key().public_bytes_raw() + curve.public_key().public_bytes_raw()
        self.card = self.signer.sign(_CARD + public) + public

    def unseal(self, sender: str, mail_id: str, envelope: bytes) -> Frame:
        if len(envelope) > MAX_ENVELOPE or envelope[:1] != _VERSION:
            raise Forged
        try:
            header = _header(sender, self.key, mail_id)
            plain = _SUITE.decrypt(envelope[1:], self._private_key, header)
            link, seq = _HEAD.unpack_from(plain, 64)
        except (InvalidTag, ValueError, struct.error):
            raise Forged from None
        if not verifies(sender, plain[:64], header + plain[64:]):
            raise Forged
        return Frame(link.hex(), seq, plain[64 + _HEAD.size :])


def seal(signer: Ed25519PrivateKey, to: str, card: bytes, mail_id: str, frame: Frame) -> bytes:
    header = _header(key_of(signer), to, mail_id)
    content = _HEAD.pack(bytes.fromhex(frame.link), frame.seq) + frame.body
    plain = signer.sign(header + content) + content
    return _VERSION + _SUITE.encrypt(plain, _sealing_key(card), header)


def check_card(key: str, card: bytes) -> None:
    """Raises unless the card is signed with that key, and can be sealed to."""
    if not verifies(key, card[:64], _CARD + card[64:]):
        raise Forged
    try:
        _SUITE.encrypt(b"", _sealing_key(card))
    except ValueError:
        raise Forged from None


def fingerprint(key: str) -> str:
    return hashlib.sha256(bytes.fromhex(key)).hexdigest()[:32]


def peer_id_of(key: str) -> str:
    return f"p-{fingerprint(key)}"


def load_identity(path: Path, *, create: bool) -> Identity:
    if create and not path.exists():
        with open(draft := path.with_suffix(".new"), "w") as file:
            file.write(os.urandom(SEED_SIZE).hex() + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    try:
        return Identity(bytes.fromhex(path.read_text("utf-8-sig")))
    except (OSError, ValueError):
        why = f"Your key, {path}, is missing or damaged. Restore it, or start anew with:"
        raise ThreadlineError("key_lost", f"{why} threadline peer reset") from None


def _header(sender: str, recipient: str, mail_id: str) -> bytes:
    return f"threadline/1 envelope\n{sender}\n{recipient}\n{mail_id}\n".encode()


def _sealing_key(card: bytes) -> hpke.MLKEM768X25519PublicKey:
    lattice, curve = card[64:-32], card[-32:]
    return hpke.MLKEM768X25519PublicKey(
        MLKEM768PublicKey.from_public_bytes(lattice), X25519PublicKey.from_public_bytes(curve)
    )
