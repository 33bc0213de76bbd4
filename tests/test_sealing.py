"""Envelopes and invitation codes: the published vectors, and fuzzing of their parsers."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadline.core.errors import UsageError
from threadline.features.peers import bodies, identity
from threadline.features.peers.codes import Code, link_of, parse_code
from threadline.features.peers.identity import (
    Forged,
    Frame,
    Identity,
    check_card,
    fingerprint,
    seal,
)
from threadline.relay import protocol

VECTORS = json.loads((Path(__file__).parent.parent / "docs/internals/vectors.json").read_text())
ALICE, BOB, EVE = (Identity(bytes([n]) * identity.SEED_SIZE) for n in (1, 2, 3))
FRAME = Frame("00" * 16, 7, b'{"type":"cancel","id":"m-1"}')
SEALED = seal(BOB.signer, ALICE.key, ALICE.card, "id", FRAME)
CODE = Code(ALICE.key, bytes(range(16)), 1_800_000_000, "https://relay.example.com")


def damaged(original):
    """The original with a stretch replaced by anything, or by nothing."""
    junk = st.binary(max_size=8) if isinstance(original, bytes) else st.text(max_size=8)
    places = st.integers(0, len(original))
    return st.builds(
        lambda a, n, new: original[:a] + new + original[a + n :],
        places,
        places | st.integers(0, 2),
        junk,
    )


def test_the_published_vectors_hold():
    assert VECTORS["alice"] == {
        "seed": "01" * 128,
        "key": ALICE.key,
        "fingerprint": fingerprint(ALICE.key),
        "card_sha256": hashlib.sha256(ALICE.card).hexdigest(),
    }
    invitation, envelope, request = (
        VECTORS[name] for name in ("invitation", "envelope", "request")
    )
    assert (invitation["code"], invitation["ticket"]) == (str(CODE), CODE.ticket)
    assert invitation["link"] == link_of(CODE.ticket)
    opened = ALICE.unseal(envelope["sender"], envelope["id"], bytes.fromhex(envelope["sealed"]))
    assert opened == Frame(envelope["link"], envelope["place"], envelope["body"].encode())
    signed = (request["method"], request["path"], request["at"], request["body"].encode())
    assert request["authorization"] == protocol.authorization(ALICE.signer, *signed)


@given(damaged(SEALED) | st.binary())
def test_no_envelope_opens_but_the_one_that_was_sealed(data):
    with suppress(Forged):
        assert (ALICE.unseal(BOB.key, "id", data), data) == (FRAME, SEALED)


@pytest.mark.parametrize(
    ("opener", "sender", "mail_id"), [(EVE, BOB, "id"), (ALICE, EVE, "id"), (ALICE, BOB, "other")]
)
def test_an_envelope_is_bound_to_its_recipient_sender_and_id(opener, sender, mail_id):
    assert ALICE.unseal(BOB.key, "id", SEALED) == FRAME
    with pytest.raises(Forged):
        opener.unseal(sender.key, mail_id, SEALED)


def test_anyone_can_seal_in_anothers_name_but_not_sign(monkeypatch):
    monkeypatch.setattr(identity, "key_of", lambda signer: BOB.key)
    with pytest.raises(Forged):
        ALICE.unseal(BOB.key, "id", seal(EVE.signer, ALICE.key, ALICE.card, "id", FRAME))


@given(damaged(ALICE.card) | st.just(EVE.card))
def test_a_relay_cannot_swap_a_card(card):
    with suppress(Forged):
        check_card(ALICE.key, card)
        assert card == ALICE.card


@given(damaged(str(CODE)) | st.text())
def test_a_code_is_read_as_it_was_made_or_refused(text):
    with suppress(UsageError):
        assert parse_code(text) == CODE


ASK = b'{"type":"message","id":"m-1","thread":"t-1","continues":false,"agent":"api",'
ASK += b'"access":"read","notice":false,"hops":0,"deadline":1e9,"text":"hello"}'


@given(damaged(ASK) | st.binary() | st.just(b'{"type":' + b"[" * 10**6))
def test_any_body_is_read_or_skipped(data):
    body = bodies.parse_body(data)
    assert isinstance(body, bodies.Ask if data == ASK else bodies.Body)
    assert bodies.parse_body(body.model_dump_json().encode()).type in (body.type, "skip")
