"""Follows the journal, and keeps the trails of the current audits."""

from collections.abc import Iterator

from threadline.core.journal import JournalEntry
from threadline.core.models import Thread
from threadline.core.text import well_formed
from threadline.features.audit import markdown, records, tally, trail
from threadline.features.audit.models import Audit, Record
from threadline.features.audit.store import AuditStore
from threadline.router.secrets import Scrubber
from threadline.router.service import Router
from threadline.system.pacing import Paced

MAX_TEXT_LENGTH = 20_000  # Characters of one text.

_TEXT_FIELDS = ("text", "tool", "path", "old_path")


class Recorder:
    """Commits each record to the database, and then writes it to the audit's folder."""

    def __init__(self, router: Router, store: AuditStore, scrub: Scrubber) -> None:
        self._router, self._home, self._store, self.scrub = router, router.home, store, scrub
        self.current = store.current_audits()
        self._follower = store.follower("audit")
        self._version = 0  # Counts the changes to stored audits.
        self._release_journal()

    def audit_of(self, thread: str) -> str | None:
        """The thread's audit, or its nearest ancestor's. So an event is in one trail at most."""
        line = [thread, *self._store.threads.ancestors(thread)] if self.current else []
        return next((self.current[one] for one in line if one in self.current), None)

    def audited_threads(self) -> list[Thread]:
        """An audit stays open when its thread is deleted, but has nothing more to record."""
        return list(filter(None, map(self._store.threads.get, self.current)))

    async def run(self) -> None:
        """Records for ever. The cue is another follower, which skips while auditing is off."""

        async def on_change(_: list[JournalEntry]) -> None:
            await self._catch_up_in_slices()

        await self._store.follower().run(on_change, lambda: self._router.config.audit.enabled)

    def catch_up(self) -> None:
        self._release_journal()
        for entries in self._follower.batches() if self.current else ():
            audits: dict[str, Audit] = {}
            self._commit(audits, list(self._lines(entries, audits)), entries[-1].seq)
        self.write()

    def _release_journal(self) -> None:
        """With no audit, the checkpoint of an earlier one would keep events from being pruned."""
        if not self.audited_threads():
            self._follower.skip()

    async def _catch_up_in_slices(self) -> None:
        """One entry can make thousands of records, so other work goes on between them."""
        for entries in self._follower.batches() if self.current else ():
            audits, basis = dict[str, Audit](), (self._version, self._follower.position)
            lines = [one async for one in Paced(self._lines(entries, audits))]
            if basis != (self._version, self._follower.position):  # Our copies are out of date.
                return self.catch_up()
            self._commit(audits, lines, entries[-1].seq)
        self.write()

    def _lines(
        self, entries: list[JournalEntry], audits: dict[str, Audit]
    ) -> Iterator[tuple[str, bytes]]:
        """Yields each new line with its audit's id. `audits` gets the audits, which count them."""
        store = self._store
        threads = {name: store.threads.get(name) for name in {one.thread for one in entries}}
        owners = {name: self.audit_of(name) for name in threads}
        if any(owners.values()):
            self.scrub.learn(*threads.values())
        for entry in entries:
            name, thread = owners[entry.thread], threads[entry.thread]
            if name and thread and (audit := audits.get(name) or store.audit(name)):
                audits[name] = audit
                for record in records.from_entry(store, audit, thread, entry):
                    scrubbed = self._scrubbed({"thread": thread.id} | record)
                    yield name, trail.next_line(audit, scrubbed, entry.at)

    def _commit(self, audits: dict[str, Audit], lines: list[tuple[str, bytes]], seq: int) -> None:
        for name, audit in audits.items():
            trail.hold(audit, (line for owner, line in lines if owner == name))
        if any(audit.pending for audit in audits.values()):
            with self._store.transaction():
                for audit in audits.values():
                    self.save(audit)
                self._follower.checkpoint(seq)

    def begin(self, audit: Audit) -> None:
        """Stores a new audit, and starts its trail. Call `catch_up` first."""
        self.add(audit, {"kind": "start", "text": audit.task}, at=audit.started_at)
        with self._store.transaction():
            self._store.add_audit(audit)
            self._follower.checkpoint(self._store.journal.end())
        self.current[audit.thread] = audit.id
        self.write()

    def add(self, audit: Audit, *found: Record, at: float | None = None) -> None:
        trail.add(audit, map(self._scrubbed, found), at or self._router.clock())

    def _scrubbed(self, record: Record) -> Record:
        for name in filter(record.get, _TEXT_FIELDS):
            text = self.scrub(well_formed(record[name]))
            record[name] = text[:MAX_TEXT_LENGTH]
            if len(text) > MAX_TEXT_LENGTH:
                record["cut"] = True
        return record

    def save(self, audit: Audit) -> None:
        fields = {name: value for name, value in audit if name not in ("id", "watched")}
        self._version += 1
        self._store.change_audit(audit.id, **fields)

    def write(self) -> None:
        """Brings the audits' folders up to date. Safe to repeat after a crash."""
        for audit in self._store.unwritten_audits():
            try:
                size = trail.append(self._home, audit)
                if audit.ended_at:
                    trail.write_file(self._home, audit, "session_summary.md", self._summary(audit))
                if audit.ended_at or not audit.size:
                    # session.json goes last, so that "completed" means all files are written.
                    for name, content in reversed(trail.documents(self._home, audit).items()):
                        trail.write_file(self._home, audit, name, content)
            except OSError as error:
                raise self._home.explain(error) from error
            self._version += 1
            self._store.change_audit(audit.id, size=size, pending=None)

    def _summary(self, audit: Audit) -> str:
        found, shown = trail.read(self._home, audit).records, trail.view(self._home, audit)
        return markdown.summary(shown, tally.operations(found), tally.files(found), dict(audit))
