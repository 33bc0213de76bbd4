"""Puts a thread's session on screen for a person: their own, or one that they take over."""

import asyncio
import time

from pydantic import BaseModel, ConfigDict, Field

from threadline.core.entry import Launch, ResumeEntry
from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.models import Access, Profile, Thread, new_id
from threadline.core.text import check_name
from threadline.harness.base import Harness, Invocation
from threadline.harness.registry import environment_for, harness_named, without_identity
from threadline.router.accept import check_runnable
from threadline.router.targets import find_folder, find_thread
from threadline.router.threads import check_local, open_thread
from threadline.router.worker.process import AgentProcess, Terms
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


async def find_config_dir(store: Store, asked: Open) -> str | None:
    """Where to look for the conversation that is to be brought in, if one is."""
    if (own := asked.own) is None:
        return None
    harness = harness_named(own.harness)
    given = harness.invocation(own.args)
    if not (given.latest or given.session):
        return None
    thread = store.thread(asked.thread.lower())
    folder = thread.profile.folder if thread else find_folder(own.folder)
    # This may run the agent's program, which can be slow.
    return await asyncio.to_thread(harness.config_dir, without_identity(own.env), folder)


def plan(store: Store, asked: Open, config_dir: str | None) -> Thread:
    """Finds or makes the thread, and checks that it can open. If this raises, nothing is stored."""
    with store.transaction():
        if asked.own:
            thread = _own(store, check_name(asked.thread), asked.own, config_dir)
        else:
            check_local(thread := find_thread(store, asked.thread))
        terms = _terms(thread, store.entry(thread.id), asked)
        check_runnable(terms.profile)
        if terms.profile.personal and not store.entry(thread.id).trusted:
            store.change_thread(thread.id, profile=terms.profile)
        store.change_thread(thread.id, archived=False, updated_at=time.time())
    return thread


def _terms(thread: Thread, entry: ResumeEntry, asked: Open) -> Terms:
    """How to run the thread, with the profile that it has now."""
    kept, own = thread.profile, asked.own
    harness = harness_named(kept.harness)
    given = harness.invocation(own.args if own else [])
    if own is None:
        return Terms(kept, environment_for(kept), given, own_pane=asked.own_pane)
    if not kept.personal:  # An agent's thread keeps its limits; the arguments are for this time.
        if given.lasting:
            harness.validate(kept.model_copy(update={"args": given.lasting}))
        profile = kept.model_copy(update={"args": [*kept.args, *given.lasting]})
        return Terms(profile, environment_for(kept), given, own_pane=asked.own_pane)
    env = without_identity(own.env)
    args = given.lasting if given.lasting or not entry.trusted else kept.args
    profile = kept.model_copy(update={"args": args, "env": without_terminal(env)})
    return Terms(profile, env, given, own.umask, asked.own_pane)


def _own(store: Store, name: str, own: Own, config_dir: str | None) -> Thread:
    harness = harness_named(own.harness)
    given = harness.invocation(own.args)
    profile = Profile(
        folder=find_folder(own.folder), harness=own.harness, args=given.lasting, personal=True
    )
    thread = store.thread(name) or open_thread(store, name, None, profile)
    entry, kept = store.entry(thread.id), thread.profile
    if kept.harness != own.harness:
        why = f"Thread {name} runs on {kept.harness}. Open it with: threadline attach {name}"
        raise ThreadlineError("name_taken", why)
    if entry.launch and entry.launch.interactive and (given.lasting or given.once):
        why = f"Thread {name} is open already, so it can't take arguments. Leave them out, or first"
        raise ThreadlineError("already_open", f"{why} run: threadline stop {name}")
    if entry.used or entry.launch or entry.turn or harness.transcript(entry):
        if given.picks or given.session not in (None, entry.session_id):
            why = f"Thread {name} has a conversation already. Bring this in under another name."
            raise ThreadlineError("name_taken", why)
    elif config_dir:
        store.save_entry(thread.id, _bring_in(store, harness, given, config_dir, kept.folder))
    return thread


def _bring_in(
    store: Store, harness: Harness, given: Invocation, config_dir: str, folder: str
) -> ResumeEntry:
    """Chosen here, not by the harness, so that it is never one that is running."""
    free = (s for s in harness.conversations(config_dir, folder) if not store.thread_of_session(s))
    session = given.session or next(free, None)
    entry = ResumeEntry(session_id=session, config_dir=config_dir, used=True)
    if session is None or not harness.transcript(entry):
        what = f"conversation {session}" if session else f"conversation to bring in from {folder}"
        raise NotFoundError("no_conversation", f"There is no {what}. Leave that argument out.")
    if other := store.thread_of_session(session):
        why = f"That conversation is thread {other.label}. Open it with: threadline attach"
        raise UsageError("session_taken", f"{why} {other.label}")
    if rival := harness.rival(entry):
        raise _in_use(rival)
    return entry


def _in_use(pid: int) -> ThreadlineError:
    why = f"Another process (pid {pid}) is running that conversation. Quit it first."
    return ThreadlineError("session_in_use", why)


class Opening:
    """A person's wait for the screen. It isn't stored: it lasts only while they wait."""

    def __init__(self, asked: Open) -> None:
        self.command: asyncio.Future[list[str] | None] = asyncio.Future()
        self._asked = asked
        self._launched_with: Access | None = None

    async def step(self, runner: AgentProcess) -> bool:
        """Returns whether it has to wait. A headless session first ends the run that it is in."""
        controller = runner.controller
        launch, session, turn = controller.entry.launch, controller.session, controller.entry.turn
        if launch is None:
            await self._launch(runner)
        elif session is None:
            return True
        elif launch.interactive:
            # Until then it may yet exit, and a pane that closes takes the reason with it.
            obstacle = None if launch.ready else await session.obstacle()
            if obstacle and obstacle.code == "starting":
                return True
            if obstacle and obstacle.code == "tmux_failed":
                self._finish(ThreadlineError(obstacle.code, obstacle.message))
            else:
                self._finish(None)
        elif session.running or (turn and turn.handoff):
            return True
        else:
            await runner.close()
        return False

    async def _launch(self, runner: AgentProcess) -> None:
        controller = runner.controller
        try:
            # The wait for a turn can be long, and the thread's access may be lowered meanwhile.
            controller.thread = find_thread(controller.store, controller.thread.id)
            terms = _terms(controller.thread, controller.entry, self._asked)
        except ThreadlineError as error:
            self._finish(error)
            return
        # A session that was closed as it opened, for having too much access, is started again.
        if self._launched_with == terms.profile.access:
            why = runner.last_exit
            self._finish(ThreadlineError(why.code, why.message) if why else None)
        elif rival := controller.harness.rival(controller.entry):
            self._finish(_in_use(rival))
        else:
            self._launched_with = terms.profile.access
            transcript = (
                None
                if controller.entry.unusable
                else controller.harness.transcript(controller.entry)
            )
            launch = Launch(
                id=new_id("l"), interactive=True, at=time.time(), route=None, url=runner.hub.url
            )
            launch.profile = terms.profile if terms.profile.personal else None
            if (command := await runner.launch(launch, transcript, terms)) and terms.own_pane:
                self._finish(command)

    def _finish(self, outcome: list[str] | ThreadlineError | None) -> None:
        if self.command.done():  # They gave up.
            return
        if isinstance(outcome, ThreadlineError):
            self.command.set_exception(outcome)
        else:
            self.command.set_result(outcome)
