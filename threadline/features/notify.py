"""Runs the owner's notify command when an answer has come or something needs them."""

import asyncio
import json
import logging
from contextlib import suppress
from itertools import groupby

from threadline import shapes
from threadline.api import views
from threadline.api.feature import Feature, Job
from threadline.core.attention import MAY_NEED_OWNER, NEEDS_OWNER
from threadline.core.journal import ApprovalChanged, JournalEntry, MessageMoved, Said, Waiting
from threadline.core.models import OWNER, Message
from threadline.core.states import FINAL
from threadline.core.text import one_line
from threadline.router.service import Router
from threadline.system.process import signal_group

log = logging.getLogger(__name__)

COMMAND_TIMEOUT = 30


class Notifier(Feature):
    """Turns journal events into notices. A crash may lose a notice, but never repeats one."""

    def __init__(self, router: Router) -> None:
        self._router, self._store = router, router.store
        self._follower = self._store.follower("notify")
        self._reminders: dict[str, asyncio.Task[None]] = {}

    def jobs(self) -> dict[str, Job]:
        return {"notify": lambda: self._follower.run(self._handle, self._command)}

    def _command(self) -> str:
        return self._router.config.notify.command

    async def _handle(self, entries: list[JournalEntry]) -> None:
        for alike in [list(group) for _, group in groupby(entries, self._news_key)]:
            entry, event = alike[0], alike[0].event
            if notice := self._notice(entry):
                self._follower.checkpoint(alike[-1].seq)
                await self._notify(views.event(self._store, entry), *notice)
            elif isinstance(event, Waiting) and not event.repeat:
                self._remind(views.event(self._store, entry), event.waiting_on.code)

    def _notice(self, entry: JournalEntry) -> tuple[str, str] | None:
        """The notice's kind and text, if the owner should hear of the event."""
        if (message := self._ended(entry)) and message.sender != OWNER:
            thread = self._store.threads.get(message.thread)
            if message.kind == "request" or (thread and thread.delegated):
                return None  # The outcome goes back to its sender, who is no person here.
        match entry.event:
            case MessageMoved(kind="answered") if message and message.reply is not None:
                return "answered", message.reply
            case MessageMoved(kind="failed", error=error) if error:
                return "failed", error.message
            case Said(kind="remark", text=text):
                return "remark", text
            case ApprovalChanged(state="pending") as asked:
                return "approval", f"{asked.id}: {asked.tool} {asked.detail}"
            case Waiting(repeat=False, waiting_on=reason) if reason.code in NEEDS_OWNER:
                return "waiting", reason.message
        return None

    def _remind(self, event: shapes.Event, code: str) -> None:
        async def if_it_lasts() -> None:
            await asyncio.sleep(self._router.config.notify.patience)
            del self._reminders[thread]
            if (reason := self._store.states.work(thread).waiting_on) and reason.code == code:
                await self._notify(event, "waiting", reason.message)

        if earlier := self._reminders.pop(thread := event["thread"], None):
            earlier.cancel()
        if code in MAY_NEED_OWNER:
            self._reminders[thread] = asyncio.create_task(if_it_lasts())

    def _ended(self, entry: JournalEntry) -> Message | None:
        return self._store.messages.get(entry.message or "") if entry.kind in FINAL else None

    def _news_key(self, entry: JournalEntry) -> object:
        """The messages of one turn end together, and get one notice."""
        message = self._ended(entry)
        return (entry.kind, message.turn) if message and message.turn else entry.seq

    async def _notify(self, event: shapes.Event, kind: str, text: str) -> None:
        if command := self._command():
            await _run(command, self._router.harnesses.environment(), event, kind, text)


async def _run(
    command: str, env: dict[str, str], event: shapes.Event, kind: str, text: str
) -> None:
    # Only by variables and standard input: the agent's words never become part of the command.
    thread = event["name"] or event["thread"]
    notice = {"THREADLINE_EVENT": kind, "THREADLINE_THREAD": thread}
    notice["THREADLINE_TEXT"] = one_line(f"{thread} {kind}: {text}", 300)
    try:
        process = await asyncio.create_subprocess_shell(
            command,
            env=env | notice,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
    except (OSError, ValueError):
        log.exception("the notify command can't start")
        return
    assert process.stdin
    try:
        async with asyncio.timeout(COMMAND_TIMEOUT):
            await process.communicate(f"{json.dumps(event)}\n".encode())
            # Without this wait, Python 3.11.2 logs an error if the command ignored its input.
            with suppress(ConnectionError):
                await process.stdin.wait_closed()
    except TimeoutError:
        signal_group(process.pid)
    if status := await process.wait():
        log.warning("the notify command ended with status %d", status)
