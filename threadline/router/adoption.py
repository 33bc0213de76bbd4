"""Makes a thread of a session that Threadline didn't start, and follows its owner's use of it."""

import asyncio
import os
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.envelope import new_input_id
from threadline.core.errors import UsageError
from threadline.core.models import OWNER, Access, Message, Profile, Reason, Thread, new_id
from threadline.core.session_events import Mode
from threadline.core.text import MAX_MESSAGE_BYTES, check_name, cut_middle, one_line
from threadline.core.work import Launch, ResumeEntry
from threadline.harness.base import Harness
from threadline.harness.finder import Exchange, FoundSession, ReachableProcess, SessionSettings
from threadline.harness.registry import Harnesses
from threadline.router import launch_files, session_search
from threadline.router.config_file import CurrentConfig
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.launcher import Launcher
from threadline.router.targets import find_folder
from threadline.router.threads import ThreadOpener
from threadline.store.database import Clock
from threadline.store.store import Store

MAX_EXCHANGES = 2000  # The newest are copied into the thread.
UNKNOWN_SENDER = "unknown"
_UNANSWERED = Reason(code="no_answer", message="The session's transcript has no answer to it.")


class Adopt(BaseModel):
    model_config = ConfigDict(extra="forbid")

    session: str = Field(min_length=1, max_length=200, pattern=r"^[^/\x00]+$")
    name: str | None = None
    access: Access = "full"
    env: dict[str, str] = {}  # For a resume, unless the session's own variables can be seen.


@dataclass(frozen=True)
class Adoptee:
    """All that has been read of a session, before its thread is stored."""

    session: FoundSession
    profile: Profile
    entry: ResumeEntry
    exchanges: list[Exchange]
    recorded: tuple[str | None, set[str]]  # The transcript, and the inputs of ours that it holds.


@dataclass
class Adoption:
    """The slow reading comes first, off the event loop. `adopt` then stores all in one commit."""

    _store: Store
    _config: CurrentConfig
    _clock: Clock
    _harnesses: Harnesses
    _launcher: Launcher
    _controllers: Controllers
    _opener: ThreadOpener
    _seen: dict[str, object] = field(default_factory=dict)  # By thread, as of its latest settings.

    async def read(self, asked: Adopt) -> Adoptee:
        return await asyncio.to_thread(self._read, asked)

    def adopt(self, asked: Adopt, adoptee: Adoptee) -> Thread:
        store, session = self._store, adoptee.session
        if other := store.states.thread_of_session(session.id):
            why = f"That conversation is thread {other.label}. Write to it with: threadline send"
            raise UsageError("session_taken", f"{why} {other.label} TEXT")
        with store.transaction():
            name = None if asked.name is None else check_name(asked.name)
            thread = self._opener.open(name, None, adoptee.profile)
            title = one_line(session.title, self._config().titles.length)
            store.threads.change(thread.id, title=title, titled_at=len(adoptee.exchanges))
            store.messages.copy_history(thread.id, [_message(thread, e) for e in adoptee.exchanges])
            with self._controllers.changing(thread.id) as controller:
                controller.bind(adoptee.entry)
                self._adopt_process(controller, *adoptee.recorded)
        return controller.refresh()

    def adoptable_process(self, thread: Thread, entry: ResumeEntry) -> ReachableProcess | None:
        """A person's own process isn't held to less than `full` access."""
        finder = self._harnesses[thread.profile.harness].finder
        allowed = entry.adopted and thread.access == "full"
        return finder.reachable(entry) if allowed and finder else None

    async def adopt_process(self, controller: ThreadController) -> None:
        """Has messages go into the person's own process, if one that can take them runs."""
        harness, entry = self._harnesses[controller.thread.profile.harness], controller.entry
        address = entry.address
        transcript, inputs = await asyncio.to_thread(_recorded, harness, entry)
        if controller.entry.address == address and not controller.entry.unusable:
            self._adopt_process(controller, transcript, inputs)

    def _adopt_process(
        self, controller: ThreadController, transcript: str | None, inputs: set[str]
    ) -> None:
        thread, entry = controller.refresh(), controller.entry
        if controller.deleted or not (found := self.adoptable_process(thread, entry)):
            return
        launch = Launch(
            id=new_id("l"), interactive=True, in_place=True, at=self._clock(), route=None, url=""
        )
        launch.process, launch.pane, launch.ready = found.process, found.pane, True
        launch_files.make_files(self._launcher.files(launch.id))
        with controller.commit():
            controller.add_launch(launch, transcript, inputs, entry.config_dir or "")

    async def follow_settings(self, controller: ThreadController) -> None:
        """Before a turn with no process: the person may have run the session with other limits."""
        thread, entry = controller.thread, controller.entry
        if not entry.adopted or entry.unusable or controller.work.launch:
            return
        harness = self._harnesses[thread.profile.harness]

        def look() -> tuple[object, int | None]:
            transcript = harness.transcript(entry)
            return transcript and os.path.getmtime(transcript), harness.rival(entry, None)

        seen = await asyncio.to_thread(look)
        if self._seen.get(thread.id) != seen:
            settings = await asyncio.to_thread(
                self._harnesses.finder(thread.profile.harness).settings, entry
            )
            with controller.commit():
                profile = self._with_settings(controller.refresh().profile, settings)
                self._store.threads.change(thread.id, location=profile)
                controller.refresh()
                # A mode that hasn't changed may have been recorded by a resume of ours.
                if settings.mode != controller.entry.mode or seen[1]:
                    controller.note_mode(Mode(settings.mode, settings.mode_sure))
            self._seen[thread.id] = seen

    def _read(self, asked: Adopt) -> Adoptee:
        name, session = session_search.find(self._harnesses, asked.session, asked.env)
        finder = self._harnesses.finder(name)
        entry = ResumeEntry(session_id=session.id, transcript=session.transcript, adopted=True)
        entry.config_dir, entry.used = session.config_dir, bool(session.transcript)
        entry.trusted = True  # The person has run the agent in that folder.
        settings = finder.settings(entry)
        entry.mode, entry.mode_sure = settings.mode, settings.mode_sure
        env = self._harnesses.persons_own(asked.env) or self._harnesses.environment()
        profile = Profile(folder=find_folder(session.folder), harness=name, env=env, personal=True)
        if asked.access == "edit" and not settings.edits:
            why = "That session didn't edit without asking, so edit access would allow it more."
            raise UsageError("bad_usage", f"{why} Use --access read, or leave --access out.")
        profile = self._with_settings(profile.model_copy(update={"access": asked.access}), settings)
        exchanges = finder.exchanges(session.transcript) if session.transcript else []
        if session.running and exchanges and exchanges[-1].answer is None:
            del exchanges[-1]  # The agent may still be at work on it.
        recorded = _recorded(self._harnesses[name], entry)
        return Adoptee(session, profile, entry, exchanges[-MAX_EXCHANGES:], recorded)

    def _with_settings(self, profile: Profile, settings: SessionSettings) -> Profile:
        """An editor may have started the session with a PATH that lacks its program."""
        env = self._harnesses.persons_own(settings.env) if settings.env else dict(profile.env)
        paths = f"{env.get('PATH', '')}:{profile.env.get('PATH', '')}".split(":")
        env["PATH"] = ":".join(dict.fromkeys(filter(None, paths)))
        if settings.args is None:
            return profile.model_copy(update={"env": env})
        as_run = profile.model_copy(update={"args": settings.args, "env": env, "access": "full"})
        return self._harnesses[profile.harness].limit(as_run, profile.access)


def _recorded(harness: Harness, entry: ResumeEntry) -> tuple[str | None, set[str]]:
    transcript = harness.transcript(entry)
    return transcript, harness.remembered(transcript) if transcript else set()


def _message(thread: Thread, exchange: Exchange) -> Message:
    """It names no session, since no input of ours in the transcript can vouch for it."""
    answer = exchange.answer and cut_middle(exchange.answer, MAX_MESSAGE_BYTES)
    enveloped = exchange.prompt.startswith("<threadline-")  # From a thread that is gone.
    return Message(
        id=new_id("m"),
        thread=thread.id,
        sender=OWNER if exchange.by_user and not enveloped else UNKNOWN_SENDER,
        state="answered" if answer else "cancelled",
        error=None if answer else _UNANSWERED,
        input_id=new_input_id(),
        text=cut_middle(exchange.prompt, MAX_MESSAGE_BYTES),
        reply=answer,
        created_at=exchange.asked_at,
        updated_at=exchange.answered_at or exchange.asked_at,
    )
