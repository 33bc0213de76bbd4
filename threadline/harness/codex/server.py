"""A running `codex app-server`, spoken to in JSON-RPC. Each request is named, and is sent once."""

import asyncio
import json
import os
import time
from pathlib import Path

from threadline.core.models import Approval, Profile, Reason
from threadline.core.next_action import STARTING
from threadline.core.session_events import Confirmed, Ended, Event, PendingWork, Withdrawn
from threadline.core.text import one_line
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness import rows
from threadline.harness.base import Files, Prompt, Session
from threadline.harness.codex import access, install, rollouts, vocabulary
from threadline.harness.codex.cursor import ServerCursor
from threadline.harness.codex.runs import Run
from threadline.harness.feed import Feed
from threadline.harness.path_policy import PathPolicy
from threadline.system.pacing import Paced
from threadline.system.process import reap_orphans, terminate

POLICY_FILE = "fence.json"  # The name outlives an upgrade, as the launch does.
LOST_OUTPUT_TIMEOUT = 2.0  # From the rollout's end of a turn, until its report counts as lost.
_CLEANUP_DELAYS = (0, 0.5, 2, 10)  # Seconds after an interrupt. No event reports a lost command.
_SANDBOX = {"codex-linux-sandbox", "bwrap"}  # Codex can lose track of either stage of a sandbox.
_MUTED_NOTIFICATIONS = [
    *("item/plan/delta", "item/commandExecution/outputDelta"),
    *("item/reasoning/textDelta", "item/reasoning/summaryTextDelta", "turn/diff/updated"),
]


class AppServer(Session):
    """Sends requests to the app server. `ServerCursor` reads its replies and notifications."""

    cursor: ServerCursor
    max_joining = 20

    def __init__(self, launch: Launch, files: Files, profile: Profile, thread: str | None) -> None:
        super().__init__(launch, files)
        self.cursor = ServerCursor.model_validate(launch.cursor)
        self._profile, self._resumed_thread, self._feed = profile, thread, Feed(files)
        path = files.folder / POLICY_FILE
        self._policy = PathPolicy.model_validate_json(path.read_bytes()) if path.exists() else None
        self._joining: list[str] = []  # As of the latest poll.
        self._cleaned: dict[str, str] = {}  # The interrupted turns that `_cleanups` are for.
        self._cleanups: list[float] = []  # When each is due.

    async def start(self) -> None:
        """Initializes, reads the owner's config, and opens the thread: one step for each reply."""
        await self._call("greet", "initialize", **install.client(muted=_MUTED_NOTIFICATIONS))
        if self.cursor.greeted:
            await self._feed.give("greeted", {"method": "initialized"})
            # The folder's own settings count only with full access.
            folder = None if self._policy else self._profile.folder
            await self._call("config", "config/read", cwd=folder)
        if config := self.cursor.config:
            settings = access.settings(self._profile, self.launch, config, self._policy)
            if self.launch.resumes:
                settings |= {"threadId": self._resumed_thread, "excludeTurns": True}
            method = "thread/resume" if self.launch.resumes else "thread/start"
            if source := self.launch.forks:
                method, settings["cwd"] = "thread/fork", self._profile.folder
                settings |= {"threadId": source.session_id, "lastTurnId": source.point}
                settings["excludeTurns"] = True
            await self._call("open", method, **settings)

    async def poll(self, entry: ResumeEntry, work: WorkState, *, alive: bool) -> list[Event]:
        cursor, lost = self.cursor, await self._lost_turn(entry, work) if alive else None
        parsed = Paced(map(rows.parse_one, cursor.new_lines(self.files.spool)))
        lines = [line async for line in parsed if line is not None]
        events: list[Event] = []
        deltas = bool(lines) or self.only_drafted
        async for line in Paced(lines):
            if not cursor.apply_delta(line):
                deltas = False
                events += cursor.apply(line, self.launch.id, self._policy)
        if lost and not lines:
            run, turn = lost
            run.denied, cursor.output_lost = cursor.run.denied if cursor.run else [], True
            events += [*map(Confirmed, [run.input_id or "", *run.joined]), cursor.end(run, turn)]
        self._joining = [one.id for one in work.turn.joining] if work.turn else []
        self.only_drafted = deltas and not events
        self.draft = cursor.run.draft if cursor.run else ""
        subagents = cursor.turns.keys() - {cursor.thread}
        self.pending = [PendingWork(description="a subagent") for _ in subagents]
        self.running = bool(cursor.run)
        self.waiting_on = cursor.run.retrying if cursor.run else None
        self.busy = bool(cursor.run or cursor.turns or cursor.commands)
        self.started = bool(cursor.thread or cursor.failure)
        if alive:
            await self._respond()
        return self._with_dropped_inputs(events)

    def outdated(self, entry: ResumeEntry) -> bool:
        return self.cursor.output_lost or super().outdated(entry)

    async def obstacle(self) -> Reason | None:
        if self.cursor.run:  # An input would join that turn, and share its answer.
            return Reason(code="turn", message="Codex is in a turn that it started itself.")
        return None if self.cursor.thread else STARTING

    async def offer(self, prompt: Prompt) -> Reason | None:
        await self._give(prompt, f"turn-{prompt.id}", "turn/start")
        return None

    async def join(self, prompt: Prompt) -> bool:
        run, name = self.cursor.run, f"steer-{prompt.id}"
        return run is not None and await self._give(
            prompt, name, "turn/steer", expectedTurnId=run.id
        )

    async def withdraw(self, input_id: str) -> bool:
        return self.files.withdraw(f"{'steer' if input_id in self._joining else 'turn'}-{input_id}")

    async def interrupt(self) -> None:
        for thread, turn in self.cursor.turns.items():
            await self._end_commands("end", thread, turn)
            await self._call(f"interrupt-{turn}", "turn/interrupt", threadId=thread, turnId=turn)

    async def answer_request(self, approval: Approval, refusal: Reason | None) -> None:
        result = vocabulary.verdict(approval.tool, allowed=refusal is None)
        await self._reply({"id": json.loads(approval.request), "result": result})

    async def allow(self, rules: list[str]) -> None:
        self.cursor.rules = rules

    def may_read(self, path: Path) -> bool:
        if self._policy:
            return self._policy.may_read(path)
        # Only Codex knows what a permission profile of the owner's denies.
        config = self.cursor.config
        return config is not None and config.sandbox.get("permissions", ":").startswith(":")

    async def _give(self, prompt: Prompt, name: str, method: str, **more: object) -> bool:
        """Sends the input. Returns False if it has to wait for the names of the skills."""
        if self._feed.has_sent(name):
            return True
        # A $ may mention a skill, and the mention can be defused only once the names are known.
        if (skills := self.cursor.skills.get(prompt.id) if "$" in prompt.text else []) is None:
            folders = [self._profile.folder]
            await self._call(f"skills-{prompt.id}", "skills/list", cwds=folders, forceReload=True)
            return False
        pieces = vocabulary.as_input(prompt.text, skills)
        pieces += [{"type": "localImage", "path": str(image.path)} for image in prompt.images]
        ids = {"threadId": self.cursor.thread, "clientUserMessageId": prompt.id}
        await self._call(name, method, **ids, input=pieces, **more)
        return True

    def _with_dropped_inputs(self, events: list[Event]) -> list[Event]:
        """Codex refuses or drops a steering input that its turn hasn't taken by its end."""
        for index, event in enumerate(events):
            if isinstance(event, Ended):
                dropped = [one for one in self._joining if Confirmed(one) not in events]
                return [*events[:index], *map(Withdrawn, dropped), *events[index:]]
        return events

    async def _lost_turn(self, entry: ResumeEntry, work: WorkState) -> tuple[Run, rows.Row] | None:
        """The turn's end from the rollout, if the output has gone quiet without reporting it."""
        input_id, quiet_since = work.turn and work.turn.active_id, time.time() - LOST_OUTPUT_TIMEOUT
        if not input_id or self.files.spool.stat().st_mtime > quiet_since:
            return None
        if (path := rollouts.find(entry)) and os.path.getmtime(path) < quiet_since:
            return await asyncio.to_thread(rollouts.ended_turn, path, input_id)
        return None

    async def _respond(self) -> None:
        """Sends the replies that are due, cleans up, and ends a server that has no thread."""
        while self.cursor.replies:
            await self._reply(self.cursor.replies[0])
            del self.cursor.replies[0]
        await self._clean_up_after_interrupts()
        if self.cursor.failure:
            assert self.launch.process
            self.files.errors.unlink(missing_ok=True)  # The router reports this file's text.
            self.files.errors.write_text(one_line(self.cursor.failure, 1000))
            await terminate(self.launch.process, with_children=True)

    async def _end_commands(self, name: str, thread: str, turn: str) -> None:
        """Ends a turn's commands. After an interrupt, they would change files unnoticed."""
        method = "thread/backgroundTerminals/terminate"
        for process in (pid for by, pid in self.cursor.commands.values() if by == turn):
            await self._call(f"{name}-{turn}-{process}", method, threadId=thread, processId=process)

    async def _clean_up_after_interrupts(self) -> None:
        """Ends commands that had only just started. Codex reports those late, or loses them."""
        interrupted, agent, now = self.cursor.interrupted, self.launch.process, time.monotonic()
        if interrupted != self._cleaned:
            self._cleaned = dict(interrupted)
            self._cleanups = [now + delay for delay in _CLEANUP_DELAYS]
        if agent and self._cleanups and self._cleanups[0] <= now:
            del self._cleanups[0]
            for thread, turn in interrupted.items():
                await self._end_commands(f"late{len(self._cleanups)}", thread, turn)
            await asyncio.to_thread(reap_orphans, agent.pid, self.launch.id, _SANDBOX)
        self.recheck = max(self._cleanups[0] - now, 0.01) if self._cleanups else None

    async def _call(self, name: str, method: str, **params: object) -> None:
        await self._feed.give(name, {"id": name, "method": method, "params": params})

    async def _reply(self, reply: rows.Row) -> None:
        await self._feed.give(f"reply-{str(reply['id']).encode().hex()}", reply)
