"""Runs the owner's notify command when an answer has come or something needs them."""

import asyncio
import json
import logging
import os
import signal
from contextlib import suppress
from itertools import groupby
from typing import Any

from threadline.api import views
from threadline.core.attention import FORGOTTEN, NEEDS_OWNER
from threadline.core.errors import ThreadlineError
from threadline.core.models import OWNER
from threadline.core.states import FINAL
from threadline.core.text import one_line
from threadline.harness.registry import agent_environment
from threadline.router.hub import Hub
from threadline.store.database import JournalEntry

log = logging.getLogger(__name__)

NAME = "notify"
TIME_LIMIT = 30


def _notice(event: dict[str, Any]) -> tuple[str, str] | None:
    """Its kind and its text, if the event is worth telling."""
    match event["kind"], event["data"]:
        case "answered", {"reply": str(reply)}:
            return "answered", reply
        case "remark", {"text": str(text)}:
            return "remark", text
        case "failed", {"error": {"message": str(why)}}:
            return "failed", why
        case "approval", {"state": "pending", "id": request, "tool": tool, "detail": detail}:
            return "approval", f"{request}: {tool} {detail}"
        case "waiting", {"repeat": True}:
            return None
        case "waiting", {"waiting_on": {"code": code, "message": why}} if code in NEEDS_OWNER:
            return "waiting", why
    return None


class Notifier:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._store = hub, hub.store
        self._stored = self._store.position(NAME)  # None while no command is set.
        self._after = self._store.journal_end() if self._stored is None else self._stored
        self._reminders: dict[str, asyncio.Task[None]] = {}

    async def follow(self) -> None:
        while True:
            changed = self._store.next_change(None)
            try:
                await self._catch_up()
            except ThreadlineError:
                log.exception("notifying failed")
            await changed.wait()

    async def _catch_up(self) -> None:
        command = self._hub.config.notify.command
        if not command:
            self._after = self._store.journal_end()
        if bool(command) == (self._stored is None):
            self._save(self._after if command else None)
        while command and (entries := self._store.journal(self._after, None)):
            for alike in [list(group) for _, group in groupby(entries, self._news)]:
                self._after = alike[-1].seq
                event = views.event(self._store, alike[0])
                if (notice := _notice(event)) and not self._between_agents(alike[0]):
                    self._save(self._after)
                    await _run(command, event, *notice)
                elif event["kind"] == "waiting" and not event["data"].get("repeat"):
                    self._remind(event)

    def _remind(self, event: dict[str, Any]) -> None:
        async def if_it_lasts() -> None:
            await asyncio.sleep(self._hub.config.notify.patience)
            del self._reminders[thread]
            now, command = self._store.entry(thread).waiting_on, self._hub.config.notify.command
            if command and now and now.code == reason["code"]:
                await _run(command, event, "waiting", now.message)

        thread, reason = event["thread"], event["data"]["waiting_on"]
        if earlier := self._reminders.pop(thread, None):
            earlier.cancel()
        if reason["code"] in FORGOTTEN:
            self._reminders[thread] = asyncio.create_task(if_it_lasts())

    def _between_agents(self, entry: JournalEntry) -> bool:
        """An outcome that goes back to another thread is that thread's news."""
        message = self._store.message(entry.message or "") if entry.kind in FINAL else None
        if message is None or message.sender == OWNER:
            return False
        thread = self._store.thread(message.thread)
        return message.kind == "request" or bool(thread and thread.delegated)

    def _news(self, entry: JournalEntry) -> object:
        """The messages of one turn end together, and are one piece of news."""
        message = self._store.message(entry.message or "") if entry.kind in FINAL else None
        return (entry.kind, message.turn) if message and message.turn else entry.seq

    def _save(self, seq: int | None) -> None:
        self._store.save_position(NAME, seq)
        self._stored = seq


async def _run(command: str, event: dict[str, Any], kind: str, text: str) -> None:
    # Only by variables and standard input: the agent's words never become part of the command.
    thread = event["name"] or event["thread"]
    told = {"THREADLINE_EVENT": kind, "THREADLINE_THREAD": thread}
    told["THREADLINE_TEXT"] = one_line(f"{thread} {kind}: {text}", 300)
    try:
        process = await asyncio.create_subprocess_shell(
            command,
            env=agent_environment() | told,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
    except (OSError, ValueError):
        log.exception("the notify command can't start")
        return
    try:
        await asyncio.wait_for(process.communicate(f"{json.dumps(event)}\n".encode()), TIME_LIMIT)
    except TimeoutError:
        with suppress(ProcessLookupError, PermissionError):  # The latter on macOS, for zombies.
            os.killpg(process.pid, signal.SIGKILL)
    if status := await process.wait():
        log.warning("the notify command ended with status %d", status)
