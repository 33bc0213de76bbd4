"""The resume entry: what binds a thread to its session, and where that session stands."""

import secrets
from typing import Any

from pydantic import BaseModel, Field

from threadline.core.changes import Span
from threadline.core.models import Profile, Reason
from threadline.core.route import Route
from threadline.core.turn import SessionAddress, Turn


class Process(BaseModel, frozen=True):
    """A pid is reused in time; with its start time it names one process for good."""

    pid: int
    started: float
    boot: str | None = None  # Linux counts `started` from boot. Release 0.1.0 stored none.


class Pane(BaseModel, frozen=True):
    socket: str
    id: str


class Launch(BaseModel):
    """One process's run of a session. It is stored before the process starts."""

    id: str
    interactive: bool
    at: float
    route: Route | None  # For the first handoff; those after it are injected.
    url: str  # Where it finds its tools.
    token: str = Field(default_factory=secrets.token_urlsafe)
    companions: list[str] = []  # Those whose tools it was started with.
    resumes: bool = False
    profile: Profile | None = None  # Replaces the thread's, once the agent has started with it.
    ready: bool = False  # Its screen has got past its opening questions.
    process: Process | None = None
    pane: Pane | None = None
    busy: bool = False  # With work of its own, such as a background task.
    closing: bool = False
    cursor: dict[str, Any] = {}  # The harness's read position in the process's output.


class OutboundTask(BaseModel):
    """Where a conversation with an A2A agent stands."""

    context: str | None = None
    task: str | None = None  # Set while it runs, or waits for input.
    message: str | None = None  # The latest of ours that the task is known to have.
    seen: list[str] = []  # Digests of what the task has said in answer to earlier ones.
    cancel: str | None = None


class ResumeEntry(BaseModel):
    session_id: str | None = None
    transcript: str | None = None
    config_dir: str | None = None
    unusable: bool = False  # The session can't be resumed, or was reset. The next launch is new.
    used: bool = False  # Some turn has ended, so a new session would have something to forget.
    trusted: bool = False  # It has been on screen, where the harness asks about the folder.
    mode: str | None = None  # The permission mode in which its screen was left.
    mode_sure: bool = True
    history_from: int | None = None  # The session is owed our log, from this message on.
    dropped: list[str] = []  # Messages that ended unanswered, which the session has yet to hear.
    told: list[str] = []  # The keys of the notes that the session has had.
    active_at: float = 0
    hops: int = 0  # Of the latest messages that it was given.
    took_in: str | None = None  # The latest turn that got an answer by waiting.
    admitted: bool = False  # The owner let it start ahead of its siblings.
    unfinished: str | None = None  # The background work that a child was last seen to have.
    follow_up_error: str | None = None  # Why a run that such work started has failed.
    launch: Launch | None = None
    span: Span | None = None
    errand: OutboundTask | None = None
    turn: Turn | None = None
    waiting_on: Reason | None = None

    def leave_session(self) -> SessionAddress:
        """Has the process closed, and a new session started next. Returns the old session."""
        self.unusable = True
        if self.launch:
            self.launch.closing = True
        return SessionAddress(**self.model_dump(include=set(SessionAddress.model_fields)))

    def return_to(self, session: SessionAddress) -> None:
        self.session_id, self.transcript = session.session_id, session.transcript
        self.config_dir, self.history_from, self.told = session.config_dir, None, []
        if self.launch:
            self.launch.closing = True
