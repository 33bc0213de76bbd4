"""Tells peers what has come of their messages."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import PurePosixPath

from threadline.core import journal
from threadline.core.changes import joined
from threadline.core.models import Message, Reason, Thread
from threadline.core.parts import describe_artifacts
from threadline.core.peers import Peer
from threadline.core.states import FINAL
from threadline.features import peer_errors
from threadline.features.peers.bodies import Receipt, Summary, Waiting, encode
from threadline.features.peers.channel import BATCH_INTERVAL, MAX_BODY
from threadline.features.peers.links import Links
from threadline.features.peers.store import LinkStore


class Reporter:
    """Follows the journal, and writes receipts and reasons for waiting to the senders' channels."""

    def __init__(self, store: LinkStore, links: Links) -> None:
        self._store, self._links, self._follower = store, links, store.follower("peers")
        self._waiting: dict[str, str | None] = {}  # By thread: the code that its peer last got.

    async def follow(self) -> None:
        await self._follower.run(self._handle)

    async def _handle(self, entries: list[journal.JournalEntry]) -> None:
        with self._store.transaction():
            if not entries:
                self._report_waits()
            elif self._report(entries) or entries[-1].seq % 1000 < len(entries):
                self._follower.checkpoint(entries[-1].seq)
        if not entries:  # The next change is held back briefly, unless a message ends.
            await self._store.next_change(None).wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(BATCH_INTERVAL):
                    while not self._store.any_ended_after(self._follower.position):
                        await self._store.next_change(None).wait()

    def _report(self, entries: list[journal.JournalEntry]) -> bool:
        """Returns whether any receipt was written."""
        store, written, moved = self._store, False, []
        for entry in entries:
            match entry.event:
                case journal.MessageMoved(kind=state) if state != "sent" and entry.message:
                    moved.append(entry.message)
                case journal.Waiting():
                    self._waiting.setdefault(entry.thread, None)
        found = map(store.messages.get, dict.fromkeys(moved))
        messages = [message for message in found if message and message.sender.startswith("p-")]
        for _, group in groupby(
            messages, lambda m: (m.thread, m.turn, m.state, m.error, m.steer, m.joined)
        ):
            alike = list(group)
            peer, thread = store.peers.get(alike[0].sender), store.threads.get(alike[0].thread)
            if peer and thread and peer.state == "active":
                self._links.channel(peer.id).write(self._receipt(peer, thread, alike))
                store.messages.mark_read([one.id for one in alike if one.state in FINAL])
                if self._waiting.get(thread.id):  # At the peer, a receipt replaces the reason.
                    self._waiting[thread.id] = None
                written = True
        return written

    def _report_waits(self) -> None:
        store = self._store
        for thread_id, last in list(self._waiting.items()):
            code = peer_errors.wait_code(store.states.work(thread_id).waiting_on)
            thread = store.threads.get(thread_id)
            peer = store.peers.get(thread.opener) if thread else None
            if thread and thread.handle and peer and peer.link and not peer.ended and code != last:
                self._links.channel(peer.id).write(Waiting(thread=thread.handle, code=code))
            self._waiting[thread_id] = code
            if not (code and peer):
                del self._waiting[thread_id]

    def _receipt(self, peer: Peer, thread: Thread, alike: list[Message]) -> Receipt:
        """Drops the patches, then the list of files, then the answer, until the receipt fits."""
        first, ids = alike[0], [message.key or "" for message in alike]
        receipt = Receipt(ids=ids, **first.model_dump(include=set(Receipt.model_fields)))
        receipt.error = first.error and peer_errors.ending(first.error)
        if receipt.reply is not None:
            receipt.reply += describe_artifacts(first.artifacts, files=False)
        receipt.turn = first.own_turn
        receipt.cannot_join = self._store.states.work(thread.id).cannot_take_now(first)
        if receipt.turn and first.state in FINAL:
            patches = peer.trust.shares.get(thread.agent or "") in ("edit", "full")
            receipt.changes = list(self._summaries(thread, receipt.turn, patches=patches))
            if len(encode(receipt)) > MAX_BODY:
                receipt.changes = list(self._summaries(thread, receipt.turn, patches=False))
            if len(encode(receipt)) > MAX_BODY:
                receipt.changes = [Summary(files=[], estimated=True, overlap=False, patch=b"")]
        if len(encode(receipt)) > MAX_BODY:
            why = Reason(code="message_too_large", message="The answer is too large to send.")
            return Receipt(ids=ids, state="failed", error=why)
        return receipt

    def _summaries(self, thread: Thread, turn: str, *, patches: bool) -> Iterator[Summary]:
        for segment in joined([*self._store.changes.segments(thread.id, turn, patches=True)])[:100]:
            kept = []
            for file, patch in segment.by_file():
                # The owner may have edited a .env file, which a limited session can't read.
                parts = (*PurePosixPath(file.path).parts, *PurePosixPath(file.old_path or "").parts)
                secret = thread.access != "full" and any(one.startswith(".env") for one in parts)
                kept.append(patch if patches and not secret else b"")
                file.patch_size = len(kept[-1])
            facts = segment.diff.model_dump(include={"files", "estimated", "overlap"})
            yield Summary(patch=b"".join(kept), **facts)
