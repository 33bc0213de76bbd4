"""The interface between the router and a harness: the adapter for one kind of agent program.

To add a harness, subclass `Harness` and `Session` and implement their abstract methods; the others
have defaults. Then list it in `builtin.py`. docs/internals/architecture.md has all the steps, and
`command/` is the smallest example. The router calls, in this order:

    when                          what
    an agent or thread is added   Harness.validate, limit
    a process is needed           Harness.program, transcript, config_dir, remembered, prepare
    the process is running        Harness.session
    anything may have changed     Session.poll, then start (until `started`), allow, answer_request
    a turn is due                 Session.obstacle, then offer (until poll reports `Confirmed`)
    a message steers the turn     Session.join (until poll reports `Confirmed` or `Ended`)
    a turn must stop              Session.withdraw, or interrupt (until poll reports `Ended`)

The router starts and ends the process itself. The process outlives the daemon, so a new daemon may
repeat any call on a new `Session`. All that a session must remember belongs in its `Cursor`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from threadline.core.errors import UsageError
from threadline.core.models import Access, Approval, Cost, Message, Profile, Reason, Thread, exceeds
from threadline.core.session_events import Event, PendingWork
from threadline.core.turn import BATCH_CAPACITY
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness.cursor import Cursor
from threadline.harness.finder import SessionFinder

MAX_SPOOL_BYTES = 32 * 1024 * 1024  # Past this, the process is replaced, and its spool with it.
USUAL_MAX_WAIT = 50.0  # Seconds. Many MCP clients give a call up after 60.
NO_RIVAL_CHECK = "Threadline can't see whether you have opened the session yourself."


@dataclass(frozen=True)
class Files:
    """The private files of one launch. The router removes them when the process ends."""

    home: Path
    launch: str

    @cached_property
    def folder(self) -> Path:
        return self.home / "run" / self.launch

    @cached_property
    def spool(self) -> Path:
        """The process's output. All spools share a folder, so that one watch covers them."""
        return self.home / "spool" / self.launch

    @property
    def input(self) -> Path:
        return self.folder / "input"

    @property
    def gate(self) -> Path:
        """A link that appears once the snapshot is taken. A tool that writes files waits for it."""
        return self.folder / "gate"

    @property
    def errors(self) -> Path:
        return self.folder / "stderr"

    def write(self, name: str, text: str) -> None:
        """Writes a file in the folder atomically, so that no script reads half of it."""
        (draft := self.folder / "draft").write_text(text)
        draft.replace(self.folder / name)

    def claim(self, name: str) -> Path:
        """The file that a script creates before it lets the named input through."""
        return self.folder / f"claim.{name}"

    def withdraw(self, name: str) -> bool:
        """Races the script for the claim. Returns True if the input will never get through."""
        with suppress(FileExistsError):
            self.claim(name).symlink_to(".")  # A link, so that a new daemon can tell who won.
        return self.claim(name).is_symlink()


Running = tuple[Launch, Files]  # A thread's live launch, and that launch's files.


@dataclass(frozen=True)
class Command:
    """What to run. A headless process reads `Files.input`, a FIFO, and prints to the spool."""

    argv: list[str]
    env: dict[str, str]


@dataclass(frozen=True)
class Invocation:
    """A person's arguments for the agent program, sorted by what they are for."""

    lasting: list[str] = field(default_factory=list)  # For this launch and every later launch.
    once: list[str] = field(default_factory=list)  # For this launch only, such as a first prompt.
    session: str | None = None  # The id of an existing session to adopt.
    latest: bool = False  # Adopt the folder's latest session.
    picks: bool = False  # The arguments in `once` make the program choose the session itself.


@dataclass(frozen=True)
class Start:
    """What `Harness.prepare` builds a command from."""

    profile: Profile
    entry: ResumeEntry
    launch: Launch
    files: Files
    env: dict[str, str]
    invocation: Invocation
    history: str | None  # The messages that the session has lost, if a person is opening it.
    notes: dict[str, str]  # Notes, by key, to add to that person's first prompt.
    attachments: Path | None  # A folder of the sender's files, which the agent must get to read.
    source: str  # The folder that the thread was started on, of which a worktree is a copy.


@dataclass(frozen=True)
class Image:
    path: Path
    media_type: str


@dataclass(frozen=True)
class Prompt:
    """One input for the agent."""

    id: str
    text: str  # The messages and the notes, as a model should see them.
    notes: str  # The notes alone, such as lost history.
    messages: list[Message]
    thread: str
    sender: str
    again: bool  # The agent has had these messages, and is only asked to go on.
    images: list[Image] = field(default_factory=list)  # `text` names their paths too.


@dataclass(frozen=True)
class ModelTask:
    """A small job for a model, outside any session, such as writing a title."""

    instructions: str
    text: str
    model: str  # Empty for the harness's cheapest model.
    folder: str
    env: dict[str, str]
    profile: Profile | None = None  # The profile of the text's project, which sets the endpoint.
    source: str | None = None  # As in `Start`.


@dataclass(frozen=True)
class TaskTools:
    """Gives a model task some of the daemon's tools, and limits its run."""

    url: str
    token: str
    files: Path  # An empty folder for the task's own files.
    steps: int  # The most requests to the model.
    time_limit: float


class Check(BaseModel):
    """One line of the report of `threadline doctor`."""

    name: str
    status: Literal["ok", "warning", "failed"]
    message: str


class Session(ABC):
    """Talks to one running process. `poll` keeps the attributes below up to date."""

    cursor: Cursor  # A subclass restores this from `launch.cursor`.
    capacity: int = BATCH_CAPACITY  # Characters that a batch of messages should stay within.
    gated: bool = False  # Tools wait for `Files.gate`. If not, inputs wait for the snapshot.
    max_joining: int = 0  # How many inputs may wait at once to join a run. See `join`.
    cancels_unconfirmed: bool = False  # `interrupt` works on an input that isn't confirmed yet.
    started: bool = True  # The handshake is over. Until then, `start` follows each `poll`.
    busy: bool = False  # The agent has work of its own, so it mustn't be closed for being idle.
    running: bool = False  # The agent is in a run, whoever started the run.
    occupied: bool = False  # The screen shows work, such as on a person's prompt.
    waiting_on: Reason | None = None  # What holds up the running turn.
    recheck: float | None = None  # Seconds until the next poll, for changes that no file shows.
    draft: str = ""  # The text that the agent is writing, which no event has reported yet.
    only_drafted: bool = False  # The poll read nothing but deltas, so its cursor needn't be stored.
    streaming: bool = False  # It read only pieces of which more may follow, so the next can wait.
    behind: bool = False  # It left output unread, to keep its commit short.

    def __init__(self, launch: Launch, files: Files) -> None:
        self.launch, self.files = launch, files
        self.pending: list[PendingWork] = []

    async def start(self) -> None:
        """Takes the next step of the program's handshake. A step may be asked for twice."""
        return

    @abstractmethod
    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        """Returns the events since the cursor, and sends any replies that the program needs.

        Report `Confirmed` once the agent has taken an input, and `Ended` once for each run. A full
        disk loses output silently, so check a quiet session against the agent's own transcript.
        """

    @abstractmethod
    async def offer(self, prompt: Prompt) -> Reason | None:
        """Gives an input to the agent, or returns why it must wait.

        Repeated until confirmed, but the agent must take the input once. A `Feed` can see to that.
        """

    @abstractmethod
    async def interrupt(self) -> None:
        """Asks the agent to end its run. Repeated until the run has ended."""

    def watched(self) -> list[Path]:
        """The files whose changes call for a poll."""
        return [self.files.spool]

    async def obstacle(self) -> Reason | None:
        """Why the agent can't take a new input now."""
        return None

    async def answer_request(self, approval: Approval, refusal: Reason | None) -> None:
        """Answers a `PermissionRequested`. Needed only if `poll` reports that event."""
        raise NotImplementedError

    async def allow(self, rules: list[str]) -> None:
        """Applies the rules that the owner has allowed for good. Each call has all of them."""
        return

    async def is_expendable(self) -> bool:
        """Whether closing the process would end no work, and disturb no person at its screen."""
        return not self.busy

    def set_aside(self, notes: dict[str, str]) -> None:
        """On a screen: adds the notes to a person's next prompt, and reports `NotesDelivered`."""
        return

    async def join(self, prompt: Prompt) -> bool:
        """Gives an input to the agent during its run. Returns False if that has to wait.

        Repeated like `offer`. If the run ends first, report `Withdrawn` before `Ended`, unless the
        agent will start its next run on that input. `offer` is then repeated for it.
        """
        raise NotImplementedError

    async def withdraw(self, input_id: str) -> bool:
        """Takes an input back. Returns True only if the agent will never get it.

        If the agent has to be asked, return False, and report its answer as `Withdrawn`.
        """
        return False

    def outdated(self, entry: ResumeEntry) -> bool:
        """Whether a new process is needed, as when another process has added to the session."""
        return self.cursor.offset > MAX_SPOOL_BYTES


@dataclass(frozen=True)
class Capabilities:
    """What Threadline can do through a harness, which may be less than the program can."""

    access_levels: tuple[Access, ...] = ("full",)  # The levels that the harness enforces.
    models: bool = True  # A profile can name its model.
    screen: bool = False  # A session can run in a pane, where a person types too.
    records_tool_output: bool = False  # `tool_outputs` can read the transcript.
    asks_with: str | None = None  # How a session ends its turn with a question, for it to read.
    max_wait: float | None = None  # Seconds that a tool may wait, before the program gives it up.
    # The rest only describes the harness, for the table in docs/reference/harnesses.md.
    tested_with: str | None = None  # The program's version.
    steers: bool = False  # A message can join a running turn.
    copies_sessions: bool = False  # Otherwise a fork is given the thread's history.
    approvals: bool = True
    tools: bool = True  # Sessions get Threadline's tools.
    reports: Literal["price", "tokens", "what it chooses"] = "tokens"
    gaps: Mapping[int, str] = field(default_factory=dict)  # By promise: how it falls short.


class Harness(ABC):
    """One kind of agent program: how to start it, and where it keeps its sessions."""

    capabilities = Capabilities()
    finder: SessionFinder | None = None  # With this, sessions can be listed and adopted.
    # Prefixes of the variables that a session sets for its children. No new agent inherits them.
    identity_variables: tuple[str, ...] = ()

    def validate(self, profile: Profile) -> None:
        """Raises a `UsageError` if this harness can never run the profile."""
        if profile.interactive and not self.capabilities.screen:
            why = f"The {profile.harness} harness runs only headless. Leave out --interactive,"
            raise UsageError("no_screen", f"{why} and use threadline watch.")

    @abstractmethod
    def program(self, profile: Profile) -> str:
        """Returns the path of the program, or raises if the program isn't installed."""

    @abstractmethod
    def config_dir(self, env: dict[str, str], folder: str | None = None) -> str:
        """Where the program keeps a session that starts with this env and folder. May block."""

    @abstractmethod
    def prepare(self, start: Start) -> Command:
        """Writes the launch's files, and returns the command that starts or resumes the session.

        May block. A `UsageError` fails the turn's messages. Any other error makes them wait.
        """

    @abstractmethod
    def session(
        self, profile: Profile, entry: ResumeEntry, work: WorkState, files: Files
    ) -> Session:
        """Builds the `Session` for the process of `work.launch`, from that launch's cursor."""

    @abstractmethod
    def transcript(self, entry: ResumeEntry) -> str | None:
        """The path of the session's transcript, or None if the session can't be resumed."""

    @abstractmethod
    def remembered(self, transcript: str) -> set[str]:
        """The ids of the inputs that the transcript holds."""

    def fork_point(self, transcript: str, later: set[str], until: float) -> str | None:
        """Names the last answer before that time and before those inputs, for `Launch.forks`.

        None if the harness can't copy a session up to there. The fork then gets the thread's log.
        """
        return None

    def limit(self, profile: Profile, access: Access) -> Profile:
        """Returns a copy of the profile with no more than that access."""
        if access not in (levels := self.capabilities.access_levels):
            why = f"The {profile.harness} harness can't enforce {access} access."
            raise UsageError("unenforceable", f"{why} Use --access {' or '.join(levels)}.")
        lower = exceeds(profile.access, access)
        return profile.model_copy(update={"access": access} if lower else {})

    def without_identity(self, env: dict[str, str]) -> dict[str, str]:
        return {name: env[name] for name in env if not name.startswith(self.identity_variables)}

    def rival(self, entry: ResumeEntry, ours: Launch | None) -> int | None:
        """The pid of a process, other than ours, that runs the session."""
        return None

    def settings_changed(self, files: Files) -> bool | None:
        """Whether the settings that `prepare` copied have changed. None for a launch by 0.1.0."""
        return False

    def own_endpoint(self, profile: Profile) -> bool:
        """Whether the profile names an API endpoint, which another harness couldn't follow."""
        return False

    def login_settings(self, profile: Profile) -> object:
        """What, besides its environment and its config folder, may choose a profile's account."""
        return profile.args

    def refused_to_resume(self, last_words: str) -> bool:
        """Whether the error output of a process that exited says that its session is unusable."""
        return False

    def will_never_start(self, last_words: str) -> bool:
        """Whether the program has refused its arguments, so that another try would be useless."""
        wrong = r"unknown option|option '|too many arguments|unexpected argument|invalid value"
        return bool(re.search(rf"(?m)^error: ({wrong})", last_words))

    def may_start_later(self, last_words: str) -> bool:
        """Whether an exit before any input is worth waiting out, with no limit on the tries."""
        return not re.search(r"(?m)^error: ", last_words)

    def earlier_session(self, session_id: str, config_dir: str | None) -> ResumeEntry:
        """What `forget` needs for a session that its thread has left."""
        return ResumeEntry(session_id=session_id, config_dir=config_dir)

    def forget(self, entry: ResumeEntry) -> None:
        """Removes what the harness keeps in Threadline's home for a deleted thread."""
        return

    async def run_task(self, profile: Profile, task: ModelTask) -> tuple[str | None, Cost | None]:
        """Asks a model once, with no tools and no saved session. The text is None on failure."""
        return None, None

    async def run_task_with_tools(
        self, task: ModelTask, toolbox: TaskTools
    ) -> tuple[bool, Cost | None]:
        """Runs a task, and says whether it finished. A new daemon's call awaits the same run."""
        return False, None

    def readable(self, env: dict[str, str], folder: str, paths: list[Path]) -> list[Path]:
        """Those of a project's files that the user's settings let a model read. May block."""
        return paths

    def may_read(
        self, thread: Thread, entry: ResumeEntry, running: Running | None, paths: list[Path]
    ) -> bool:
        """Whether a session's settings let it read these files of its folder. May block."""
        return True

    def may_run(self, thread: Thread, entry: ResumeEntry, command: str) -> bool:
        """False if a session's settings forbid that shell command, or some of it. May block."""
        return True

    def diagnose(self, env: dict[str, str]) -> list[Check]:
        """Checks the program's installation for `threadline doctor`. May block."""
        return []

    # A harness that declares a `screen` implements these three.

    def invocation(self, args: list[str]) -> Invocation:
        """Sorts a person's arguments. Raises if messages couldn't reach a session run with them."""
        why = "That harness runs only headless. Follow its threads with: threadline watch"
        raise UsageError("no_screen", why)

    def conversations(self, config_dir: str, folder: str) -> Iterator[str]:
        """Yields the ids of the folder's sessions, first the id that a person would continue."""
        return iter(())

    def last_answer(self, entry: ResumeEntry) -> str | None:
        """The last answer in the transcript of a session that has ended."""
        return None
