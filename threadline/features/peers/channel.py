"""Our mail to one peer. Each frame is kept, and posted again, until that peer confirms it."""

import asyncio
import logging
import time
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason
from threadline.core.peers import Peer
from threadline.features.peers import bodies, codes
from threadline.features.peers.bodies import Ack, Body
from threadline.features.peers.identity import Frame, seal
from threadline.features.peers.relays import RelayError
from threadline.relay.protocol import MAX_BATCH, MAX_ENVELOPE, Letter
from threadline.store.peers import Outgoing

if TYPE_CHECKING:
    from threadline.features.peers.exchange import Exchange

log = logging.getLogger(__name__)

WINDOW = 500  # Unconfirmed frames at the relay; half of its usual quota.
FIRST_PROBE, LAST_PROBE = 2.0, 300.0
LINGER = 0.05  # News that nobody waits for lets the agent go first, and may be overtaken.
MAX_BODY = MAX_ENVELOPE - 4096


class Channel:
    def __init__(self, exchange: "Exchange", peer_id: str) -> None:
        self._exchange, self._store, self._id = exchange, exchange.store, peer_id
        self.problem: RelayError | None = None
        self._woken = asyncio.Event()
        self._hurry = asyncio.Event()
        self._acks: dict[str, Ack] = {}  # By their ids at the relay, where each replaces the last.
        self._posted, self._batch = 0, MAX_BATCH
        self._rewound_at = 0.0
        self._patience, self._probe_at = FIRST_PROBE, 0.0
        self.task = asyncio.create_task(self._run(), name=peer_id)

    @property
    def peer(self) -> Peer:
        peer = self._store.peer(self._id)
        assert peer
        return peer

    def write(self, body: Body, message: str | None = None, deadline: float | None = None) -> None:
        """In the commit of whatever it tells."""
        place, data = self.peer.written + 1, body.model_dump_json().encode()
        self._store.move_peer(self._id, written=place)
        row = Outgoing(peer=self._id, place=place, message=message, deadline=deadline, body=data)
        self._store.insert("outbox", row)
        self._woken.set()

    def acknowledge(self, name: str = "ack", **fields: bool | str) -> None:
        self._acks[name] = Ack.model_validate({"received": 0, **fields})
        if any(fields.values()):
            self._woken.set()
        else:
            asyncio.get_running_loop().call_later(LINGER, self._woken.set)

    def acknowledged(self, ack: Ack) -> None:
        peer, now = self.peer, time.monotonic()
        if peer.confirmed < ack.received:
            self._store.update("peers", self._id, {"confirmed": ack.received})
            self._store.clear_outbox(self._id, ack.received)
            self._expect(FIRST_PROBE)
        if ack.resend and peer.challenge:
            self._expect(FIRST_PROBE)
        elif ack.resend and now - self._rewound_at > FIRST_PROBE:  # A replay can't cause a flood.
            self._posted, self._rewound_at = 0, now
        elif ack.resend:
            self._expect(FIRST_PROBE)
        self.hurry()

    def pass_challenge(self) -> None:
        """The peer has no frame of ours that this home has forgotten."""
        self._store.update("peers", self._id, {"challenge": None})
        self._store.explain_outbox(self._id, self.waiting_on())
        self._expect(FIRST_PROBE)

    def forget(self) -> None:
        """Nothing more is to be posted."""
        written = self.peer.written
        self._store.update("peers", self._id, {"confirmed": written})
        self._store.clear_outbox(self._id, written)

    def hurry(self) -> None:
        """There is reason to think that it would work now."""
        self._woken.set()
        if not (self.problem and self.problem.retry_after):
            self._hurry.set()

    def waiting_on(self) -> Reason:
        name = (peer := self.peer).label
        if self.problem is None and peer.challenge:
            why = (
                f"This home may be an older copy, so it waits for {name} to confirm that it isn't."
            )
            return Reason(code="peer", message=why)
        if self.problem is None:
            return Reason(code="peer", message=f"It waits for {name} to collect it.")
        if self.problem.kind == "not_a_sender":
            why = f"The mailbox of {name} refuses your key. They may have revoked it."
            return Reason(code="peer", message=why)
        return Reason(code="relay", message=f"{self.problem.message} It keeps trying.")

    def _expect(self, patience: float) -> None:
        self._patience, self._probe_at = patience, time.monotonic() + patience

    async def _run(self) -> None:
        failures = 0
        while True:
            self._woken.clear()
            self._hurry.clear()
            try:
                more, failures = await self._step(), 0
                peer = self.peer
                expecting = peer.state == "joining" or peer.challenge
                idle = peer.confirmed == peer.written and not expecting
                delay = 0 if more else None if idle else self._probe_at - time.monotonic()
                waker = self._woken
            except Exception as error:
                if not isinstance(error, ThreadlineError):
                    log.exception("%s: posting failed", self._id)
                failures += 1
                delay = error.pause(failures) if isinstance(error, RelayError) else 5
                waker = self._hurry
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await waker.wait()

    async def _step(self) -> bool:
        """Returns whether it posted anything."""
        peer, probing = self.peer, time.monotonic() >= self._probe_at
        self._posted = max(self._posted, peer.confirmed)
        if peer.state == "joining":
            if probing:
                await self.join(peer)
            return False
        if peer.challenge and probing:
            self.acknowledge("challenge", ping=peer.challenge)
            self._expect(min(self._patience * 2, LAST_PROBE))
        if self._acks and not peer.ended:
            acks = dict(self._acks)
            told = [(name, 0, _with(ack, peer.received)) for name, ack in acks.items()]
            await self._post(peer, told)
            self._acks = {
                name: ack for name, ack in self._acks.items() if acks.get(name) is not ack
            }
        if peer.challenge:
            return False
        # If the oldest isn't at the relay, either it or its confirmation was lost.
        if probing and self._posted > peer.confirmed:
            lost = await self._post_frames(peer, peer.confirmed, 1)
            self._posted = 0 if lost and self.peer.confirmed == peer.confirmed else self._posted
            self._expect(min(self._patience * 2, LAST_PROBE))
            return True
        room = min(self._batch, peer.confirmed + WINDOW - self._posted)
        if room <= 0 or self._posted >= peer.written:
            return False
        await self._post_frames(peer, self._posted, room)
        self._expect(self._patience)
        return True

    async def _post_frames(self, peer: Peer, after: int, most: int) -> int:
        frames, room = [], MAX_ENVELOPE
        for row in islice(self._store.outbox(peer.id, after), most):
            if (room := room - len(row.body) - 2048) < 0:
                break
            frames.append((f"{peer.link[:8]}-{row.place}", row.place, row.body))
        if not frames:
            return 0
        last, tried = frames[-1][1], self.peer.tried
        if last > tried:
            self._store.update("peers", peer.id, {"tried": last})
        rewound_at = self._rewound_at
        try:
            new = await self._post(peer, frames)
        except RelayError as error:
            if error.kind == "unsent":
                self._store.update("peers", peer.id, {"tried": tried})
            elif error.kind == "not_a_sender" and peer.ended:  # So it has heard our farewell.
                self.forget()
            elif error.kind in ("413", "mailbox_full") and len(frames) > 1:
                self._batch, error.retry_after = len(frames) // 2, 0
            raise
        self._batch = min(self._batch + 1, MAX_BATCH)
        if rewound_at == self._rewound_at:
            self._posted = max(self._posted, last)
        return new

    async def _post(self, peer: Peer, frames: list[tuple[str, int, bytes]]) -> int:
        signer = self._exchange.identity.signer
        if self.peer.restored:  # Only the farewell is left, and no place would reach the peer.
            frames = [(name, 0, body) for name, _, body in frames]
        mail = [
            Letter(
                id=name, data=seal(signer, peer.key, peer.card, name, Frame(peer.link, place, body))
            )
            for name, place, body in frames
        ]
        before = self.waiting_on()
        try:
            new = await self._deliver(peer, mail)
            self.problem = None
        except RelayError as error:
            self.problem = error
            raise
        finally:
            if (now := self.waiting_on()) != before:
                log.info("%s: now waits on the %s", peer.id, now.code)
                self._store.explain_outbox(peer.id, now)
        return new

    async def _deliver(self, peer: Peer, mail: list[Letter]) -> int:
        exchange, signer = self._exchange, self._exchange.identity.signer
        try:
            return await exchange.relays.post(peer.relay, signer, peer.key, mail)
        except RelayError as error:
            if error.kind != "unsent" or peer.relay == exchange.relay:
                raise
            # If a relay that both used has died, both may have moved to the same new one.
            try:
                return await exchange.relays.post(exchange.relay, signer, peer.key, mail)
            except RelayError as second:
                error.kind = (
                    "unsent" if second.kind in ("unsent", "no_mailbox", "not_a_sender") else ""
                )
                raise error from None

    async def join(self, peer: Peer) -> None:
        """Under the code's key, which is the only one of ours that the inviter's mailbox knows."""
        exchange, code = self._exchange, codes.parse_code(peer.code or "")
        self._expect(min(self._patience * 2, LAST_PROBE))
        if (
            time.time() > code.expires_at and self._patience == LAST_PROBE
        ):  # No answer is on its way.
            exchange.end(peer, "left")
            return
        identity = exchange.identity
        proof = identity.signer.sign(bodies.proof_of(peer.link, peer.key))
        body = bodies.Join(key=identity.key, card=identity.card, proof=proof, relay=exchange.relay)
        frame = Frame(peer.link, 0, body.model_dump_json().encode())
        letter = Letter(id="join", data=seal(code.signer, peer.key, peer.card, "join", frame))
        await exchange.relays.post(peer.relay, code.signer, peer.key, [letter])


def _with(ack: Ack, received: int) -> bytes:
    return ack.model_copy(update={"received": received}).model_dump_json().encode()
