"""Sends our messages to peers' agents. A thread here mirrors each thread over there."""

import asyncio
import hashlib
import logging
from dataclasses import dataclass
from itertools import groupby

from threadline.core import envelope
from threadline.core.attachments import inline_text
from threadline.core.changes import Diff, DiffSegment
from threadline.core.durations import format_duration
from threadline.core.errors import NotFoundError, ThreadlineError, UsageError, did_you_mean
from threadline.core.models import Message, Reason, Remote, Thread
from threadline.core.parts import Part
from threadline.core.peers import Peer
from threadline.core.states import FINAL, way_to
from threadline.core.text import check_message, check_name, one_line
from threadline.core.turn import CANCELLED, NO_STEERING, Ending, failed
from threadline.features import peer_errors
from threadline.features.peers.bodies import Ask, Cancel, File, Receipt, Waiting, encode
from threadline.features.peers.channel import MAX_BODY
from threadline.features.peers.links import Links
from threadline.features.peers.mailbox import OwnMailbox
from threadline.features.peers.restores import RestoreDetector
from threadline.features.peers.store import LinkStore
from threadline.router.extensions import RemoteTransport
from threadline.router.service import Router

log = logging.getLogger(__name__)

NAME = "peer"
MAX_ATTACHED = 4 * 1024 * 1024  # In base64, and with the text, this fits one envelope.
GRACE_INTERVAL = 600  # Allows for a confirmation that is on its way, and for clocks that differ.


def find_peer(store: LinkStore, name: str) -> Peer:
    if peer := store.peers.named(name):
        return peer
    hint = did_you_mean(name, (one.label for one in store.peers.all())) or " See: threadline peers"
    raise NotFoundError("unknown_peer", f"There is no peer {one_line(name, 70)}.{hint}")


@dataclass
class RelayTransport(RemoteTransport):
    """Takes messages to `agent@peer`, and applies what the peer reports of them."""

    _router: Router
    _store: LinkStore
    _mailbox: OwnMailbox
    _links: Links
    _restores: RestoreDetector

    def address(self, target: str) -> tuple[str, Remote] | None:
        agent, at, name = target.partition("@")
        if not at or "/" in target:
            return None
        peer, agent = find_peer(self._store, name), check_name(agent)
        if peer.via != "relay":
            why = f"{peer.label} is an A2A client, which has no agents. See: threadline a2a add -h"
            raise NotFoundError("unknown_peer", why)
        return f"{agent}@{peer.label}", Remote(via=NAME, peer=peer.id, agent=agent)

    def agents(self) -> dict[str, str]:
        peers = self._store.peers.all()
        return {address: "someone else's" for peer in peers for address in peer.addresses}

    def check(self, thread: Thread, message: Message) -> None:
        self._ask(thread, message)

    def post(self, thread: Thread, message: Message) -> None:
        assert thread.remote
        ask, channel = self._ask(thread, message), self._links.channel(thread.remote.peer)
        peer, most = channel.peer, self._router.config.peers.max_open
        if peer.written - peer.confirmed >= most:
            why = f"{most} messages wait for {peer.label} already (peers.max_open)."
            raise ThreadlineError("queue_full", why)
        channel.write(ask, message.id, ask.deadline)
        self._store.messages.change(message.id, waiting_on=channel.waiting_on())

    def _ask(self, thread: Thread, message: Message) -> Ask:
        assert thread.remote
        if (peer := self._links.channel(thread.remote.peer).peer).ended:
            why = f"The link with {peer.label} has ended.{peer.why_ended}"
            raise ThreadlineError("revoked", f"{why} To link again, use a new invitation.")
        self._mailbox.identity  # noqa: B018 - raises if the key is lost.
        ask = Ask(
            id=message.id,
            thread=thread.id,
            continues=self._store.any_delivered(thread.id),
            agent=thread.remote.agent,
            access=thread.access,
            notice=message.kind == "notice",
            hops=message.hops,
            deadline=message.updated_at + self._router.config.peers.keep,
            text=envelope.for_remote(message),
            steer=message.steer,
        )
        _attach(ask, peer, [part for part in message.parts or () if part.raw is not None])
        return ask

    def cancel(self, thread: Thread, message: Message) -> None:
        assert thread.remote
        channel = self._links.channel(thread.remote.peer)
        if self._store.is_in_outbox(message.id, after=channel.peer.tried):
            self._links.end_messages([message], CANCELLED)
        else:
            channel.write(Cancel(id=message.id))

    def shares_changed(self) -> None:
        self._links.refresh()

    def database_restored(self) -> None:
        self._restores.end_all_links()

    def home_copied(self) -> None:
        self._restores.challenge_all_peers()

    def on_receipt(self, peer: Peer, receipt: Receipt) -> None:
        found = map(self._store.messages.get, dict.fromkeys(receipt.ids))
        unfinished = (message for message in found if message and message.state not in FINAL)
        for thread, messages in groupby(unfinished, lambda message: message.thread):
            if self._leads_to(peer, thread):
                self._mirror(peer, thread, list(messages), receipt)

    def on_waiting(self, peer: Peer, waiting: Waiting) -> None:
        if self._leads_to(peer, waiting.thread):
            what = peer_errors.waits_for(waiting.code or "")
            why = f"The agent of {peer.label} waits for {what}."
            reason = Reason(code="peer_waiting", message=why) if waiting.code else None
            self._store.explain_thread(waiting.thread, reason)

    async def expire_messages(self) -> None:
        """Runs a round behind the clock, so that mail is collected first after a start or sleep."""
        while True:
            keep, then = self._router.config.peers.keep, self._router.clock()
            await asyncio.sleep(max(min(keep / 4, 60), 1))
            try:
                self._expire(then, keep)
            except Exception:
                log.exception("expiring failed")

    def _expire(self, now: float, keep: float) -> None:
        store = self._store
        for row in store.overdue(now - min(keep, GRACE_INTERVAL)):
            peer, message = store.peers.get(row.peer), store.messages.get(row.message or "")
            if peer and peer.ended:
                self._links.channel(peer.id).drop_outbox()
            if peer and message and message.state not in FINAL:
                why = f"{peer.label} didn't confirm the message within {format_duration(keep)}."
                ending = Ending(state="expired", error=Reason(code="expired", message=why))
                if row.place <= peer.tried:
                    ending = failed("outcome_unknown", f"{why} It won't be accepted there now.")
                self._links.end_messages([message], ending)

    def _leads_to(self, peer: Peer, thread_id: str) -> bool:
        thread = self._store.threads.get(thread_id)
        remote = thread.remote if thread and thread.id == thread_id else None
        return remote is not None and remote.peer == peer.id

    def _mirror(self, peer: Peer, thread: str, messages: list[Message], receipt: Receipt) -> None:
        """Brings the messages to the receipt's state, in the commit that receives the frame."""
        store, state = self._store, receipt.state
        turn = receipt.turn and f"u-{hashlib.sha256(receipt.turn.encode()).hexdigest()[:16]}"
        facts = receipt.model_dump(
            include={"route", "session_id", "history_rebuilt", "denied", "joined"}
        )
        what = f"{peer.label} to approve it" if state == "held" else f"its turn at {peer.label}"
        reason = Reason(code="peer_waiting", message=f"The message waits for {what}.")
        facts |= {"turn": turn, "waiting_on": reason if state in ("held", "queued") else None}
        store.touch(thread)
        for message in messages:
            store.withdraw(message.id)
            store.messages.change(message.id, **facts)
            unsteered = receipt.cannot_join or (message.steer and "steer" not in peer.features)
            if unsteered and state == "queued":
                store.messages.change(message.id, waiting_on=NO_STEERING)
            for step in () if state in FINAL else way_to(message.state, state):
                store.messages.move(message.id, step)
        if turn and receipt.changes and not store.changes.has(thread, turn):
            segments = [
                DiffSegment(turn=scope, diff=Diff(**one.model_dump()), patch=one.patch)
                for scope in (turn, None)
                for one in receipt.changes
            ]
            store.changes.save(thread, segments)
        if state in FINAL:
            self._links.end_messages(messages, _ending(peer, receipt))


def _attach(ask: Ask, peer: Peer, parts: list[Part]) -> None:
    """A peer that runs release 0.1.0 would ignore attachments, so it gets them in the text."""
    files = [File(name=part.filename or "file", content=part.raw or b"") for part in parts]
    if "attachments" in peer.features:
        ask.attachments = files
    else:
        for file in files:
            if (text := inline_text(file.content)) is None:
                why = (
                    f"{peer.label} runs an older Threadline, which takes only text of up to 32 KiB"
                )
                raise ThreadlineError("no_files", f"{why} as an attachment. Ask them to upgrade.")
            ask.text += f"\n\nAttached file {one_line(file.name, 200)}:\n{text}"
    check_message(ask.text)
    if sum(len(file.content) for file in files) > MAX_ATTACHED or len(encode(ask)) > MAX_BODY:
        why = f"A message to a peer may have {MAX_ATTACHED >> 20} MiB of attachments. Send less."
        raise UsageError("message_too_large", why)


def _ending(peer: Peer, receipt: Receipt) -> Ending:
    if receipt.state == "answered":
        return Ending(state="answered", reply=receipt.reply or "", needs_input=receipt.needs_input)
    error = receipt.error or Reason(code=receipt.state, message="No reason was given.")
    said = f"From {peer.label}: {one_line(error.message, 400)}"
    return Ending(state=receipt.state, error=Reason(code=one_line(error.code, 40), message=said))
