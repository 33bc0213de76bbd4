"""Claude's own screen in a pane, which a person may be using too."""

import time
from pathlib import Path

from threadline.core.entry import Launch
from threadline.core.events import Declined, Event, Mode, Told
from threadline.core.models import Reason
from threadline.core.text import one_line, printable
from threadline.harness import rows
from threadline.harness.base import Files, Handoff, Session
from threadline.harness.claude import running, transcripts
from threadline.harness.claude.doors import Inbox, Paste
from threadline.harness.claude.hooks import Aside, Ticket
from threadline.harness.claude.prompts import Prompts
from threadline.harness.claude.screen import input_box
from threadline.system.process import is_suspended, parent_of
from threadline.tmux.panes import Keyboard, TmuxError

SILENCE = 2.0  # Idle for so long with no Stop hook means Escape.
DOUBT = 60.0  # The same, where something else could explain it.
LULL = 0.3  # Claude is idle for an instant between two prompts that a person has queued.
STARTUP = 1.0  # Only after this is a screen with no SessionStart worth a look.
POLL = 0.25

HELD = Reason(
    code="inbox",
    message='Claude holds the message. Set its crossSessionInbound setting to "accept".',
)


class Interactive(Session):
    cursor: Prompts
    gated = True

    def __init__(self, launch: Launch, files: Files, config_dir: Path) -> None:
        super().__init__(launch, files)
        assert launch.pane and launch.process
        self.cursor = Prompts.model_validate(launch.cursor)
        self._process = launch.process
        self._keyboard = Keyboard(launch.pane, launch.process)
        self._config_dir = config_dir
        self._aside = Aside(files)
        self._door: Inbox | Paste | None = None
        self._status: running.Status | None = None
        self._idle_since: float | None = None
        self._escaped_at: float | None = None
        self._spent: list[Path] = []
        self._review: tuple[str, float] | None = None  # A held handoff, and when last asked about.

    def watched(self) -> list[Path]:
        files = [self.files.spool, self._status_file()]
        transcript = Path(self.cursor.transcript or "")
        return [*files, transcript] if self.cursor.handoff and transcript.is_file() else files

    def read(self, *, alive: bool) -> list[Event]:
        self.recheck = None
        # Status first: once it says idle, the turn's Stop hook is already in the spool.
        self._status = status = running.read_status(self._status_file())
        self.occupied = bool(status and status.occupied)
        events = self._read_hooks()
        events += [Told(keys)] if (keys := self._aside.given()) else []
        self.cursor.parent = self.cursor.parent or parent_of(self._process)
        answered = self.cursor.answer is not None
        idle = bool(status and not status.occupied) or (answered and self.cursor.tasks)
        if not (self.cursor.handoff or self.cursor.their_tools) or not idle:
            self._idle_since = None
        elif self._idle_since is None or events:
            self._idle_since = time.monotonic()
        if answered and not alive:
            events += self.cursor.conclude()
        elif self._idle_since is not None and alive:
            self.recheck = POLL
            if self._is_over(time.monotonic() - self._idle_since):
                events += (
                    self.cursor.conclude() if self.cursor.handoff else self.cursor.end_theirs()
                )
        if not self.cursor.handoff:
            self._escaped_at = None
        if not alive and self.cursor.transcript:
            noted = self.cursor.ended and transcripts.last_mode(Path(self.cursor.transcript))
            events.append(Mode(noted or self.cursor.mode, sure=self.cursor.ended))
        self.waiting_on = self._held_up()
        return events + self._reviewed()

    async def obstacle(self) -> Reason | None:
        self.recheck = POLL
        try:
            if self.cursor.pid is None:
                return await self._not_started()
            return self._in_use() or await self._open_door().obstacle()
        except TmuxError as error:
            return Reason(code=error.code, message=error.message)

    async def offer(self, handoff: Handoff) -> Reason | None:
        return await self._offer(handoff.id, handoff.text)

    async def _offer(self, handoff: str, text: str) -> Reason | None:
        self.recheck = POLL
        door = self._open_door()
        if Ticket(self.files, handoff).claimed:
            return None
        if self.cursor.transcript and transcripts.held(Path(self.cursor.transcript), handoff):
            if not self.waiting_on:
                return HELD
            self._review = handoff, time.monotonic()
            return Reason(code="dialog", message="Claude asks whether to let this message in.")
        if door.in_flight(handoff):
            return None
        try:
            return self._in_use() or await door.offer(handoff, text)
        except TmuxError as error:
            return Reason(code=error.code, message=error.message)

    def set_aside(self, notes: dict[str, str]) -> None:
        self._aside.put(notes)

    def withdraw(self, handoff: str) -> bool:
        return Ticket(self.files, handoff).withdraw()

    async def interrupt(self) -> None:
        self.recheck = POLL
        # On an idle screen or in a dialog, Escape means something else.
        due = not self._escaped_at or time.monotonic() - self._escaped_at > SILENCE
        working = self._status and self._status.status == "busy" and self.cursor.answer is None
        if due and working and not self.waiting_on:
            view = await self._keyboard.look()
            if not view.obstacle and input_box(view.lines) is not None:
                self._escaped_at = time.monotonic()
                await self._keyboard.press("Escape")

    def _is_over(self, idle_for: float) -> bool:
        seen = self.cursor
        if seen.answer is None and self._dying():
            return idle_for > DOUBT
        if seen.recorded():
            return True
        # On a busy machine, both the StopFailure hook and the status file come seconds late.
        late = seen.answer is None and (seen.has_output() or self._status_is_stale())
        return idle_for > (DOUBT if late else SILENCE)

    def _dying(self) -> bool:
        """A Claude that has lost its terminal looks interrupted too, until it has exited."""
        parent = parent_of(self._process)
        return self.cursor.ended or parent != self.cursor.parent or parent == 1

    def _status_is_stale(self) -> bool:
        status, handoff = self._status, self.cursor.handoff
        submitted = Ticket(self.files, handoff).claimed_at if handoff else 0
        return bool(status and status.changed_ms / 1000 < submitted)

    def _status_file(self) -> Path:
        return running.status_file(self._config_dir, self.cursor.pid or self._process.pid)

    def _read_hooks(self) -> list[Event]:
        while self._spent:  # The cursor that passed these has been stored by now.
            self._spent.pop().unlink(missing_ok=True)
        events: list[Event] = []
        for line in self.cursor.new_lines(self.files.spool):
            pid, name, handoff = line.decode().split(" ")
            path = self.files.folder / name
            self._spent.append(path)
            self.cursor.pid = self.cursor.pid or int(pid)
            if int(pid) == self.cursor.pid:  # Not a claude that this one started.
                for hook in rows.parse([path.read_bytes()]):
                    if handoff == "blocked":
                        self.cursor.pass_over(hook)
                    else:
                        events += self.cursor.apply(hook, None if handoff == "-" else handoff)
        return events

    def _reviewed(self) -> list[Event]:
        """The dialog about a held message has closed, and the message hasn't come in."""
        handoff, asked_at = self._review or ("", 0)
        if not handoff or (self._status and self._status.occupied):
            return []
        if time.monotonic() - asked_at < SILENCE:
            return []
        self._review = None
        return [] if Ticket(self.files, handoff).claimed else [Declined(handoff)]

    def _open_door(self) -> Inbox | Paste:
        if self._door is None:
            address = self.files.folder / f"inbox.{self.cursor.pid}"
            if address.exists():
                self._door = Inbox(self.files, address, self.cursor)
            else:
                self._door = Paste(self.files, self._keyboard)
            self.capacity = self._door.capacity
        return self._door

    def _held_up(self) -> Reason | None:
        if is_suspended(self._process):
            return Reason(code="suspended", message="The session is suspended. Run fg in its pane.")
        if self._status and self._status.status == "waiting":
            what = one_line(self._status.waiting_for or "a question", 60)
            return Reason(code="dialog", message=f"Claude is waiting for a person: {what}.")
        return None

    def _in_use(self) -> Reason | None:
        status = self._status
        if self.waiting_on:
            return self.waiting_on
        if status is None:
            return Reason(code="starting", message="Claude hasn't said that it is ready.")
        lull = self.cursor.foreign and 0 <= time.time() - status.changed_ms / 1000 < LULL
        if (status.occupied and not self.cursor.resting) or lull:
            return Reason(code="busy", message="The session is in a turn that we didn't start.")
        return None

    async def _not_started(self) -> Reason:
        age = time.time() - self.launch.at
        if age > STARTUP:
            lines = (await self._keyboard.look()).lines
            screen = printable(" ".join(lines)).lower()
            if input_box(lines) is not None:
                if age > 10 * STARTUP:
                    why = "Claude isn't running Threadline's hooks. Is disableAllHooks set?"
                    return Reason(code="no_hooks", message=why)
            elif "trust" in screen:
                return Reason(code="trust", message="Claude is asking whether to trust the folder.")
            elif screen.strip():
                return Reason(code="dialog", message="Claude is asking something before it starts.")
        return Reason(code="starting", message="The session is starting.")
