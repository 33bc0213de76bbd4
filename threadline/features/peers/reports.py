"""Tells peers what has come of their messages. It follows the journal."""

import asyncio
import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from threadline.core.errors import ThreadlineError
from threadline.core.models import Message, Reason, Thread
from threadline.core.parts import describe_artifacts
from threadline.core.peers import Peer
from threadline.core.states import FINAL
from threadline.features import peer_errors
from threadline.features.peers.bodies import Receipt, Summary, Waiting
from threadline.features.peers.channel import LINGER, MAX_BODY
from threadline.store.database import JournalEntry

if TYPE_CHECKING:
    from threadline.features.peers.exchange import Exchange

log = logging.getLogger(__name__)

NAME = "peers"


class Reports:
    def __init__(self, exchange: "Exchange") -> None:
        self._exchange, self._store = exchange, exchange.store
        self._after = self._store.position(NAME) or 0  # Set when a relay is first chosen.
        self._waiting: dict[str, str | None] = {}  # What each thread's peer was last told.

    async def follow(self) -> None:
        while True:
            changed = self._store.next_change(None)
            try:
                while entries := self._store.journal(self._after, None):
                    with self._store.transaction():
                        if self._report(entries) or entries[-1].seq % 1000 < len(entries):
                            self._store.save_position(NAME, entries[-1].seq)
                    self._after = entries[-1].seq
                with self._store.transaction():
                    self._report_waits()
            except Exception:
                log.exception("reporting to peers failed")
            await changed.wait()
            with suppress(TimeoutError, ThreadlineError):
                async with asyncio.timeout(LINGER):
                    while not self._store.ended_since(self._after):
                        await self._store.next_change(None).wait()

    def _report(self, entries: list[JournalEntry]) -> bool:
        store, told = self._store, False
        ids = dict.fromkeys(
            one.message for one in entries if one.kind in (*FINAL, "held", "queued", "delivered")
        )
        for one in entries:
            if one.kind == "waiting":
                self._waiting.setdefault(one.thread, None)
        messages = [
            m for m in map(store.message, filter(None, ids)) if m and m.sender.startswith("p-")
        ]
        for _, group in groupby(messages, lambda m: (m.thread, m.turn, m.state, m.error)):
            alike = list(group)
            peer, thread = store.peer(alike[0].sender), store.thread(alike[0].thread)
            if peer and thread and peer.state == "active":
                self._exchange.channel(peer.id).write(self._receipt(peer, thread, alike))
                store.mark_read([message.id for message in alike if message.state in FINAL])
                if self._waiting.get(thread.id):  # The receipt has replaced what it was told.
                    self._waiting[thread.id] = None
                told = True
        return told

    def _report_waits(self) -> None:
        for thread_id, told in list(self._waiting.items()):
            thread, reason = self._store.thread(thread_id), self._store.entry(thread_id).waiting_on
            code = peer_errors.wait_code(reason)
            peer = self._store.peer(thread.opener) if thread else None
            if thread and thread.handle and peer and peer.link and not peer.ended and code != told:
                self._exchange.channel(peer.id).write(Waiting(thread=thread.handle, code=code))
            self._waiting[thread_id] = code
            if not (code and peer):
                del self._waiting[thread_id]

    def _receipt(self, peer: Peer, thread: Thread, alike: list[Message]) -> Receipt:
        first = alike[0]
        facts = {
            "state",
            "route",
            "session_id",
            "turn",
            "history_rebuilt",
            "reply",
            "needs_input",
            "error",
            "denied",
        }
        receipt = Receipt(
            ids=[message.key or "" for message in alike], **first.model_dump(include=facts)
        )
        receipt.error = first.error and peer_errors.ending(first.error)
        if receipt.reply is not None:
            receipt.reply += describe_artifacts(first.artifacts, files=False)
        if first.turn and first.state in FINAL:
            patches = peer.trust.shares.get(thread.agent or "") in ("edit", "full")
            receipt.changes = list(self._summaries(thread, first.turn, patches=patches))
            if len(receipt.model_dump_json().encode()) > MAX_BODY:
                receipt.changes = list(self._summaries(thread, first.turn, patches=False))
            if len(receipt.model_dump_json().encode()) > MAX_BODY:
                receipt.changes = [Summary(files=[], estimated=True, overlap=False, patch=b"")]
        if len(receipt.model_dump_json().encode()) > MAX_BODY:
            why = Reason(code="message_too_large", message="The answer is too large to send.")
            receipt = Receipt(ids=receipt.ids, state="failed", error=why)
        return receipt

    def _summaries(self, thread: Thread, turn: str, *, patches: bool) -> Iterator[Summary]:
        for segment in self._store.segments(thread.id, turn, patches=True)[:100]:
            source, kept = io.BytesIO(segment.patch), []
            for file in segment.diff.files:
                patch = source.read(file.patch_size)
                # The owner may have edited one during the turn, and the session can't read those.
                parts = (*PurePosixPath(file.path).parts, *PurePosixPath(file.old_path or "").parts)
                secret = thread.profile.access != "full" and any(
                    p.startswith(".env") for p in parts
                )
                kept.append(patch if patches and not secret else b"")
                file.patch_size = len(kept[-1])
            facts = segment.diff.model_dump(include={"files", "estimated", "overlap"})
            yield Summary(patch=b"".join(kept), **facts)
