"""What the router needs from a harness. To add one, implement these and list it in `builtin`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from threadline.core.errors import UsageError
from threadline.core.models import Access, Approval, Cost, Message, Profile, Reason
from threadline.core.session_events import Event, PendingWork
from threadline.core.turn import BATCH_CAPACITY
from threadline.core.work import Launch, ResumeEntry, WorkState

_MAX_SPOOL_BYTES = 8 * 1024 * 1024  # Only a new process starts a new one.


@dataclass(frozen=True)
class Files:
    """A launch's private files. They go when its process does."""

    home: Path
    launch: str

    @property
    def folder(self) -> Path:
        return self.home / "run" / self.launch

    @property
    def spool(self) -> Path:
        """The process appends here. All spools share a folder, so that one watch covers them."""
        return self.home / "spool" / self.launch

    @property
    def input(self) -> Path:
        return self.folder / "input"

    @property
    def gate(self) -> Path:
        """A tool that may change files waits for this link, which follows the snapshot."""
        return self.folder / "gate"

    @property
    def errors(self) -> Path:
        return self.folder / "stderr"


@dataclass(frozen=True)
class Command:
    """A headless one reads `Files.input`, a FIFO, and prints to the spool."""

    argv: list[str]
    env: dict[str, str]


@dataclass(frozen=True)
class Invocation:
    """A person's arguments for the harness, sorted by what they are for."""

    lasting: list[str] = field(default_factory=list)  # For every later launch too.
    once: list[str] = field(default_factory=list)  # Such as a first prompt.
    session: str | None = None  # The id of a conversation to bring in.
    latest: bool = False  # Bring in the folder's latest.
    picks: bool = False  # With `once`, the harness picks the conversation itself.


@dataclass(frozen=True)
class Start:
    """What `Harness.prepare` builds a command from."""

    profile: Profile
    entry: ResumeEntry
    launch: Launch
    files: Files
    env: dict[str, str]
    invocation: Invocation
    history: str | None  # For a person who opens a session that has lost some.
    notes: dict[str, str]  # For what they type first. By key.
    attachments: Path | None  # A folder of files from its sender, which it must be able to read.
    source: str  # The folder that the thread was started on, of which a worktree is a copy.


@dataclass(frozen=True)
class Prompt:
    """One input for the agent."""

    id: str
    text: str  # All of it, for a model.
    notes: str  # The part of that which isn't the messages, such as lost history.
    messages: list[Message]
    thread: str
    sender: str
    again: bool  # It has had these messages, and is only asked to go on.


@dataclass(frozen=True)
class ModelTask:
    instructions: str
    text: str
    model: str  # Empty for the harness's cheapest.
    folder: str
    env: dict[str, str]
    profile: Profile | None = None  # Of the project that the text is from, to choose the endpoint.
    source: str | None = None  # As in `Start`.


@dataclass(frozen=True)
class TaskTools:
    """For a task that has some of the daemon's tools, and outlives the daemon."""

    url: str
    token: str
    files: Path  # An empty folder of its own.
    steps: int  # The most requests to the model.
    time_limit: float


class Check(BaseModel):
    name: str
    status: Literal["ok", "warning", "failed"]
    message: str


class Cursor(BaseModel):
    """Stored in the same commit as the effects of what was read, so nothing is read twice."""

    offset: int = 0

    def new_lines(self, spool: Path, *, finished: bool = False) -> list[bytes]:
        with spool.open("rb") as file:
            file.seek(self.offset)
            data = file.read()
        # The writer may be in the middle of a line.
        whole = data if finished else data[: data.rfind(b"\n") + 1]
        self.offset += len(whole)
        return [line for line in whole.split(b"\n") if line]


class Session(ABC):
    """One running process. A new daemon builds it again from the launch and its cursor."""

    cursor: Cursor
    capacity: int = BATCH_CAPACITY  # Characters that a batch of messages should stay within.
    started: bool = True  # If not, `start` is called after each `poll`.
    gated: bool = False  # Its tools wait for `Files.gate`. If not, its input waits instead.
    cancels_unconfirmed: bool = False  # `interrupt` names the input, so it can't come too soon.
    busy: bool = False  # With work of its own, so that it mustn't be closed for being idle.
    running: bool = False  # In a run, whoever started it.
    occupied: bool = False  # Its screen is at work, as on what a person has typed.
    waiting_on: Reason | None = None  # Something that holds up the running turn.
    recheck: float | None = None  # Seconds until it wants a look, for what no file reports.

    def __init__(self, launch: Launch, files: Files) -> None:
        self.launch, self.files = launch, files
        self.pending: list[PendingWork] = []

    async def start(self) -> None:
        """Takes the next step of the program's handshake. A new daemon may repeat a step."""
        return

    @abstractmethod
    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        """Returns what has happened since the cursor, and gives the replies that the program needs.

        A full disk loses output without a sign, so check a session that has gone quiet against
        the agent's own transcript.
        """

    @abstractmethod
    async def offer(self, prompt: Prompt) -> Reason | None:
        """Called again and again, by any daemon, until confirmed. The agent must take it once."""

    @abstractmethod
    async def interrupt(self) -> None:
        """Called again and again until the run ends."""

    def watched(self) -> list[Path]:
        return [self.files.spool]

    async def obstacle(self) -> Reason | None:
        """Why nothing can be handed over now."""
        return None

    async def answer(self, approval: Approval, refusal: Reason | None) -> None:
        """Answers a `PermissionRequested`. A new daemon may repeat the call."""
        raise NotImplementedError

    async def allow(self, rules: list[str]) -> None:
        """Called at each step, with all that the owner has allowed for good."""
        return

    async def is_expendable(self) -> bool:
        """Whether a close would end no work, and take nothing from a person at the screen."""
        return not self.busy

    def set_aside(self, notes: dict[str, str]) -> None:
        """On a screen: adds the notes to what a person types next."""
        return

    def withdraw(self, input_id: str) -> bool:
        """True only if the agent hasn't taken the input, and now can't."""
        return False

    def outdated(self, entry: ResumeEntry) -> bool:
        """Whether it needs a new process, as when another has added to the session meanwhile."""
        return self.cursor.offset > _MAX_SPOOL_BYTES


@dataclass(frozen=True)
class Capabilities:
    """What Threadline can do through a harness, which may be less than the program can."""

    access_levels: tuple[Access, ...] = ("full",)  # Those that the harness enforces.
    screen: bool = False  # A session can run in a pane, where a person types too.
    steer: bool = False  # A later input can join a running turn.
    stream: bool = False  # The agent's text is reported as it is written.
    fork: bool = False  # A session can be copied into a new one.
    records_tool_output: bool = False  # The transcript shows what each tool gave the model.


class Harness(ABC):
    """One kind of agent program: how to start it, and where it keeps its sessions."""

    capabilities = Capabilities()

    @abstractmethod
    def validate(self, profile: Profile) -> None:
        """Raises if this harness can never run the profile."""

    @abstractmethod
    def limit(self, profile: Profile, access: Access) -> Profile:
        """A copy with no more than that access. Raises `unenforceable` if there can be none."""

    @abstractmethod
    def program(self, profile: Profile) -> str:
        """The path of the program. Raises if it isn't installed."""

    @abstractmethod
    def config_dir(self, env: dict[str, str], folder: str | None = None) -> str:
        """Where a session that starts in this environment and folder is kept. May block."""

    @abstractmethod
    def prepare(self, start: Start) -> Command:
        """Writes what `start.launch` needs. May block.

        A `UsageError` fails the turn's messages. Any other error makes them wait.
        """

    @abstractmethod
    def session(
        self, profile: Profile, entry: ResumeEntry, work: WorkState, files: Files
    ) -> Session:
        """Attends to the process of `work.launch`."""

    @abstractmethod
    def transcript(self, entry: ResumeEntry) -> str | None:
        """Its path, if the session can be resumed."""

    @abstractmethod
    def remembered(self, transcript: str) -> set[str]:
        """The inputs that are in it."""

    # What only some harnesses have.

    def without_identity(self, env: dict[str, str]) -> dict[str, str]:
        """Drops what one of this harness's sessions sets for its own children."""
        return env

    def rival(self, entry: ResumeEntry, ours: Launch | None) -> int | None:
        """The pid of a process, not ours, that runs the session."""
        return None

    def settings_changed(self, files: Files) -> bool | None:
        """Whether the settings that `prepare` copied for this launch have changed since.

        None for a launch by release 0.1.0, which copied none.
        """
        return False

    def own_endpoint(self, profile: Profile) -> bool:
        """Whether the profile names an API endpoint, which another harness couldn't follow."""
        return False

    def login_settings(self, profile: Profile) -> object:
        """What, besides its environment and its config folder, may choose a profile's account."""
        return profile.args

    def refused_to_resume(self, last_words: str) -> bool:
        return False

    def may_start_later(self, last_words: str) -> bool:
        """Whether to wait out an exit that came before any input. Wrong arguments stay wrong."""
        return not re.search(r"(?m)^error: ", last_words)

    def forget(self, entry: ResumeEntry) -> None:
        """Removes what it keeps for a deleted thread in Threadline's home."""
        return

    async def run_task(self, profile: Profile, task: ModelTask) -> tuple[str | None, Cost | None]:
        """Asks a model once, with no tools and no saved session. None if that fails."""
        return None, None

    async def run_task_with_tools(
        self, task: ModelTask, toolbox: TaskTools
    ) -> tuple[bool, Cost | None]:
        """Whether it came to its end. Called again by a new daemon, it waits for the same run."""
        return False, None

    def readable(self, env: dict[str, str], folder: str, paths: list[Path]) -> list[Path]:
        """Those of a project's files that the user's settings let a model read. May block."""
        return paths

    def diagnose(self, env: dict[str, str]) -> list[Check]:
        """For `doctor`. May block."""
        return []

    # For one with a screen that takes messages.

    def invocation(self, args: list[str]) -> Invocation:
        """Raises if they wouldn't give such a screen."""
        why = "That harness runs only headless. Follow its threads with: threadline watch"
        raise UsageError("no_screen", why)

    def conversations(self, config_dir: str, folder: str) -> Iterator[str]:
        """The ids of the folder's sessions, the one that a person would continue first."""
        return iter(())

    def last_answer(self, entry: ResumeEntry) -> str | None:
        """From the transcript of a session that has ended."""
        return None
