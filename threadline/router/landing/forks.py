"""Makes a new thread from another's conversation and, if asked, from its files."""

import asyncio
import os
from dataclasses import dataclass, replace

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.errors import ThreadlineError
from threadline.core.models import Message, Thread, WorktreeStart, new_id
from threadline.core.states import FINAL
from threadline.core.text import check_name
from threadline.core.work import ForkPoint, ResumeEntry
from threadline.harness.registry import Harnesses
from threadline.router.attachments import Attachments
from threadline.router.controllers import Controllers
from threadline.router.targets import check_has_agent, find_message_in, find_thread
from threadline.router.threads import ThreadOpener
from threadline.store.store import Store

READ_TRIES = 3


class ForkRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    at: str | None = Field(None, max_length=200)
    name: str | None = None
    worktree: bool = False


@dataclass
class ForkPlan:
    """What a fork takes over from its source's conversation."""

    entry: ResumeEntry
    last: Message | None  # The message that was asked for.
    kept: list[Message]
    later: list[Message]
    point: ForkPoint | None = None

    @property
    def basis(self) -> object:
        """All that the point depends on."""
        session = self.entry.model_dump(
            include={"session_id", "unusable", "history_from", "fork_of"}
        )
        return session, [
            [(one.id, one.input_id) for one in part] for part in (self.kept, self.later)
        ]


@dataclass
class Forks:
    """The fork's session starts with its first message, from a place that is fixed here."""

    _store: Store
    _harnesses: Harnesses
    _controllers: Controllers
    _opener: ThreadOpener
    _attachments: Attachments

    async def plan(self, source: Thread, asked: ForkRequest) -> ForkPlan:
        """Reads the transcript off the event loop. Call `fork` next, with no await in between."""
        check_has_agent(source)
        plan = self._history(source, asked)
        for _ in range(READ_TRIES):
            point = await asyncio.to_thread(self._point, source, plan)
            before, plan = plan, self._history(find_thread(self._store, source.id), asked)
            if plan.basis == before.basis:  # No turn has begun or ended meanwhile.
                return replace(plan, point=point)
        return replace(plan, point=self._point(source, plan))  # On the loop, no turn can move.

    def fork(self, source: Thread, asked: ForkRequest, plan: ForkPlan) -> tuple[str, bool]:
        """Returns the new thread's id, and whether its harness will copy the session itself."""
        store, name = self._store, None if asked.name is None else check_name(asked.name)
        source = find_thread(store, source.id)
        folder = source.source if asked.worktree else source.present_folder
        profile = source.profile.model_copy(update={"folder": folder, "interactive": False})
        kept, point = plan.kept, plan.point
        inherited = plan.entry.model_dump(include={"trusted", "mode", "mode_sure", "news"})
        with store.transaction():
            thread = self._opener.open(name, source.agent, profile)
            title = source.model_dump(include={"title", "title_source"})
            store.threads.change(thread.id, **title, titled_at=len(kept), brief=source.brief)
            with self._controllers.changing(thread.id) as controller:
                controller.bind(ResumeEntry(**inherited, used=bool(kept or point), fork_of=point))
                if asked.worktree:
                    self._opener.plan_worktree(thread)
                    controller.change_worktree(**self._worktree(source, plan.last, plan.later))
                    controller.change_folder(creating=True)
                if (folder := thread.profile.folder) != source.profile.folder:
                    controller.tell(f"You are a fork, and your folder is now {folder}")
                copies = [self._copy(one, thread) for one in kept]
                store.messages.copy_history(thread.id, copies)
                if files := [part.path for one in copies for part in one.parts or () if part.path]:
                    controller.tell(f"The attached files are now in {os.path.dirname(files[0])}")
        return thread.id, point is not None

    def _history(self, source: Thread, asked: ForkRequest) -> ForkPlan:
        read = [one for one in self._store.messages.oldest(source.id) if one.input_id]
        last = None if asked.at is None else self._last_message(source, asked.at)
        kept = [one for one in read if one.state in FINAL and _is_up_to(one, last)]
        kept_ids = {one.id for one in kept}
        later = [one for one in read if one.id not in kept_ids]
        return ForkPlan(self._store.states.entry(source.id), last, kept, later)

    def _copy(self, message: Message, thread: Thread) -> Message:
        """What was said, with nothing that could be awaited, charged or undone a second time."""
        blank = ("key", "retry_of", "returned_as", "offered", "cost", "turn", "steer", "due_at")
        new = {"id": new_id("m"), "thread": thread.id, "awaited": False, "unread": False}
        parts = message.parts and self._attachments.copy(thread.id, message.parts)
        return message.model_copy(update={**dict.fromkeys(blank), **new, "parts": parts})

    def _worktree(
        self, source: Thread, last: Message | None, later: list[Message]
    ) -> dict[str, object]:
        fields = {"target"} if last else {"target", "conflicts"}
        inherited = source.worktree.model_dump(include=fields) if source.worktree else {}
        return {**inherited, "start": self._files(source, last, later)}

    def _last_message(self, source: Thread, word: str) -> Message:
        message = find_message_in(self._store, source, word)
        if message.state not in FINAL or not message.input_id:
            why = f"The agent has no finished turn for {message.id}, which is {message.state}."
            raise ThreadlineError("not_final", f"{why} Wait for it, or fork at another message.")
        return message

    def _point(self, source: Thread, plan: ForkPlan) -> ForkPoint | None:
        """Where the harness can copy the session, unless that session lacks some of the history."""
        harness = self._harnesses[source.profile.harness]
        entry, kept, later, whole = plan.entry, plan.kept, plan.later, plan.last is None
        if entry.fork_of and whole:
            return entry.fork_of
        latest = max(kept, key=lambda message: message.updated_at, default=None)
        transcript = None if entry.unusable else harness.transcript(entry)
        if not transcript or entry.history_from is not None:
            return None
        ours = latest if latest and latest.session_id else None  # Not from before an adoption.
        if ours and (
            ours.session_id != entry.session_id
            or ours.input_id not in harness.remembered(transcript)
        ):
            return None
        until = float("inf") if whole and not later else latest.updated_at if latest else 0
        point = harness.fork_point(transcript, {one.input_id or "" for one in later}, until)
        address = entry.address.model_dump() | {"transcript": transcript}
        return ForkPoint(**address, point=point) if point else None

    def _files(
        self, source: Thread, last: Message | None, later: list[Message]
    ) -> WorktreeStart | None:
        if source.awaits_worktree and last:
            why = f"The worktree of {source.label} is gone, and with it the files of that time."
            raise ThreadlineError("too_old", f"{why} Leave out --at, or --worktree.")
        if source.awaits_worktree:
            return None
        start = WorktreeStart(
            folder=source.profile.folder, base=source.worktree and source.worktree.base
        )
        if last is None:  # A running turn's files are left out, as its messages are.
            span = self._store.states.work(source.id).span
            return start.model_copy(update={"snapshot": span.base if span and later else None})
        changes = self._store.changes
        if last.turn and (then := changes.checkpoint_after(source.id, last.turn, last.updated_at)):
            return start.model_copy(update={"snapshot": then.snapshot, "base": then.base})
        if not last.turn or any(changes.has(source.id, one.turn or "") for one in later):
            why = f"There is no snapshot of the files as they were after {last.id}."
            raise ThreadlineError("not_exact", f"{why} Leave out --at, or --worktree.")
        return start


def _is_up_to(message: Message, last: Message | None) -> bool:
    if last is None:
        return True
    return bool(last.turn and message.turn == last.turn) or message.updated_at <= last.updated_at
