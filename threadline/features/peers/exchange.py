"""This home among its peers: its mailbox, and a channel to each of them."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.peers import Peer
from threadline.core.turn import failed
from threadline.features.peers import identity
from threadline.features.peers.asking import Asking
from threadline.features.peers.bodies import Offer
from threadline.features.peers.channel import Channel
from threadline.features.peers.inbound import Inbound
from threadline.features.peers.relays import RelayError, Relays
from threadline.features.peers.reports import Reports
from threadline.features.peers.restores import Restores
from threadline.relay.protocol import Mailbox
from threadline.router.policy import trust
from threadline.router.service import Router

log = logging.getLogger(__name__)

REGISTER_EVERY = 86400  # A relay forgets a mailbox that is silent for a month.
FRUITLESS_FETCHES = 3  # In a row, that came back early with no news, before fetches are spaced.
FETCH_INTERVAL = 1.0


class Exchange:
    def __init__(self, router: Router) -> None:
        self.router, self.hub, self.store = router, router.hub, router.store
        self.relays = Relays()
        self.asking = self.hub.transports["peer"] = Asking(self)
        self.inbound = Inbound(self)
        self.restores = Restores(self)
        self.key_file = Path(self.hub.home.join("identity.key"))
        self.problem: ThreadlineError | None = None
        self._channels: dict[str, Channel] = {}
        self._registered: tuple[object, float] = (None, 0)
        self._registering = asyncio.Lock()
        self._changed = asyncio.Event()
        self._fruitless = 0

    @cached_property
    def identity(self) -> identity.Identity:
        # Once a relay has known a key, a missing file means a loss, and never a new key.
        return identity.load(self.key_file, create=not self.store.setting("relay"))

    @property
    def relay(self) -> str:
        if url := self.store.setting("relay"):
            return url
        raise UsageError("no_relay", "Choose a relay first, with: threadline relay use URL")

    def channel(self, peer_id: str) -> Channel:
        if peer_id not in self._channels:
            self._channels[peer_id] = Channel(self, peer_id)
        return self._channels[peer_id]

    def refresh(self) -> None:
        """Tells the peers of any change in our relay or our shares, and the relay of our peers."""
        with self.store.transaction():
            for peer in self.store.linked_peers():
                offer = Offer(relay=self.relay, agents=peer.trust.shares)
                if peer.state == "active" and (told := offer.model_dump_json()) != peer.announced:
                    self.channel(peer.id).write(offer)
                    self.store.update("peers", peer.id, {"announced": told})
        self._changed.set()

    def begin(self, peer: Peer) -> None:
        """A new link. One with the same key before it is over, but its threads stay its own."""
        with self.store.transaction():
            if earlier := self.store.peer(peer.id):
                self._give_up_on(earlier)
                self.store.clear_outbox(earlier.id, earlier.written)
            if channel := self._channels.pop(peer.id, None):
                channel.task.cancel()
            self.store.save_peer(peer)
            trust.enforce(self.hub, peer)

    def end(
        self, peer: Peer, state: Literal["revoked", "left"], received: int | None = None
    ) -> None:
        """What is still in its outbox stays, for a farewell to follow."""
        with self.store.transaction():
            self._give_up_on(peer, received)
            peer.trust.shares = {}
            fields: dict[str, object] = {"trust": peer.trust, "offers": {}, "state": state}
            self.store.update("peers", peer.id, {**fields, "code": None, "challenge": None})
            if state == "left":
                self.channel(peer.id).forget()
            trust.enforce(self.hub, peer)

    async def register(self, url: str, token: str | None) -> None:
        async with self._registering:
            invited = [
                one.ticket for one in self.store.invitations() if one.expires_at > time.time()
            ]
            senders = [
                *(peer.key for peer in self.store.linked_peers() if not peer.ended),
                *invited,
            ]
            wanted = (url, token, self.identity.key, senders)
            if wanted != self._registered[0] or time.time() - self._registered[1] > REGISTER_EVERY:
                mailbox = Mailbox(card=self.identity.card, senders=senders[:1000])
                await self.relays.register(url, self.identity.signer, mailbox, token)
                self._registered = wanted, time.time()

    async def run(self) -> None:
        """A home with no relay spends nothing here."""
        try:
            while not self.store.setting("relay"):
                await self._changed.wait()
                self._changed.clear()
            for peer in self.store.linked_peers():
                self.channel(peer.id)
            async with asyncio.TaskGroup() as jobs:
                jobs.create_task(Reports(self).follow())
                jobs.create_task(self.asking.keep_deadlines())
                await self._collect()
        finally:
            for channel in self._channels.values():
                channel.task.cancel()
            self._channels.clear()
            await self.relays.close()

    async def _collect(self) -> None:
        done: list[str] = []
        failures, greeted = 0, None
        while True:
            self._changed.clear()
            try:
                await self.register(url := self.relay, self.store.setting("admission"))
                self.problem = None
                if greeted != url:  # Whatever they sent meanwhile may have been lost.
                    greeted, done = url, []
                    for peer in self.store.linked_peers():
                        self.channel(peer.id).acknowledge("hello", resend=True)
                        self.channel(peer.id).hurry()
                done, failures = await self._fetch(url, done), 0
            except Exception as error:
                if not isinstance(error, ThreadlineError):
                    log.exception("collecting failed")
                    error = ThreadlineError(
                        "internal", f"Collecting mail fails. See {self.hub.home.log}."
                    )
                elif not self.problem:
                    log.info("the mailbox is out of reach: %s", error.code)
                self.problem, self._registered, greeted = error, (None, 0), None
                failures += 1
                pause = error.pause(failures) if isinstance(error, RelayError) else 5
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), pause)

    async def _fetch(self, url: str, done: list[str]) -> list[str]:
        """Returns what the relay may now drop."""
        started = time.monotonic()
        fetch = asyncio.create_task(self.relays.fetch(url, self.identity.signer, done))
        changed = asyncio.create_task(self._changed.wait())
        try:
            await asyncio.wait([fetch, changed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            changed.cancel()
            interrupted = fetch.cancel()
        if interrupted:
            return done
        mail = fetch.result()
        news = await self.inbound.take(mail)
        receipts = [
            letter.receipt
            for letter in mail
            if letter.receipt.isalnum() and len(letter.receipt) <= 64
        ]
        if mail and receipts in ([], done):
            raise RelayError(url, "keeps giving the same mail.")
        await self._pace(time.monotonic() - started, news=news)
        return receipts

    async def _pace(self, took: float, *, news: bool) -> None:
        """A relay should hold a fetch until it has mail, but a broken one may answer at once."""
        self._fruitless = 0 if news or took >= FETCH_INTERVAL else self._fruitless + 1
        if self._fruitless > FRUITLESS_FETCHES:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), FETCH_INTERVAL - took)

    def _give_up_on(self, peer: Peer, received: int | None = None) -> None:
        reached = peer.tried if received is None else received
        for message in self.store.open_to(peer.id):
            row = self.store.outgoing(message.id)
            why = f"The link with {peer.label} ended before an answer came.{peer.why_ended}"
            ending = failed("outcome_unknown", why)
            if row and row.place > reached:
                why = f"The link with {peer.label} ended before it was collected.{peer.why_ended}"
                ending = failed("revoked", why).model_copy(update={"state": "rejected"})
            self.asking.close([message], ending)
