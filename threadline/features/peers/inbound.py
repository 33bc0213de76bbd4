"""Mail from peers: opened, put in order, and acted on once."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from typing import TYPE_CHECKING

from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason
from threadline.core.peers import Invitation, Peer
from threadline.core.states import State
from threadline.features import peer_errors
from threadline.features.peers import bodies
from threadline.features.peers.bodies import (
    Ack,
    Ask,
    Body,
    Bye,
    Cancel,
    Join,
    Offer,
    Receipt,
    Waiting,
)
from threadline.features.peers.channel import WINDOW
from threadline.features.peers.codes import link_of
from threadline.features.peers.identity import Forged, Frame, check_card, fingerprint
from threadline.relay.protocol import Stored, verifies
from threadline.router.accept import Send, accept
from threadline.router.permissions import Caller

if TYPE_CHECKING:
    from threadline.features.peers.exchange import Exchange

log = logging.getLogger(__name__)

EARLY_BYTES = 16 * 1024 * 1024  # Held for one peer, of frames that came ahead of their turn.
BACKLOG = 50_000  # A peer that confirms nothing is sent no refusals past this.
RECENT_LETTERS = 1000
_PASSING = {"disk_full", "database_damaged", "database_error", "bad_config"}


class Inbound:
    def __init__(self, exchange: "Exchange") -> None:
        self._exchange, self._hub, self._store = exchange, exchange.hub, exchange.store
        self._early: defaultdict[str, dict[int, bytes]] = defaultdict(dict)  # By link.
        self.pongs: dict[str, asyncio.Event] = {}  # By the word of each ping that is waited for.
        self._recent: deque[int] = deque(maxlen=RECENT_LETTERS)

    async def take(self, mail: list[Stored]) -> bool:
        """Returns whether any letter was news: sealed by a peer, and not a replay."""
        news = False
        heard: dict[str, bool] = {}  # Whether each peer sent anything that wants confirming.
        peers = {peer.key: peer for peer in self._store.linked_peers() if not peer.ended}
        invited = {one.ticket: one for one in self._store.invitations()}
        acks: list[tuple[Peer, Ack]] = []
        for letter in mail:
            try:
                if letter.sender not in peers and letter.sender not in invited:
                    raise Forged
                frame = self._exchange.identity.unseal(letter.sender, letter.id, letter.data)
                if (digest := hash(letter.data)) not in self._recent:
                    self._recent.append(digest)
                    news = True
                if invitation := invited.pop(letter.sender, None):
                    self._join(invitation, frame)
                elif frame.link == (peer := peers[letter.sender]).link:
                    heard[peer.id] = heard.get(peer.id, False) or frame.seq > 0
                    if frame.seq:
                        self._keep(peer, frame)
                    elif isinstance(body := bodies.parse_body(frame.body), Ack):
                        acks.append((peer, body))
            except (Forged, UnicodeError):
                log.warning("refused an envelope that no peer sealed for us")
        for peer_id, ordered in heard.items():
            await self._catch_up(peer_id, confirm=ordered)
        for peer, ack in acks:
            self._acknowledged(peer, ack)
        return news

    def _keep(self, peer: Peer, frame: Frame) -> None:
        early = self._early[peer.link]
        fits = sum(map(len, early.values())) + len(frame.body) <= EARLY_BYTES
        if frame.seq == peer.received + 1 or (0 < frame.seq - peer.received <= WINDOW and fits):
            early[frame.seq] = frame.body

    async def _catch_up(self, peer_id: str, *, confirm: bool) -> None:
        channel = self._exchange.channel(peer_id)
        with self._store.transaction():
            state = "active" if (peer := channel.peer).state == "joining" else peer.state
            fields = {"heard_at": time.time(), "state": state, "code": None}
            self._store.update("peers", peer_id, fields)
            if state != peer.state:
                self._exchange.refresh()
        early = self._early[peer.link]
        while (body := early.get((now := channel.peer).received + 1)) is not None:
            if now.ended or now.link != peer.link:
                break
            self._act_once(now, bodies.parse_body(body))
            del early[now.received + 1]
            if now.received % 20 == 0:
                await asyncio.sleep(0)
        # It can't hear of a gap any more, so its farewell counts wherever it stands.
        last = bodies.parse_body(early[max(early)]) if early else None
        if isinstance(last, Bye) and not (now := channel.peer).ended and now.link == peer.link:
            self._exchange.end(now, "left", last.received)
        if confirm:
            channel.acknowledge(resend=bool(early))
        self._store.wake_all()

    def _acknowledged(self, peer: Peer, ack: Ack) -> None:
        channel = self._exchange.channel(peer.id)
        if (now := channel.peer).link != peer.link or now.ended:
            return
        with self._store.transaction():
            if not self._exchange.restores.check(now, ack):
                return
            channel.acknowledged(ack)
        if ack.ping:
            channel.acknowledge("pong", pong=ack.ping)
        if ack.pong in self.pongs:
            self.pongs[ack.pong].set()

    def _act_once(self, peer: Peer, body: Body) -> None:
        """Its effect and its place are one commit."""
        store, place = self._store, peer.received + 1
        try:
            with store.transaction():
                store.move_peer(peer.id, received=place)
                self._act(peer, body)
        except Exception as error:
            known = isinstance(error, ThreadlineError)
            if isinstance(error, ThreadlineError) and error.code in _PASSING:
                raise
            if not known:
                log.exception("a frame from %s can't be acted on, and is skipped", peer.id)
            with store.transaction():
                store.move_peer(peer.id, received=place)
                if isinstance(body, Ask):
                    self._refuse(peer, body, "rejected", peer_errors.refusal(error))

    def _act(self, peer: Peer, body: Body) -> None:
        exchange, store = self._exchange, self._store
        match body:
            case Ask() if body.deadline < time.time():
                self._refuse(
                    peer, body, "expired", Reason(code="expired", message="It came too late.")
                )
            case Ask():
                caller = Caller(peer=peer, cap=body.access, hops=body.hops)
                send = Send(target=body.agent, text=body.text, id=body.id, no_reply=body.notice)
                if body.continues and not store.thread_by_handle(peer.id, body.thread):
                    raise ThreadlineError(
                        "thread_gone", "That thread was deleted. Start a new one."
                    )
                self._hub.pool.wake(accept(self._hub, caller, send, handle=body.thread).thread)
            case Cancel() if message := store.message_by_key(peer.id, body.id):
                exchange.router.ask_to_cancel(Caller(peer=peer), message)
            case Receipt():
                exchange.asking.receipt(peer, body)
            case Waiting():
                exchange.asking.waiting(peer, body)
            case Offer():
                store.update("peers", peer.id, {"relay": body.relay, "offers": body.agents})
                exchange.channel(peer.id).hurry()
            case Bye():
                exchange.end(peer, "left", body.received)

    def _refuse(self, peer: Peer, ask: Ask, state: State, why: Reason) -> None:
        log.info("%s: a message is %s: %s", peer.id, state, why.code)
        if peer.written - peer.confirmed < BACKLOG:
            self._exchange.channel(peer.id).write(Receipt(ids=[ask.id], state=state, error=why))

    def _join(self, invitation: Invitation, frame: Frame) -> None:
        me, link = self._exchange.identity.key, link_of(invitation.ticket)
        join = bodies.parse_body(frame.body)
        if not isinstance(join, Join) or time.time() > invitation.expires_at or join.key == me:
            raise Forged
        check_card(join.key, join.card)
        if not verifies(join.key, join.proof, bodies.proof_of(link, me)):
            raise Forged
        peer = Peer(
            id=f"p-{fingerprint(join.key)}",
            name=invitation.name,
            state="active",
            trust=invitation.trust,
            link=link,
            heard_at=time.time(),
            **join.model_dump(include={"key", "card", "relay"}),
        )
        with self._store.transaction():
            self._store.remove_invitation(invitation.name)
            self._exchange.begin(peer)
