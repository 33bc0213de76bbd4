"""Posts our frames to one peer. A frame is kept, and posted again, until the peer confirms it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason
from threadline.core.peers import Peer
from threadline.features.peers.bodies import Ack, Body, Join, encode, proof_of
from threadline.features.peers.codes import parse_code
from threadline.features.peers.identity import Frame, seal
from threadline.features.peers.mailbox import OwnMailbox
from threadline.features.peers.relay_client import RelayError, retry_delay
from threadline.features.peers.store import LinkStore, Outgoing
from threadline.relay.protocol import MAX_BATCH, MAX_ENVELOPE, Letter
from threadline.store.database import Clock

log = logging.getLogger(__name__)

WINDOW = 500  # The most unconfirmed frames at the relay: half of its usual quota.
MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL = 2.0, 300.0
BATCH_INTERVAL = 0.05  # Delays routine reports, so that the agent goes first and fewer are sent.
MAX_BODY = MAX_ENVELOPE - 4096


class Channel:
    """Runs a task that posts one peer's outbox and our acknowledgements to that peer's mailbox."""

    def __init__(
        self,
        peer_id: str,
        store: LinkStore,
        mailbox: OwnMailbox,
        clock: Clock,
        give_up_joining: Callable[[Peer], None],
    ) -> None:
        self._id, self._store, self._mailbox, self._clock = peer_id, store, mailbox, clock
        self._give_up_joining = give_up_joining
        self._problem: RelayError | None = None
        self._woken, self._retry = asyncio.Event(), asyncio.Event()
        self._acks: dict[str, Ack] = {}  # By the id of the letter at the relay.
        self._posted, self._batch, self._rewound_at = 0, MAX_BATCH, 0.0
        self._probe_interval, self._probe_at = MIN_PROBE_INTERVAL, 0.0
        self.task = asyncio.create_task(self._run(), name=peer_id)

    @property
    def peer(self) -> Peer:
        peer = self._store.peers.get(self._id)
        assert peer
        return peer

    def write(self, body: Body, message: str | None = None, deadline: float | None = None) -> None:
        """Adds a frame to the outbox. Call this in the commit of the change that it reports."""
        place, data = self.peer.written + 1, encode(body)
        row = Outgoing(peer=self._id, place=place, message=message, deadline=deadline, body=data)
        self._store.add_outgoing(row)
        self._woken.set()

    def acknowledge(self, name: str = "ack", **fields: bool | str) -> None:
        """Queues an acknowledgement, which replaces any earlier one of that name."""
        self._acks[name] = Ack.model_validate({"received": 0, **fields})
        if any(fields.values()):
            self._woken.set()
        else:
            asyncio.get_running_loop().call_later(BATCH_INTERVAL, self._woken.set)

    def on_ack(self, ack: Ack) -> None:
        peer, now = self.peer, time.monotonic()
        if peer.confirmed < ack.received:
            self._store.confirm(self._id, ack.received)
            self._probe_after(MIN_PROBE_INTERVAL)
        # Rewinds are spaced out, so that a replayed request can't cause a flood.
        if ack.resend and not peer.challenge and now - self._rewound_at > MIN_PROBE_INTERVAL:
            self._posted, self._rewound_at = 0, now
        elif ack.resend:
            self._probe_after(MIN_PROBE_INTERVAL)
        self.retry_now()

    def pass_challenge(self) -> None:
        """Goes on posting, as the peer has no frame of ours that this home has forgotten."""
        self._store.peers.change(self._id, challenge=None)
        self._store.explain_outbox(self._id, self.waiting_on())
        self._probe_after(MIN_PROBE_INTERVAL)

    def drop_outbox(self) -> None:
        self._store.confirm(self._id, self.peer.written)

    def retry_now(self) -> None:
        """Cuts short the pause after a failure, unless the relay asked for that pause."""
        self._woken.set()
        if not (self._problem and self._problem.retry_after):
            self._retry.set()

    def waiting_on(self) -> Reason:
        name = (peer := self.peer).label
        if self._problem and self._problem.kind != "not_a_sender":
            return Reason(code="relay", message=f"{self._problem.message} Threadline keeps trying.")
        if self._problem:
            why = f"The mailbox of {name} refuses your key. They may have revoked it."
        elif peer.challenge:
            why = f"This home may be an older copy. Waiting for {name} to confirm that it isn't."
        else:
            why = f"Waiting for {name} to collect the message."
        return Reason(code="peer", message=why)

    def _probe_after(self, seconds: float) -> None:
        self._probe_interval = min(seconds, MAX_PROBE_INTERVAL)
        self._probe_at = time.monotonic() + self._probe_interval

    async def _run(self) -> None:
        failures = 0
        while True:
            self._woken.clear()
            self._retry.clear()
            try:
                more, failures, peer = await self._step(), 0, self.peer
                expecting = peer.state == "joining" or peer.challenge
                idle = peer.confirmed == peer.written and not expecting
                delay = 0 if more else None if idle else self._probe_at - time.monotonic()
                waker = self._woken
            except Exception as error:
                if not isinstance(error, ThreadlineError):
                    log.exception("%s: posting failed", self._id)
                failures += 1
                delay, waker = retry_delay(error, failures), self._retry
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await waker.wait()

    async def _step(self) -> bool:
        """Returns whether frames were posted from the outbox, which may hold more."""
        peer, probing = self.peer, time.monotonic() >= self._probe_at
        self._posted = max(self._posted, peer.confirmed)
        if peer.state == "joining":
            if probing:
                await self._join(peer)
            return False
        if peer.challenge and probing:
            self.acknowledge("challenge", ping=peer.challenge)
            self._probe_after(self._probe_interval * 2)
        if self._acks and not peer.ended:
            await self._post_acks(peer)
        if peer.challenge:
            return False
        # If the oldest frame isn't at the relay, either that frame or its confirmation was lost.
        if probing and self._posted > peer.confirmed:
            lost = await self._post_frames(peer, peer.confirmed, 1)
            self._posted = 0 if lost and self.peer.confirmed == peer.confirmed else self._posted
            self._probe_after(self._probe_interval * 2)
            return True
        room = min(self._batch, peer.confirmed + WINDOW - self._posted)
        if room <= 0 or self._posted >= peer.written:
            return False
        await self._post_frames(peer, self._posted, room)
        self._probe_after(self._probe_interval)
        return True

    async def _post_acks(self, peer: Peer) -> None:
        acks = dict(self._acks)
        for ack in acks.values():
            ack.received = peer.received
        await self._post(peer, [(name, 0, encode(ack)) for name, ack in acks.items()])
        self._acks = {name: ack for name, ack in self._acks.items() if acks.get(name) is not ack}

    async def _post_frames(self, peer: Peer, after: int, most: int) -> int:
        """Returns how many of the frames were new to the relay."""
        frames, room = [], MAX_ENVELOPE
        for row in self._store.outbox(peer.id, after, most):
            if (room := room - len(row.body) - 2048) < 0:
                break
            frames.append((f"{peer.link[:8]}-{row.place}", row.place, row.body))
        if not frames:
            return 0
        last, tried, rewound_at = frames[-1][1], self.peer.tried, self._rewound_at
        if last > tried:
            self._store.peers.change(peer.id, tried=last)
        try:
            new = await self._post(peer, frames)
        except RelayError as error:
            if error.kind == "unsent":
                self._store.peers.change(peer.id, tried=tried)
            elif error.kind == "not_a_sender" and peer.ended:  # So the peer knows of the end.
                self.drop_outbox()
            elif error.kind in ("413", "mailbox_full") and len(frames) > 1:
                self._batch, error.retry_after = len(frames) // 2, 0
            raise
        self._batch = min(self._batch + 1, MAX_BATCH)
        if rewound_at == self._rewound_at:
            self._posted = max(self._posted, last)
        return new

    async def _post(self, peer: Peer, frames: list[tuple[str, int, bytes]]) -> int:
        """Each frame is given as its letter's id, its sequence number and its body."""
        signer, restored, mail = self._mailbox.identity.signer, self.peer.restored, []
        for name, place, body in frames:
            # After a restore the peer drops numbered frames, and only our last notice is left.
            frame = Frame(peer.link, 0 if restored else place, body)
            mail.append(Letter(id=name, data=seal(signer, peer.key, peer.card, name, frame)))
        before = self.waiting_on()
        try:
            new, self._problem = await self._deliver(peer, mail), None
        except RelayError as error:
            self._problem = error
            raise
        finally:
            if (now := self.waiting_on()) != before:
                log.info("%s: now waits on the %s", peer.id, now.code)
                self._store.explain_outbox(peer.id, now)
        return new

    async def _deliver(self, peer: Peer, mail: list[Letter]) -> int:
        client, signer = self._mailbox.client, self._mailbox.identity.signer
        try:
            return await client.post(peer.relay, signer, peer.key, mail)
        except RelayError as error:
            if error.kind != "unsent" or peer.relay == self._mailbox.relay:
                raise
            # If a relay that both homes used has died, both may have moved to the same new relay.
            try:
                return await client.post(self._mailbox.relay, signer, peer.key, mail)
            except RelayError as second:
                if second.kind not in ("unsent", "no_mailbox", "not_a_sender"):
                    error.kind = ""  # The second relay may have the mail.
                raise error from None

    async def _join(self, peer: Peer) -> None:
        """Signs with the code's key, as the inviter's mailbox knows no other key of ours."""
        code = parse_code(peer.code or "")
        self._probe_after(self._probe_interval * 2)
        if self._clock() > code.expires_at and self._probe_interval == MAX_PROBE_INTERVAL:
            return self._give_up_joining(peer)  # After so long, no answer is on its way.
        identity, relay = self._mailbox.identity, self._mailbox.relay
        proof = identity.signer.sign(proof_of(peer.link, peer.key))
        body = encode(Join(key=identity.key, card=identity.card, proof=proof, relay=relay))
        sealed = seal(code.signer, peer.key, peer.card, "join", Frame(peer.link, 0, body))
        mail = [Letter(id="join", data=sealed)]
        await self._mailbox.client.post(peer.relay, code.signer, peer.key, mail)
