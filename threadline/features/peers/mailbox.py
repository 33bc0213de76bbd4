"""This home's key, and its mailbox at the relay that the owner has chosen."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from threadline.core.errors import ThreadlineError, UsageError
from threadline.features.peers.identity import Identity, load_identity
from threadline.features.peers.relay_client import RelayClient, RelayError, retry_delay
from threadline.features.peers.store import LinkStore
from threadline.home import Home
from threadline.relay.protocol import Mailbox, Stored
from threadline.store.database import Clock

log = logging.getLogger(__name__)

REGISTER_INTERVAL = 86400  # A relay forgets a mailbox that is silent for a month.
MAX_EMPTY_FETCHES = 3  # After this many quick fetches with no fresh mail, fetches are spaced out.
FETCH_INTERVAL = 1.0

Receive = Callable[[list[Stored]], Awaitable[bool]]  # Returns whether any letter was fresh.


class OwnMailbox:
    """Tells the relay who may post to this home, and collects the mail."""

    def __init__(self, home: Home, store: LinkStore, clock: Clock) -> None:
        self._home, self._store, self._clock = home, store, clock
        self.client = RelayClient(clock)
        self.key_file = Path(home.join("identity.key"))
        self.problem: ThreadlineError | None = None
        self.changed = asyncio.Event()  # The relay, or who may post, may have changed.
        self._registered: tuple[object, float] = (None, 0)
        self._registering = asyncio.Lock()
        self._empty_fetches = 0

    @cached_property
    def identity(self) -> Identity:
        # Once a relay has known the key, a missing file is a loss, so no new key is made.
        return load_identity(self.key_file, create=not self._store.settings.get("relay"))

    @property
    def relay(self) -> str:
        if url := self._store.settings.get("relay"):
            return url
        raise UsageError("no_relay", "Choose a relay first, with: threadline relay use URL")

    async def register(self) -> None:
        await self.register_at(self.relay, self._store.settings.get("admission"))

    async def register_at(self, url: str, token: str | None) -> None:
        async with self._registering:
            senders = [peer.key for peer in self._store.linked_peers()]
            senders += [invitation.ticket for invitation in self._store.valid_invitations()]
            wanted, (last, at) = (url, token, self.identity.key, senders), self._registered
            if wanted != last or self._clock() - at > REGISTER_INTERVAL:
                mailbox = Mailbox(card=self.identity.card, senders=senders[:1000])
                await self.client.register(url, self.identity.signer, mailbox, token)
                self._registered = wanted, self._clock()

    async def collect(self, receive: Receive, on_connect: Callable[[], None]) -> None:
        """Fetches mail for ever. `on_connect` is also called after a failure or a move."""
        done: list[str] = []
        failures, connected_to = 0, None
        while True:
            self.changed.clear()
            try:
                url = self.relay
                await self.register()
                self.problem = None
                if connected_to != url:
                    connected_to, done = url, []
                    on_connect()
                done, failures = await self._fetch(url, done, receive), 0
            except Exception as error:
                if not isinstance(error, ThreadlineError):
                    log.exception("collecting failed")
                    why = f"Collecting mail fails. See {self._home.log}."
                    error = ThreadlineError("internal", why)
                elif not self.problem:
                    log.info("the mailbox is out of reach: %s", error.code)
                self.problem, self._registered, connected_to = error, (None, 0), None
                failures += 1
                await self._pause(retry_delay(error, failures))

    async def _fetch(self, url: str, done: list[str], receive: Receive) -> list[str]:
        """Returns the receipts of the letters that the relay may drop."""
        started = time.monotonic()
        fetch = asyncio.create_task(self.client.fetch(url, self.identity.signer, done))
        changed = asyncio.create_task(self.changed.wait())
        try:
            await asyncio.wait([fetch, changed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            changed.cancel()
            interrupted = fetch.cancel()
        if interrupted:
            return done
        fresh = await receive(mail := fetch.result())
        receipts = [one.receipt for one in mail if one.receipt.isalnum() and len(one.receipt) <= 64]
        if mail and receipts in ([], done):
            raise RelayError(url, "keeps giving the same mail.")
        # A relay should hold a fetch until it has mail, but a broken relay may answer at once.
        early_by = FETCH_INTERVAL - (time.monotonic() - started)
        self._empty_fetches = 0 if fresh or early_by <= 0 else self._empty_fetches + 1
        if self._empty_fetches > MAX_EMPTY_FETCHES:
            await self._pause(early_by)
        return receipts

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.changed.wait(), seconds)
