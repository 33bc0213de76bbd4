"""The routes for messages, and for the approvals that their turns ask for."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from threadline import shapes
from threadline.api import views
from threadline.api.routing import Call, Number, Stream, route
from threadline.api.step_views import StepViews, TurnStream
from threadline.api.thread_views import ThreadViews
from threadline.core.errors import ThreadlineError
from threadline.core.journal import JournalEntry
from threadline.core.models import Message, Reason, Thread
from threadline.core.states import FINAL
from threadline.router.replies import outcome
from threadline.router.send import Send
from threadline.router.service import Router
from threadline.router.targets import find_approval
from threadline.store.store import Store

FIRST_CHUNKS = 16


class Retry(BaseModel):
    id: str | None = Field(None, max_length=200)


class Wait(BaseModel):
    stream: bool = False
    after: Number | None = None  # The last that an earlier stream of this message gave.


class Verdict(BaseModel):
    always: bool = False
    note: str | None = Field(None, max_length=10_000)


@dataclass
class _Receipts:
    """Decides when one wait sends its receipt again.

    A receipt repeats every earlier chunk of an artifact. So after the first few chunks, it is sent
    again only each time that their number has doubled.
    """

    _views: ThreadViews
    _message: str
    last: shapes.Receipt | None = None  # Without the chunks.
    _chunks: int = 0
    _chunks_sent: int = 0

    def news(self, entries: list[JournalEntry]) -> list[object]:
        self._chunks += sum(
            (one.kind, one.message) == ("artifact", self._message) for one in entries
        )
        sent = self._chunks_sent
        has_grown = self._chunks > (sent if sent < FIRST_CHUNKS else 2 * sent)
        before, self.last = self.last, self._views.receipt(self._message, chunks=False)
        if self.last == before and not has_grown:
            return []
        self._chunks_sent, has_chunks = self._chunks, self.last["state"] == "delivered"
        return [{"receipt": self._views.receipt(self._message) if has_chunks else self.last}]


@dataclass
class MessageRoutes:
    """Sends, cancels, retries and waits for messages, and settles approvals."""

    _router: Router
    _store: Store
    _views: ThreadViews

    @route("POST", "/messages", sessions=True, page=True)
    async def send(self, call: Call) -> shapes.Receipt:
        asked = call.body(Send)
        asked.id = asked.id or call.key
        return self._views.receipt(await self._router.send(call.caller, asked))

    @route("GET", "/messages/{message}", sessions=True)
    async def receipt(self, call: Call) -> shapes.Receipt:
        return self._views.receipt(self._message(call).id)

    @route("POST", "/messages/{message}/cancel", sessions=True, page=True)
    async def cancel(self, call: Call) -> shapes.Receipt:
        await self._router.cancel(call.caller, message := self._message(call))
        return self._views.receipt(message.id)

    @route("POST", "/threads/{thread}/cancel", sessions=True)
    async def cancel_turn(self, call: Call) -> list[shapes.Receipt]:
        # A repeated request mustn't cancel the next turn too.
        ids = call.once(lambda: self._router.ask_to_cancel_turn(call.caller, call.thread()))
        await self._router.until_cancelled(call.thread().id, ids)
        return list(map(self._views.receipt, ids))

    @route("POST", "/messages/{message}/retry", sessions=True, page=True)
    async def retry(self, call: Call) -> shapes.Receipt:
        key = call.body(Retry).id or call.key
        return self._views.receipt(await self._router.retry(call.caller, self._message(call), key))

    @route("GET", "/messages/{message}/wait", sessions=True)
    async def wait(self, call: Call) -> Stream:
        store, message = self._store, self._message(call)
        if call.caller.thread:
            yield [{}]
            yield await self._wait_as_session(call.caller.thread, message)
            return
        if (asked := call.query(Wait)).stream:
            async for lines in self._stream(message, asked.after):
                yield lines
            return
        receipts = _Receipts(self._views, message.id)
        async for entries in store.follower(thread=message.thread):
            if store.messages.get(message.id) is None:
                return  # Deleted. The client hears so when it asks again.
            changed, shown = receipts.news(entries), receipts.last
            assert shown
            steps = [one for one in entries if one.kind in ("tool", "progress")]
            events = [{"event": views.event(store, one)} for one in steps]
            yield [*changed, *(events if shown["state"] == "delivered" else [])]
            if shown["state"] in FINAL:
                store.messages.mark_read([message.id])
                return

    @route("GET", "/approvals")
    async def approvals(self, call: Call) -> list[shapes.Approval]:
        return [views.approval(self._store, one) for one in self._store.approvals.pending()]

    @route("POST", "/approvals/{approval}/{action:approve|deny}", page=True)
    async def settle(self, call: Call) -> shapes.Approval:
        verdict, approval = call.body(Verdict), find_approval(self._store, call.words["approval"])
        if call.words["action"] == "approve":
            approval.always |= verdict.always
            self._router.settle(approval, "approved")
        else:
            approval.note = approval.note or verdict.note
            self._router.settle(approval, "denied")
        return views.approval(self._store, approval)

    def _message(self, call: Call) -> Message:
        return call.caller.sent_message(self._store, call.words["message"])

    async def _stream(self, message: Message, after: int | None) -> Stream:
        """The turn's steps from the message's delivery on, then its draft, then its receipt."""
        store, scrubber = self._store, self._router.scrubber
        receipts = _Receipts(self._views, message.id)
        start = after or store.journal.delivery_of(message.thread, message.id)
        turn = TurnStream(StepViews(store, scrubber), message.id, start is not None)
        scrubber.learn(store.threads.get(message.thread))
        async for entries in store.follower(thread=message.thread, after=start):
            if (now := store.messages.get(message.id)) is None:
                return
            ended = now.state in FINAL
            lines = [] if ended and entries else receipts.news(entries)  # The final one comes last.
            lines += turn.lines(entries, now)
            if not (entries or ended):  # A draft is newer than every entry.
                lines += turn.draft_lines(self._router.draft_for(now))
            yield lines
            if ended and not entries:
                store.messages.mark_read([message.id])
                return

    async def _wait_as_session(self, asker: Thread, message: Message) -> list[object]:
        try:
            message = await self._router.wait(asker.id, message.id)
        except ThreadlineError as error:
            return [{"error": Reason.of(error)}]
        if not message.settled:
            return [] if self._router.leaving.is_set() else [{"timeout": True}]
        shown = self._views.receipt(message.id)
        shown["reply"] = outcome(self._store, message) if message.kind == "task" else message.reply
        self._router.note_printed(asker, message)
        return [{"receipt": shown}]
