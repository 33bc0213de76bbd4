"""Starts, corrects, ends and recovers audits."""

import asyncio
import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count

from threadline import shapes
from threadline.core.config import switched_off
from threadline.core.errors import NotFoundError, ThreadlineError, did_you_mean
from threadline.core.models import OWNER, Access, Thread, exceeds
from threadline.core.text import one_line
from threadline.features.audit import briefing, checks, files, tally, trail
from threadline.features.audit.models import ACTIONS, Audit, Record, Watched
from threadline.features.audit.recorder import Recorder
from threadline.features.audit.store import AuditStore
from threadline.phrases import plural
from threadline.router.extensions import ContextProvider, ContextRequest, Notes
from threadline.router.service import Router
from threadline.router.targets import check_local, find_folder, find_thread

END_TIMEOUT = 10  # How long `end` waits for a run. A screen is slow to report that it is idle.


class Audits(ContextProvider):
    """Carries out the audit commands, and tells a session of its audit and its corrections."""

    def __init__(self, router: Router, store: AuditStore, recorder: Recorder) -> None:
        self._router, self._home, self._store, self._recorder = router, router.home, store, recorder
        self._scrub, self._lock = recorder.scrub, asyncio.Lock()

    def prepare(self) -> None:
        """Call before each command. Checks that auditing is on, and brings trails up to date."""
        self._router.reload_config()
        if not self._router.config.audit.enabled:
            raise switched_off("audit", self._home.config)
        self._recorder.catch_up()

    def find(self, word: str, *, current: bool = False) -> Audit:
        """The audit with that id, or the latest audit of the thread with that name."""
        if audit := self._store.audit(word.lower()):
            return audit
        thread = find_thread(self._store, word)
        if (audit := self._store.latest_audit(thread.id)) and (audit.current or not current):
            return audit
        why = f"Thread {thread.label} has no {'current ' if current else ''}audit. Start one with:"
        raise NotFoundError("unknown_audit", f'{why} threadline audit start {thread.label} "TASK"')

    async def start(
        self, thread: Thread, task: str, key: str | None, offset: int
    ) -> shapes.AuditStart:
        """Starts an audit, once for each key. `offset` is the caller's UTC offset in seconds."""
        check_local(thread)
        if thread.awaits_worktree:
            raise ThreadlineError("thread_busy", "The thread's worktree is being made. Try again.")
        async with self._lock:
            if not (audit := self._store.audit_by_key(key)):
                config, folder = self._router.config.audit, find_folder(thread.profile.folder)
                watched = Watched(critical=config.critical, prompts=config.prompts)
                watched.before = await self._fingerprints(folder, watched)
                files.follow_links(folder, watched)
                await self._supersede(thread)
                self._recorder.catch_up()
                self._scrub.learn(thread)
                audit = Audit(
                    id=self._new_id(offset),
                    thread=thread.id,
                    thread_name=thread.name,
                    project=folder,
                    origin=thread.origin,
                    access=thread.access,
                    task=self._scrub(task),
                    key=key,
                    started_at=(now := self._router.clock()),
                    active_at=now,
                    watched=watched,
                )
                self._recorder.begin(audit)
                self._router.wake(thread.id)
        earlier = [one for one in self._related(audit) if one.id != audit.id]
        return {
            **self._view(audit),
            "earlier": [self._view(one) for one in earlier],
            "corrections": _corrections(earlier),
            "text": "\n".join(self._brief(audit)),
        }

    def correct(self, word: str, text: str, key: str | None) -> Record:
        if not (audit := self._unfinished(word)).current:
            raise ThreadlineError("audit_over", f"A later audit has taken the place of {audit.id}.")
        if not (key and any(one.get("id") == key for one in audit.corrections)):
            self._scrub.learn(self._store.threads.get(audit.thread))
            record = {"kind": "correction", "source": OWNER, "id": key, "text": text}
            self._recorder.add(audit, record)
            self._recorder.save(audit)
            self._recorder.write()
            self._router.wake(audit.thread)
        return next(one for one in _corrections([audit]) if one.get("id") == key)

    async def end(self, word: str, key: str | None) -> shapes.AuditEnd:
        async with self._lock:
            if not (audit := self._store.audit_by_key(key)):
                audit = await self._end(self._unfinished(word), key)
        return {**self._view(audit), "anomalies": audit.anomalies}

    async def recover(
        self, subject: Thread | Audit, what: str | None, level: int, access: Access = "full"
    ) -> shapes.Recovery:
        """Recovers earlier work for a reader with that access. `what` is "full" or an audit id."""
        related, what = self._related(subject), what and what.lower()
        audit = None
        if what not in (None, "full") or level == 1:
            audit = self._choose(subject, related, what)
        if audit and level == 1 and exceeds(audit.access, access):  # A trail may quote any file.
            raise NotFoundError("unknown_audit", "That audit is of a thread with more access.")
        shown = shapes.Recovery(audit=None, index=[], corrections=[], records=[], text="")
        if level == 0:
            shown["index"] = [self._view(one) for one in related]
            lines = briefing.index(related) or ["There are no audits."]
        elif audit is None or level == 2:
            shown["corrections"] = _corrections([audit] if audit else related)
            lines = briefing.corrections(shown["corrections"], briefing.FULL_WIDTH)
        else:
            found = await asyncio.to_thread(trail.read, self._home, audit)
            actions = [one for one in found.records if one["kind"] in ACTIONS][-3:]
            shown["audit"], shown["records"] = self._view(audit), found.records if what else actions
            lines = briefing.state(audit, shown["records"], whole=bool(what))
            lines += [] if found.intact else ["The trail isn't as it was written."]
        return {**shown, "text": "\n".join(lines) or "There are no corrections."}

    def _choose(self, subject: Thread | Audit, related: list[Audit], what: str | None) -> Audit:
        if what in (None, "full"):
            return self.find(self._recorder.audit_of(subject.id) or subject.id)
        if audit := next((one for one in related if one.id == what), None):
            return audit
        hint = did_you_mean(what or "", ["full"]) or " Level 0 lists those that there are."
        why = f"There is no audit {one_line(what or '', 60)} to recover here.{hint}"
        raise NotFoundError("unknown_audit", why)

    def serves(self, thread: Thread) -> bool:
        return self._router.config.audit.enabled

    def wants_details(self, thread: str) -> bool:
        return self._recorder.audit_of(thread) is not None

    async def notes(self, request: ContextRequest) -> Notes:
        if (audit := self._store.latest_audit(request.thread.id)) is None:
            return {}
        notes = {}
        if audit.current and audit.id not in request.delivered:
            task = json.dumps(audit.task, ensure_ascii=False)
            folder = trail.folder_of(self._home, audit.id)
            lead = f"The owner has begun audit {audit.id}, kept in {folder}. Its task: {task}"
            notes[audit.id] = "\n".join([lead, *self._brief(audit)])
        for one in audit.corrections if audit.current else ():
            if one["source"] == OWNER or request.lost:  # The session saw the others happen.
                text = json.dumps(one["text"], ensure_ascii=False)
                notes[f"{audit.id} {one['n']}"] = f"The owner corrects you: {text}"
        if request.lost and f"{audit.id} recovered" not in request.delivered:
            notes[f"{audit.id} recovered"] = (await self.recover(audit, None, 1))["text"]
        return notes

    def _view(self, audit: Audit) -> shapes.Audit:
        return trail.view(self._home, audit)

    def _related(self, subject: Thread | Audit) -> list[Audit]:
        """The audits of the thread and its project. A peer's thread gets only its own."""
        if isinstance(subject, Audit):
            thread, project = subject.thread, subject.project
        else:
            thread, project = subject.id, "" if subject.remote else subject.profile.folder
        return self._store.related_audits(thread, project if subject.origin == OWNER else None)

    def _brief(self, audit: Audit) -> list[str]:
        earlier = [one for one in self._related(audit) if one.id != audit.id]
        last = self._store.messages.last_answered(audit.thread, audit.started_at)
        self._scrub.learn(self._store.threads.get(audit.thread))
        said = [self._scrub(text or "") for text in (last.text, last.reply)] if last else []
        return briefing.brief(said, earlier, _corrections(earlier))

    async def _supersede(self, thread: Thread) -> None:
        """Saves the files' present state, by which the thread's current audit will be checked."""
        if (old := self._store.latest_audit(thread.id)) and old.current:
            old.watched.after = await self._fingerprints(old.project, old.watched)
            self._store.change_audit(old.id, watched=old.watched)

    def _new_id(self, offset: int) -> str:
        stem = f"adhoc_{datetime.fromtimestamp(self._router.clock() + offset, UTC):%Y%m%d_%H%M}"
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        unused = (name for name in names if not self._store.audit(name))
        return next(name for name in unused if not trail.folder_of(self._home, name).exists())

    def _unfinished(self, word: str) -> Audit:
        if (audit := self.find(word, current=True)).ended_at:
            raise ThreadlineError("audit_over", f"Audit {audit.id} is completed already.")
        return audit

    async def _fingerprints(self, folder: str, watched: Watched) -> dict[str, str]:
        limit = self._router.config.changes.max_files
        return await asyncio.to_thread(files.fingerprints, folder, watched, self._home.path, limit)

    def _busy_thread(self, audit: Audit) -> str | None:
        busy, audit_of = self._router.busy_threads(), self._recorder.audit_of
        return next((one.label for one in busy if audit_of(one.id) == audit.id), None)

    async def _end(self, audit: Audit, key: str | None) -> Audit:
        deadline, recorder = time.monotonic() + END_TIMEOUT, self._recorder
        while True:  # A run's changes are recorded as it ends, so no run may overlap the checks.
            changed = self._store.next_change(None)
            if (thread := self._busy_thread(audit)) is None:
                recorder.catch_up()
                audit = self.find(audit.id)
                now = None if audit.current else audit.watched.after
                now = await self._fingerprints(audit.project, audit.watched) if now is None else now
                committed = await files.committed_since(audit.project, audit.started_at)
                found = await asyncio.to_thread(trail.read, self._home, audit, whole=True)
                recorder.catch_up()
                if not self._busy_thread(audit) and self.find(audit.id).records == audit.records:
                    break
            if time.monotonic() > deadline:
                thread = thread or audit.thread_name or audit.thread
                why = f"Thread {thread} has unfinished work. Wait for it, or run: threadline stop"
                raise ThreadlineError("thread_busy", f"{why} {thread} --cancel-queued")
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), deadline - time.monotonic())
        recorder.add(audit, *checks.anomalies(audit, found, now, committed), {"kind": "end"})
        audit.ended_at, audit.current, audit.end_key = audit.active_at, False, key
        audit.summary = _summary_line(found.records, len(audit.anomalies))
        recorder.save(audit)
        recorder.current = self._store.current_audits()
        recorder.catch_up()
        self._router.wake(audit.thread)
        return audit


def _corrections(audits: list[Audit]) -> list[Record]:
    """The audits' corrections, the latest first."""
    found = [one | {"audit": audit.id} for audit in audits for one in audit.corrections]
    return sorted(found, key=lambda one: (one["at"], one["n"]), reverse=True)


def _summary_line(records: list[Record], anomalies: int) -> str:
    counts, paths = tally.counts(records), [row["path"] for row in tally.files(records)]
    named = ", ".join(json.dumps(one_line(path, 60), ensure_ascii=False) for path in paths[:3])
    named += ", …" if len(paths) > 3 else ""
    changed = plural(len(paths), "file") + (f" ({named})" if paths else "")
    parts = [plural(counts["messages"], "message"), plural(counts["tool_calls"], "tool call")]
    parts += [changed, plural(counts["corrections"], "correction")]
    return ", ".join([*parts, "1 anomaly" if anomalies == 1 else f"{anomalies} anomalies"])
