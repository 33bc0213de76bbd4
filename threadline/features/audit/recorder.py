"""Follows the journal, and keeps the trails of the current audits."""

import asyncio
import logging
import time
from contextlib import suppress

from threadline.core.errors import ThreadlineError
from threadline.core.text import well_formed
from threadline.features.audit import markdown, records, tally, trail
from threadline.features.audit.models import Audit, Record
from threadline.features.secrets import Scrubber
from threadline.router.hub import Hub

log = logging.getLogger(__name__)

NAME = "audit"
LONGEST = 20_000  # Characters of one text.
RETRY = 5

_WORDS = ("text", "tool", "path", "old_path")


class Recorder:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._store = hub, hub.store
        self.scrub = Scrubber(hub, every_value=True)
        self.current = self._store.current_audits()
        self._after = self._store.position(NAME) or 0
        self._behind = True  # Some folder may lack what was committed.

    def audit_of(self, thread: str) -> str | None:
        """Its own, or its nearest ancestor's. So each event is in one trail at most."""
        line = [thread, *self._store.ancestors(thread)] if self.current else []
        return next((self.current[one] for one in line if one in self.current), None)

    async def run(self) -> None:
        while True:
            changed, patience = self._store.next_change(None), None
            try:
                if self._hub.config.audit.enabled:
                    self.catch_up()
            except ThreadlineError:
                log.exception("recording failed")
                patience = RETRY
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), patience)

    def catch_up(self) -> None:
        store = self._store
        while self.current and (events := store.journal(self._after, None)):
            audits: dict[str, Audit] = {}
            threads = {name: store.thread(name) for name in {one.thread for one in events}}
            owners = {name: self.audit_of(name) for name in threads}
            if any(owners.values()):
                self.scrub.learn(*threads.values())
            for event in events:
                name, thread = owners[event.thread], threads[event.thread]
                if name and thread and (audit := audits.get(name) or store.audit(name)):
                    audits[name] = audit
                    found = records.of(store, audit, thread, event)
                    self.add(audit, *({"thread": thread.id} | one for one in found), at=event.at)
            if any(audit.pending for audit in audits.values()):
                with store.transaction():
                    for audit in audits.values():
                        self.save(audit)
                    store.save_position(NAME, events[-1].seq)
            self._after = events[-1].seq
        self.write()

    def begin(self, audit: Audit) -> None:
        """The journal must have been caught up with."""
        self.add(audit, {"kind": "start", "text": audit.task}, at=audit.started_at)
        with self._store.transaction():
            self._store.add_audit(audit)
            self._store.save_position(NAME, end := self._store.journal_end())
        self._after, self._behind, self.current[audit.thread] = end, True, audit.id
        self.write()

    def add(self, audit: Audit, *found: Record, at: float | None = None) -> None:
        trail.add(audit, map(self._scrubbed, found), at or time.time())

    def _scrubbed(self, record: Record) -> Record:
        for name in (name for name in _WORDS if record.get(name)):
            text = self.scrub(well_formed(record[name]))
            record[name] = text[:LONGEST]
            if len(text) > LONGEST:
                record["cut"] = True
        return record

    def save(self, audit: Audit) -> None:
        fields = {name: value for name, value in audit if name not in ("id", "watched")}
        self._store.update("audits", audit.id, fields)
        self._behind = True

    def write(self) -> None:
        """Brings the folders up to date. After a crash it does the same again."""
        home = self._hub.home
        for audit in self._store.unwritten_audits() if self._behind else ():
            try:
                size = trail.append(home, audit)
                if audit.ended_at:
                    trail.put(home, audit, "session_summary.md", self._summary(audit))
                if audit.ended_at or not audit.size:
                    # The session's status goes last, so that "completed" means all of it.
                    for name, content in reversed(trail.documents(home, audit).items()):
                        trail.put(home, audit, name, content)
            except OSError as error:
                raise home.explain(error) from error
            self._store.update("audits", audit.id, {"size": size, "pending": None})
        self._behind = False

    def _summary(self, audit: Audit) -> str:
        found, shown = trail.read(self._hub.home, audit).records, trail.view(self._hub.home, audit)
        return markdown.summary(shown, tally.operations(found), tally.files(found), dict(audit))
