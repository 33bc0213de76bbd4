"""Runs the owner's notify command when an answer has come, or the inbox has a new item."""

import asyncio
import json
import logging
from collections.abc import Callable
from itertools import groupby

from threadline import shapes
from threadline.api import views
from threadline.api.feature import Feature, Job
from threadline.core.attention import MAY_NEED_OWNER
from threadline.core.inbox import WAITS, Item, is_for_owner
from threadline.core.journal import JournalEntry, Said, Step, Waiting
from threadline.core.models import Message
from threadline.core.states import FINAL
from threadline.core.text import one_line
from threadline.router.service import Router
from threadline.system.process import signal_group

log = logging.getLogger(__name__)

COMMAND_TIMEOUT = 30


class Notifier(Feature):
    """Tells of answers, and of the inbox's items. A crash may lose a notice, but repeats none."""

    def __init__(self, router: Router, public_url: Callable[[str], str | None]) -> None:
        self._router, self._store, self._public_url = router, router.store, public_url
        self._follower = self._store.follower("notify")
        self._reminders: dict[str, asyncio.Task[None]] = {}

    def jobs(self) -> dict[str, Job]:
        return {"notify": lambda: self._follower.run(self._handle, self._command)}

    def _command(self) -> str:
        return self._router.config.notify.command

    async def _handle(self, entries: list[JournalEntry]) -> None:
        for alike in [list(group) for _, group in groupby(entries, self._news_key)]:
            entry, event = alike[0], alike[0].event
            if isinstance(event, Step) or (isinstance(event, Waiting) and event.repeat):
                continue
            item, said = self._item_of(alike), self._said(entry)
            if item and isinstance(event, Waiting) and event.waiting_on.code in MAY_NEED_OWNER:
                self._remind(entry, item)
            elif item or said is not None:
                self._follower.checkpoint(alike[-1].seq)
                await self._notify(entry, item, said)
            for left in self._store.inbox.left_by(entry.thread) if entry.kind in FINAL else ():
                self._store.inbox.mark_told(left)
                await self._notify(entry, left, None)

    def _item_of(self, entries: list[JournalEntry]) -> Item | None:
        """The item that the entries have brought. Finished work comes with the turn's answer."""
        first, events = entries[0], {one.seq for one in entries}
        for item in self._store.inbox.listed_in(first.thread):
            if item.kind == "unmerged" and first.kind != "merge":
                brought = first.kind == "answered" and self._said(first) is not None
            else:
                brought = item.event in events
            if brought and not item.parent:
                return item
        return None

    def _said(self, entry: JournalEntry) -> str | None:
        """An answer or a remark, unless it goes back to a sender who is no person here."""
        if isinstance(event := entry.event, Said) and event.kind == "remark":
            return event.text
        message = self._ended(entry) if entry.kind == "answered" else None
        thread = message and self._store.threads.get(message.thread)
        return message.reply if message and thread and is_for_owner(message, thread) else None

    def _remind(self, entry: JournalEntry, item: Item) -> None:
        async def if_it_lasts() -> None:
            await asyncio.sleep(self._router.config.notify.patience)
            del self._reminders[item.thread]
            for lasting in self._store.inbox.by_prefix(item.id):
                await self._notify(entry, lasting, None)

        if earlier := self._reminders.pop(item.thread, None):
            earlier.cancel()
        self._reminders[item.thread] = asyncio.create_task(if_it_lasts())

    def _ended(self, entry: JournalEntry) -> Message | None:
        return self._store.messages.get(entry.message or "") if entry.kind in FINAL else None

    def _news_key(self, entry: JournalEntry) -> object:
        """The messages of one turn end together, and get one notice."""
        message = self._ended(entry)
        return (entry.kind, message.turn) if message and message.turn else entry.seq

    async def _notify(self, entry: JournalEntry, item: Item | None, said: str | None) -> None:
        if not (command := self._command()):
            return
        event, shown = views.event(self._store, entry), item and views.inbox_item(self._store, item)
        # A child's item comes with an event of its parent.
        thread_id = item.thread if item else entry.thread
        thread = (shown["thread_name"] if shown else event["name"]) or thread_id
        word = _word_for(shown) if shown and said is None else entry.kind
        text = f"{word}: {said}"
        if shown and (said is None or shown["kind"] != "unmerged"):
            asked = shown["approval"]
            about = f"{asked['id']}: {asked['tool']} {asked['detail']}" if asked else shown["text"]
            text = f"{_word_for(shown)}: {about}"
        notice = {
            "THREADLINE_EVENT": word,
            "THREADLINE_THREAD": thread,
            "THREADLINE_TEXT": one_line(f"{thread} {text}", 300),
            "THREADLINE_KIND": shown["kind"] if shown else "",
            "THREADLINE_REMEDY": shown["remedy"] if shown else "",
            "THREADLINE_URL": self._public_url(f"threads/{thread_id}") or "",
        }
        await _run(command, self._router.harnesses.environment() | notice, {**event, "item": shown})


def _word_for(item: shapes.InboxItem) -> str:
    """Release 0.1.0 called both kinds of wait "waiting", and scripts match on that word."""
    return "waiting" if item["kind"] in WAITS else item["kind"]


async def _run(command: str, env: dict[str, str], event: dict[str, object]) -> None:
    # Only by variables and standard input: the agent's words never become part of the command.
    try:
        process = await asyncio.create_subprocess_shell(
            command,
            env=env,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
    except (OSError, ValueError):
        log.exception("the notify command can't start")
        return
    try:
        async with asyncio.timeout(COMMAND_TIMEOUT):
            await process.communicate(f"{json.dumps(event)}\n".encode())
    except TimeoutError:
        signal_group(process.pid)
    if status := await process.wait():
        log.warning("the notify command ended with status %d", status)
