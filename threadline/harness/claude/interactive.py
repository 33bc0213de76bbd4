"""Claude's own screen in a pane, which a person may be using too."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason
from threadline.core.session_events import Declined, Event, Mode, NotesDelivered
from threadline.core.text import one_line, printable
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness import rows
from threadline.harness.base import Files, Prompt, Session
from threadline.harness.claude import keybindings, status_files, transcripts
from threadline.harness.claude.hook_events import HookCursor
from threadline.harness.claude.hooks import PendingNotes, Ticket
from threadline.harness.claude.input_channels import Inbox, Paste
from threadline.harness.claude.screen import input_box
from threadline.system.process import is_suspended, parent_of
from threadline.tmux.panes import Keyboard

IDLE_TIMEOUT = 2.0  # Idle for so long, a turn is over, though the transcript shows no end.
LATE_TIMEOUT = 60.0  # The same, where the transcript or the status may only be late.
QUEUE_TIMEOUT = 0.3  # Claude is idle for an instant between two prompts that a person has queued.
STARTUP_TIMEOUT = 1.0  # Only after this is a screen with no SessionStart worth a look.
POLL_INTERVAL = 0.25

_HOOK_LINE = re.compile(rb"(\d+) (hook\.\d+\+*) ([0-9a-f]{12}|-|blocked)")
_LIMIT_DIALOG = "Stop and wait for limit to reset"

HELD = Reason(
    code="inbox",
    message='Claude holds the message. Set its crossSessionInbound setting to "accept".',
)


class Interactive(Session):
    cursor: HookCursor
    gated = True

    def __init__(
        self, launch: Launch, files: Files, config_dir: Path, inbox_setting: Callable[[], object]
    ) -> None:
        super().__init__(launch, files)
        assert launch.pane and launch.process
        self.cursor = HookCursor.model_validate(launch.cursor)
        self._process = launch.process
        self._keyboard = Keyboard(launch.pane, launch.process)
        self._expected_config_dir = config_dir
        self._inbox_setting = inbox_setting
        self._unconfirmed: str | None = None
        self._notes = PendingNotes(files)
        self._channel: Inbox | Paste | None = None
        self._status: status_files.Status | None = None
        self._idle_since: float | None = None
        self._escaped_at: float | None = None
        self._dismissed_at: float | None = None
        self._read_files: list[Path] = []
        self._review: tuple[str, float] | None = None  # A held input, and when last asked about.

    @property
    def _config_dir(self) -> Path:
        reported = transcripts.located({"transcript_path": self.cursor.transcript})
        return next((Path(found.config_dir) for found in reported), self._expected_config_dir)

    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        if alive:
            await self._check_screen(work)
        return self._read(alive=alive)

    async def _check_screen(self, work: WorkState) -> None:
        turn, cursor = work.turn, self.cursor
        self._unconfirmed = turn.active_id if turn and not turn.confirmed else None
        # An Escape before any output leaves no trace but our line, back in the input box.
        if cursor.input_id and self._idle_since and not (cursor.stopped or self._status_is_stale()):
            with suppress(ThreadlineError):
                box = input_box((await self._keyboard.look()).lines)
                cursor.escaped = cursor.escaped or cursor.input_id in (box or "")

    def watched(self) -> list[Path]:
        files = [self.files.spool, self._status_file()]
        transcript = Path(self.cursor.transcript or "")
        return [*files, transcript] if self.cursor.input_id and transcript.is_file() else files

    def _read(self, *, alive: bool) -> list[Event]:
        self.recheck = None
        # Status first: once it says idle, the turn's Stop hook is already in the spool.
        self._status = status = status_files.read_status(self._status_file())
        self.occupied = bool(status and status.occupied)
        # The same order: the transcript gets a prompt only after its hook has run.
        unreported = self._taken_but_unconfirmed()
        events = self._read_hooks(alive=alive)
        if (
            unreported
            and self._unconfirmed
            and not (events or self.cursor.input_id or self.recheck)
        ):
            events += self.cursor.adopt(self._unconfirmed, unreported[0].get("promptId"))
        events += [NotesDelivered(keys)] if (keys := self._notes.given()) else []
        self.cursor.parent = self.cursor.parent or parent_of(self._process)
        events += self._end_if_over(alive=alive, had_events=bool(events))
        self.pending = list(self.cursor.background.values())
        self.running = self.cursor.follows_up
        if not self.cursor.input_id:
            self._escaped_at = None
        if not alive and self.cursor.transcript:
            noted = self.cursor.ended and transcripts.last_mode(Path(self.cursor.transcript))
            events.append(Mode(noted or self.cursor.mode, sure=self.cursor.ended))
        self.waiting_on = self._blocked_by()
        return events + self._declined()

    async def obstacle(self) -> Reason | None:
        self.recheck = POLL_INTERVAL
        try:
            if self.cursor.pid is None:
                return await self._not_started()
            if limit_dialog := await self._close_limit_dialog():
                return limit_dialog
            return self._in_use() or await self._choose_channel().obstacle()
        except ThreadlineError as error:
            return Reason(code=error.code, message=error.message)

    async def offer(self, prompt: Prompt) -> Reason | None:
        return await self._offer(prompt.id, prompt.text)

    async def _offer(self, input_id: str, text: str) -> Reason | None:
        self.recheck = POLL_INTERVAL
        channel = self._choose_channel()
        if Ticket(self.files, input_id).claimed:
            return None
        if self.cursor.transcript and transcripts.held(Path(self.cursor.transcript), input_id):
            if not self.waiting_on:
                return HELD
            self._review = input_id, time.monotonic()
            return Reason(code="dialog", message="Claude asks whether to let this message in.")
        if channel.in_flight(input_id):
            return None
        try:
            reason = self._in_use() or await channel.offer(input_id, text)
            return (
                (self._inbox_refusal() or reason) if reason and reason.code == "inbox" else reason
            )
        except ThreadlineError as error:
            return Reason(code=error.code, message=error.message)

    async def is_expendable(self) -> bool:
        if self.pending or (self.occupied and self.cursor.foreign):
            return False
        with suppress(ThreadlineError):
            view = await self._keyboard.look()
            return not view.key_at and input_box(view.lines) == ""  # Nobody is attached.
        return False

    def set_aside(self, notes: dict[str, str]) -> None:
        self._notes.put(notes)

    def withdraw(self, input_id: str) -> bool:
        return Ticket(self.files, input_id).withdraw()

    async def interrupt(self) -> None:
        self.recheck = POLL_INTERVAL
        # On an idle screen or in a dialog, Escape means something else.
        due = not self._escaped_at or time.monotonic() - self._escaped_at > IDLE_TIMEOUT
        working = self._status and self._status.status == "busy" and not self.cursor.stopped
        keys = keybindings.keys_for(self._config_dir, keybindings.CANCEL)
        if due and working and keys and not self.waiting_on:
            with suppress(ThreadlineError):  # The next step tries again.
                view = await self._keyboard.look()
                if not view.obstacle and input_box(view.lines) is not None:
                    self._escaped_at = time.monotonic()
                    await self._keyboard.press(*keys)

    async def _close_limit_dialog(self) -> Reason | None:
        """Our own turn opened that dialog, and it would outlast the limit. A person may be
        about to answer it, so it is closed only while nobody has the pane before them."""
        if not (self.cursor.limited and self._status and self._status.status == "waiting"):
            return None
        view = await self._keyboard.look()
        if _LIMIT_DIALOG not in printable(" ".join(view.lines)):
            return None
        due = not self._dismissed_at or time.monotonic() - self._dismissed_at > IDLE_TIMEOUT
        if due and not (view.obstacle or view.key_at):
            self._dismissed_at = time.monotonic()
            await self._keyboard.press("Escape")
        return Reason(code="dialog", message="Claude still shows its dialog about the usage limit.")

    def _taken_but_unconfirmed(self) -> list[rows.Row]:
        input_id = self._unconfirmed
        if not (input_id and self.cursor.transcript and Ticket(self.files, input_id).claimed):
            return []
        return transcripts.since(Path(self.cursor.transcript), input_id)

    def _end_if_over(self, *, alive: bool, had_events: bool) -> list[Event]:
        cursor, status = self.cursor, self._status
        if not alive:
            return [*cursor.end_our_turn()] if cursor.stopped or cursor.record().over else []
        # Background tasks or a dialog can keep Claude occupied after the turn.
        idle = (
            (status and not status.occupied) or cursor.failure or (cursor.stopped and cursor.tasks)
        )
        if not ((cursor.input_id or cursor.their_tools or cursor.follows_up) and idle):
            self._idle_since = None
            return [*cursor.end_our_turn()] if self._ended_unreported() else []
        if self._idle_since is None or had_events:
            self._idle_since = time.monotonic()
        self.recheck = POLL_INTERVAL
        if not self._is_over(time.monotonic() - self._idle_since):
            return []
        return [*cursor.end_our_turn()] if cursor.input_id else [*cursor.end_other_turn()]

    def _ended_unreported(self) -> bool:
        cursor = self.cursor
        if not (cursor.input_id and cursor.transcript):
            return False
        return transcripts.is_at_a_turns_end(Path(cursor.transcript)) and cursor.record().over

    def _is_over(self, idle_for: float) -> bool:
        cursor = self.cursor
        if not cursor.stopped and self._is_exiting():
            return idle_for > LATE_TIMEOUT
        record = cursor.record()
        if cursor.is_recorded(record):
            return True
        if record.outcome and not cursor.stopped:  # Its hook's report may be late, or lost.
            return idle_for > IDLE_TIMEOUT
        # On a busy machine, the transcript, the hooks and the status file all come seconds late.
        late = record.rows if cursor.stopped else record.has_output or self._status_is_stale()
        if late and self._status and self._status.occupied and not cursor.failure:
            return (
                idle_for > LATE_TIMEOUT and record.outcome == "answered"
            )  # A Stop hook may be at work.
        return idle_for > (LATE_TIMEOUT if late else IDLE_TIMEOUT)

    def _is_exiting(self) -> bool:
        """A Claude that has lost its terminal looks interrupted too, until it has exited."""
        parent = parent_of(self._process)
        return self.cursor.ended or parent != self.cursor.parent or parent == 1

    def _status_is_stale(self) -> bool:
        status, input_id = self._status, self.cursor.input_id
        submitted = Ticket(self.files, input_id).claimed_at if input_id else 0
        return bool(status and status.changed_ms / 1000 < submitted)

    def _status_file(self) -> Path:
        return status_files.status_file(self._config_dir, self.cursor.pid or self._process.pid)

    def _read_hooks(self, *, alive: bool) -> list[Event]:
        while self._read_files:  # The cursor that passed these has been stored by now.
            self._read_files.pop().unlink(missing_ok=True)
        cursor = self.cursor
        events: list[Event] = []
        lines = cursor.new_lines(self.files.spool)
        for index, line in enumerate(lines):
            if not (found := _HOOK_LINE.fullmatch(line)):  # A full disk has torn it.
                continue
            pid, name, input_id = (part.decode() for part in found.groups())
            path = self.files.folder / name
            cursor.pid = cursor.pid or int(pid)
            # Not a claude that this one started.
            hook = next(rows.parse([path.read_bytes()]), {}) if int(pid) == cursor.pid else {}
            if input_id == "blocked" and hook:
                cursor.note_blocked(hook)
            elif hook and alive and self._transcript_lags(hook, path):
                cursor.offset -= sum(len(unread) + 1 for unread in lines[index:])
                self.recheck = POLL_INTERVAL
                break
            elif hook:
                events += cursor.apply(hook, None if input_id == "-" else input_id)
            self._read_files.append(path)
        return events

    def _transcript_lags(self, hook: rows.Row, path: Path) -> bool:
        """Whether the hook would end a turn of ours before the transcript has all of it."""
        cursor = self.cursor
        if not 0 <= time.time() - path.stat().st_mtime < 2 * IDLE_TIMEOUT:
            return False
        if cursor.follows_up and hook.get("hook_event_name") == "Stop":
            return cursor.follow_up_answer(hook) is None
        return cursor.is_ended_by(hook) and not cursor.is_recorded(cursor.record())

    def _declined(self) -> list[Event]:
        """The dialog about a held message has closed, and the message hasn't come in."""
        input_id, asked_at = self._review or ("", 0)
        if not input_id or (self._status and self._status.occupied):
            return []
        if time.monotonic() - asked_at < IDLE_TIMEOUT:
            return []
        self._review = None
        return [] if Ticket(self.files, input_id).claimed else [Declined(input_id)]

    def _choose_channel(self) -> Inbox | Paste:
        address = self.files.folder / f"inbox.{self.cursor.pid}"
        if self._channel is None and address.exists():
            self._channel = Inbox(self.files, address, self.cursor)
        gone = isinstance(self._channel, Inbox) and self._channel.is_gone
        if self._channel is None or (
            gone and not self._inbox_refusal()
        ):  # A paste mustn't get round that.
            self._channel = Paste(self.files, self._keyboard, self._config_dir)
        self.capacity = self._channel.capacity
        return self._channel

    def _inbox_refusal(self) -> Reason | None:
        if (setting := self._inbox_setting()) not in ("hold", "refuse"):
            return None
        why = f'Claude\'s crossSessionInbound setting is "{setting}". Set it to "accept".'
        return Reason(code="inbox", message=why)

    def _blocked_by(self) -> Reason | None:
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
        between_prompts = (
            self.cursor.foreign and 0 <= time.time() - status.changed_ms / 1000 < QUEUE_TIMEOUT
        )
        if (status.occupied and not self.cursor.resting) or between_prompts:
            return Reason(code="busy", message="The session is in a turn that we didn't start.")
        return None

    async def _not_started(self) -> Reason:
        age = time.time() - self.launch.at
        if age > STARTUP_TIMEOUT:
            lines = (await self._keyboard.look()).lines
            screen = printable(" ".join(lines)).lower()
            if input_box(lines) is not None:
                if age > 10 * STARTUP_TIMEOUT:
                    why = "Claude isn't running Threadline's hooks. Is disableAllHooks set?"
                    return Reason(code="no_hooks", message=why)
            elif "trust this folder" in screen:
                return Reason(code="trust", message="Claude is asking whether to trust the folder.")
            elif "enter to" in screen:
                return Reason(code="dialog", message="Claude is asking something before it starts.")
            elif screen.strip() and age > 10 * STARTUP_TIMEOUT:
                last = [line for line in map(printable, lines) if line.strip()][-1]
                why = f"Claude hasn't started. Its screen ends with {one_line(last, 100)!r}."
                return Reason(code="dialog", message=why)
        return Reason(code="starting", message="The session is starting.")
