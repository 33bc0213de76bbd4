"""Our messages to peers' agents. Each has a thread here, which mirrors the one over there."""

import asyncio
import hashlib
import logging
import time
from itertools import groupby
from typing import TYPE_CHECKING

from threadline.core.changes import Diff
from threadline.core.durations import format_duration
from threadline.core.errors import NotFoundError, ThreadlineError, did_you_mean
from threadline.core.models import Message, Reason, Remote, Thread
from threadline.core.peers import Peer
from threadline.core.states import FINAL, State, way_to
from threadline.core.text import check_name, one_line
from threadline.core.turn import Ending, cancelled, failed
from threadline.features import peer_errors
from threadline.features.peers.bodies import Ask, Cancel, Receipt, Skip, Waiting
from threadline.store.changes import DiffSegment
from threadline.store.store import Store

if TYPE_CHECKING:
    from threadline.features.peers.exchange import Exchange

log = logging.getLogger(__name__)

GRACE = 600  # For a confirmation that is on its way, and for clocks that differ.
_SKIP = Skip().model_dump_json().encode()


def find_peer(store: Store, name: str) -> Peer:
    if peer := store.peer_named(name):
        return peer
    hint = did_you_mean(name, (one.label for one in store.peers())) or " See: threadline peers"
    raise NotFoundError("unknown_peer", f"There is no peer {one_line(name, 70)}.{hint}")


class Asking:
    def __init__(self, exchange: "Exchange") -> None:
        self._exchange, self._hub, self._store = exchange, exchange.hub, exchange.store

    # As the router's transport

    def address(self, target: str) -> tuple[str, Remote] | None:
        agent, at, name = target.partition("@")
        if not at or "/" in target:
            return None
        peer, agent = find_peer(self._store, name), check_name(agent)
        if peer.via != "relay":
            why = f"{peer.label} is an A2A client, which has no agents. See: threadline a2a add -h"
            raise NotFoundError("unknown_peer", why)
        return f"{agent}@{peer.label}", Remote(via="peer", peer=peer.id, agent=agent)

    def post(self, thread: Thread, message: Message) -> None:
        assert thread.remote
        channel, config = self._exchange.channel(thread.remote.peer), self._hub.config.peers
        if (peer := channel.peer).ended:
            why = f"The link with {peer.label} has ended.{peer.why_ended}"
            raise ThreadlineError("revoked", f"{why} It takes a new invitation to go on.")
        if peer.written - peer.confirmed >= config.max_open:
            why = f"{config.max_open} messages wait for {peer.label} already (peers.max_open)."
            raise ThreadlineError("queue_full", why)
        self._exchange.identity  # noqa: B018 - raises now if the key is lost.
        ask = Ask(
            id=message.id,
            thread=thread.id,
            continues=self._store.entry(thread.id).used,
            agent=thread.remote.agent,
            access=thread.profile.access,
            notice=message.kind == "notice",
            hops=message.hops,
            deadline=message.created_at + config.keep,
            text=message.text,
        )
        channel.write(ask, message.id, ask.deadline)
        self._store.update("messages", message.id, {"waiting_on": channel.waiting_on()})

    def cancel(self, thread: Thread, message: Message) -> None:
        assert thread.remote
        channel, row = self._exchange.channel(thread.remote.peer), self._store.outgoing(message.id)
        if row and row.place > channel.peer.tried:
            self.close([message], cancelled("cancelled", "The message was cancelled."))
        else:
            channel.write(Cancel(id=message.id))

    def refresh(self) -> None:
        if self._store.setting("relay"):
            self._exchange.refresh()

    def database_restored(self) -> None:
        self._exchange.restores.end_all_links()

    def home_copied(self) -> None:
        self._exchange.restores.challenge_all_peers()

    # What comes back

    def receipt(self, peer: Peer, receipt: Receipt) -> None:
        found = filter(None, map(self._store.message, dict.fromkeys(receipt.ids)))
        for thread, group in groupby(
            (m for m in found if m.state not in FINAL), lambda m: m.thread
        ):
            if self._leads_to(peer, thread):
                self._mirror(peer, thread, list(group), receipt)

    def waiting(self, peer: Peer, waiting: Waiting) -> None:
        if self._leads_to(peer, waiting.thread):
            what = peer_errors.waits_for(waiting.code or "")
            why = f"The agent of {peer.label} waits for {what}."
            reason = Reason(code="peer_waiting", message=why) if waiting.code else None
            self._store.explain_thread(waiting.thread, reason)

    def close(self, messages: list[Message], ending: Ending) -> None:
        """Of one thread."""
        with self._hub.pool.changing(messages[0].thread) as controller:
            ran = any(message.state in ("sent", "delivered") for message in messages)
            if ran and ending.state in ("rejected", "expired"):
                ending = ending.model_copy(update={"state": "failed"})
            for message in messages:
                self._store.blank_outgoing(message.id, _SKIP)
                for state in way_to(message.state, ending.state)[:-1]:
                    self._store.move(message.id, state)
            controller.close({message.id: ending for message in messages})

    async def keep_deadlines(self) -> None:
        """A round behind the clock, so that after a start or a sleep, mail is collected first."""
        while True:
            keep, then = self._hub.config.peers.keep, time.time()
            await asyncio.sleep(max(min(keep / 4, 60), 1))
            try:
                self._expire(then, keep)
            except Exception:
                log.exception("expiring failed")

    def _expire(self, now: float, keep: float) -> None:
        for row in self._store.overdue(now - min(keep, GRACE)):
            peer, message = self._store.peer(row.peer), self._store.message(row.message or "")
            if peer and peer.ended:
                self._exchange.channel(peer.id).forget()
            if peer and message and message.state not in FINAL:
                why = f"{peer.label} didn't confirm it within {format_duration(keep)}"
                ending = failed("outcome_unknown", f"{why}. It won't be accepted there now.")
                if row.place > peer.tried:
                    ending = Ending(
                        state="expired", error=Reason(code="expired", message=f"{why}.")
                    )
                self.close([message], ending)

    def _leads_to(self, peer: Peer, thread_id: str) -> bool:
        thread = self._store.thread(thread_id)
        return bool(
            thread and thread.id == thread_id and thread.remote and thread.remote.peer == peer.id
        )

    def _mirror(self, peer: Peer, thread: str, messages: list[Message], receipt: Receipt) -> None:
        store, state = self._store, receipt.state
        turn = receipt.turn and f"u-{hashlib.sha256(receipt.turn.encode()).hexdigest()[:16]}"
        facts = receipt.model_dump(include={"route", "session_id", "history_rebuilt", "denied"})
        waits: dict[State, str] = {
            "held": f"{peer.label} to approve it",
            "queued": f"its turn at {peer.label}",
        }
        waiting = (
            Reason(code="peer_waiting", message=f"It waits for {waits[state]}.")
            if state in waits
            else None
        )
        with self._hub.pool.changing(thread) as controller:
            controller.entry.used |= state in ("delivered", "answered")
            for message in messages:
                store.blank_outgoing(message.id, _SKIP)
                store.update("messages", message.id, {**facts, "turn": turn, "waiting_on": waiting})
                for step in () if state in FINAL else way_to(message.state, state):
                    store.move(message.id, step)
            if turn and receipt.changes and not store.segments(thread, turn, last=True):
                segments = [
                    DiffSegment(
                        turn=scope, diff=Diff(**one.model_dump(exclude={"patch"})), patch=one.patch
                    )
                    for scope in (turn, None)
                    for one in receipt.changes
                ]
                store.save_segments(thread, segments)
            if state == "answered":
                reply, asks = receipt.reply or "", receipt.needs_input
                self.close(messages, Ending(state=state, reply=reply, needs_input=asks))
            elif state in FINAL:
                error = receipt.error or Reason(code=state, message="It gave no reason.")
                said = f"From {peer.label}: {one_line(error.message, 400)}"
                self.close(
                    messages,
                    Ending(state=state, error=Reason(code=one_line(error.code, 40), message=said)),
                )
