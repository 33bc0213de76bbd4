"""A Claude session on its own screen, in a tmux pane that a person may be using too.

It has no output stream. Its state is pieced together from our hooks' reports (`hook_events`), its
status file, its transcript and its screen, each of which can lag behind the others.
"""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from threadline.core.errors import ThreadlineError
from threadline.core.models import Reason
from threadline.core.next_action import STARTING
from threadline.core.session_events import Declined, Event, Mode, NotesDelivered, ToolUsed
from threadline.core.text import printable, quoted
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness import rows
from threadline.harness.base import Files, Prompt, Session
from threadline.harness.claude import (
    input_channels,
    keybindings,
    mentions,
    status_files,
    transcripts,
)
from threadline.harness.claude.hook_events import HookCursor
from threadline.harness.claude.hooks import PendingNotes, Ticket
from threadline.harness.claude.input_channels import Inbox, Paste
from threadline.harness.claude.screen import input_box
from threadline.system.process import parent_of
from threadline.tmux.panes import Keyboard

IDLE_TIMEOUT = 2.0  # Once Claude is idle this long, a turn is over though no end is recorded.
LATE_TIMEOUT = 60.0  # The same, when the transcript or the status file may only be late.
QUEUE_TIMEOUT = 0.3  # Claude is idle for an instant between two prompts that a person has queued.
STARTUP_TIMEOUT = 1.0  # With no SessionStart by then, the screen is checked for a dialog.
STUCK_TIMEOUT = 10.0  # With no SessionStart by then, the start is reported as stuck.
ESCAPE_INTERVAL = 2.0
POLL_INTERVAL = 0.25

NOT_READY = Reason(code="starting", message="Claude hasn't said that it is ready.")
IN_ANOTHER_TURN = Reason(code="busy", message="Claude is in a turn that Threadline didn't start.")

_HOOK_LINE = re.compile(rb"(\d+) (hook\.\d+\+*) ([0-9a-f]{12}|-|blocked)")
_LIMIT_DIALOG = "Stop and wait for limit to reset"


class Interactive(Session):
    """Gives inputs to a Claude on screen without disturbing a person, and follows its turns."""

    cursor: HookCursor
    gated = True

    def __init__(
        self, launch: Launch, files: Files, config_dir: Path, refusal: Callable[[], Reason | None]
    ) -> None:
        super().__init__(launch, files)
        assert launch.pane and launch.process
        self.cursor = HookCursor.model_validate(launch.cursor)
        self._process, self._keyboard = launch.process, Keyboard(launch.pane, launch.process)
        self._expected_config_dir, self._inbox_refusal = config_dir, refusal
        self._unconfirmed: str | None = None  # The input that is being offered.
        self._notes = PendingNotes(files)
        self._channel: Inbox | Paste | None = None
        self._status: status_files.Status | None = None
        self._idle_since: float | None = None
        self._escaped_at: float | None = None
        self._dismissed_at: float | None = None
        self._read_files: list[Path] = []
        self._review: tuple[str, float] | None = None  # A held input, and when its dialog was seen.

    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        await mentions.read_ahead(self.cursor.transcript)
        cursor, turn = self.cursor, work.turn
        if alive:
            self._unconfirmed = turn.active_id if turn and not turn.confirmed else None
            await self._look_for_escape()
        self.recheck = None
        # Status before hooks: once the status is idle, the turn's Stop hook is in the spool.
        self._status = status = status_files.read_status(self._status_file)
        self.occupied = bool(status and status.occupied)
        # Transcript before hooks: the transcript gets a prompt only after its hook has run.
        offered = self._unconfirmed
        claimed = offered and Ticket(self.files, offered).claimed
        recorded = transcripts.since(cursor.transcript, offered) if claimed else []
        events = self._read_hooks(alive=alive)
        if offered and recorded and not (events or cursor.input_id or self.recheck):
            # The transcript has the input, so the hook's report of that input was lost.
            events += cursor.submitted(recorded[0].get("promptId") or offered, offered, "")
        events += [NotesDelivered(keys)] if (keys := self._notes.take_delivered()) else []
        cursor.parent = cursor.parent or parent_of(self._process)
        had_events = bool(events)
        events += cursor.new_steps()
        events += self._end_if_over(alive=alive, had_events=had_events)
        if not alive and cursor.input_id:
            events += (one for one in cursor.steps.leftovers() if isinstance(one, ToolUsed))
        self.draft = "" if cursor.steps.private else cursor.steps.answer.latest
        # Two queued posts would start one turn under two ids, so one input joins at a time.
        self.max_joining = int(cursor.pid is None or isinstance(self._choose_channel(), Inbox))
        self.pending, self.running = list(cursor.background.values()), cursor.follows_up
        if not cursor.input_id:
            self._escaped_at = None
        if not alive and cursor.transcript:
            noted = cursor.ended and transcripts.last_mode(cursor.transcript)
            events.append(Mode(noted or cursor.mode, sure=cursor.ended))
        self.waiting_on = status_files.blocked_by(status, self._process)
        return events + self._declined()

    def watched(self) -> list[Path]:
        subagents = filter(Path.is_file, self.cursor.subagents.files(self.cursor.transcript))
        files = [self.files.spool, self._status_file, *subagents]
        transcript = Path(self.cursor.transcript or "")
        return [*files, transcript] if self.cursor.input_id and transcript.is_file() else files

    async def obstacle(self) -> Reason | None:
        self.recheck = POLL_INTERVAL
        try:
            if self.cursor.pid is None:
                return await self._why_not_started()
            reason = await self._close_limit_dialog() or self._in_use()
            return reason or await self._choose_channel().obstacle()
        except ThreadlineError as error:
            return Reason.of(error)

    async def offer(self, prompt: Prompt) -> Reason | None:
        self.recheck, channel = POLL_INTERVAL, self._choose_channel()
        if Ticket(self.files, prompt.id).claimed:
            return None
        if transcripts.is_held(self.cursor.transcript, prompt.id):
            self._review = (prompt.id, time.monotonic()) if self.waiting_on else self._review
            return input_channels.held(asking=bool(self.waiting_on))
        if channel.in_flight(prompt.id):
            return None
        try:
            reason = self._in_use() or await channel.offer(
                prompt.id, input_channels.text_of(prompt)
            )
        except ThreadlineError as error:
            return Reason.of(error)
        return (self._inbox_refusal() or reason) if reason and reason.code == "inbox" else reason

    async def is_expendable(self) -> bool:
        if self.pending or (self.occupied and self.cursor.foreign):
            return False
        with suppress(ThreadlineError):
            view = await self._keyboard.look()
            return not view.key_at and input_box(view.lines) == ""  # Nobody is attached.
        return False

    def set_aside(self, notes: dict[str, str]) -> None:
        self._notes.put(notes)

    async def join(self, prompt: Prompt) -> bool:
        channel = self._choose_channel()
        if not isinstance(channel, Inbox) or await channel.obstacle():
            return False
        if not Ticket(self.files, prompt.id).claimed:
            await channel.offer_once(prompt.id, input_channels.text_of(prompt))
        return True

    async def withdraw(self, input_id: str) -> bool:
        return self.files.withdraw(input_id)

    async def interrupt(self) -> None:
        self.recheck = POLL_INTERVAL
        # On an idle screen or in a dialog, Escape means something else.
        working = self._status and self._status.status == "busy" and not self.cursor.stopped
        keys = keybindings.keys_for(self._config_dir, keybindings.CANCEL)
        if _escape_is_due(self._escaped_at) and working and keys and not self.waiting_on:
            with suppress(ThreadlineError):  # The next step tries again.
                view = await self._keyboard.look()
                if not view.obstacle and input_box(view.lines) is not None:
                    self._escaped_at = time.monotonic()
                    await self._keyboard.press(*keys)

    @property
    def _config_dir(self) -> Path:
        reported = transcripts.located(self.cursor.transcript)
        return Path(reported[0].config_dir) if reported else self._expected_config_dir

    @property
    def _status_file(self) -> Path:
        return status_files.status_file(self._config_dir, self.cursor.pid or self._process.pid)

    async def _look_for_escape(self) -> None:
        """An Escape before any output leaves no trace but our line, back in the input box."""
        cursor = self.cursor
        if cursor.input_id and self._idle_since and not (cursor.stopped or self._status_is_stale()):
            with suppress(ThreadlineError):
                box = input_box((await self._keyboard.look()).lines)
                cursor.escaped = cursor.escaped or cursor.input_id in (box or "")

    async def _close_limit_dialog(self) -> Reason | None:
        """Closes the usage-limit dialog that our own turn opened, which would outlast the limit.

        A person may be about to answer the dialog, so it stays while anyone is attached.
        """
        if not (self.cursor.limited and self._status and self._status.status == "waiting"):
            return None
        view = await self._keyboard.look()
        if _LIMIT_DIALOG not in printable(" ".join(view.lines)):
            return None
        if _escape_is_due(self._dismissed_at) and not (view.obstacle or view.key_at):
            self._dismissed_at = time.monotonic()
            await self._keyboard.press("Escape")
        return Reason(code="dialog", message="Claude still shows its dialog about the usage limit.")

    def _end_if_over(self, *, alive: bool, had_events: bool) -> Iterable[Event]:
        """Ends the running turn if it is over, although no hook has shown that."""
        cursor = self.cursor
        if not alive:
            return cursor.end_our_turn() if cursor.stopped or cursor.record().over else []
        # Background tasks or a dialog can keep Claude occupied after the turn.
        has_stopped = cursor.failure or (cursor.stopped and cursor.tasks)
        idle = has_stopped or (self._status and not self.occupied)
        if not ((cursor.input_id or cursor.their_tools or cursor.follows_up) and idle):
            self._idle_since = None
            at_end = cursor.input_id and transcripts.is_at_a_turns_end(cursor.transcript)
            return cursor.end_our_turn() if at_end and cursor.record().over else []
        if self._idle_since is None or had_events:
            self._idle_since = time.monotonic()
        self.recheck = POLL_INTERVAL
        if not self._is_over(time.monotonic() - self._idle_since):
            return []
        return cursor.end_our_turn() if cursor.input_id else cursor.end_other_turn()

    def _is_over(self, idle_for: float) -> bool:
        cursor = self.cursor
        if not cursor.stopped and self._is_exiting():
            return idle_for > LATE_TIMEOUT
        if cursor.is_recorded(record := cursor.record()):
            return True
        if record.outcome and not cursor.stopped:  # The Stop hook's report may be late, or lost.
            return idle_for > IDLE_TIMEOUT
        # On a busy machine, the transcript, the hooks and the status file all come seconds late.
        late = record.rows if cursor.stopped else record.has_output or self._status_is_stale()
        if late and self.occupied and not cursor.failure:  # A Stop hook may be at work.
            return idle_for > LATE_TIMEOUT and record.outcome == "answered"
        return idle_for > (LATE_TIMEOUT if late else IDLE_TIMEOUT)

    def _is_exiting(self) -> bool:
        """A Claude that has lost its terminal looks interrupted too, until it has exited."""
        parent = parent_of(self._process)
        return self.cursor.ended or parent != self.cursor.parent or parent == 1

    def _status_is_stale(self) -> bool:
        """Whether the status file is older than our running input."""
        status, input_id = self._status, self.cursor.input_id
        submitted = Ticket(self.files, input_id).claimed_at if input_id else 0
        return bool(status and status.changed_ms / 1000 < submitted)

    def _read_hooks(self, *, alive: bool) -> list[Event]:
        """Applies the hooks' new reports. Each line of the spool names a file with one report."""
        while self._read_files:  # The cursor that passed these files has been stored by now.
            self._read_files.pop().unlink(missing_ok=True)
        cursor = self.cursor
        events: list[Event] = []
        lines = cursor.new_lines(self.files.spool)
        for index, line in enumerate(lines):
            if not (found := _HOOK_LINE.fullmatch(line)):  # A full disk has torn the line.
                continue
            pid, name, input_id = (part.decode() for part in found.groups())
            path = self.files.folder / name
            cursor.pid = cursor.pid or int(pid)
            # Any other pid is that of a claude which this session started.
            hook = rows.parse_one(path.read_bytes()) if int(pid) == cursor.pid else None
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
        """Whether the hook would end a turn of ours before the transcript has the whole turn."""
        cursor = self.cursor
        if not 0 <= time.time() - path.stat().st_mtime < 2 * IDLE_TIMEOUT:
            return False
        if cursor.follows_up and hook.get("hook_event_name") == "Stop":
            return cursor.follow_up_answer(hook) is None
        return cursor.is_ended_by(hook) and not cursor.is_recorded(cursor.record())

    def _declined(self) -> list[Event]:
        """Reports a held input whose dialog has closed without letting the input in."""
        input_id, asked_at = self._review or ("", 0)
        if not input_id or self.occupied or time.monotonic() - asked_at < IDLE_TIMEOUT:
            return []
        self._review = None
        return [] if Ticket(self.files, input_id).claimed else [Declined(input_id)]

    def _choose_channel(self) -> Inbox | Paste:
        address = self.files.folder / f"inbox.{self.cursor.pid}"
        if self._channel is None and address.exists():
            self._channel = Inbox(self.files, address, self.cursor)
        gone = isinstance(self._channel, Inbox) and self._channel.is_gone
        # A paste mustn't get round a setting that refuses messages.
        if self._channel is None or (gone and not self._inbox_refusal()):
            self._channel = Paste(self.files, self._keyboard, self._config_dir)
        self.capacity = self._channel.capacity
        return self._channel

    def _in_use(self) -> Reason | None:
        if self.waiting_on:
            return self.waiting_on
        if self._status is None:
            return NOT_READY
        just_idle = 0 <= time.time() - self._status.changed_ms / 1000 < QUEUE_TIMEOUT
        if (self.occupied and not self.cursor.resting) or (self.cursor.foreign and just_idle):
            return IN_ANOTHER_TURN
        return None

    async def _why_not_started(self) -> Reason:
        if (age := time.time() - self.launch.at) <= STARTUP_TIMEOUT:
            return STARTING
        lines = (await self._keyboard.look()).lines
        screen = printable(" ".join(lines)).lower()
        if input_box(lines) is not None:
            why = "Claude isn't running Threadline's hooks. Is disableAllHooks set?"
            return Reason(code="no_hooks", message=why) if age > STUCK_TIMEOUT else STARTING
        if "trust this folder" in screen:
            return Reason(code="trust", message="Claude is asking whether to trust the folder.")
        if "enter to" in screen:
            return Reason(code="dialog", message="Claude is asking something before it starts.")
        if screen.strip() and age > STUCK_TIMEOUT:
            last = [line for line in map(printable, lines) if line.strip()][-1]
            why = f"Claude hasn't started. Its screen ends with {quoted(last, 100)}."
            return Reason(code="dialog", message=why)
        return STARTING


def _escape_is_due(pressed_at: float | None) -> bool:
    return not pressed_at or time.monotonic() - pressed_at > ESCAPE_INTERVAL
