"""A local thread's state in memory, with the changes to it that don't move its turn."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from threadline.core import inbox
from threadline.core.attention import REMEDIES
from threadline.core.changes import Span
from threadline.core.journal import Waiting
from threadline.core.models import (
    Reason,
    Thread,
    new_id,
)
from threadline.core.session_events import Located, Mode, Opened
from threadline.core.work import Launch, OpenCall, ResumeEntry
from threadline.router.extensions import EVERY_TURN
from threadline.store.store import Store

MAX_OPEN_CALLS = 100


class ThreadState:
    """The base of `ThreadController`. Holds the state, and stores each change to it.

    Others read `entry` and `work`, but change them only through methods, inside `commit`.
    A rollback replaces both, so keep no part of them across an await.
    """

    def __init__(self, thread: Thread, store: Store) -> None:
        self.thread, self._store = thread, store
        self.draft = ""  # The text that the agent is writing. It is never stored.
        self._load()

    @contextmanager
    def commit(self) -> Iterator[None]:
        with self._store.transaction():
            self._store.on_rollback(self._load)
            yield
            self._store.states.save(self.thread.id, self.entry, self.work)

    def refresh(self) -> Thread:
        """Reads the thread's own row again, which others may change."""
        stored = self._store.threads.get(self.thread.id)
        self.thread, self.deleted = stored or self.thread, stored is None
        return self.thread

    def touch(self) -> None:
        """Wakes those who wait on the thread, at the end of the commit."""
        self._store.touch(self.thread.id)

    def _load(self) -> None:
        states, thread = self._store.states, self.refresh().id
        self.entry, self.work = states.entry(thread), states.work(thread)
        self._agent_at_work = True  # Until its output has been read.

    @property
    def in_a_run(self) -> bool:
        """Whether the agent may be at work, on a message or on anything else."""
        return bool(self.work.launch and (self._agent_at_work or self.work.span))

    @property
    def launch(self) -> Launch:
        assert self.work.launch
        return self.work.launch

    def wait_for(self, reason: Reason | None, *, repeat: bool = False) -> None:
        if reason and reason.code in REMEDIES and reason != self.work.waiting_on:
            remedy = REMEDIES[reason.code].sentence(self.thread.label)
            reason = Reason(code=reason.code, message=f"{reason.message} {remedy}")
        if reason != self.work.waiting_on:
            with self.commit():
                before, self.work.waiting_on = self.work.waiting_on, reason
                self.touch()
                if reason and reason.code != "starting":
                    event = Waiting(waiting_on=reason, repeat=repeat)
                    self._store.journal.record(self.thread.id, event)
                self._update_inbox(before, reason)

    def _update_inbox(self, before: Reason | None, reason: Reason | None) -> None:
        if item := inbox.of_wait(self.thread, reason):
            begun = self.work.turn.messages if self.work.turn else []
            head = next(self._store.messages.queue(self.thread.id), None)
            item.message = begun[0] if begun else head.id if head else None
        if item and before and reason and before.code == reason.code:
            return self._store.inbox.reword(item)
        if inbox.of_wait(self.thread, before):
            self._store.inbox.settle(self.thread.id, inbox.WAITS)
        self._store.inbox.put(item)

    def close_process(self) -> None:
        """Marks the process for closing. The worker then ends it."""
        if self.work.launch:
            self.work.launch.closing = True

    # The folder

    def change_worktree(self, **fields: object) -> None:
        worktree = self.refresh().worktree
        assert worktree
        self.thread.worktree = worktree.model_copy(update=fields)
        self._store.threads.change(self.thread.id, worktree=self.thread.worktree)
        self.touch()

    def change_folder(self, **fields: object) -> None:
        self.work.folder = self.work.folder.model_copy(update=fields)
        self.touch()

    def tell(self, news: str) -> None:
        """Adds a note to the session's next input."""
        self.entry.news[new_id("n", 4)] = news

    def track(self, span: Span | None) -> None:
        self.work.span = span

    def mark_overlap(self) -> None:
        """Someone else is writing where the thread's run is measured."""
        if (span := self.work.span) and not span.overlap:
            with self.commit():
                self.track(span.model_copy(update={"overlap": True}))

    # Steps

    def note_step(self, at: float, progress: str | None = None) -> None:
        self.work.stepped_at, self.work.progress = at, progress

    def open_call(self, call_id: str, call: OpenCall) -> None:
        # A program needn't report a result, so the oldest calls are given up.
        self.work.calls = dict([*self.work.calls.items(), (call_id, call)][-MAX_OPEN_CALLS:])

    def close_call(self, call_id: str) -> OpenCall | None:
        return self.work.calls.pop(call_id, None)

    def show_draft(self, text: str) -> None:
        if text != self.draft:
            self.draft = text
            self._store.notify(self.thread.id)

    # The session

    def note_mode(self, event: Mode) -> None:
        self.entry.mode, self.entry.mode_sure = event.mode or self.entry.mode, event.sure

    def note_session(self, event: Opened | Located) -> None:
        entry, launch = self.entry, self.launch
        if isinstance(event, Located):
            entry.config_dir, entry.transcript = event.config_dir, event.transcript
        else:
            if event.session_id != entry.session_id:
                entry.delivered_notes = []
            entry.session_id, entry.transcript = event.session_id, event.transcript
            entry.trusted = launch.ready = True
            if launch.profile:  # Only now, so that a mistyped argument isn't kept.
                if launch.profile.args != self.thread.profile.args:
                    entry.mode = None
                self._store.threads.change(self.thread.id, location=launch.profile)
                self.thread.location, launch.profile = launch.profile, None

    def notes_delivered(self, keys: Iterable[str]) -> None:
        known = self.entry.delivered_notes
        for key in keys:
            if self.entry.news.pop(key, None) is None and key not in (EVERY_TURN, *known):
                known.append(key)

    def bind(self, entry: ResumeEntry) -> None:
        """Sets the resume entry of a thread that has had no session."""
        self.entry = entry

    def unbind(self) -> None:
        """Gives the session up, since a person has resumed it in another thread."""
        self.entry.session_id = self.entry.transcript = None
        if self.work.launch and not self.work.launch.interactive:
            self.close_process()

    def mark_unusable(self) -> None:
        self.entry.unusable, self.entry.fork_of = True, None
