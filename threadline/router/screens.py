"""Puts a thread's session on screen for a person: their own, or one that they take over."""

import asyncio
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.models import Access, Profile, Reason, Thread
from threadline.core.text import check_name
from threadline.core.work import ResumeEntry
from threadline.harness.base import Harness, Invocation
from threadline.harness.registry import Harnesses
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.launcher import Launcher, LaunchOptions
from threadline.router.pool import WorkerPool
from threadline.router.targets import check_has_agent, find_folder, find_thread
from threadline.router.threads import ThreadOpener
from threadline.store.database import Clock
from threadline.store.store import Store
from threadline.system.environment import without_terminal


class Own(BaseModel):
    """What a person would have started the harness with."""

    model_config = ConfigDict(extra="forbid")

    harness: str
    folder: str
    args: list[str] = []
    env: dict[str, str]
    umask: int | None = Field(None, ge=0, le=0o777)


class Open(BaseModel):
    model_config = ConfigDict(extra="forbid")

    thread: str = Field(max_length=200)
    own: Own | None = None  # With this, `thread` is a name, and is created if it is new.
    own_pane: bool = False  # The caller will run the command itself.


@dataclass
class ScreenRequest:
    """A person's wait for the screen. It isn't stored: it lasts only while they wait."""

    asked: Open
    outcome: asyncio.Future[list[str] | None] = field(default_factory=asyncio.Future)
    launched_with: Access | None = None

    def finish(self, outcome: list[str] | Reason | ThreadlineError | None) -> None:
        if isinstance(outcome, Reason):
            outcome = ThreadlineError(outcome.code, outcome.message)
        if self.outcome.done():  # The person gave up.
            return
        if isinstance(outcome, ThreadlineError):
            self.outcome.set_exception(outcome)
        else:
            self.outcome.set_result(outcome)


@dataclass
class Screens:
    """Takes people's requests for a screen. The thread's worker then opens the screen."""

    _store: Store
    _clock: Clock
    _harnesses: Harnesses
    _launcher: Launcher
    _pool: WorkerPool
    _controllers: Controllers
    _opener: ThreadOpener
    _requests: list[tuple[str, ScreenRequest]] = field(default_factory=list)

    async def find_config_dir(self, asked: Open) -> str | None:
        """Where to look for the conversation that is to be brought in, if there is one."""
        if (own := asked.own) is None:
            return None
        harness = self._harnesses[own.harness]
        if not ((given := harness.invocation(own.args)).latest or given.session):
            return None
        thread = self._store.threads.get(asked.thread.lower())
        folder = thread.profile.folder if thread else find_folder(own.folder)
        env = self._harnesses.without_identity(own.env)
        return await asyncio.to_thread(harness.config_dir, env, folder)

    async def until_exit_is_stored(self, asked: Open) -> None:
        """Waits for the worker to clear a process that has just exited. `plan` trusts the store."""
        store, word = self._store, asked.thread
        thread = store.threads.get(word.lower()) if asked.own else find_thread(store, word)
        if thread is None:
            return

        def is_current() -> bool:
            launch = store.states.work(thread.id).launch
            return not (launch and launch.process) or self._launcher.is_alive(launch.process)

        await store.until(thread.id, is_current)

    def plan(self, asked: Open, config_dir: str | None) -> Thread:
        """Finds or makes the thread, and checks that it can open. On an error nothing is stored."""
        store = self._store
        with store.transaction():
            if asked.own:
                thread = self._own_thread(check_name(asked.thread), asked.own, config_dir)
            else:
                thread = find_thread(store, asked.thread)
            entry, launch = store.states.entry(thread.id), store.states.work(thread.id).launch
            if launch and launch.in_place and launch.process and not launch.pane:
                why = f"Thread {thread.label} is open in a terminal of yours, outside tmux"
                raise ThreadlineError("already_open", f"{why} (pid {launch.process.pid}).")
            profile = self._options(check_has_agent(thread), entry, asked).profile
            self._opener.check_runnable(profile, thread.present_folder)
            if profile.personal and not entry.trusted:
                store.threads.change(thread.id, location=profile)
            store.threads.change(thread.id, archived=False, updated_at=self._clock())
        return thread

    async def open(self, thread: Thread, asked: Open) -> list[str] | None:
        """Returns once the session is on screen, or with the command for the caller's own pane."""
        self._requests.append(waiting := (thread.id, ScreenRequest(asked)))
        self._pool.wake(thread.id)
        try:
            return await waiting[1].outcome
        finally:
            self._requests.remove(waiting)
            self._pool.wake(thread.id)

    def next_request(self, thread: str) -> ScreenRequest | None:
        waiting = (one for name, one in self._requests if name == thread)
        return next((request for request in waiting if not request.outcome.done()), None)

    def launch_options(
        self, request: ScreenRequest, controller: ThreadController, last_exit: Reason | None
    ) -> LaunchOptions | None:
        """How to start the session now. None if the request has ended instead."""
        try:
            # The wait for a turn can be long, and the thread's access may be lowered meanwhile.
            thread = find_thread(self._store, controller.thread.id)
            options = self._options(thread, controller.entry, request.asked)
            # A session that was closed as it opened, for having too much access, is started again.
            if request.launched_with != options.profile.access:
                _check_no_rival(self._harnesses[thread.profile.harness], controller.entry)
                request.launched_with = options.profile.access
                return options
            request.finish(last_exit)
        except ThreadlineError as error:
            request.finish(error)
        return None

    def _options(self, thread: Thread, entry: ResumeEntry, asked: Open) -> LaunchOptions:
        kept, own = thread.profile, asked.own
        harness, env = self._harnesses[kept.harness], self._harnesses.environment(kept)
        given = harness.invocation(own.args if own else [])
        if own is None or not kept.personal:
            # An agent's thread keeps its limits. A person's arguments are for this launch only.
            if given.lasting:
                harness.validate(kept.model_copy(update={"args": given.lasting}))
            profile = kept.model_copy(update={"args": [*kept.args, *given.lasting]})
            return LaunchOptions(profile, env, given, own_pane=asked.own_pane)
        env = self._harnesses.without_identity(own.env)
        args = given.lasting if given.lasting or not entry.trusted else kept.args
        profile = kept.model_copy(update={"args": args, "env": without_terminal(env)})
        return LaunchOptions(profile, env, given, own.umask, asked.own_pane)

    def _own_thread(self, name: str, own: Own, config_dir: str | None) -> Thread:
        store, harness = self._store, self._harnesses[own.harness]
        given, folder = harness.invocation(own.args), find_folder(own.folder)
        profile = Profile(folder=folder, harness=own.harness, args=given.lasting, personal=True)
        thread = store.threads.get(name) or self._opener.open(name, None, profile)
        entry, work = store.states.entry(thread.id), store.states.work(thread.id)
        if (
            runs_on := thread.remote.via if thread.remote else thread.profile.harness
        ) != own.harness:
            why = f"Thread {name} runs on {runs_on}. Open it with: threadline attach {name}"
            raise ThreadlineError("name_taken", why)
        if work.launch and work.launch.interactive and (given.lasting or given.once):
            why = f"Thread {name} is open already, so it can't take arguments. Leave them out, or"
            raise ThreadlineError("already_open", f"{why} first run: threadline stop {name}")
        if entry.used or work.launch or work.turn or harness.transcript(entry):
            if given.picks or given.session not in (None, entry.session_id):
                why = f"Thread {name} has a conversation already. Bring this in under another name."
                raise ThreadlineError("name_taken", why)
        elif config_dir:
            with self._controllers.changing(thread.id) as controller:
                controller.bind(self._bring_in(harness, given, config_dir, thread.profile.folder))
        return thread

    def _bring_in(
        self, harness: Harness, given: Invocation, config_dir: str, folder: str
    ) -> ResumeEntry:
        """Chooses the conversation here, since the harness might choose one that is running."""
        owner_of = self._store.states.thread_of_session
        free = (one for one in harness.conversations(config_dir, folder) if not owner_of(one))
        session = given.session or next(free, None)
        entry = ResumeEntry(session_id=session, config_dir=config_dir, used=True)
        if session is None or not harness.transcript(entry):
            what = f"conversation {session or f'to bring in from {folder}'}"
            raise NotFoundError("no_conversation", f"There is no {what}. Leave that argument out.")
        if other := owner_of(session):
            why = f"That conversation is thread {other.label}. Open it with: threadline attach"
            raise UsageError("session_taken", f"{why} {other.label}")
        _check_no_rival(harness, entry, f"Quit it first, or run: threadline adopt {session}")
        return entry


def _check_no_rival(harness: Harness, entry: ResumeEntry, remedy: str = "Quit it first.") -> None:
    if pid := harness.rival(entry, None):
        why = f"Another process (pid {pid}) is running that conversation. {remedy}"
        raise ThreadlineError("session_in_use", why)
