"""Opens the mail from peers, puts its frames in order, and acts on each frame once."""

import asyncio
import logging
import os
from collections import defaultdict, deque
from dataclasses import dataclass, field

from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason
from threadline.core.peers import Invitation, Peer
from threadline.core.states import State
from threadline.features import peer_errors
from threadline.features.peers import bodies
from threadline.features.peers.bodies import Ack, Ask, Body, Bye, Receipt, parse_body
from threadline.features.peers.channel import WINDOW
from threadline.features.peers.codes import link_of
from threadline.features.peers.identity import Forged, Frame, check_card, peer_id_of
from threadline.features.peers.links import Links
from threadline.features.peers.mailbox import OwnMailbox
from threadline.features.peers.restores import RestoreDetector
from threadline.features.peers.store import LinkStore
from threadline.features.peers.transport import RelayTransport
from threadline.relay.protocol import Stored, verifies
from threadline.router.permissions import Caller
from threadline.router.send import Attachment, Send
from threadline.router.service import Router

log = logging.getLogger(__name__)

MAX_EARLY_BYTES = 16 * 1024 * 1024  # The most that is held of one peer's frames that came early.
MAX_BACKLOG = 50_000  # A peer with this many unconfirmed frames is sent no more refusals.
RECENT_LETTERS = 1000
PING_TIMEOUT = 3
_TRANSIENT_ERRORS = {"disk_full", "database_damaged", "database_error", "bad_config"}


@dataclass
class Receiver:
    """Turns letters into messages, receipts, acknowledgements and new links."""

    _router: Router
    _store: LinkStore
    _mailbox: OwnMailbox
    _links: Links
    _restores: RestoreDetector
    _transport: RelayTransport
    _early: dict[str, dict[int, bytes]] = field(
        default_factory=lambda: defaultdict(dict)
    )  # By link.
    _pongs: dict[str, asyncio.Event] = field(default_factory=dict)  # By nonce.
    _recent: deque[int] = field(default_factory=lambda: deque(maxlen=RECENT_LETTERS))

    async def receive(self, mail: list[Stored]) -> bool:
        """Returns whether any letter was fresh: sealed by a peer, and not a replay."""
        fresh = False
        heard: dict[str, bool] = {}  # By peer: whether it sent a frame that must be confirmed.
        peers = {peer.key: peer for peer in self._store.linked_peers()}
        invited = {one.ticket: one for one in self._store.peers.invitations()}
        acks: list[tuple[Peer, Ack]] = []
        for letter in mail:
            try:
                if letter.sender not in peers and letter.sender not in invited:
                    raise Forged
                frame = self._mailbox.identity.unseal(letter.sender, letter.id, letter.data)
                if (digest := hash(letter.data)) not in self._recent:
                    self._recent.append(digest)
                    fresh = True
                if invitation := invited.pop(letter.sender, None):
                    self._join(invitation, frame)
                elif frame.link == (peer := peers[letter.sender]).link:
                    heard[peer.id] = heard.get(peer.id, False) or frame.seq > 0
                    if frame.seq:
                        self._buffer(peer, frame)
                    elif isinstance(body := parse_body(frame.body), Ack):
                        acks.append((peer, body))
            except (Forged, UnicodeError):
                log.warning("refused an envelope that no peer sealed for us")
        for peer_id, ordered in heard.items():
            await self._act_in_order(peer_id, confirm=ordered)
        for peer, ack in acks:
            self._on_ack(peer, ack)
        return fresh

    async def ping(self, peer_id: str) -> bool:
        """Whether the peer's daemon answers in time, through the relays."""
        channel, nonce = self._links.channel(peer_id), os.urandom(8).hex()
        pong = self._pongs[nonce] = asyncio.Event()
        try:
            channel.acknowledge("ping", ping=nonce)
            channel.retry_now()
            return await asyncio.wait_for(pong.wait(), PING_TIMEOUT)
        except TimeoutError:
            return False
        finally:
            del self._pongs[nonce]

    def _buffer(self, peer: Peer, frame: Frame) -> None:
        early = self._early[peer.link]
        fits = sum(map(len, early.values())) + len(frame.body) <= MAX_EARLY_BYTES
        if frame.seq == peer.received + 1 or (0 < frame.seq - peer.received <= WINDOW and fits):
            early[frame.seq] = frame.body

    async def _act_in_order(self, peer_id: str, *, confirm: bool) -> None:
        channel = self._links.channel(peer_id)
        with self._store.transaction():
            state = "active" if (peer := channel.peer).state == "joining" else peer.state
            self._store.peers.change(peer_id, heard_at=self._router.clock(), state=state, code=None)
            if state != peer.state:
                self._links.refresh()
        early = self._early[peer.link]
        while (now := self._if_still_linked(peer)) and now.received + 1 in early:
            self._act_once(now, parse_body(early[now.received + 1]))
            del early[now.received + 1]
            if now.received % 20 == 0:
                await asyncio.sleep(0)
        # A peer that has left won't fill a gap, so its Bye counts even behind a gap.
        if now and early and isinstance(last := parse_body(early[max(early)]), Bye):
            self._links.end(now, "left", last.received)
        if confirm:
            channel.acknowledge(resend=bool(early))
        self._store.notify_all()

    def _if_still_linked(self, peer: Peer) -> Peer | None:
        """Reads the peer again. None if that link has ended or has been replaced."""
        now = self._links.channel(peer.id).peer
        return now if now.link == peer.link and not now.ended else None

    def _on_ack(self, peer: Peer, ack: Ack) -> None:
        channel = self._links.channel(peer.id)
        with self._store.transaction():
            if not ((now := self._if_still_linked(peer)) and self._restores.check(now, ack)):
                return
            channel.on_ack(ack)
        if ack.ping:
            channel.acknowledge("pong", pong=ack.ping)
        if ack.pong in self._pongs:
            self._pongs[ack.pong].set()

    def _act_once(self, peer: Peer, body: Body) -> None:
        """Stores the frame's effect and its sequence number in one commit."""
        store, place = self._store, peer.received + 1
        try:
            with store.transaction():
                store.advance_peer(peer.id, received=place)
                self._act(peer, body)
        except Exception as error:
            if not isinstance(error, ThreadlineError):
                log.exception("a frame from %s can't be acted on, and is skipped", peer.id)
            elif error.code in _TRANSIENT_ERRORS:
                raise
            with store.transaction():
                store.advance_peer(peer.id, received=place)
                if isinstance(body, Ask):
                    self._refuse(peer, body, "rejected", peer_errors.refusal(error))

    def _act(self, peer: Peer, body: Body) -> None:
        router, store = self._router, self._store
        match body:
            case Ask() if body.deadline < router.clock():
                late = Reason(code="expired", message="The message came too late.")
                self._refuse(peer, body, "expired", late)
            case Ask() if body.continues and not store.threads.by_handle(peer.id, body.thread):
                raise ThreadlineError("thread_gone", "That thread was deleted. Start a new one.")
            case Ask():
                caller = Caller(peer=peer, cap=body.access, hops=body.hops)
                send = Send(target=body.agent, text=body.text, id=body.id, no_reply=body.notice)
                send.now, send.interrupt = body.steer == "now", body.steer == "interrupt"
                send.attachments = [Attachment(**dict(file)) for file in body.attachments]
                router.wake(router.accept(caller, send, handle=body.thread).thread)
            case bodies.Cancel() if message := store.messages.by_key(peer.id, body.id):
                router.ask_to_cancel(Caller(peer=peer), message)
            case Receipt():
                self._transport.on_receipt(peer, body)
            case bodies.Waiting():
                self._transport.on_waiting(peer, body)
            case bodies.Offer():
                store.peers.change(
                    peer.id, relay=body.relay, offers=body.agents, features=body.features
                )
                self._links.channel(peer.id).retry_now()
            case Bye():
                self._links.end(peer, "left", body.received)

    def _refuse(self, peer: Peer, ask: Ask, state: State, why: Reason) -> None:
        log.info("%s: a message is %s: %s", peer.id, state, why.code)
        if peer.written - peer.confirmed < MAX_BACKLOG:
            self._links.channel(peer.id).write(Receipt(ids=[ask.id], state=state, error=why))

    def _join(self, invitation: Invitation, frame: Frame) -> None:
        own_key, link = self._mailbox.identity.key, link_of(invitation.ticket)
        join, now = parse_body(frame.body), self._router.clock()
        if not isinstance(join, bodies.Join) or now > invitation.expires_at or join.key == own_key:
            raise Forged
        check_card(join.key, join.card)
        if not verifies(join.key, join.proof, bodies.proof_of(link, own_key)):
            raise Forged
        peer = Peer(
            id=peer_id_of(join.key),
            name=invitation.name,
            state="active",
            trust=invitation.trust,
            link=link,
            heard_at=now,
            **join.model_dump(include={"key", "card", "relay"}),
        )
        with self._store.transaction():
            self._store.peers.remove_invitation(invitation.name)
            self._links.begin(peer)
